/* Reading an image between its pixels, and the transpose of that. Threads share the images. The
 * taps of some columns are found together, and serve every row for which their coordinates repeat.
 */
#include "core/base/threads.h"
#include "cpu/tuned/taps.h"

enum {
    NARROW = 3 /* channels, up to which a vector does not pay */
};

typedef struct sampling {
    lf_sample_attrs attrs;
    const lf_array *coordinates[2];
    int64_t N, C, H, W, P, Q, chunk_images;
    real *image, *samples; /* [N,H,W,C] and [N,P,Q,C] */
    bool spreads;
} sampling;

/* The four pixels around a sample. Unless `has_all`, an offset can be negative, for none. */
typedef struct square {
    int64_t row[2], column[2];
    real down[2], across[2]; /* the weights */
    bool has_all;
} square;

INLINE bool has_corner(square s, int corner) {
    return s.has_all || (s.row[corner / 2] | s.column[corner % 2]) >= 0;
}

/* `count` channels of one sample. */
INLINE void blend_vector(real *sample, real *image, square s, int count, bool spreads) {
    vec own = spreads ? load_some(sample, count) : (vec){0};
    UNROLLED for (int corner = 0; corner < 4; corner++) {
        if (!has_corner(s, corner))
            continue;
        real *pixel = image + s.row[corner / 2] + s.column[corner % 2];
        vec weight = vec_splat(s.down[corner / 2] * s.across[corner % 2]);
        if (spreads)
            store_some(pixel, vec_fma(weight, own, load_some(pixel, count)), count);
        else
            own = vec_fma(weight, load_some(pixel, count), own);
    }
    if (!spreads)
        store_some(sample, own, count);
}

INLINE void blend_narrow(real *sample, real *image, square s, int count, bool spreads) {
    real own[NARROW];
    UNROLLED for (int c = 0; c < count; c++) own[c] = spreads ? sample[c] : 0;
    UNROLLED for (int corner = 0; corner < 4; corner++) {
        if (!has_corner(s, corner))
            continue;
        real *pixel = image + s.row[corner / 2] + s.column[corner % 2];
        real weight = s.down[corner / 2] * s.across[corner % 2];
        UNROLLED for (int c = 0; c < count; c++) {
            if (spreads)
                pixel[c] += weight * own[c];
            else
                own[c] += weight * pixel[c];
        }
    }
    UNROLLED for (int c = 0; c < count; c++) if (!spreads) sample[c] = own[c];
}

INLINE void blend(real *sample, real *image, square s, int64_t C, bool spreads) {
    if (C <= NARROW) {
        blend_narrow(sample, image, s, (int)C, spreads);
        return;
    }
    int64_t c = 0;
    for (; c + VEC_SIZE <= C; c += VEC_SIZE)
        blend_vector(sample + c, image + c, s, VEC_SIZE, spreads);
    if (c < C)
        blend_vector(sample + c, image + c, s, (int)(C - c), spreads);
}

/* Some samples that lie side by side. `down` has one entry for all if its step is 0. */
typedef struct stretch {
    real *samples, *image;
    const taps *down, *across;
    int64_t count, down_step;
} stretch;

/* Most samples have all four pixels, which then lie at known distances. */
INLINE void blend_stretch(stretch s, int64_t C, bool spreads) {
    const taps *down = s.down, *across = s.across;
    for (int64_t i = 0, j = 0; j < s.count; i += s.down_step, j++) {
        square around = {{down->offset[0][i], down->offset[1][i]},
                         {across->offset[0][j], across->offset[1][j]},
                         {down->weight[0][i], down->weight[1][i]},
                         {across->weight[0][j], across->weight[1][j]}};
        if ((around.row[0] | around.row[1] | around.column[0] | around.column[1]) < 0) {
            blend(s.samples + j * C, s.image, around, C, spreads);
            continue;
        }
        around.has_all = true;
        around.column[1] = around.column[0] + C;
        blend(s.samples + j * C, s.image, around, C, spreads);
    }
}

INLINE void blend_by_channels(stretch s, int64_t C, bool spreads) {
    if (C > NARROW)
        blend_stretch(s, C, spreads);
    else if (C == 3)
        blend_stretch(s, 3, spreads);
    else if (C == 2)
        blend_stretch(s, 2, spreads);
    else
        blend_stretch(s, 1, spreads);
}

static const real *coordinates_at(const lf_array *array, int64_t n, int64_t p, int64_t q) {
    return (const real *)array->data + n * array->stride[0] + p * array->stride[1] +
           q * array->stride[2];
}

/* The columns from q on, as many as are taken together. */
static void sample_columns(const sampling *s, int64_t n, int64_t q) {
    const lf_array *rows = s->coordinates[0], *columns = s->coordinates[1];
    const ruler vertical = {s->attrs, 0, s->H, s->W * s->C}, horizontal = {s->attrs, 1, s->W, s->C};
    taps down, across;
    stretch next = {s->samples + (n * s->P * s->Q + q) * s->C,
                    s->image + n * s->H * s->W * s->C,
                    &down,
                    &across,
                    smaller(MOST_SAMPLES, s->Q - q),
                    rows->stride[2] != 0};
    for (int64_t p = 0; p < s->P; p++, next.samples += s->Q * s->C) {
        find_taps(&down, vertical, coordinates_at(rows, n, p, q), rows->stride[2],
                  next.down_step ? next.count : 1);
        if (p == 0 || columns->stride[1] != 0)
            find_taps(&across, horizontal, coordinates_at(columns, n, p, q), columns->stride[2],
                      next.count);
        if (s->spreads)
            blend_by_channels(next, s->C, true);
        else
            blend_by_channels(next, s->C, false);
    }
}

static void sample_chunk(void *context, int64_t chunk) {
    const sampling *s = context;
    int64_t size = s->H * s->W * s->C, end = smaller(s->N, (chunk + 1) * s->chunk_images);
    for (int64_t n = chunk * s->chunk_images; n < end; n++) {
        if (s->spreads)
            memset(s->image + n * size, 0, (size_t)size * sizeof(real));
        for (int64_t q = 0; q < s->Q; q += MOST_SAMPLES)
            sample_columns(s, n, q);
    }
}

loft_status TUNED(sample)(const lf_launch *launch) {
    bool spreads = launch->kernel == LF_KERNEL_UNSAMPLE;
    const lf_array *image = spreads ? launch->out[0] : launch->in[0];
    const lf_array *samples = spreads ? launch->in[0] : launch->out[0];
    if (lf_array_count(samples) == 0)
        return LF_DECLINED;
    sampling s = {launch->attrs->sample,
                  {launch->in[1], launch->in[2]},
                  image->shape[0],
                  image->shape[1],
                  image->shape[2],
                  image->shape[3],
                  samples->shape[2],
                  samples->shape[3],
                  .image = image->data,
                  samples->data,
                  spreads};
    s.chunk_images = divide_up(STREAM_CHUNK, s.P * s.Q * s.C);
    lf_parallel_for(divide_up(s.N, s.chunk_images), sample_chunk, &s);
    return LOFT_OK;
}

/* Reading an image between its pixels, and the transpose of that. Threads share the images. The
 * taps of some columns are found together, and serve every row for which their coordinates repeat.
 */
#include "core/backend/pixels.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

enum {
    COLUMNS = 128,
    NARROW = 3 /* channels, up to which a vector does not pay */
};

typedef struct sampling {
    lf_sample_attrs attrs;
    const lf_array *coordinates[2];
    int64_t N, C, H, W, P, Q, chunk_images;
    real *image, *samples; /* [N,H,W,C] and [N,P,Q,C] */
    bool spreads;
} sampling;

/* As lf_taps, with offsets into an image in place of pixels. They are negative for none. */
typedef struct taps {
    int64_t offset[2];
    real weight[2];
} taps;

static void find_taps(taps *restrict found, const sampling *s, int axis, const real *coordinates,
                      int64_t count) {
    const lf_sample_attrs attrs = s->attrs;
    int64_t step = s->coordinates[axis]->stride[2];
    int64_t pixels = axis ? s->W : s->H, stride = axis ? s->C : s->W * s->C;
    for (int64_t i = 0; i < count; i++) {
        lf_taps t = lf_taps_of(&attrs, axis, coordinates[i * step], pixels);
        found[i] = (taps){{t.pixel[0] * stride, t.pixel[1] * stride},
                          {(real)t.weight[0], (real)t.weight[1]}};
    }
}

/* `count` channels of one sample. */
INLINE void blend_vector(real *sample, real *image, const taps *down, const taps *across, int count,
                         bool spreads) {
    vec own = spreads ? load_some(sample, count) : (vec){0};
    UNROLLED for (int corner = 0; corner < 4; corner++) {
        int64_t row = down->offset[corner / 2], column = across->offset[corner % 2];
        if ((row | column) < 0)
            continue;
        vec weight = vec_splat(down->weight[corner / 2] * across->weight[corner % 2]);
        vec pixel = load_some(image + row + column, count);
        if (spreads)
            store_some(image + row + column, vec_fma(weight, own, pixel), count);
        else
            own = vec_fma(weight, pixel, own);
    }
    if (!spreads)
        store_some(sample, own, count);
}

INLINE void blend_narrow(real *sample, real *image, const taps *down, const taps *across, int count,
                         bool spreads) {
    real own[NARROW];
    UNROLLED for (int c = 0; c < count; c++) own[c] = spreads ? sample[c] : 0;
    UNROLLED for (int corner = 0; corner < 4; corner++) {
        int64_t row = down->offset[corner / 2], column = across->offset[corner % 2];
        if ((row | column) < 0)
            continue;
        real weight = down->weight[corner / 2] * across->weight[corner % 2];
        UNROLLED for (int c = 0; c < count; c++) {
            if (spreads)
                image[row + column + c] += weight * own[c];
            else
                own[c] += weight * image[row + column + c];
        }
    }
    UNROLLED for (int c = 0; c < count && !spreads; c++) sample[c] = own[c];
}

/* Some samples that lie side by side. `down` has one entry for all if its step is 0. */
typedef struct stretch {
    real *samples, *image;
    const taps *down, *across;
    int64_t count, down_step;
} stretch;

INLINE void blend_stretch(stretch s, int64_t C, bool spreads) {
    for (; s.count > 0; s.count--, s.samples += C, s.down += s.down_step, s.across++) {
        if (C <= NARROW) {
            blend_narrow(s.samples, s.image, s.down, s.across, (int)C, spreads);
            continue;
        }
        int64_t c = 0;
        for (; c + VEC_SIZE <= C; c += VEC_SIZE)
            blend_vector(s.samples + c, s.image + c, s.down, s.across, VEC_SIZE, spreads);
        if (c < C)
            blend_vector(s.samples + c, s.image + c, s.down, s.across, (int)(C - c), spreads);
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
    taps down[COLUMNS], across[COLUMNS];
    stretch next = {s->samples + (n * s->P * s->Q + q) * s->C,
                    s->image + n * s->H * s->W * s->C,
                    down,
                    across,
                    smaller(COLUMNS, s->Q - q),
                    rows->stride[2] != 0};
    for (int64_t p = 0; p < s->P; p++, next.samples += s->Q * s->C) {
        find_taps(down, s, 0, coordinates_at(rows, n, p, q), next.down_step ? next.count : 1);
        if (p == 0 || columns->stride[1] != 0)
            find_taps(across, s, 1, coordinates_at(columns, n, p, q), next.count);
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
        for (int64_t q = 0; q < s->Q; q += COLUMNS)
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

/* The moments of a stem's patches. A batch of patches is copied to doubles, with a row for each
 * element, and the rows are then multiplied with each other, three by three. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/patches.h"
#include "cpu/tuned/streams.h"

#if LF_REAL_BITS == 32

typedef double wide __attribute__((vector_size(VEC_BYTES)));

enum {
    WIDE_SIZE = VEC_BYTES / sizeof(double),
    SIDE = 3,
    MOST_ROWS = (LF_MOST_TAPS + SIDE - 1) / SIDE * SIDE,
    BATCH = 96,
    MOST_PARTS = 8
};

/* One thread's share of the images. Each element of a vector has a sum of its own. */
typedef struct part {
    wide rows[MOST_ROWS][BATCH / WIDE_SIZE];
    wide products[MOST_ROWS * (MOST_ROWS + SIDE) / 2]; /* SIDE x SIDE for each square, row by row */
    wide sums[MOST_ROWS];
} part;

typedef struct moments {
    const lf_launch *launch;
    lf_patches patches;
    float pivots[LF_MOST_TAPS];
    int64_t part_count;
    part *parts;
} moments;

/* The product of two floats is exact in double, so fusing changes no bit. */
INLINE wide wide_fma(wide a, wide b, wide c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
    return _mm256_fmadd_pd(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE void multiply_square(const part *p, int64_t top, int64_t left, wide *products) {
    wide sum[SIDE * SIDE];
    UNROLLED for (int k = 0; k < SIDE * SIDE; k++) sum[k] = products[k];
    for (int v = 0; v < BATCH / WIDE_SIZE; v++) {
        UNROLLED for (int k = 0; k < SIDE * SIDE; k++) sum[k] =
            wide_fma(p->rows[top + k / SIDE][v], p->rows[left + k % SIDE][v], sum[k]);
    }
    UNROLLED for (int k = 0; k < SIDE * SIDE; k++) products[k] = sum[k];
}

static void add_batch(part *p, int64_t D, int64_t count) {
    for (int64_t d = 0; d < D; d++) {
        if (count < BATCH)
            memset((double *)p->rows[d] + count, 0, (size_t)(BATCH - count) * sizeof(double));
        wide sum = {0};
        UNROLLED for (int v = 0; v < BATCH / WIDE_SIZE; v++) sum += p->rows[d][v];
        p->sums[d] += sum;
    }
    wide *products = p->products;
    for (int64_t top = 0; top < D; top += SIDE)
        for (int64_t left = 0; left <= top; left += SIDE, products += (int64_t)SIDE * SIDE)
            multiply_square(p, top, left, products);
}

INLINE void widen(double *restrict to, const float *restrict from, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i * step];
}

static void copy_patches(part *p, const lf_patches *patches, const float *first, int64_t place,
                         int64_t count) {
    for (int64_t d = 0; d < patches->D; d++) {
        if (patches->across == 1)
            widen((double *)p->rows[d] + place, first + patches->taps[d], count, 1);
        else
            widen((double *)p->rows[d] + place, first + patches->taps[d], count, patches->across);
    }
}

static void measure_part(void *context, int64_t number) {
    const moments *m = context;
    const lf_patches *patches = &m->patches;
    const float *centred = m->launch->out[0]->data;
    part *p = memset(&m->parts[number], 0, sizeof *p);
    int64_t filled = 0;
    for (int64_t n = patches->N * number / m->part_count;
         n < patches->N * (number + 1) / m->part_count; n++) {
        lf_centre_image(m->launch, m->pivots, n);
        for (int64_t row = 0; row < patches->P; row++) {
            for (int64_t column = 0, count = 0; column < patches->Q; column += count) {
                count = smaller(patches->Q - column, BATCH - filled);
                copy_patches(p, patches, centred + lf_patch_at(patches, n, row, column), filled,
                             count);
                filled = (filled + count) % BATCH;
                if (filled == 0)
                    add_batch(p, patches->D, BATCH);
            }
        }
    }
    add_batch(p, patches->D, filled);
}

static double total_of(const wide *v) {
    double total = 0;
    for (int i = 0; i < WIDE_SIZE; i++)
        total += (*v)[i];
    return total;
}

static void add_part(const part *p, int64_t D, lf_patch_sums sums) {
    const wide *products = p->products;
    for (int64_t top = 0; top < D; top += SIDE)
        for (int64_t left = 0; left <= top; left += SIDE)
            for (int k = 0; k < SIDE * SIDE; k++)
                sums[top + k / SIDE][left + k % SIDE] += total_of(products++);
    for (int64_t d = 0; d < D; d++)
        sums[d][LF_WITH_ONE] += total_of(&p->sums[d]);
}

loft_status TUNED(patch_moments)(const lf_launch *launch) {
    moments m = {launch, lf_patches_of(launch->out[0], &launch->attrs->stem.window)};
    int64_t elements = m.patches.N * m.patches.P * m.patches.Q * m.patches.D;
    m.part_count =
        larger(1, smaller(smaller(MOST_PARTS, m.patches.N), elements / STREAM_CHUNK / 8));
    size_t bytes = (size_t)m.part_count * sizeof(part);
    m.parts = lf_scratch_take(bytes);
    if (!m.parts)
        return LOFT_ERROR_MEMORY;
    for (int64_t c = 0; c < launch->in[0]->shape[1]; c++)
        m.pivots[c] = lf_pivot_of(launch->in[0], c);
    lf_parallel_for(m.part_count, measure_part, &m);
    lf_patch_sums sums = {{0}};
    for (int64_t i = 0; i < m.part_count; i++)
        add_part(&m.parts[i], m.patches.D, sums);
    lf_scratch_give(m.parts, bytes);
    lf_finish_moments(launch, m.pivots, sums);
    return LOFT_OK;
}

#endif

/* Layer and RMS norm. A row stays in the cache while it is measured and used. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/folds.h"

#include <stdatomic.h>

enum {
    SUMMED_ROWS = 32, /* that are added in `real`, before their sum is in double */
    BUFFERS = 4       /* rows of a chunk's workspace */
};

/* Declares c and count, for the vectors of a row. */
#define EACH_VECTOR(C)                                                                             \
    for (int64_t c = 0, count; count = smaller(VEC_SIZE, (C)-c), c < (C); c += VEC_SIZE)
#define LOAD(row) load_some((row) + c, (int)count)
#define STORE(row, v) store_some((row) + c, v, (int)count)

typedef struct norm_work {
    const lf_launch *launch;
    lf_row_norm_attrs attrs;
    int64_t C, rows, chunk_rows;
    real *partials; /* [runs of SUMMED_ROWS, 2, C], of the outputs that are sums over rows */
    atomic_bool lacks_memory;
} norm_work;

/* <x y>, or <x> if y is null. */
INLINE real mean_of(const real *x, const real *y, int64_t C) {
    double total = 0;
    for (int64_t first = 0; first < C; first += ROW_RUN) {
        vec sum = {0};
        EACH_VECTOR(smaller(ROW_RUN, C - first))
        sum = y ? vec_fma(LOAD(x + first), LOAD(y + first), sum) : sum + LOAD(x + first);
        total += vec_sum(sum);
    }
    return (real)(total / (double)C);
}

INLINE real unit_for(const real *x, int64_t C, double root_eps) {
    vec sizes = {0};
    EACH_VECTOR(C) {
        fetch_ahead(x + c, C);
        sizes = vec_at_least(sizes, vec_abs(LOAD(x)));
    }
    return (real)lf_row_unit(vec_largest(sizes), root_eps, sizeof(real));
}

/* Writes h and returns r. The second mean is what rounding took from the first. */
static real standardise(const norm_work *w, real *h, const real *x) {
    int64_t C = w->C;
    double root_eps = sqrt(w->attrs.eps);
    real unit = unit_for(x, C, root_eps);
    EACH_VECTOR(C) STORE(h, LOAD(x) * unit);
    for (int pass = 0; pass < 2 && w->attrs.centres; pass++) {
        real mean = mean_of(h, NULL, C);
        EACH_VECTOR(C) STORE(h, LOAD(h) - mean);
    }
    lf_row_factors factors = lf_row_factors_of(mean_of(h, h, C), root_eps, unit);
    EACH_VECTOR(C) STORE(h, LOAD(h) * (real)factors.for_h);
    return (real)factors.r;
}

/* Writes D(v), which can be the very memory of v, and returns <v h>. */
static real project(const norm_work *w, real *D_v, const real *v, const real *h) {
    real mean = w->attrs.centres ? mean_of(v, NULL, w->C) : 0, along = mean_of(v, h, w->C);
    EACH_VECTOR(w->C) STORE(D_v, vec_fma(LOAD(h), vec_splat(-along), LOAD(v) - mean));
    return along;
}

/* Writes D(scales g), and returns its <v h>. */
static real project_product(const norm_work *w, real *D_v, const real *scales, const real *g,
                            const real *h) {
    EACH_VECTOR(w->C) {
        fetch_ahead(g + c, w->C);
        STORE(D_v, LOAD(scales) * LOAD(g));
    }
    return project(w, D_v, D_v, h);
}

/* Row n of an array that can be null. */
INLINE real *row_of(const norm_work *w, const lf_array *array, int64_t n) {
    return array ? (real *)array->data + n * w->C : NULL;
}

/* Where row n's terms of an output go. Null if there is no such output. */
INLINE real *partial_of(const norm_work *w, int output, int64_t n) {
    return w->launch->out[output] ? w->partials + (n / SUMMED_ROWS * 2 + output % 2) * w->C : NULL;
}

static void write_norm(const norm_work *w, int64_t n, real *h) {
    const lf_array *const *in = w->launch->in;
    const real *gamma = in[1]->data, *beta = in[2]->data;
    real *y = row_of(w, w->launch->out[0], n);
    standardise(w, h, row_of(w, in[0], n));
    EACH_VECTOR(w->C) {
        fetch_ahead(y + c, w->C);
        STORE(y, vec_fma(LOAD(h), LOAD(gamma), LOAD(beta)));
    }
}

/* out = addend + r v. */
static void write_for_x(const norm_work *w, int64_t n, real r, const real *v) {
    const real *addend = row_of(w, w->launch->in[LF_ROW_ADDEND], n);
    real *out = row_of(w, w->launch->out[0], n);
    EACH_VECTOR(w->C) {
        fetch_ahead(out + c, w->C);
        fetch_ahead((addend ? addend : out) + c, w->C);
        STORE(out, vec_fma(LOAD(v), vec_splat(r), addend ? LOAD(addend) : (vec){0}));
    }
}

static void write_grad(const norm_work *w, int64_t n, real *h) {
    const lf_array *const *in = w->launch->in;
    const real *g = row_of(w, in[LF_ROW_G], n);
    real *D_G = h + w->C, *ggamma = partial_of(w, 1, n), *gbeta = partial_of(w, 2, n);
    real r = standardise(w, h, row_of(w, in[LF_ROW_X], n));
    if (ggamma)
        EACH_VECTOR(w->C) STORE(ggamma, vec_fma(LOAD(g), LOAD(h), LOAD(ggamma)));
    if (gbeta)
        EACH_VECTOR(w->C) STORE(gbeta, LOAD(g) + LOAD(gbeta));
    if (!w->launch->out[0])
        return;
    project_product(w, D_G, in[LF_ROW_GAMMA]->data, g, h);
    write_for_x(w, n, r, D_G);
}

static void write_for_g(const norm_work *w, int64_t n, const real *h, const real *r_D_u) {
    const lf_array *const *in = w->launch->in;
    const real *gamma = in[LF_ROW_GAMMA]->data;
    const real *p = row_of(w, in[LF_ROW_P], 0), *q = row_of(w, in[LF_ROW_Q], 0);
    real *for_g = row_of(w, w->launch->out[1], n);
    EACH_VECTOR(w->C) {
        vec rest = q ? LOAD(q) : (vec){0};
        rest = p ? vec_fma(LOAD(p), LOAD(h), rest) : rest;
        fetch_ahead(for_g + c, w->C);
        STORE(for_g, vec_fma(LOAD(gamma), LOAD(r_D_u), rest));
    }
}

static void write_grad2(const norm_work *w, int64_t n, real *h) {
    const lf_array *const *in = w->launch->in;
    int64_t C = w->C;
    const real *g = row_of(w, in[LF_ROW_G], n), *u = row_of(w, in[LF_ROW_U], n);
    real *r_D_u = h + C, *D_G = h + 2 * C, *sum = h + 3 * C, *for_gamma = partial_of(w, 2, n);
    real r = standardise(w, h, row_of(w, in[LF_ROW_X], n));
    real u_h = u ? project(w, r_D_u, u, h) : 0;
    EACH_VECTOR(C) {
        fetch_ahead((u ? u : g) + c, C);
        STORE(r_D_u, u ? LOAD(r_D_u) * r : (vec){0});
    }
    if (for_gamma)
        EACH_VECTOR(C) STORE(for_gamma, vec_fma(LOAD(g), LOAD(r_D_u), LOAD(for_gamma)));
    if (w->launch->out[1])
        write_for_g(w, n, h, r_D_u);
    if (!w->launch->out[0])
        return;
    real G_h = project_product(w, D_G, in[LF_ROW_GAMMA]->data, g, h);
    real r_T = u ? r * mean_of(u, D_G, C) : 0;
    if (in[LF_ROW_P])
        project_product(w, sum, in[LF_ROW_P]->data, g, h);
    EACH_VECTOR(C) {
        vec bend = r * u_h * LOAD(D_G) + G_h * LOAD(r_D_u) + r_T * LOAD(h);
        STORE(sum, (in[LF_ROW_P] ? LOAD(sum) : (vec){0}) - bend);
    }
    write_for_x(w, n, r, sum);
}

static void run_chunk(void *context, int64_t chunk) {
    norm_work *w = context;
    lf_kernel kernel = w->launch->kernel;
    size_t row_bytes = (size_t)w->C * sizeof(real);
    real *buffers = lf_scratch_take(BUFFERS * row_bytes);
    if (!buffers) {
        w->lacks_memory = true;
        return;
    }
    for (int64_t n = chunk * w->chunk_rows; n < smaller(w->rows, (chunk + 1) * w->chunk_rows);
         n++) {
        if (w->partials && n % SUMMED_ROWS == 0)
            memset(w->partials + n / SUMMED_ROWS * 2 * w->C, 0, 2 * row_bytes);
        if (kernel == LF_KERNEL_ROW_NORM)
            write_norm(w, n, buffers);
        else
            (kernel == LF_KERNEL_ROW_NORM_GRAD ? write_grad : write_grad2)(w, n, buffers);
    }
    lf_scratch_give(buffers, BUFFERS * row_bytes);
}

static void add_partials(const norm_work *w, int output) {
    real *out = row_of(w, w->launch->out[output], 0);
    if (!out)
        return;
    EACH_VECTOR(w->C) {
        double totals[VEC_SIZE] = {0};
        for (int64_t n = 0; n < w->rows; n += SUMMED_ROWS)
            add_wide(totals, LOAD(partial_of(w, output, n)));
        for (int64_t i = 0; i < count; i++)
            out[c + i] = (real)totals[i];
    }
}

loft_status TUNED(row_norm)(const lf_launch *launch) {
    const lf_array *rows = launch->in[0];
    if (lf_array_count(rows) == 0)
        return LF_DECLINED;
    norm_work w = {launch, launch->attrs->row_norm, rows->shape[rows->rank - 1]};
    w.rows = lf_array_count(rows) / w.C;
    w.chunk_rows = SUMMED_ROWS * divide_up(STREAM_CHUNK / 2, SUMMED_ROWS * w.C);
    bool sums_first = launch->kernel == LF_KERNEL_ROW_NORM_GRAD && launch->out[1];
    size_t bytes = (size_t)(divide_up(w.rows, SUMMED_ROWS) * 2 * w.C) * sizeof(real);
    if (sums_first || launch->out[2]) {
        w.partials = lf_scratch_take(bytes);
        if (!w.partials)
            return LOFT_ERROR_MEMORY;
    }
    lf_parallel_for(divide_up(w.rows, w.chunk_rows), run_chunk, &w);
    for (int output = sums_first ? 1 : 2; output <= 2 && !w.lacks_memory; output++)
        add_partials(&w, output);
    lf_scratch_give(w.partials, bytes);
    return w.lacks_memory ? LOFT_ERROR_MEMORY : LOFT_OK;
}

/* Fused batch norm and its two derivatives, in core/backend/backend.h's letters.
 *
 * Each is one or two scans over the image. A scan goes strip by strip: a row of pooling windows,
 * or some pixels if there is no pool. Within a strip, which stays in the L1 cache, it takes one
 * vector of channels at a time, so that their coefficients and sums are registers. MEAN is the
 * rounded mean, and the constant terms make up for its remainder. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

#include <float.h>
#include <math.h>

enum {
    STRIP_PIXELS = 48,
    MOST_PARTS = 16
};

/* With d = x - MEAN, and g = unpool(gy), the scans are: */
typedef enum scan_kind {
    MEASURE,   /* the sums of x - MEAN and its square, where MEAN is any pixel */
    NORMALISE, /* y = pool(OF_D d + PLUS + residual) */
    CORRELATE, /* the sums of g and g d, and with u those of u, u d and u g */
    COMBINE    /* image = OF_G g + OF_U u + OF_D d + PLUS + addend
                  y = pick(PICK_U u + PICK_D d + PICK_PLUS) */
} scan_kind;

enum {
    MEAN,
    OF_D,
    PLUS,
    OF_G,
    OF_U,
    PICK_U,
    PICK_D,
    PICK_PLUS,
    COEFFICIENTS
};
enum {
    SUM_G,
    SUM_GD,
    SUM_U,
    SUM_UD,
    SUM_UG,
    SUMS
};

typedef struct scan {
    scan_kind kind;
    int64_t M, C, H, W, R, S, P, Q;
    int64_t strips, parts, padded_c;
    int64_t ahead; /* from a strip to the next */
    bool relu;
    const real *x, *gy, *u, *addend; /* the residual is an addend too */
    real *image, *y;
    uint8_t *winners;
    real *coefficients; /* [COEFFICIENTS][padded_c] */
    double *sums;       /* [parts][SUMS][padded_c]; the first part ends with the total */
    size_t bytes;
} scan;

/* One vector of channels in one strip. Offsets include the first channel. */
typedef struct strip {
    int64_t in, out, windows;
    int count; /* of channels */
    vec k[COEFFICIENTS], sum[SUMS];
} strip;

/* A strip is read in several strided passes, which the hardware does not foresee. */
INLINE vec load_pixel(const scan *w, const strip *t, const real *image, int64_t at) {
    __builtin_prefetch(image + at + w->ahead, 0, 2);
    return load_some(image + at, t->count);
}

INLINE void visit_pixel(const scan *w, scan_kind kind, strip *t, int64_t at, vec g, vec_mask won,
                        vec *picked) {
    vec d = load_pixel(w, t, w->x, at) - t->k[MEAN];
    vec u = w->u ? load_pixel(w, t, w->u, at) : (vec){0};
    g = vec_only(won, g);
    if (kind == CORRELATE) {
        t->sum[SUM_GD] = vec_fma(g, d, t->sum[SUM_GD]);
        if (w->u) {
            t->sum[SUM_U] += u;
            t->sum[SUM_UD] = vec_fma(u, d, t->sum[SUM_UD]);
            t->sum[SUM_UG] = vec_fma(u, g, t->sum[SUM_UG]);
        }
        return;
    }
    if (w->image) {
        __builtin_prefetch(w->image + at + w->ahead, 1, 2);
        vec result = vec_fma(t->k[OF_G], g, vec_fma(t->k[OF_D], d, t->k[PLUS]));
        result = w->u ? vec_fma(t->k[OF_U], u, result) : result;
        store_some(w->image + at, w->addend ? result + load_pixel(w, t, w->addend, at) : result,
                   t->count);
    }
    if (w->y)
        *picked +=
            vec_only(won, vec_fma(t->k[PICK_U], u, vec_fma(t->k[PICK_D], d, t->k[PICK_PLUS])));
}

INLINE void differentiate_window(const scan *w, scan_kind kind, strip *t, int64_t R, int64_t S) {
    vec g = load_some(w->gy + t->out, t->count), picked = {0};
    vec_mask winner = w->winners ? load_bytes(w->winners + t->out, t->count) : (vec_mask){0};
    if (kind == CORRELATE)
        t->sum[SUM_G] += vec_only(winner != LF_NO_WINNER, g);
    for (int64_t r = 0; r < R; r++)
        for (int64_t s = 0; s < S; s++)
            visit_pixel(w, kind, t, t->in + (r * w->W + s) * w->C, g,
                        winner == whole_splat(r * S + s), &picked);
    if (kind == COMBINE && w->y)
        store_some(w->y + t->out, picked, t->count);
}

INLINE void normalise_window(const scan *w, const strip *t, int64_t R, int64_t S) {
    vec best = {0};
    vec_mask winner = {0};
    for (int64_t r = 0; r < R; r++) {
        for (int64_t s = 0; s < S; s++) {
            int64_t at = t->in + (r * w->W + s) * w->C;
            vec y = vec_fma(load_pixel(w, t, w->x, at) - t->k[MEAN], t->k[OF_D], t->k[PLUS]);
            y = w->addend ? y + load_pixel(w, t, w->addend, at) : y;
            if (r + s == 0)
                best = y;
            else
                keep_best(&best, &winner, y, r * S + s);
        }
    }
    vec_mask cut = w->relu ? best <= 0 : (vec_mask){0};
    store_some(w->y + t->out, vec_only(~cut, best), t->count);
    if (w->winners)
        store_bytes(w->winners + t->out, winner | (cut & LF_NO_WINNER), t->count);
}

/* Sums about a pixel of the strip lose few digits. They are moved to MEAN in double. */
INLINE void measure_strip(const scan *w, const strip *t, double *sums) {
    const real *x = w->x + t->in;
    vec pivot = load_some(x, t->count), sum[2] = {{0}}, squares[2] = {{0}};
    for (int64_t i = t->windows % 2; i < t->windows; i += 2) {
        UNROLLED for (int j = 0; j < 2; j++) {
            vec d = load_pixel(w, t, x, (i + j) * w->C) - pivot;
            sum[j] += d;
            squares[j] = vec_fma(d, d, squares[j]);
        }
    }
    real values[4][VEC_SIZE];
    memcpy(values, (vec[]){pivot, t->k[MEAN], sum[0] + sum[1], squares[0] + squares[1]},
           sizeof values);
    double *restrict first = sums, *restrict second = sums + w->padded_c, n = (double)t->windows;
    for (int i = 0; i < VEC_SIZE; i++) {
        double shift = (double)values[0][i] - values[1][i];
        first[i] += values[2][i] + n * shift;
        second[i] += values[3][i] + shift * (2.0 * values[2][i] + n * shift);
    }
}

/* Pixels that are in no window: the last columns of a strip, and an image's last rows. */
INLINE void visit_margin(const scan *w, scan_kind kind, strip *t, int64_t start, int64_t rows) {
    vec unused = {0};
    for (int64_t r = 0; r < rows; r++)
        for (int64_t s = r < w->R ? w->Q * w->S : 0; s < w->W; s++)
            visit_pixel(w, kind, t, start + (r * w->W + s) * w->C, (vec){0}, (vec_mask){0},
                        &unused);
}

INLINE void scan_channels(const scan *w, scan_kind kind, int64_t R, int64_t S, int64_t number,
                          int64_t c, int count, double *sums) {
    strip t = {number * STRIP_PIXELS * w->C + c, number * STRIP_PIXELS * w->C + c,
               smaller(STRIP_PIXELS, w->M - number * STRIP_PIXELS), count};
    int64_t rows = 0;
    if (R * S > 1) {
        int64_t n = number / w->P, p = number % w->P;
        t = (strip){(n * w->H + p * R) * w->W * w->C + c, number * w->Q * w->C + c, w->Q, count};
        rows = p == w->P - 1 ? w->H - p * R : R;
    }
    UNROLLED for (int i = 0; i < COEFFICIENTS; i++) t.k[i] =
        vec_load(w->coefficients + i * w->padded_c + c);
    if (kind == MEASURE) {
        measure_strip(w, &t, sums + c);
        return;
    }
    int64_t start = t.in;
    for (int64_t left = t.windows; left > 0; left--, t.in += S * w->C, t.out += w->C) {
        if (kind == NORMALISE)
            normalise_window(w, &t, R, S);
        else
            differentiate_window(w, kind, &t, R, S);
    }
    if (kind == COMBINE || (kind == CORRELATE && w->u))
        visit_margin(w, kind, &t, start, rows);
    UNROLLED for (int i = 0; i < SUMS; i++) if (kind == CORRELATE && (w->u || i < SUM_U))
        add_wide(sums + i * w->padded_c + c, t.sum[i]);
}

INLINE void scan_strips(const scan *w, scan_kind kind, int64_t R, int64_t S, int64_t part) {
    double *sums = w->sums + part * SUMS * w->padded_c;
    if (kind == MEASURE || kind == CORRELATE)
        memset(sums, 0, (size_t)(SUMS * w->padded_c) * sizeof *sums);
    for (int64_t number = w->strips * part / w->parts; number < w->strips * (part + 1) / w->parts;
         number++) {
        int64_t c = 0;
        for (; c + VEC_SIZE <= w->C; c += VEC_SIZE)
            scan_channels(w, kind, R, S, number, c, VEC_SIZE, sums);
        if (c < w->C)
            scan_channels(w, kind, w->R, w->S, number, c, (int)((w->C - c) % VEC_SIZE), sums);
    }
}

/* The common windows are constants. The copy tells the compiler that no store changes it. */
INLINE void scan_windows(scan w, scan_kind kind, int64_t part) {
    if (w.R * w.S == 1)
        scan_strips(&w, kind, 1, 1, part);
    else if (w.R == 2 && w.S == 2)
        scan_strips(&w, kind, 2, 2, part);
    else
        scan_strips(&w, kind, w.R, w.S, part);
}

static void scan_part(void *context, int64_t part) {
    const scan *w = context;
    if (w->kind == MEASURE)
        scan_strips(w, MEASURE, 1, 1, part);
    else if (w->kind == NORMALISE)
        scan_windows(*w, NORMALISE, part);
    else if (w->kind == CORRELATE)
        scan_windows(*w, CORRELATE, part);
    else
        scan_windows(*w, COMBINE, part);
}

static void run_scan(scan *w, scan_kind kind) {
    w->kind = kind;
    lf_parallel_for(w->parts, scan_part, w);
    int64_t size = SUMS * w->padded_c;
    for (int64_t part = 1; part < w->parts && (kind == MEASURE || kind == CORRELATE); part++)
        for (int64_t i = 0; i < size; i++)
            w->sums[i] += w->sums[part * size + i];
}

static void *data_of(const lf_array *array) {
    return array ? array->data : NULL;
}

/* `mean` is [C]. After success, give the workspace back with finish. */
static loft_status start(scan *w, const lf_array *x, const int32_t *window, const real *mean) {
    if (lf_array_count(x) == 0)
        return LF_DECLINED;
    *w = (scan){.C = x->shape[1],
                .H = x->shape[2],
                .W = x->shape[3],
                .R = window[0],
                .S = window[1],
                .x = x->data};
    w->M = x->shape[0] * w->H * w->W;
    w->P = w->H / w->R;
    w->Q = w->W / w->S;
    w->strips = w->R * w->S > 1 ? x->shape[0] * w->P : divide_up(w->M, STRIP_PIXELS);
    w->parts = larger(1, smaller(smaller(MOST_PARTS, w->strips), w->M * w->C / STREAM_CHUNK));
    w->ahead = (w->R * w->S > 1 ? w->R * w->W : STRIP_PIXELS) * w->C;
    w->padded_c = divide_up(w->C, VEC_SIZE) * VEC_SIZE;
    size_t sums = (size_t)(w->parts * SUMS * w->padded_c);
    size_t coefficient_bytes = (size_t)(COEFFICIENTS * w->padded_c) * sizeof(real);
    w->bytes = sums * sizeof(double) + coefficient_bytes;
    w->sums = lf_scratch_take(w->bytes);
    if (!w->sums)
        return LOFT_ERROR_MEMORY;
    w->coefficients = memset(w->sums + sums, 0, coefficient_bytes);
    memcpy(w->coefficients, mean, (size_t)w->C * sizeof(real));
    return LOFT_OK;
}

static loft_status finish(const scan *w) {
    lf_scratch_give(w->sums, w->bytes);
    return LOFT_OK;
}

INLINE void set(const scan *w, int coefficient, int64_t c, double value) {
    w->coefficients[coefficient * w->padded_c + c] = (real)value;
}

/* Sets slope (d - remainder) + plus, as the coefficient `of_d` and the constant after it. */
INLINE void set_line(const scan *w, int of_d, int64_t c, double slope, double plus,
                     double remainder) {
    set(w, of_d, c, slope);
    set(w, of_d + 1, c, plus - slope * remainder);
}

INLINE double mean_of(const scan *w, int sum, int64_t c) {
    return w->sums[sum * w->padded_c + c] * (1 / (double)w->M);
}

INLINE real remainder_of(const real *stats, int64_t C, int64_t c) {
    return stats[LF_STAT_REMAINDER * C + c];
}

/* The variance and eps. */
INLINE real spread_of(const real *stats, int64_t C, int64_t c, double eps) {
    real deviation = stats[LF_STAT_DEVIATION * C + c];
    return deviation * deviation + (real)eps;
}

/* r. */
INLINE double inverse_deviation(const real *stats, int64_t C, int64_t c, double eps) {
    return 1 / BY_TYPE(sqrtf, sqrt)(spread_of(stats, C, c, eps));
}

/* The coefficients of d have up to r^3 in them, which must leave room for the gradients. */
static bool is_in_range(const lf_array *stats, double eps) {
    const real most = BY_TYPE(0x1p40F, 0x1p320);
    int outliers = 0;
    for (int64_t c = 0, C = stats->shape[1]; c < C; c++) {
        real spread = spread_of(stats->data, C, c, eps);
        outliers |= (spread > most) | (spread < 1 / most);
    }
    return !outliers;
}

/* It declines once it finds that squares have overflowed, or that their underflow matters. */
loft_status TUNED(norm_stats)(const lf_launch *launch) {
    scan w;
    loft_status status = start(&w, launch->in[0], (const int32_t[]){1, 1}, launch->in[0]->data);
    if (status != LOFT_OK)
        return status;
    run_scan(&w, MEASURE);
    real *stats = launch->out[0]->data;
    const double least = BY_TYPE(FLT_MIN / FLT_EPSILON, DBL_MIN / DBL_EPSILON);
    bool is_lost = false;
    for (int64_t c = 0; c < w.C; c++) {
        double shift = mean_of(&w, 0, c), square = mean_of(&w, 1, c);
        double variance = square < shift * shift ? 0 : square - shift * shift;
        real mean = (real)(w.x[c] + shift);
        stats[LF_STAT_MEAN * w.C + c] = mean;
        stats[LF_STAT_REMAINDER * w.C + c] = (real)((double)w.x[c] - mean + shift);
        stats[LF_STAT_DEVIATION * w.C + c] = BY_TYPE(sqrtf, sqrt)((real)variance);
        is_lost |= square > BY_TYPE(FLT_MAX, DBL_MAX) || variance + launch->attrs->norm.eps < least;
    }
    finish(&w);
    return is_lost ? LF_DECLINED : LOFT_OK;
}

loft_status TUNED(norm)(const lf_launch *launch) {
    const real *stats = launch->in[1]->data, *gamma = launch->in[2]->data,
               *beta = launch->in[3]->data;
    if (!is_in_range(launch->in[1], launch->attrs->norm.eps))
        return LF_DECLINED;
    scan w;
    loft_status status = start(&w, launch->in[0], launch->attrs->norm.pool.size, stats);
    if (status != LOFT_OK)
        return status;
    for (int64_t c = 0; c < w.C; c++) {
        double r = inverse_deviation(stats, w.C, c, launch->attrs->norm.eps);
        set_line(&w, OF_D, c, gamma[c] * r, beta[c], remainder_of(stats, w.C, c));
    }
    w.relu = launch->attrs->norm.relu;
    w.addend = data_of(launch->in[4]);
    w.y = launch->out[0]->data;
    w.winners = data_of(launch->out[1]);
    run_scan(&w, NORMALISE);
    return finish(&w);
}

static bool is_image_like(const lf_array *array, const lf_array *image) {
    for (int axis = 0; array->rank == 4 && axis < 4; axis++)
        if (array->shape[axis] != image->shape[axis] ||
            (image->shape[axis] > 1 && array->stride[axis] != image->stride[axis]))
            return false;
    return array->rank == 4;
}

/* Starts either derivative, and finds its sums. */
static loft_status correlate(scan *w, const lf_launch *launch) {
    if (!is_in_range(launch->in[2], launch->attrs->norm.eps))
        return LF_DECLINED;
    const lf_array *addend = launch->out[0] ? launch->in[5] : NULL;
    if (addend && !is_image_like(addend, launch->out[0])) {
        loft_status copied = TUNED(copy)(addend, launch->out[0], 1);
        if (copied != LOFT_OK)
            return copied;
        addend = launch->out[0];
    }
    loft_status status =
        start(w, launch->in[1], launch->attrs->norm.pool.size, launch->in[2]->data);
    if (status != LOFT_OK)
        return status;
    w->gy = launch->in[0]->data;
    w->winners = data_of(launch->in[4]);
    w->addend = data_of(addend);
    w->u = data_of(launch->in[6]);
    w->image = data_of(launch->out[0]);
    run_scan(w, CORRELATE);
    return LOFT_OK;
}

loft_status TUNED(norm_grad)(const lf_launch *launch) {
    scan w;
    loft_status status = correlate(&w, launch);
    if (status != LOFT_OK)
        return status;
    const real *stats = launch->in[2]->data, *gamma = launch->in[3]->data;
    real *for_gamma = launch->out[1]->data, *for_beta = launch->out[2]->data;
    for (int64_t c = 0; c < w.C; c++) {
        double r = inverse_deviation(stats, w.C, c, launch->attrs->norm.eps);
        double remainder = remainder_of(stats, w.C, c);
        double g = mean_of(&w, SUM_G, c), gh = r * (mean_of(&w, SUM_GD, c) - remainder * g);
        for_gamma[c] = (real)((double)w.M * gh);
        for_beta[c] = (real)((double)w.M * g);
        set(&w, OF_G, c, gamma[c] * r);
        set_line(&w, OF_D, c, -gamma[c] * r * r * gh, -gamma[c] * r * g, remainder);
    }
    if (w.image)
        run_scan(&w, COMBINE);
    return finish(&w);
}

loft_status TUNED(norm_grad2)(const lf_launch *launch) {
    scan w;
    loft_status status = correlate(&w, launch);
    if (status != LOFT_OK)
        return status;
    const real *stats = launch->in[2]->data, *gamma = launch->in[3]->data;
    const real *ps = data_of(launch->in[7]), *qs = data_of(launch->in[8]);
    real *for_gamma = launch->out[2]->data;
    for (int64_t c = 0; c < w.C; c++) {
        double r = inverse_deviation(stats, w.C, c, launch->attrs->norm.eps),
               gamma_r = gamma[c] * r;
        double p = ps ? ps[c] : 0, q = qs ? qs[c] : 0, remainder = remainder_of(stats, w.C, c);
        double g = mean_of(&w, SUM_G, c), gh = r * (mean_of(&w, SUM_GD, c) - remainder * g);
        double u = mean_of(&w, SUM_U, c), uh = r * (mean_of(&w, SUM_UD, c) - remainder * u);
        double T = mean_of(&w, SUM_UG, c) - u * g - uh * gh;
        double of_g = r * (p - gamma_r * uh), of_u = -r * gamma_r * gh;
        for_gamma[c] = (real)((double)w.M * r * T);
        set(&w, OF_G, c, of_g);
        set(&w, OF_U, c, of_u);
        set_line(&w, OF_D, c, -r * (of_g * gh + of_u * uh + gamma_r * r * T),
                 -(of_g * g + of_u * u), remainder);
        set(&w, PICK_U, c, gamma_r);
        set_line(&w, PICK_D, c, r * (p - gamma_r * uh), q - gamma_r * u, remainder);
    }
    w.y = data_of(launch->out[1]);
    if (w.image || w.y)
        run_scan(&w, COMBINE);
    return finish(&w);
}

/* The fused norm and its two derivatives, in core/backend/backend.h's letters. Each is one or two
 * scans, and the coefficients between them. */
#include "core/backend/scratch.h"
#include "cpu/tuned/norm_scan.h"

#include <float.h>
#include <math.h>

enum {
    MOST_PARTS = 16
};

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
    w->fold = 1;
    while (w->R * w->S == 1 && w->C < VEC_SIZE && w->C * w->fold % VEC_SIZE != 0 &&
           w->M % (2 * w->fold) == 0)
        w->fold *= 2;
    w->strips = w->R * w->S > 1 ? x->shape[0] * w->P : divide_up(w->M / w->fold, STRIP_PIXELS);
    w->parts = larger(1, smaller(smaller(MOST_PARTS, w->strips), w->M * w->C / STREAM_CHUNK));
    w->ahead = (w->R * w->S > 1 ? w->R * w->W : STRIP_PIXELS * w->fold) * w->C;
    w->padded_c = divide_up(w->C * w->fold, VEC_SIZE) * VEC_SIZE;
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
    for (int64_t c = 0, C = stats->shape[stats->rank - 1]; c < C; c++) {
        real spread = spread_of(stats->data, C, c, eps);
        outliers |= (spread > most) | (spread < 1 / most);
    }
    return !outliers;
}

/* The mean of a group is `shift` above its first element. */
typedef struct group_stats {
    double shift, variance, largest_square;
} group_stats;

INLINE group_stats measure_group(const scan *w, int64_t first, int64_t size) {
    double shift = 0, variance = 0, largest = 0, share = 1 / (double)size;
    for (int64_t c = first; c < first + size; c++)
        shift += share * ((double)w->x[c] - w->x[first] + mean_of(w, 0, c));
    for (int64_t c = first; c < first + size; c++) {
        double own = mean_of(w, 0, c), square = mean_of(w, 1, c);
        double gap = (double)w->x[c] - w->x[first] + own - shift;
        variance += share * ((square < own * own ? 0 : square - own * own) + gap * gap);
        largest = square > largest ? square : largest;
    }
    return (group_stats){shift, variance, variance > largest ? variance : largest};
}

/* Returns whether squares have overflowed, or their underflow matters. */
INLINE bool write_stats(const scan *w, int64_t size, double eps, real *stats) {
    const double least = BY_TYPE(FLT_MIN / FLT_EPSILON, DBL_MIN / DBL_EPSILON);
    int is_lost = 0;
    for (int64_t first = 0; first < w->C; first += size) {
        group_stats group = measure_group(w, first, size);
        real mean = (real)(w->x[first] + group.shift);
        for (int64_t c = first; c < first + size; c++) {
            stats[LF_STAT_MEAN * w->C + c] = mean;
            stats[LF_STAT_REMAINDER * w->C + c] = (real)((double)w->x[first] - mean + group.shift);
            stats[LF_STAT_DEVIATION * w->C + c] = BY_TYPE(sqrtf, sqrt)((real)group.variance);
        }
        is_lost |=
            (group.largest_square > BY_TYPE(FLT_MAX, DBL_MAX)) | (group.variance + eps < least);
    }
    return is_lost;
}
loft_status TUNED(norm_stats)(const lf_launch *launch) {
    scan w;
    loft_status status = start(&w, launch->in[0], (const int32_t[]){1, 1}, launch->in[0]->data);
    if (status != LOFT_OK)
        return status;
    TUNED(run_scan)(&w, MEASURE);
    int64_t size = lf_group_size(launch, w.C);
    double eps = launch->attrs->norm.eps;
    bool is_lost = size == 1 ? write_stats(&w, 1, eps, launch->out[0]->data)
                             : write_stats(&w, size, eps, launch->out[0]->data);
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
    w.averages = launch->attrs->norm.averages;
    w.addend = data_of(launch->in[4]);
    w.y = launch->out[0]->data;
    w.winners = data_of(launch->out[1]);
    TUNED(run_scan)(&w, NORMALISE);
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
    w->averages = launch->attrs->norm.averages;
    w->gy = data_of(launch->in[0]);
    w->winners = data_of(launch->in[4]);
    w->addend = data_of(addend);
    w->u = data_of(launch->in[6]);
    w->image = data_of(launch->out[0]);
    TUNED(run_scan)(w, CORRELATE);
    return LOFT_OK;
}

/* What the derivatives' coefficients are made from. */
typedef struct operands {
    const real *stats, *gamma, *p, *q;
    double eps;
} operands;

static operands operands_of(const lf_launch *launch) {
    return (operands){launch->in[2]->data, launch->in[3]->data, data_of(launch->in[7]),
                      data_of(launch->in[8]), launch->attrs->norm.eps};
}

/* <v h> for one channel, from the sums of v and of v d, which follows it. */
INLINE double mean_with_h(const scan *w, int sum, int64_t c, double r, double remainder) {
    return r * (mean_of(w, sum + 1, c) - remainder * mean_of(w, sum, c));
}

/* A group's statistics, and its means of what their names spell. */
typedef struct group {
    double r, remainder;
    double G, Gh, u, uh, uG, pg, pgh;
} group;

INLINE group group_of(const scan *w, const operands *in, int64_t first, int64_t size) {
    group m = {inverse_deviation(in->stats, w->C, first, in->eps),
               remainder_of(in->stats, w->C, first)};
    double share = 1 / (double)size;
    for (int64_t c = first; c < first + size; c++) {
        double gamma = share * in->gamma[c], p = in->p ? share * in->p[c] : 0;
        double g = mean_of(w, SUM_G, c), gh = mean_with_h(w, SUM_G, c, m.r, m.remainder);
        m.G += gamma * g;
        m.Gh += gamma * gh;
        m.u += share * mean_of(w, SUM_U, c);
        m.uh += share * mean_with_h(w, SUM_U, c, m.r, m.remainder);
        m.uG += gamma * mean_of(w, SUM_UG, c);
        m.pg += p * g;
        m.pgh += p * gh;
    }
    return m;
}

INLINE void set_for_grad(const scan *w, operands in, int64_t size, real *for_gamma,
                         real *for_beta) {
    for (int64_t first = 0; first < w->C; first += size) {
        group m = group_of(w, &in, first, size);
        for (int64_t c = first; c < first + size; c++) {
            for_gamma[c] = (real)((double)w->M * mean_with_h(w, SUM_G, c, m.r, m.remainder));
            for_beta[c] = (real)((double)w->M * mean_of(w, SUM_G, c));
            set(w, OF_G, c, in.gamma[c] * m.r);
            set_line(w, OF_D, c, -m.r * m.r * m.Gh, -m.r * m.G, m.remainder);
        }
    }
}

loft_status TUNED(norm_grad)(const lf_launch *launch) {
    scan w;
    loft_status status = correlate(&w, launch);
    if (status != LOFT_OK)
        return status;
    int64_t size = lf_group_size(launch, w.C);
    if (size == 1)
        set_for_grad(&w, operands_of(launch), 1, launch->out[1]->data, launch->out[2]->data);
    else
        set_for_grad(&w, operands_of(launch), size, launch->out[1]->data, launch->out[2]->data);
    if (w.image)
        TUNED(run_scan)(&w, COMBINE);
    return finish(&w);
}

INLINE void set_for_grad2(const scan *w, operands in, int64_t size, real *for_gamma) {
    for (int64_t first = 0; first < w->C; first += size) {
        group m = group_of(w, &in, first, size);
        double r = m.r, T = m.uG - m.u * m.G - m.uh * m.Gh, of_u = -r * r * m.Gh;
        double of_h = -r * (m.pgh - r * m.uh * m.Gh) - of_u * m.uh - r * r * T;
        double plus = -r * (m.pg - r * m.uh * m.G) - of_u * m.u;
        for (int64_t c = first; c < first + size; c++) {
            double gamma_r = in.gamma[c] * r, p = in.p ? in.p[c] : 0, q = in.q ? in.q[c] : 0;
            double g = mean_of(w, SUM_G, c), gh = mean_with_h(w, SUM_G, c, r, m.remainder);
            double of_g = r * (p - gamma_r * m.uh);
            for_gamma[c] = (real)((double)w->M * r * (mean_of(w, SUM_UG, c) - g * m.u - gh * m.uh));
            set(w, OF_G, c, of_g);
            set(w, OF_U, c, of_u);
            set_line(w, OF_D, c, r * of_h, plus, m.remainder);
            set(w, PICK_U, c, gamma_r);
            set_line(w, PICK_D, c, of_g, q - gamma_r * m.u, m.remainder);
        }
    }
}

loft_status TUNED(norm_grad2)(const lf_launch *launch) {
    scan w;
    loft_status status = correlate(&w, launch);
    if (status != LOFT_OK)
        return status;
    int64_t size = lf_group_size(launch, w.C);
    if (size == 1)
        set_for_grad2(&w, operands_of(launch), 1, launch->out[2]->data);
    else
        set_for_grad2(&w, operands_of(launch), size, launch->out[2]->data);
    w.y = data_of(launch->out[1]);
    if (w.image || w.y)
        TUNED(run_scan)(&w, COMBINE);
    return finish(&w);
}

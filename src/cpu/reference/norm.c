/* Fused batch norm and its two derivatives, a channel at a time, in core/backend/backend.h's
 * letters. */
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

/* One channel of the image x. Its pixels are numbered m = (n H + row) W + column. */
typedef struct channel {
    const lf_window *window;
    const lf_array *x;
    int64_t c, C, H, W, M;
    double mean, remainder, r, gamma;
} channel;

static channel channel_of(const lf_array *x, int64_t c) {
    int64_t H = x->shape[2], W = x->shape[3];
    return (channel){.x = x, .c = c, .C = x->shape[1], .H = H, .W = W, .M = x->shape[0] * H * W};
}

/* `inputs` are x, stats and gamma. */
static channel normalised_channel(const lf_attrs *attrs, const lf_array *const *inputs, int64_t c) {
    channel ch = channel_of(inputs[0], c);
    ch.window = &attrs->norm.pool;
    ch.mean = lf_get(inputs[1], LF_STAT_MEAN * ch.C + c);
    ch.remainder = lf_get(inputs[1], LF_STAT_REMAINDER * ch.C + c);
    ch.r = 1 / hypot(lf_get(inputs[1], LF_STAT_DEVIATION * ch.C + c), sqrt(attrs->norm.eps));
    ch.gamma = lf_get(inputs[2], c);
    return ch;
}

static double value_at(const channel *ch, const lf_array *image, int64_t m) {
    return lf_get_or_zero(image, m * ch->C + ch->c);
}

static double h_at(const channel *ch, int64_t m) {
    return (value_at(ch, ch->x, m) - ch->mean - ch->remainder) * ch->r;
}

/* Where a pixel goes in a pooled image: to `offset`, or nowhere if that is -1. */
typedef struct window_place {
    int64_t offset, position;
} window_place;

static window_place place_of(const channel *ch, int64_t m) {
    int64_t R = ch->window->size[0], S = ch->window->size[1], P = ch->H / R, Q = ch->W / S;
    int64_t n = m / (ch->H * ch->W), row = m / ch->W % ch->H, column = m % ch->W;
    if (row / R >= P || column / S >= Q)
        return (window_place){-1, 0};
    return (window_place){((n * P + row / R) * Q + column / S) * ch->C + ch->c,
                          row % R * S + column % S};
}

/* The offset of the pooled element that the pixel has won, or -1. */
static int64_t won_by(const channel *ch, const lf_array *winners, int64_t m) {
    window_place place = place_of(ch, m);
    bool lost =
        place.offset >= 0 && winners && lf_get_whole(winners, place.offset) != place.position;
    return lost ? -1 : place.offset;
}

static double g_at(const lf_launch *launch, const channel *ch, int64_t m) {
    int64_t offset = won_by(ch, launch->in[4], m);
    return offset < 0 ? 0 : lf_get(launch->in[0], offset);
}

/* Stores a pixel of a gradient's first output, with the addend. */
static void put_pixel(const lf_launch *launch, const channel *ch, int64_t m, double value) {
    const lf_array *addend = launch->in[5];
    lf_cursor at = {.rank = 4, .index = {m / (ch->H * ch->W), ch->c, m / ch->W % ch->H, m % ch->W}};
    if (addend)
        value += lf_get(addend, lf_offset(addend, &at));
    lf_set(launch->out[0], m * ch->C + ch->c, value);
}

/* The mean of a channel's pixels, less `pivot`. */
static double mean_about(const channel *ch, double pivot) {
    lf_total sum = {0};
    for (int64_t m = 0; m < ch->M; m++)
        lf_total_add(&sum, value_at(ch, ch->x, m) - pivot);
    return lf_total_value(sum) / (double)ch->M;
}

/* The square of any double fits a long double. */
loft_status lf_reference_norm_stats(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *stats = launch->out[0];
    for (int64_t c = 0; c < x->shape[1]; c++) {
        channel ch = channel_of(x, c);
        lf_set(stats, LF_STAT_MEAN * ch.C + c, mean_about(&ch, 0));
        double mean = lf_get(stats, LF_STAT_MEAN * ch.C + c), remainder = mean_about(&ch, mean);
        long double squares = 0;
        for (int64_t m = 0; m < ch.M; m++) {
            long double d = value_at(&ch, x, m) - mean - remainder;
            squares += d * d;
        }
        lf_set(stats, LF_STAT_REMAINDER * ch.C + c, remainder);
        lf_set(stats, LF_STAT_DEVIATION * ch.C + c, (double)sqrtl(squares / ch.M));
    }
    return LOFT_OK;
}

static void normalise_and_pool(const lf_launch *launch, const channel *ch) {
    const lf_array *y = launch->out[0], *winners = launch->out[1];
    double beta = lf_get(launch->in[3], ch->c);
    for (int64_t m = 0; m < ch->M; m++) {
        window_place place = place_of(ch, m);
        double value = ch->gamma * h_at(ch, m) + beta + value_at(ch, launch->in[4], m);
        if (y->dtype == LOFT_F32)
            value = (float)value;
        if (place.offset < 0 || (place.position > 0 && !lf_beats(value, lf_get(y, place.offset))))
            continue;
        bool cut = launch->attrs->norm.relu && value <= 0;
        lf_set(y, place.offset, cut ? 0 : value);
        if (winners)
            ((uint8_t *)winners->data)[place.offset] = cut ? LF_NO_WINNER : (uint8_t)place.position;
    }
}

loft_status lf_reference_norm(const lf_launch *launch) {
    for (int64_t c = 0; c < launch->in[0]->shape[1]; c++) {
        channel ch = normalised_channel(launch->attrs, launch->in, c);
        normalise_and_pool(launch, &ch);
    }
    return LOFT_OK;
}

/* Sums over a channel's pixels. */
typedef struct sums {
    double g, gh, u, uh, ug;
} sums;

static sums sums_of(const lf_launch *launch, const channel *ch, const lf_array *u_image) {
    lf_total g = {0}, gh = {0}, u = {0}, uh = {0}, ug = {0};
    for (int64_t m = 0; m < ch->M; m++) {
        double h = h_at(ch, m), g_m = g_at(launch, ch, m), u_m = value_at(ch, u_image, m);
        lf_total_add(&g, g_m);
        lf_total_add(&gh, g_m * h);
        lf_total_add(&u, u_m);
        lf_total_add(&uh, u_m * h);
        lf_total_add(&ug, u_m * g_m);
    }
    return (sums){lf_total_value(g), lf_total_value(gh), lf_total_value(u), lf_total_value(uh),
                  lf_total_value(ug)};
}

loft_status lf_reference_norm_grad(const lf_launch *launch) {
    for (int64_t c = 0; c < launch->in[1]->shape[1]; c++) {
        channel ch = normalised_channel(launch->attrs, launch->in + 1, c);
        sums sum = sums_of(launch, &ch, NULL);
        for (int64_t m = 0; launch->out[0] && m < ch.M; m++) {
            double D_g = g_at(launch, &ch, m) - (sum.g + h_at(&ch, m) * sum.gh) / (double)ch.M;
            put_pixel(launch, &ch, m, ch.gamma * ch.r * D_g);
        }
        lf_set(launch->out[1], c, sum.gh);
        lf_set(launch->out[2], c, sum.g);
    }
    return LOFT_OK;
}

static void differentiate_twice(const lf_launch *launch, const channel *ch) {
    const lf_array *u = launch->in[6], *for_gy = launch->out[1];
    double p = lf_get_or_zero(launch->in[7], ch->c), q = lf_get_or_zero(launch->in[8], ch->c);
    double M = ch->M > 0 ? (double)ch->M : 1, r = ch->r, gamma_r = ch->gamma * r;
    sums sum = sums_of(launch, ch, u);
    sums mean = {sum.g / M, sum.gh / M, sum.u / M, sum.uh / M, sum.ug / M};
    double T = mean.ug - mean.u * mean.g - mean.uh * mean.gh;
    for (int64_t m = 0; m < ch->M; m++) {
        double h = h_at(ch, m);
        double D_g = g_at(launch, ch, m) - mean.g - h * mean.gh;
        double D_u = value_at(ch, u, m) - mean.u - h * mean.uh;
        if (launch->out[0])
            put_pixel(launch, ch, m,
                      r * ((p - gamma_r * mean.uh) * D_g - gamma_r * mean.gh * D_u) -
                          gamma_r * r * T * h);
        window_place place = place_of(ch, m);
        if (for_gy && place.offset >= 0 && place.position == 0)
            lf_set(for_gy, place.offset, 0);
        if (for_gy && won_by(ch, launch->in[4], m) >= 0)
            lf_set(for_gy, place.offset, gamma_r * D_u + p * h + q);
    }
    lf_set(launch->out[2], ch->c, M * r * T);
}

loft_status lf_reference_norm_grad2(const lf_launch *launch) {
    for (int64_t c = 0; c < launch->in[1]->shape[1]; c++) {
        channel ch = normalised_channel(launch->attrs, launch->in + 1, c);
        differentiate_twice(launch, &ch);
    }
    return LOFT_OK;
}

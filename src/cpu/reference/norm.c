/* The fused norm and its two derivatives, a channel at a time, in core/backend/backend.h's letters.
 */
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

/* One channel of the image x. Its pixels are numbered m = (n H + row) W + column. */
typedef struct channel {
    const lf_norm_attrs *norm;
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
    ch.norm = &attrs->norm;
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
    int64_t R = ch->norm->pool.size[0], S = ch->norm->pool.size[1], P = ch->H / R, Q = ch->W / S;
    int64_t n = m / (ch->H * ch->W), row = m / ch->W % ch->H, column = m % ch->W;
    if (row / R >= P || column / S >= Q)
        return (window_place){-1, 0};
    return (window_place){((n * P + row / R) * Q + column / S) * ch->C + ch->c,
                          row % R * S + column % S};
}

static double area_of(const channel *ch) {
    return ch->norm->pool.size[0] * ch->norm->pool.size[1];
}

/* The pixel's share in its pooled element: 1 or 0 in a max-pool. */
static double share_of(const channel *ch, const lf_array *winners, int64_t m) {
    window_place place = place_of(ch, m);
    if (ch->norm->averages)
        return value_at(ch, winners, m) == LF_NO_WINNER ? 0 : 1 / area_of(ch);
    return place.offset >= 0 && (!winners || lf_get_whole(winners, place.offset) == place.position);
}

static double g_at(const lf_launch *launch, const channel *ch, int64_t m) {
    double share = share_of(ch, launch->in[4], m);
    return share == 0 ? 0 : share * lf_get_or_zero(launch->in[0], place_of(ch, m).offset);
}
/* Stores a pixel of a gradient's first output, with the addend. */
static void put_pixel(const lf_launch *launch, const channel *ch, int64_t m, double value) {
    const lf_array *addend = launch->in[5];
    lf_cursor at = {.rank = 4, .index = {m / (ch->H * ch->W), ch->c, m / ch->W % ch->H, m % ch->W}};
    if (addend)
        value += lf_get(addend, lf_offset(addend, &at));
    lf_set(launch->out[0], m * ch->C + ch->c, value);
}

/* Element i of the group of `size` channels that starts with `first`. */
static double group_element(const channel *first, int64_t size, int64_t i) {
    return lf_get(first->x, i / size * first->C + first->c + i % size);
}

/* The group's mean, less `pivot`. */
static double mean_about(const channel *first, int64_t size, double pivot) {
    lf_total sum = {0};
    for (int64_t i = 0; i < first->M * size; i++)
        lf_total_add(&sum, group_element(first, size, i) - pivot);
    return lf_total_value(sum) / (double)(first->M * size);
}

/* The square of any double fits a long double. */
loft_status lf_reference_norm_stats(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *stats = launch->out[0];
    int64_t C = x->shape[1], size = lf_group_size(launch, C);
    for (int64_t first = 0; first < C; first += size) {
        channel ch = channel_of(x, first);
        lf_set(stats, LF_STAT_MEAN * C + first, mean_about(&ch, size, 0));
        double mean = lf_get(stats, LF_STAT_MEAN * C + first),
               remainder = mean_about(&ch, size, mean);
        long double squares = 0;
        for (int64_t i = 0; i < ch.M * size; i++) {
            long double d = group_element(&ch, size, i) - mean - remainder;
            squares += d * d;
        }
        for (int64_t c = first; c < first + size; c++) {
            lf_set(stats, LF_STAT_MEAN * C + c, mean);
            lf_set(stats, LF_STAT_REMAINDER * C + c, remainder);
            lf_set(stats, LF_STAT_DEVIATION * C + c, (double)sqrtl(squares / (ch.M * size)));
        }
    }
    return LOFT_OK;
}

/* Adds a pixel's term to its pooled element, which the first pixel of the window starts. */
static void add_to_window(const lf_array *pooled, window_place place, double term) {
    if (place.offset >= 0)
        lf_set(pooled, place.offset,
               place.position > 0 ? lf_get(pooled, place.offset) + term : term);
}
static void normalise_and_pool(const lf_launch *launch, const channel *ch) {
    const lf_array *y = launch->out[0], *winners = launch->out[1];
    double beta = lf_get(launch->in[3], ch->c);
    for (int64_t m = 0; m < ch->M; m++) {
        window_place place = place_of(ch, m);
        double value = ch->gamma * h_at(ch, m) + beta + value_at(ch, launch->in[4], m);
        if (y->dtype == LOFT_F32)
            value = (float)value;
        bool cut = launch->attrs->norm.relu && value <= 0;
        if (ch->norm->averages) {
            add_to_window(y, place, cut ? 0 : value / area_of(ch));
            if (winners)
                ((uint8_t *)winners->data)[m * ch->C + ch->c] = cut ? LF_NO_WINNER : 0;
            continue;
        }
        if (place.offset < 0 || (place.position > 0 && !lf_beats(value, lf_get(y, place.offset))))
            continue;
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

/* Means over a group, of what their names spell. */
typedef struct means {
    double G, Gh, u, uh, uG, pg, pgh;
} means;

static means means_of(const lf_launch *launch, int64_t first, int64_t size) {
    means mean = {0};
    for (int64_t c = first; c < first + size; c++) {
        channel ch = normalised_channel(launch->attrs, launch->in + 1, c);
        sums sum = sums_of(launch, &ch, launch->in[6]);
        double p = lf_get_or_zero(launch->in[7], c), count = ch.M > 0 ? (double)(ch.M * size) : 1;
        mean.G += ch.gamma * sum.g / count;
        mean.Gh += ch.gamma * sum.gh / count;
        mean.u += sum.u / count;
        mean.uh += sum.uh / count;
        mean.uG += ch.gamma * sum.ug / count;
        mean.pg += p * sum.g / count;
        mean.pgh += p * sum.gh / count;
    }
    return mean;
}

static void differentiate(const lf_launch *launch, const channel *ch, const means *mean) {
    for (int64_t m = 0; launch->out[0] && m < ch->M; m++)
        put_pixel(launch, ch, m,
                  ch->r * (ch->gamma * g_at(launch, ch, m) - mean->G - h_at(ch, m) * mean->Gh));
    sums sum = sums_of(launch, ch, NULL);
    lf_set(launch->out[1], ch->c, sum.gh);
    lf_set(launch->out[2], ch->c, sum.g);
}

static void differentiate_twice(const lf_launch *launch, const channel *ch, const means *mean) {
    const lf_array *u = launch->in[6], *for_gy = launch->out[1];
    double p = lf_get_or_zero(launch->in[7], ch->c), q = lf_get_or_zero(launch->in[8], ch->c);
    double r = ch->r, T = mean->uG - mean->u * mean->G - mean->uh * mean->Gh;
    sums sum = sums_of(launch, ch, u);
    for (int64_t m = 0; m < ch->M; m++) {
        double h = h_at(ch, m), g = g_at(launch, ch, m), share = share_of(ch, launch->in[4], m);
        double D_G = ch->gamma * g - mean->G - h * mean->Gh,
               D_pg = p * g - mean->pg - h * mean->pgh;
        double D_u = value_at(ch, u, m) - mean->u - h * mean->uh;
        if (launch->out[0])
            put_pixel(launch, ch, m, r * (D_pg - r * (mean->uh * D_G + mean->Gh * D_u + T * h)));
        if (for_gy)
            add_to_window(for_gy, place_of(ch, m),
                          share == 0 ? 0 : share * (ch->gamma * r * D_u + p * h + q));
    }
    lf_set(launch->out[2], ch->c, r * (sum.ug - sum.g * mean->u - sum.gh * mean->uh));
}

static loft_status for_each_channel(const lf_launch *launch,
                                    void (*run)(const lf_launch *, const channel *,
                                                const means *)) {
    int64_t C = launch->in[1]->shape[1], size = lf_group_size(launch, C);
    for (int64_t first = 0; first < C; first += size) {
        means mean = means_of(launch, first, size);
        for (int64_t c = first; c < first + size; c++) {
            channel ch = normalised_channel(launch->attrs, launch->in + 1, c);
            run(launch, &ch, &mean);
        }
    }
    return LOFT_OK;
}

loft_status lf_reference_norm_grad(const lf_launch *launch) {
    return for_each_channel(launch, differentiate);
}
loft_status lf_reference_norm_grad2(const lf_launch *launch) {
    return for_each_channel(launch, differentiate_twice);
}

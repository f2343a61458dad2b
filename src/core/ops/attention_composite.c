/* Attention in plain ops. Heads that share their keys are multiplied as further rows of one matrix.
 */
#include "core/ops/attention.h"
#include "core/ops/ops.h"
#include "core/ops/random.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

typedef struct heads {
    const lf_attend_attrs *attrs;
    loft_dims of_queries, of_keys; /* [..., H] and [..., H / n] */
    int64_t L, shared_rows;        /* n L */
} heads;

static heads heads_of(const loft_tensor *in, const lf_op_call *call) {
    loft_tensor Q = in[LF_ATTEND_Q], K = in[LF_ATTEND_K];
    int64_t L = loft_size(Q, -2), groups = loft_size(K, -3);
    return (heads){&lf_kernel_attrs(call->attrs)->attend, lf_leading_axes(loft_shape(Q)),
                   lf_leading_axes(loft_shape(K)), L,
                   groups > 0 ? loft_size(Q, -3) / groups * L : 0};
}

static loft_tensor by_group(const heads *h, loft_tensor x) {
    return loft_reshape(x, lf_with_matrix(h->of_keys, h->shared_rows, loft_size(x, -1)));
}

/* x y, for an x of each head and a y of each group. */
static loft_tensor times(const heads *h, loft_tensor x, loft_tensor y) {
    return loft_reshape(loft_matmul(by_group(h, x), y),
                        lf_with_matrix(h->of_queries, h->L, loft_size(y, -1)));
}

static loft_tensor times_transposed(const heads *h, loft_tensor x, loft_tensor y) {
    return times(h, x, loft_transpose(y, -2, -1));
}

/* x' y, summed over the heads of each group. */
static loft_tensor transposed_times(const heads *h, loft_tensor x, loft_tensor y) {
    return loft_matmul(loft_transpose(by_group(h, x), -2, -1), by_group(h, y));
}

static loft_tensor scaled(const heads *h, loft_tensor x) {
    return loft_mul_scalar(x, h->attrs->scale);
}

/* W * x. */
static loft_tensor dropped(const heads *h, loft_tensor x) {
    return h->attrs->dropout > 0 ? lf_drop(x, h->attrs->dropout, lf_key_of(h->attrs->draws)) : x;
}

static loft_tensor hide(loft_tensor scores, loft_tensor hidden) {
    return loft_where(hidden, lf_scalar_like(scores, -INFINITY), scores);
}

/* P. */
static loft_tensor weights_of(const heads *h, const loft_tensor *in) {
    lf_set_device(loft_device_of(in[LF_ATTEND_Q]).id);
    loft_tensor scores = times_transposed(h, scaled(h, in[LF_ATTEND_Q]), in[LF_ATTEND_K]);
    if (in[LF_ATTEND_M].id)
        scores = loft_add(scores, in[LF_ATTEND_M]);
    if (in[LF_ATTEND_HIDDEN].id)
        scores = hide(scores, in[LF_ATTEND_HIDDEN]);
    if (h->attrs->causal)
        scores = hide(scores, loft_greater(loft_arange(loft_size(scores, -1)),
                                           loft_unsqueeze(loft_arange(h->L), 1)));
    return loft_softmax(scores, -1);
}

void lf_compose_attend(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    heads h = heads_of(in, call);
    out[0] = times(&h, dropped(&h, weights_of(&h, in)), in[LF_ATTEND_V]);
}

/* dQ, dK or dV. */
static loft_tensor change_of(const loft_tensor *in, int operand) {
    loft_tensor given = in[LF_ATTEND_DQ + operand];
    return given.id ? given : loft_full_like(in[operand], 0);
}

void lf_compose_attend_grad2(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    const heads h = heads_of(in, call);
    loft_tensor sQ = scaled(&h, in[LF_ATTEND_Q]), s_dQ = scaled(&h, change_of(in, LF_ATTEND_Q));
    loft_tensor K = in[LF_ATTEND_K], dK = change_of(in, LF_ATTEND_K);
    loft_tensor V = in[LF_ATTEND_V], dV = change_of(in, LF_ATTEND_V);
    loft_tensor G = in[LF_ATTEND_G], P = weights_of(&h, in);

    loft_tensor dS = loft_add(times_transposed(&h, s_dQ, K), times_transposed(&h, sQ, dK));
    loft_tensor C = lf_centre(P, in[LF_ATTEND_DM].id ? loft_add(dS, in[LF_ATTEND_DM]) : dS);
    loft_tensor A = lf_centre(P, dropped(&h, times_transposed(&h, G, V)));
    loft_tensor B = dropped(&h, times_transposed(&h, G, dV));
    loft_tensor R = loft_mul(P, A), dR = lf_softmax_slope(P, lf_add_product(1, B, 1, C, A));
    loft_tensor PCW = dropped(&h, loft_mul(P, C));

    out[LF_ATTEND_Q] = scaled(&h, loft_add(times(&h, dR, K), times(&h, R, dK)));
    out[LF_ATTEND_K] = loft_add(transposed_times(&h, dR, sQ), transposed_times(&h, R, s_dQ));
    out[LF_ATTEND_V] = transposed_times(&h, PCW, G);
    out[LF_ATTEND_M] = in[LF_ATTEND_M].id ? lf_sum_to(dR, loft_shape(in[LF_ATTEND_M])) : LOFT_NONE;
    out[LF_ATTEND_G] = loft_add(times(&h, PCW, V), times(&h, dropped(&h, P), dV));
}

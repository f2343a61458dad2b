/* Attention as its callers see it: the checks, and the broadcasting. */
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

#include <math.h>

static loft_dims with_matrix(loft_dims leading, int64_t rows, int64_t columns) {
    leading.at[leading.count++] = rows;
    leading.at[leading.count++] = columns;
    return leading;
}

static loft_dims leading_axes(loft_tensor x) {
    loft_dims shape = loft_shape(x);
    shape.count -= 2;
    return shape;
}

/* Finds the axes before the matrices, [..., H] and [..., G]. False if the shapes do not fit. */
static bool find_heads(loft_tensor q, loft_tensor k, loft_tensor v, loft_dims *heads,
                       loft_dims *groups) {
    if (loft_shape(q).count < 2 || loft_shape(k).count < 2 || loft_shape(v).count < 2 ||
        loft_size(q, -1) != loft_size(k, -1) || loft_size(k, -2) != loft_size(v, -2))
        return false;
    *heads = LOFT_DIMS(1);
    *groups = LOFT_DIMS(1);
    lf_broadcast(heads, leading_axes(q));
    if (!lf_broadcast(groups, leading_axes(k)) || !lf_broadcast(groups, leading_axes(v)))
        return false;
    int64_t H = heads->at[heads->count - 1], G = groups->at[groups->count - 1];
    if (G > 0 && H % G == 0)
        groups->at[groups->count - 1] = H;
    if (!lf_broadcast(heads, *groups))
        return false;
    *groups = *heads;
    groups->at[groups->count - 1] = G;
    return true;
}

static loft_tensor spread(loft_tensor x, loft_dims leading) {
    loft_dims shape = with_matrix(leading, loft_size(x, -2), loft_size(x, -1));
    return lf_dims_equal(shape, loft_shape(x)) ? x : loft_expand(x, shape);
}

static loft_tensor by_group(loft_tensor x, loft_dims groups) {
    int64_t G = groups.at[groups.count - 1], sharers = G ? loft_size(x, -3) / G : 0;
    return loft_reshape(x, with_matrix(groups, sharers * loft_size(x, -2), loft_size(x, -1)));
}

loft_tensor loft_attend(loft_tensor queries, loft_tensor keys, loft_tensor values,
                        const loft_attend_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_attend_options given;
    loft_dims heads, groups;
    if (!lf_read_options(&given, sizeof given, options, __func__))
        return LOFT_NONE;
    if (!find_heads(queries, keys, values, &heads, &groups)) {
        LF_FAIL(SHAPE,
                "queries %s, keys %s and values %s are not [..., H, L, D], [..., G, S, D] and "
                "[..., G, S, E], where G divides H",
                lf_dims_text(loft_shape(queries)).text, lf_dims_text(loft_shape(keys)).text,
                lf_dims_text(loft_shape(values)).text);
        return LOFT_NONE;
    }
    int64_t L = loft_size(queries, -2), S = loft_size(keys, -2), D = loft_size(keys, -1);
    loft_dims shape = with_matrix(heads, L, S);
    if (given.mask.id && !lf_broadcasts_to(loft_shape(given.mask), shape))
        LF_FAIL(SHAPE, "the mask %s does not broadcast to the scores %s",
                lf_dims_text(loft_shape(given.mask)).text, lf_dims_text(shape).text);
    if (!(given.dropout >= 0 && given.dropout <= 1))
        LF_FAIL(ARGUMENT, "the probability %g is outside 0 to 1", given.dropout);
    lf_set_device(loft_device_of(queries).id);
    loft_tensor scaled = loft_mul_scalar(spread(queries, heads),
                                         given.scale != 0 ? given.scale : 1 / sqrt((double)D));
    loft_tensor scores = loft_reshape(
        loft_matmul(by_group(scaled, groups), loft_transpose(spread(keys, groups), -2, -1)), shape);
    loft_tensor never = lf_scalar_like(scores, -INFINITY);
    if (given.mask.id)
        scores = loft_dtype_of(given.mask) == LOFT_BOOL ? loft_where(given.mask, never, scores)
                                                        : loft_add(scores, given.mask);
    if (given.causal)
        scores = loft_where(loft_greater(loft_arange(S), loft_unsqueeze(loft_arange(L), 1)), never,
                            scores);
    loft_tensor weights = loft_softmax(scores, -1);
    if (given.dropout > 0) {
        loft_tensor stays = loft_greater_equal(loft_uniform(given.key, LOFT_F32, shape, 0, 1),
                                               loft_scalar(LOFT_F32, given.dropout));
        weights = lf_mul(given.dropout < 1 ? 1 / (1 - given.dropout) : 0, weights,
                         loft_cast(stays, loft_dtype_of(weights)));
    }
    loft_dims result = with_matrix(heads, L, loft_size(values, -1));
    if (loft_shape(queries).count + loft_shape(keys).count + loft_shape(values).count == 6)
        result = lf_dims_without(result, 0);
    return LF_RESULT(
        frame,
        loft_reshape(loft_matmul(by_group(weights, groups), spread(values, groups)), result));
}

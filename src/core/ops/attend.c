/* Attention as its callers see it: the checks, and the broadcasting. */
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/attention.h"
#include "core/ops/random.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

#include <math.h>

/* Finds the axes before the matrices, [..., H] and [..., G]. False if the shapes do not fit. */
static bool find_heads(loft_tensor q, loft_tensor k, loft_tensor v, loft_dims *heads,
                       loft_dims *groups) {
    if (loft_shape(q).count < 2 || loft_shape(k).count < 2 || loft_shape(v).count < 2 ||
        loft_size(q, -1) != loft_size(k, -1) || loft_size(k, -2) != loft_size(v, -2))
        return false;
    *heads = LOFT_DIMS(1);
    *groups = LOFT_DIMS(1);
    lf_broadcast(heads, lf_leading_axes(loft_shape(q)));
    if (!lf_broadcast(groups, lf_leading_axes(loft_shape(k))) ||
        !lf_broadcast(groups, lf_leading_axes(loft_shape(v))))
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
    loft_dims shape = lf_with_matrix(leading, loft_size(x, -2), loft_size(x, -1));
    return lf_dims_equal(shape, loft_shape(x)) ? x : loft_expand(x, shape);
}

/* The mask as [..., H, L or 1, S]. */
static loft_tensor spread_mask(loft_tensor mask, loft_dims heads, int64_t L, int64_t S) {
    loft_dims shape = loft_shape(mask), scores = lf_with_matrix(heads, L, S);
    if (!lf_broadcasts_to(shape, scores))
        LF_FAIL(SHAPE, "the mask %s does not broadcast to the scores %s", lf_dims_text(shape).text,
                lf_dims_text(scores).text);
    return loft_expand(mask, lf_with_matrix(heads, shape.count < 2 ? 1 : loft_size(mask, -2), S));
}

static lf_attend_attrs read_attrs(const loft_attend_options *given, int64_t D) {
    if (!(given->dropout >= 0 && given->dropout <= 1))
        LF_FAIL(ARGUMENT, "the probability %g is outside 0 to 1", given->dropout);
    if (!isfinite(given->scale))
        LF_FAIL(ARGUMENT, "the scale is %g, not a finite number", given->scale);
    return (lf_attend_attrs){
        .draws = lf_draws_of(given->dropout > 0 ? given->key : (loft_key){0}, LF_UNIFORM),
        .scale = given->scale != 0 ? given->scale : 1 / sqrt(fmax(1, (double)D)),
        .dropout = given->dropout,
        .causal = given->causal};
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
    lf_attrs attrs = {.attend = read_attrs(&given, loft_size(keys, -1))};
    loft_tensor in[LF_ATTEND_INPUTS] = {spread(queries, heads), spread(keys, groups),
                                        spread(values, groups)};
    if (given.mask.id)
        in[loft_dtype_of(given.mask) == LOFT_BOOL ? LF_ATTEND_HIDDEN : LF_ATTEND_M] =
            spread_mask(given.mask, heads, loft_size(queries, -2), loft_size(keys, -2));
    loft_tensor mixed = lf_attend(in, &attrs);
    bool has_heads =
        loft_shape(queries).count > 2 || loft_shape(keys).count > 2 || loft_shape(values).count > 2;
    return LF_RESULT(frame, has_heads ? mixed : loft_squeeze(mixed, 0));
}

/* Rotary positions. The op turns by the tables' angles or against them, and each is the other's
 * transpose. So with fixed tables it saves nothing of x's size, at any order. */
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

enum {
    X,
    COSINES,
    SINES
};

/* 1 to turn by the angles, and -1 against them. */
static double direction_of(const void *attrs) {
    return lf_kernel_attrs(attrs)->transposes ? -1 : 1;
}

static bool rotary_shape(lf_op_call *call) {
    const lf_array *x = call->in[X];
    if (x->rank == 0 || x->shape[x->rank - 1] % 2 != 0)
        return LF_REFUSE(SHAPE, "the input %s is not [..., D] with an even D", LF_SHAPE_TEXT(x));
    loft_dims half = lf_shape_of(x);
    half.at[x->rank - 1] /= 2;
    for (int table = COSINES; table <= SINES; table++)
        if (!lf_broadcasts_to(lf_shape_of(call->in[table]), half))
            return LF_REFUSE(SHAPE, "the table %s does not broadcast to %s, half of the input",
                             LF_SHAPE_TEXT(call->in[table]), lf_dims_text(half).text);
    call->out[0] = lf_desc_of(x);
    return true;
}

static loft_tensor half_of(loft_tensor x, int half) {
    int64_t size = loft_size(x, -1) / 2;
    return loft_slice(x, -1, half * size, (half + 1) * size, 1);
}

static void compose_rotary(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    double direction = direction_of(call->attrs);
    loft_tensor a = half_of(in[X], 0), b = half_of(in[X], 1);
    loft_tensor halves[] = {lf_add_product(1, loft_mul(a, in[COSINES]), -direction, b, in[SINES]),
                            lf_add_product(1, loft_mul(b, in[COSINES]), direction, a, in[SINES])};
    out[0] = loft_concat(halves, 2, -1);
}

static loft_tensor rotary_vjp(lf_vjp *vjp, int input) {
    double direction = direction_of(vjp->attrs), back = -direction;
    if (input == X)
        return LF_APPLY(vjp->node->op, LF_ATTRS(lf_attrs, .transposes = back < 0), vjp->g,
                        lf_saved_input(vjp, COSINES), lf_saved_input(vjp, SINES));
    loft_tensor x = lf_saved_input(vjp, X), a = half_of(x, 0), b = half_of(x, 1);
    loft_tensor for_a = half_of(vjp->g, 0), for_b = half_of(vjp->g, 1);
    if (input == COSINES)
        return lf_add_product(1, loft_mul(for_a, a), 1, for_b, b);
    return lf_add_product(direction, loft_mul(for_b, a), back, for_a, b);
}

static const lf_op rotary_op = {"rotary",
                                3,
                                .shape = rotary_shape,
                                .kernel = LF_KERNEL_ROTARY,
                                .vjp = rotary_vjp,
                                .needs = {IN(COSINES) | IN(SINES), IN(X), IN(X)},
                                .composite = compose_rotary};

loft_tensor loft_rotary(loft_tensor x, loft_tensor cosines, loft_tensor sines) {
    return LF_APPLY(&rotary_op, LF_ATTRS(lf_attrs, .transposes = false), x, cosines, sines);
}

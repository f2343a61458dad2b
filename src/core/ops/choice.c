/* Comparing, choosing and converting elements. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

bool lf_mask_shape(lf_op_call *call) {
    bool fits = lf_elementwise_shape(call);
    call->out[0].dtype = LOFT_BOOL;
    return fits;
}

#define COMPARISON(name, function)                                                                 \
    { name, 2, .types = LF_ALL_TYPES, .shape = lf_mask_shape, .map = (function) }

static const lf_op equal_op = COMPARISON("equal", LF_MAP_EQUAL);
static const lf_op not_equal_op = COMPARISON("not_equal", LF_MAP_NOT_EQUAL);
static const lf_op less_op = COMPARISON("less", LF_MAP_LESS);
static const lf_op less_equal_op = COMPARISON("less_equal", LF_MAP_LESS_EQUAL);
static const lf_op isfinite_op = {"isfinite", 1, .shape = lf_mask_shape, .map = LF_MAP_ISFINITE};

loft_tensor loft_equal(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&equal_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_not_equal(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&not_equal_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_less(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&less_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_less_equal(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&less_equal_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_greater(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&less_op, LF_NO_ATTRS, y, x);
}

loft_tensor loft_greater_equal(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&less_equal_op, LF_NO_ATTRS, y, x);
}

loft_tensor loft_isfinite(loft_tensor x) {
    return LF_APPLY(&isfinite_op, LF_NO_ATTRS, x);
}

static loft_tensor extreme_vjp(lf_vjp *vjp, int input) {
    loft_tensor own = lf_saved_input(vjp, input), other = lf_saved_input(vjp, 1 - input);
    bool is_maximum = vjp->node->op->map == LF_MAP_MAXIMUM;
    loft_tensor loses = is_maximum ? loft_less(own, other) : loft_greater(own, other);
    loft_tensor share = loft_where(loft_equal(own, other), lf_affine(vjp->g, 0.5, 0), vjp->g);
    return loft_where(loses, lf_scalar_like(share, 0), share);
}

#define EXTREME(name, function)                                                                    \
    {                                                                                              \
        name, 2, .types = LF_ALL_TYPES, .shape = lf_elementwise_shape, .map = (function),          \
                 .vjp = extreme_vjp, .needs = {                                                    \
                     IN(0) | IN(1),                                                                \
                     IN(0) | IN(1)                                                                 \
                 }                                                                                 \
    }

static const lf_op minimum_op = EXTREME("minimum", LF_MAP_MINIMUM);
static const lf_op maximum_op = EXTREME("maximum", LF_MAP_MAXIMUM);

loft_tensor loft_minimum(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&minimum_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_maximum(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&maximum_op, LF_NO_ATTRS, x, y);
}

static bool where_shape(lf_op_call *call) {
    if (call->in[0]->dtype != LOFT_BOOL)
        return LF_REFUSE(DTYPE, "the mask is %s, not bool", lf_dtype_name(call->in[0]->dtype));
    return lf_elementwise_shape(call);
}

static loft_tensor where_vjp(lf_vjp *vjp, int input) {
    loft_tensor mask = lf_saved_input(vjp, 0), zero = lf_scalar_like(vjp->g, 0);
    return input == 1 ? loft_where(mask, vjp->g, zero) : loft_where(mask, zero, vjp->g);
}

static const lf_op where_op = {"where",
                               3,
                               .constant = IN(0),
                               .types = LF_ALL_TYPES,
                               .shape = where_shape,
                               .map = LF_MAP_WHERE,
                               .vjp = where_vjp,
                               .needs = {0, IN(0), IN(0)}};

loft_tensor loft_where(loft_tensor mask, loft_tensor x, loft_tensor y) {
    return LF_APPLY(&where_op, LF_NO_ATTRS, mask, x, y);
}

typedef struct cast_attrs {
    lf_attrs kernel;
    loft_dtype to;
} cast_attrs;

static bool cast_shape(lf_op_call *call) {
    const cast_attrs *cast = call->attrs;
    call->out[0] = lf_desc_of(call->in[0]);
    call->out[0].dtype = cast->to;
    return lf_check_dtype(cast->to);
}

static loft_tensor cast_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return loft_cast(vjp->g, LOFT_F64);
}

static const lf_op cast_op = {"cast",
                              1,
                              .types = LF_ALL_TYPES,
                              .shape = cast_shape,
                              .map = LF_MAP_COPY,
                              .vjp = cast_vjp,
                              .has_wide_grads = true};

loft_tensor loft_cast(loft_tensor x, loft_dtype dtype) {
    LF_ENTER();
    lf_ref ref = lf_status() ? (lf_ref){0} : lf_resolve(x);
    if (!ref.value || ref.value->array.dtype != dtype)
        return LF_APPLY(&cast_op, LF_ATTRS(cast_attrs, .to = dtype), x);
    return lf_is_recording() ? lf_share(ref) : loft_detach(x);
}

loft_tensor loft_detach(loft_tensor x) {
    LF_ENTER();
    return lf_status() ? LOFT_NONE : lf_share_value(lf_resolve(x).value);
}

static const lf_op differs_op = {"differs", 2, .shape = lf_elementwise_shape,
                                 .map = LF_MAP_DIFFERS};

loft_tensor lf_differs(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, lf_is_float_type(loft_dtype_of(x))
                                ? LF_APPLY(&differs_op, LF_NO_ATTRS, x, y)
                                : loft_cast(loft_not_equal(x, y), LOFT_F32));
}

bool lf_have_same_elements(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, false);
    return loft_item(loft_sum(lf_differs(x, loft_cast(y, loft_dtype_of(x))))) == 0;
}

/* Sorting. A kernel finds the order, and a gather gives the elements with their derivatives. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>

typedef struct ordering {
    lf_attrs kernel;
    int64_t count; /* of the places that are kept */
} ordering;

static bool order_shape(lf_op_call *call) {
    const ordering *o = call->attrs;
    int axis = o->kernel.along.axis;
    loft_dims shape = lf_shape_of(call->in[0]);
    if (o->count < 0 || o->count > shape.at[axis])
        return LF_REFUSE(SHAPE, "axis %d of %s does not have %" PRId64 " elements", axis,
                         lf_dims_text(shape).text, o->count);
    shape.at[axis] = o->count;
    call->out[0] = lf_desc_in(LF_DENSE, LOFT_I64, shape);
    return true;
}

static const lf_op order_op = {"sort", 1, .types = LF_NUMBERS, .shape = order_shape,
                               .kernel = LF_KERNEL_SORT};

loft_tensor loft_topk(loft_tensor x, int64_t count, int axis, bool largest, loft_tensor *indices) {
    if (indices)
        *indices = LOFT_NONE;
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    ordering wanted = {lf_along(x, axis), count};
    wanted.kernel.along.from_end = largest;
    loft_tensor places = LF_APPLY(&order_op, LF_ATTRS_OF(wanted), x);
    loft_tensor values = LF_RESULT(frame, loft_gather(x, axis, places));
    if (indices)
        *indices = LF_RESULT(frame, places);
    return lf_status() ? LOFT_NONE : values;
}

loft_tensor loft_sort(loft_tensor x, int axis, bool descending, loft_tensor *indices) {
    LF_ENTER();
    return loft_topk(x, loft_size(x, axis), axis, descending, indices);
}

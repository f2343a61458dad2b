/* Angles between rows. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

static loft_tensor direction(loft_tensor x, loft_dims shape, int axis) {
    loft_tensor whole = loft_expand(x, shape);
    return loft_div(whole, loft_clamp(lf_length(1, whole, 1 << axis, 0), 1e-8, INFINITY));
}

loft_tensor loft_cosine_similarity(loft_tensor x, loft_tensor y, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (!lf_broadcast(&shape, loft_shape(y)))
        LF_FAIL(SHAPE, "the shapes %s and %s do not broadcast", lf_dims_text(shape).text,
                lf_dims_text(loft_shape(y)).text);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    loft_tensor first = direction(x, shape, axis), second = direction(y, shape, axis);
    return LF_RESULT(frame, lf_sum_axes(1, first, second, 1 << axis, false));
}

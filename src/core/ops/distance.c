/* Distances and angles between rows. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

static loft_tensor direction(loft_tensor x, loft_dims shape, int axis) {
    loft_tensor whole = loft_expand(x, shape);
    return loft_div(whole,
                    loft_clamp(loft_norm_over(whole, LOFT_DIMS(axis), true), 1e-8, INFINITY));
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

loft_tensor loft_cdist(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims from = loft_shape(x), to = loft_shape(y);
    if (from.count < 2 || to.count < 2 || from.at[from.count - 1] != to.at[to.count - 1])
        LF_FAIL(SHAPE, "the shapes %s and %s are not [..., M, D] and [..., N, D]",
                lf_dims_text(from).text, lf_dims_text(to).text);
    loft_tensor rows = loft_unsqueeze(x, -2), columns = loft_unsqueeze(y, -3);
    return LF_RESULT(frame, loft_norm_over(loft_sub(rows, columns), LOFT_DIMS(-1), false));
}

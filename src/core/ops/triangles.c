/* Matrices that are zero beside a diagonal. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

/* `keeps` compares each element's column with the one where the diagonal crosses its row. */
static loft_tensor triangle(loft_tensor x, int64_t diagonal,
                            loft_tensor (*keeps)(loft_tensor column, loft_tensor crossing)) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (shape.count < 2) {
        LF_FAIL(SHAPE, "the input %s is not [..., M, N]", lf_dims_text(shape).text);
        return LOFT_NONE;
    }
    lf_set_device(loft_device_of(x).id);
    int64_t M = shape.at[shape.count - 2], N = shape.at[shape.count - 1];
    double shift = fmin(fmax((double)diagonal, (double)-M), (double)N);
    loft_tensor crossings = loft_unsqueeze(lf_affine(loft_arange(M), 1, shift), 1);
    return LF_RESULT(frame, loft_where(keeps(loft_arange(N), crossings), x, lf_scalar_like(x, 0)));
}

loft_tensor loft_tril(loft_tensor x, int64_t diagonal) {
    LF_ENTER();
    return triangle(x, diagonal, loft_less_equal);
}

loft_tensor loft_triu(loft_tensor x, int64_t diagonal) {
    LF_ENTER();
    return triangle(x, diagonal, loft_greater_equal);
}

loft_tensor loft_eye(loft_dtype dtype, int64_t size) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!lf_check_shape(LOFT_DIMS(size, size)))
        return LOFT_NONE;
    return LF_RESULT(frame, loft_one_hot(loft_arange(size), size, dtype));
}

/* The parts of a transformer other than attention, composed of plain ops. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

#include <math.h>

loft_tensor loft_layer_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor deviation, y = lf_standardise(x, LOFT_DIMS(-1), eps, &deviation);
    y = weight.id ? loft_mul(y, weight) : y;
    return LF_RESULT(frame, bias.id ? loft_add(y, bias) : y);
}

loft_tensor loft_rms_norm(loft_tensor x, loft_tensor weight, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int last = (1 << loft_shape(x).count) / 2;
    loft_tensor y = loft_div(x, lf_length(1 / (double)loft_size(x, -1), x, last, eps));
    return LF_RESULT(frame, weight.id ? loft_mul(y, weight) : y);
}

loft_tensor loft_gelu_tanh(loft_tensor x) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    double slope = M_SQRT2 * M_2_SQRTPI;
    loft_tensor logit = lf_add(x, slope, loft_pow_scalar(x, 3), slope * 0.044715);
    return LF_RESULT(frame, loft_mul(x, loft_sigmoid(logit)));
}

loft_tensor loft_rotary(loft_tensor x, loft_tensor cosines, loft_tensor sines) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int64_t half = loft_size(x, -1) / 2;
    loft_tensor a = loft_slice(x, -1, 0, half, 1), b = loft_slice(x, -1, half, INT64_MAX, 1);
    loft_tensor halves[] = {lf_add_product(1, loft_mul(a, cosines), -1, b, sines),
                            lf_add_product(1, loft_mul(b, cosines), 1, a, sines)};
    return LF_RESULT(frame, loft_concat(halves, 2, -1));
}

loft_tensor loft_linear_cross_entropy_each(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                           loft_tensor labels, int64_t ignored) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor logits = loft_linear(x, weight, bias), flat = loft_flatten(labels, 0);
    loft_tensor skips = loft_equal(flat, lf_scalar_like(flat, (double)ignored));
    loft_tensor each = lf_cross_entropy_rows(
        loft_reshape(logits, LOFT_DIMS(loft_numel(flat), loft_size(logits, -1))),
        loft_where(skips, lf_scalar_like(flat, 0), flat));
    return LF_RESULT(
        frame, loft_reshape(loft_where(skips, lf_scalar_like(each, 0), each), loft_shape(labels)));
}

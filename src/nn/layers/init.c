#include "loft/init.h"
#include "core/base/options.h"
#include "core/value/desc.h"
#include "loft/tensor.h"

#include <math.h>

static loft_tensor draw_by_fans(loft_key key, loft_tensor like, const loft_init_options *options,
                                bool is_xavier) {
    loft_init_options given;
    loft_dims shape = loft_shape(like);
    if (!lf_read_options(&given, sizeof given, options, __func__))
        return LOFT_NONE;
    if (shape.count < 2 || lf_dims_count(shape) == 0) {
        LF_FAIL(SHAPE, "the weight %s is not [out, in, ...]", lf_dims_text(shape).text);
        return LOFT_NONE;
    }
    double count = (double)lf_dims_count(shape);
    double fan_in = count / (double)shape.at[0], fan_out = count / (double)shape.at[1];
    double fan = is_xavier ? (fan_in + fan_out) / 2 : given.fan_out ? fan_out : fan_in;
    double std = (given.gain != 0 ? given.gain : is_xavier ? 1 : M_SQRT2) / sqrt(fan);
    return given.normal
               ? loft_normal(key, loft_dtype_of(like), shape, 0, std)
               : loft_uniform(key, loft_dtype_of(like), shape, -sqrt(3) * std, sqrt(3) * std);
}

loft_tensor loft_init_kaiming(loft_key key, loft_tensor like, const loft_init_options *options) {
    LF_ENTER();
    return draw_by_fans(key, like, options, false);
}

loft_tensor loft_init_xavier(loft_key key, loft_tensor like, const loft_init_options *options) {
    LF_ENTER();
    return draw_by_fans(key, like, options, true);
}

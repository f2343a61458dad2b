/* Checks derivatives against central differences.
 *
 * Level 0 is the function's output, weighted by fixed random numbers and summed. Level k + 1 is
 * the gradient of level k, weighted and summed likewise. Order k holds if the gradient of level
 * k - 1 matches its differences. */
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "loft/custom.h"
#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

typedef struct subject {
    loft_op_fn *f;
    void *user;
    int count;
    loft_check_options options;
} subject;

static bool is_float(loft_tensor x) {
    return lf_is_float_type(loft_dtype_of(x));
}

static loft_tensor weighted_sum(loft_tensor x, int level, int input) {
    loft_key key = loft_key_fold(loft_key_from((uint64_t)level), (uint64_t)input);
    return loft_sum(loft_mul(x, loft_uniform(key, LOFT_F64, loft_shape(x), 0.5, 1.5)));
}

static loft_tensor gradient(loft_tensor output, loft_tensor input) {
    loft_tensor grad;
    loft_grad_with(output, &input, 1, &grad,
                   LOFT_OPTIONS(loft_grad_options, .create_graph = true, .allow_unused = true));
    return grad;
}

static loft_tensor call(const subject *s, const loft_tensor *inputs) {
    LF_CALLBACK(frame);
    return LF_RESULT(frame, s->f(inputs, s->count, s->user));
}

static loft_tensor evaluate(const subject *s, const loft_tensor *inputs, int level) {
    if (level == 0)
        return weighted_sum(lf_status() ? LOFT_NONE : call(s, inputs), 0, 0);
    loft_tensor below = evaluate(s, inputs, level - 1), total = loft_scalar(LOFT_F64, 0);
    for (int i = 0; i < s->count; i++)
        if (is_float(inputs[i]))
            total = loft_add(total, weighted_sum(gradient(below, inputs[i]), level, i));
    return total;
}

static double moved_by(const subject *s, const loft_tensor *inputs, int level, int input,
                       loft_tensor direction, double distance) {
    LF_FRAME_OR_RETURN(frame, NAN);
    loft_tensor moved[LOFT_MAX_OP_INPUTS];
    for (int i = 0; i < s->count; i++)
        moved[i] = i == input ? loft_watch(lf_add(inputs[i], 1, direction, distance)) : inputs[i];
    return loft_item(evaluate(s, moved, level));
}

static bool check_element(const subject *s, const loft_tensor *inputs, int order, int input,
                          loft_tensor grad, int64_t element) {
    LF_FRAME_OR_RETURN(frame, false);
    loft_tensor unit =
        loft_one_hot(loft_scalar(LOFT_I64, (double)element), loft_numel(grad), LOFT_F64);
    unit = loft_reshape(unit, loft_shape(grad));
    double h = s->options.step, got = loft_item(loft_select(loft_flatten(grad, 0), 0, element));
    double want = (moved_by(s, inputs, order - 1, input, unit, h) -
                   moved_by(s, inputs, order - 1, input, unit, -h)) /
                  (2 * h);
    if (!(fabs(got - want) <= s->options.tolerance * fmax(1, fabs(want))))
        LF_FAIL(GRADIENT,
                "derivative %d is %.9g at element %" PRId64 " of input %d, but finite "
                "differences give %.9g",
                order, got, element, input, want);
    return !lf_status();
}

loft_status loft_check_grad(loft_op_fn *f, const loft_tensor *inputs, int count, void *user,
                            const loft_check_options *options) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_set_recording(true);
    if (inputs && count > 0)
        lf_set_device(loft_device_of(inputs[0]).id);
    subject s = {f, user, count};
    if (!lf_read_options(&s.options, sizeof s.options, options, __func__))
        return lf_status();
    if (!f || !inputs || count < 1 || count > LOFT_MAX_OP_INPUTS)
        return LF_FAIL(ARGUMENT, "it needs a function and 1 to %d inputs", LOFT_MAX_OP_INPUTS);
    if (s.options.order < 0 || !(s.options.step >= 0) || !(s.options.tolerance >= 0))
        return LF_FAIL(ARGUMENT, "the order, step and tolerance cannot be negative");
    s.options.order = s.options.order ? s.options.order : 2;
    s.options.step = s.options.step > 0 ? s.options.step : 1e-6;
    s.options.tolerance = s.options.tolerance > 0 ? s.options.tolerance : 1e-5;

    loft_tensor leaves[LOFT_MAX_OP_INPUTS];
    bool any_float = false;
    for (int i = 0; i < count; i++) {
        if (loft_dtype_of(inputs[i]) == LOFT_F32)
            return LF_FAIL(DTYPE, "input %d is float32, which is too coarse: use float64", i);
        any_float |= is_float(inputs[i]);
        leaves[i] = is_float(inputs[i]) ? loft_watch(loft_detach(inputs[i])) : inputs[i];
    }
    if (!any_float)
        return LF_FAIL(DTYPE, "no input is float64, so there is nothing to check");
    for (int order = 1; order <= s.options.order; order++) {
        loft_tensor level = evaluate(&s, leaves, order - 1);
        for (int i = 0; i < count; i++) {
            loft_tensor grad = is_float(leaves[i]) ? gradient(level, leaves[i]) : LOFT_NONE;
            for (int64_t element = 0; grad.id && element < loft_numel(grad); element++)
                if (!check_element(&s, leaves, order, i, grad, element))
                    return lf_status();
        }
    }
    return lf_status();
}

#include "core/ops/fusion.h"

#include "core/base/pool.h"
#include "core/graph/scope.h"
#include "core/ops/window.h"

typedef struct deferred_norm {
    lf_deferred deferred;
    lf_ref in[LF_NORM_INPUTS];
    lf_norm_attrs attrs;
    bool records;  /* as the scope that asked for it did */
    bool bypassed; /* a longer op has been made of it */
} deferred_norm;

static void destroy_norm(void *object) {
    deferred_norm *norm = object;
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        lf_ref_release(norm->in[i]);
    lf_ref_release(norm->deferred.result);
    lf_pool_give(norm, sizeof *norm);
    lf_thread.deferred--;
}

static lf_ref run_norm(lf_deferred *deferred) {
    const deferred_norm *norm = (deferred_norm *)deferred;
    LF_FRAME_OR_RETURN(frame, (lf_ref){0});
    lf_set_recording(norm->records);
    lf_set_deferring(false);
    loft_tensor in[LF_NORM_INPUTS];
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        in[i] = lf_share(norm->in[i]);
    lf_ref result = lf_resolve(lf_apply(__func__, &lf_norm_op, LF_NORM_ATTRS(norm->attrs), in));
    if (result.node)
        result.node->bypassed = norm->bypassed;
    return lf_ref_retain(result);
}

static loft_tensor absorb(lf_deferred *deferred, const lf_op_call *call, const loft_tensor *in,
                          int input);

static loft_tensor defer(const lf_ref *in, const lf_norm_attrs *attrs) {
    const lf_array *x = &in[LF_NORM_X].value->array;
    lf_tensor_desc desc;
    if (lf_status() || !lf_window_desc(&desc, x, x->shape[1], &attrs->pool))
        return LOFT_NONE;
    desc.device = x->device;
    deferred_norm *norm = lf_object_new(sizeof *norm, destroy_norm);
    if (!norm)
        return LOFT_NONE;
    lf_thread.deferred++;
    norm->deferred.desc = desc;
    norm->deferred.run = run_norm;
    norm->deferred.absorb = absorb;
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        norm->in[i] = lf_ref_retain(in[i]);
    norm->attrs = *attrs;
    norm->records = lf_is_recording();
    return (loft_tensor){lf_wrap_object(norm, &lf_tensor_type)};
}

loft_tensor lf_defer_norm(const loft_tensor *in, const lf_norm_attrs *attrs) {
    if (!lf_can_defer())
        return lf_apply(__func__, &lf_norm_op, LF_NORM_ATTRS(*attrs), in);
    lf_ref refs[LF_NORM_INPUTS] = {{0}};
    for (int i = 0; i < LF_NORM_RESIDUAL; i++)
        refs[i] = lf_resolve(in[i]);
    return lf_status() ? LOFT_NONE : defer(refs, attrs);
}

static loft_tensor extend(deferred_norm *norm, const lf_norm_attrs *attrs, lf_ref residual) {
    lf_ref in[LF_NORM_INPUTS];
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        in[i] = i == LF_NORM_RESIDUAL ? residual : norm->in[i];
    norm->bypassed = true;
    return defer(in, attrs);
}

static loft_tensor absorb_add(deferred_norm *norm, loft_tensor residual) {
    if (norm->attrs.relu || lf_has_pool(&norm->attrs) || norm->in[LF_NORM_RESIDUAL].value)
        return LOFT_NONE;
    lf_ref added = lf_resolve(residual);
    if (!added.value || norm->deferred.result.value) /* the residual can be this very op */
        return LOFT_NONE;
    const lf_array *image = &norm->in[LF_NORM_X].value->array, *other = &added.value->array;
    bool fits = image->dtype == other->dtype && image->device == other->device &&
                lf_dims_equal(lf_shape_of(image), lf_shape_of(other));
    return fits ? extend(norm, &norm->attrs, added) : LOFT_NONE;
}

/* ReLU and max-pool commute, in their gradients too. */
static loft_tensor absorb_pool(deferred_norm *norm, const lf_window *window) {
    if (lf_has_pool(&norm->attrs) || (int64_t)window->size[0] * window->size[1] >= LF_NO_WINNER)
        return LOFT_NONE;
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] != window->size[axis] || window->pad[axis] != 0 ||
            window->size[axis] > norm->deferred.desc.shape.at[2 + axis])
            return LOFT_NONE;
    lf_norm_attrs attrs = norm->attrs;
    attrs.pool = *window;
    return extend(norm, &attrs, norm->in[LF_NORM_RESIDUAL]);
}

static loft_tensor absorb_relu(deferred_norm *norm) {
    lf_norm_attrs attrs = norm->attrs;
    attrs.relu = true;
    return extend(norm, &attrs, norm->in[LF_NORM_RESIDUAL]);
}

static bool is_plain_add(const lf_op_call *call) {
    if (call->op->map != LF_MAP_ADD)
        return false;
    const lf_map_attrs *map = &lf_kernel_attrs(call->attrs)->map;
    return map->a == 1 && map->b == 1;
}

static loft_tensor absorb(lf_deferred *deferred, const lf_op_call *call, const loft_tensor *in,
                          int input) {
    deferred_norm *norm = (deferred_norm *)deferred;
    if (norm->records != lf_is_recording())
        return LOFT_NONE;
    if (is_plain_add(call))
        return absorb_add(norm, in[1 - input]);
    if (call->op->map == LF_MAP_RELU)
        return absorb_relu(norm);
    if (call->op->kernel == LF_KERNEL_MAX_POOL)
        return absorb_pool(norm, lf_window_of(call->attrs));
    return LOFT_NONE;
}

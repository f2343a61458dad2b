#include "core/ops/fusion.h"

#include "core/graph/scope.h"
#include "core/inspect/debug.h"
#include "loft/scope.h"

typedef struct deferred_norm {
    lf_object object;
    lf_ref in[LF_NORM_INPUTS];
    lf_attrs attrs;
    bool records;  /* as the scope that asked for it did */
    bool bypassed; /* a longer op has been made of it */
    lf_ref result; /* once it has run, for other handles to it */
} deferred_norm;

static void destroy_deferred(void *object) {
    deferred_norm *norm = object;
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        lf_ref_release(norm->in[i]);
    lf_ref_release(norm->result);
    lf_pool_give(norm, sizeof *norm);
    lf_thread.deferred--;
}

static loft_tensor defer(const lf_ref *in, const lf_attrs *attrs) {
    deferred_norm *norm = lf_status() ? NULL : lf_object_new(sizeof *norm, destroy_deferred);
    if (!norm)
        return LOFT_NONE;
    lf_thread.deferred++;
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        norm->in[i] = lf_ref_retain(in[i]);
    norm->attrs = *attrs;
    norm->records = lf_is_recording();
    return (loft_tensor){lf_wrap_object(norm, LF_TENSOR)};
}

/* A NaN must be traced to the op that made it, so that switch defers nothing either. */
static bool can_defer(void) {
    return lf_thread.scope && lf_thread.scope->defers && !lf_status() &&
           !lf_is_on(LOFT_SWITCH_NO_FUSION) && !lf_is_on(LOFT_SWITCH_CHECK_NAN);
}

loft_tensor lf_defer_norm(const loft_tensor *in, const lf_attrs *attrs) {
    if (!can_defer())
        return lf_apply(__func__, &lf_norm_op, attrs, in);
    lf_ref refs[LF_NORM_INPUTS] = {{0}};
    for (int i = 0; i < LF_NORM_RESIDUAL; i++)
        refs[i] = lf_resolve(in[i]);
    return defer(refs, attrs);
}

/* The op behind x, if it can still be made longer. */
static deferred_norm *open_norm(loft_tensor x) {
    if (!lf_thread.deferred || !can_defer() || !loft_is_valid(x))
        return NULL;
    deferred_norm *norm = lf_find_object(x.id, LF_TENSOR);
    return norm && !norm->result.value && norm->records == lf_is_recording() ? norm : NULL;
}

static loft_tensor extend(deferred_norm *norm, const lf_attrs *attrs, lf_ref residual) {
    lf_ref in[LF_NORM_INPUTS];
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        in[i] = i == LF_NORM_RESIDUAL ? residual : norm->in[i];
    norm->bypassed = true;
    return defer(in, attrs);
}

static loft_tensor fuse_residual(loft_tensor x, loft_tensor residual) {
    deferred_norm *norm = open_norm(x);
    if (!norm || norm->attrs.flag || lf_has_pool(&norm->attrs) || norm->in[LF_NORM_RESIDUAL].value)
        return LOFT_NONE;
    lf_ref added = lf_resolve(residual);
    if (!added.value || !open_norm(x)) /* the residual can be that very op */
        return LOFT_NONE;
    const lf_array *image = &norm->in[LF_NORM_X].value->array, *other = &added.value->array;
    bool fits =
        image->dtype == other->dtype && lf_dims_equal(lf_shape_of(image), lf_shape_of(other));
    return fits ? extend(norm, &norm->attrs, added) : LOFT_NONE;
}

loft_tensor lf_fuse_add(loft_tensor x, loft_tensor y) {
    loft_tensor fused = fuse_residual(x, y);
    return fused.id ? fused : fuse_residual(y, x);
}

/* ReLU and max-pool commute, in their gradients too. */
loft_tensor lf_fuse_pool(loft_tensor x, const lf_window *window) {
    deferred_norm *norm = open_norm(x);
    bool fits = norm && !lf_has_pool(&norm->attrs) &&
                (int64_t)window->size[0] * window->size[1] < LF_NO_WINNER;
    for (int axis = 0; fits && axis < 2; axis++)
        fits = window->stride[axis] == window->size[axis] && window->pad[axis] == 0 &&
               window->size[axis] <= norm->in[LF_NORM_X].value->array.shape[2 + axis];
    if (!fits)
        return LOFT_NONE;
    lf_attrs attrs = norm->attrs;
    attrs.window = *window;
    return extend(norm, &attrs, norm->in[LF_NORM_RESIDUAL]);
}

loft_tensor lf_fuse_relu(loft_tensor x) {
    deferred_norm *norm = open_norm(x);
    if (!norm)
        return LOFT_NONE;
    lf_attrs attrs = norm->attrs;
    attrs.flag = true;
    return extend(norm, &attrs, norm->in[LF_NORM_RESIDUAL]);
}

static bool run_deferred(deferred_norm *norm) {
    LF_FRAME_OR_RETURN(frame, false);
    frame.records = norm->records;
    frame.defers = false;
    loft_tensor in[LF_NORM_INPUTS];
    for (int i = 0; i < LF_NORM_INPUTS; i++)
        in[i] = lf_share(norm->in[i]);
    norm->result = lf_ref_retain(lf_resolve(lf_apply(__func__, &lf_norm_op, &norm->attrs, in)));
    if (norm->result.node)
        norm->result.node->bypassed = norm->bypassed;
    return norm->result.value;
}

bool lf_force(lf_slot *slot) {
    deferred_norm *norm = slot->object;
    if (!norm->result.value && !run_deferred(norm))
        return false;
    slot->ref = lf_ref_retain(norm->result);
    slot->object = NULL;
    lf_object_release(norm);
    return true;
}

void lf_force_all(void) {
    for (lf_scope *scope = lf_thread.scope; scope && lf_thread.deferred; scope = scope->parent)
        for (lf_slot *slot = scope->handles; slot; slot = slot->next)
            if (slot->type == LF_TENSOR && slot->object)
                lf_force(slot);
}

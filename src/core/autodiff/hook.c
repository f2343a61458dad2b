#include "core/autodiff/hook.h"

#include "core/base/pool.h"
#include "core/graph/scope.h"
#include "loft/grad.h"
#include "loft/scope.h"

const lf_type lf_hook_type = {"hook"};

static uint64_t mark_of(const lf_hook *hook) {
    return (uintptr_t)hook->function * UINT64_C(0x9e3779b97f4a7c15) + (uintptr_t)hook->user;
}

void lf_hook_mark(lf_hook *hook, lf_word *marks) {
    hook->marks = marks;
    *marks += mark_of(hook);
}

static void destroy_hook(void *object) {
    lf_hook *hook = object, **link = hook->list;
    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    if (hook->marks)
        *hook->marks -= mark_of(hook);
    lf_node_release(hook->tensor.node);
    lf_object_release(hook->holder);
    lf_pool_give(hook, sizeof *hook);
}

loft_hook lf_hook_add(lf_hook **list, lf_ref tensor, void *holder, lf_any_function *function,
                      void *user) {
    if (!function)
        LF_FAIL(ARGUMENT, "the hook is null");
    lf_hook *hook = lf_status() ? NULL : lf_object_new(sizeof *hook, destroy_hook);
    if (!hook)
        return (loft_hook){0};
    hook->list = list;
    hook->function = function;
    hook->user = user;
    hook->tensor = (lf_ref){NULL, lf_node_retain(tensor.node), tensor.output};
    hook->holder = lf_object_retain(holder);
    while (*list)
        list = &(*list)->next;
    *list = hook;
    return (loft_hook){lf_wrap_object(hook, &lf_hook_type)};
}

lf_hook *lf_next_hook(lf_hook *hook) {
    lf_hook *next = lf_object_retain(hook->next);
    lf_object_release(hook);
    return next;
}

loft_tensor lf_replacement(loft_tensor returned, loft_tensor original) {
    if (!returned.id || lf_status())
        return original;
    const lf_value *new = lf_resolve(returned).value, *old = lf_resolve(original).value;
    if (!new || !old)
        return LOFT_NONE;
    if (new->array.dtype != old->array.dtype ||
        !lf_dims_equal(lf_shape_of(&new->array), lf_shape_of(&old->array)))
        LF_FAIL(SHAPE, "a hook replaced a gradient of %s %s with one of %s %s",
                lf_dtype_name(old->array.dtype), LF_SHAPE_TEXT(&old->array),
                lf_dtype_name(new->array.dtype), LF_SHAPE_TEXT(&new->array));
    return returned;
}

static loft_tensor call_hook(const lf_hook *hook, loft_tensor grad) {
    LF_CALLBACK(frame);
    return LF_RESULT(frame,
                     ((loft_grad_hook *)hook->function)(lf_share(lf_resolve(grad)), hook->user));
}

loft_tensor lf_run_grad_hooks(lf_node *node, int output, loft_tensor grad) {
    for (lf_hook *hook = lf_object_retain(node->hooks); hook; hook = lf_next_hook(hook)) {
        if (hook->tensor.output != output || lf_status())
            continue;
        loft_tensor replaced = lf_replacement(call_hook(hook, grad), grad);
        if (replaced.id != grad.id)
            loft_release(grad);
        grad = replaced;
    }
    return grad;
}

loft_hook loft_on_grad(loft_tensor x, loft_grad_hook *hook, void *user) {
    LF_ENTER();
    lf_ref ref = lf_resolve(x);
    if (!ref.node)
        LF_FAIL(GRADIENT, "the tensor is in no graph, so it has no gradient to hook");
    else if (ref.node->bypassed)
        LF_FAIL(GRADIENT, "the tensor was fused into the op after it: hook it before using it");
    else if (lf_thread.now.scope && lf_thread.now.scope->hook_refusal)
        LF_FAIL(SCOPE, "%s", lf_thread.now.scope->hook_refusal);
    else if (lf_check_inside(ref.node->origin, "the hooks of a tensor"))
        return lf_hook_add(&ref.node->hooks, ref, NULL, (lf_any_function *)hook, user);
    return (loft_hook){0};
}

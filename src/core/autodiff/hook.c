#include "core/autodiff/hook.h"

#include "core/base/pool.h"
#include "core/graph/scope.h"

#include "loft/grad.h"
#include "loft/scope.h"

static void take_back(void *object) {
    lf_hook *hook = object;
    hook->is_done = true;
}

const lf_type lf_hook_type = {"hook", .on_release = take_back};

static uint64_t mark_of(const lf_hook *hook) {
    return (uintptr_t)hook->function * UINT64_C(0x9e3779b97f4a7c15) + (uintptr_t)hook->user;
}

void lf_hook_mark(lf_hook *hook, lf_word *marks) {
    hook->marks = marks;
    *marks += mark_of(hook);
}

/* A parameter outlives the error that cuts its hook's scope short, and must then work again. */
static void note_if_lost(const lf_hook *hook) {
    if (hook->node && !hook->is_done && (hook->node->op || !lf_status()))
        hook->node->outputs[hook->output].has_lost_hook = true;
}

static void destroy_hook(void *object) {
    lf_hook *hook = object, **link = hook->list;
    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    if (hook->marks)
        *hook->marks -= mark_of(hook);
    note_if_lost(hook);
    if (hook->release)
        hook->release(hook->user);
    lf_node_release(hook->node);
    lf_object_release(hook->holder);
    lf_pool_give(hook, sizeof *hook);
}

/* Null with the error recorded. */
static lf_hook *append_hook(lf_hook **list, lf_any_function *function, void *user) {
    if (!function)
        LF_FAIL(ARGUMENT, "the hook is null");
    lf_hook *hook = lf_status() ? NULL : lf_object_new(sizeof *hook, destroy_hook);
    if (!hook)
        return NULL;
    hook->list = list;
    hook->function = function;
    hook->user = user;
    while (*list)
        list = &(*list)->next;
    *list = hook;
    return hook;
}

loft_hook lf_hook_add(lf_hook **list, void *holder, lf_any_function *function, void *user) {
    lf_hook *hook = append_hook(list, function, user);
    if (hook)
        hook->holder = lf_object_retain(holder);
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

static loft_tensor call_hook(lf_hook *hook, loft_tensor grad) {
    LF_CALLBACK(frame);
    hook->is_done = true;
    return LF_RESULT(frame,
                     ((loft_grad_hook *)hook->function)(lf_share(lf_resolve(grad)), hook->user));
}

bool lf_is_hooked(lf_ref tensor) {
    for (const lf_hook *hook = tensor.node->hooks; hook; hook = hook->next)
        if (hook->output == tensor.output)
            return true;
    return tensor.node->outputs[tensor.output].has_lost_hook;
}

/* Parameters say so once, since their model could otherwise never train again. */
static void refuse_lost_hook(const lf_node *node, const lf_walk *walk) {
    LF_FAIL(SCOPE,
            "a gradient hook on %s%s ended with its scope before it had run: use "
            "loft_attach_grad_hook, or release the hook if it is not wanted",
            node->op ? "the result of " : "a parameter", node->op ? node->maker : "");
    for (size_t i = 0; !node->op && i < walk->nodes.count; i++)
        if (!walk->nodes.items[i]->op)
            walk->nodes.items[i]->outputs[0].has_lost_hook = false;
}
loft_tensor lf_run_grad_hooks(const lf_walk *walk, lf_node *node, int output, loft_tensor grad) {
    if (node->outputs[output].has_lost_hook)
        refuse_lost_hook(node, walk);
    for (lf_hook *hook = lf_object_retain(node->hooks); hook; hook = lf_next_hook(hook)) {
        if (hook->output != output || lf_status())
            continue;
        loft_tensor replaced = lf_replacement(call_hook(hook, grad), grad);
        if (replaced.id != grad.id)
            loft_release(grad);
        grad = replaced;
    }
    return grad;
}

static bool check_hookable(lf_ref tensor) {
    if (!tensor.node)
        return LF_REFUSE(GRADIENT, "the tensor is in no graph, so it has no gradient to hook");
    if (tensor.node->bypassed)
        return LF_REFUSE(GRADIENT, "the tensor was fused into the op after it, or is recomputed "
                                   "with that: hook it before using it");
    return lf_check_inside(tensor.node->origin, "the hooks of a tensor");
}

/* Null with the error recorded. */
static lf_hook *hook_tensor(lf_ref tensor, loft_grad_hook *function, void *user) {
    lf_hook *hook = append_hook(&tensor.node->hooks, (lf_any_function *)function, user);
    if (hook)
        hook->output = tensor.output;
    return hook;
}

loft_hook loft_on_grad(loft_tensor x, loft_grad_hook *hook, void *user) {
    LF_ENTER();
    lf_ref tensor = lf_resolve(x);
    if (!check_hookable(tensor))
        return (loft_hook){0};
    if (lf_thread.now.scope && lf_thread.now.scope->runs_module)
        LF_FAIL(SCOPE, "the hook would end with this forward: use loft_attach_grad_hook, or open a "
                       "scope for it if the gradient is taken here");
    lf_hook *added = hook_tensor(tensor, hook, user);
    loft_hook handle = {lf_wrap_object(added, &lf_hook_type)};
    if (handle.id)
        added->node = lf_node_retain(tensor.node);
    return handle;
}

loft_status loft_attach_grad_hook(loft_tensor x, loft_grad_hook *hook, void *user,
                                  void (*release)(void *user)) {
    LF_ENTER();
    lf_ref tensor = lf_resolve(x);
    bool may =
        check_hookable(tensor) && lf_may_change(tensor.node->origin, "the hooks of a tensor");
    lf_hook *added = may ? hook_tensor(tensor, hook, user) : NULL;
    if (added)
        added->release = release;
    else if (release)
        release(user);
    return lf_status();
}

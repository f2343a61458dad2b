/* Hooks on modules.
 *
 * A backward hook needs two gradients that a pass finds at different times. The call's input goes
 * through an entry node, whose second output is a token for the call's exit node. The exit sends
 * the output's gradient down to the token, so the entry gets both, and nothing is stored. */
#include "nn/module/hooks.h"

#include "core/ops/apply.h"

enum {
    TENSOR,
    TOKEN
};

static loft_tensor call_hook(const lf_hook *hook, loft_tensor first, loft_tensor second) {
    LF_MODULE_CALLBACK(frame);
    loft_tensor x = first.id ? lf_share(lf_resolve(first)) : first;
    loft_tensor y = second.id ? lf_share(lf_resolve(second)) : second;
    return lf_status() ? LOFT_NONE
                       : LF_RESULT(frame, ((loft_forward_hook *)hook->function)(x, y, hook->user));
}

static loft_tensor run_backward_hooks(const lf_module *module, loft_tensor grad_input,
                                      loft_tensor grad_output) {
    for (lf_hook *hook = lf_object_retain(module->backward_hooks); hook;
         hook = lf_next_hook(hook)) {
        loft_tensor returned = call_hook(hook, grad_input, grad_output);
        grad_input = grad_input.id ? lf_replacement(returned, grad_input) : grad_input;
    }
    return grad_input;
}

static void entry_vjp(lf_vjp *vjp) {
    vjp->grad_in[0] =
        run_backward_hooks(vjp->node->object, vjp->grad_out[TENSOR], vjp->grad_out[TOKEN]);
}

static void exit_vjp(lf_vjp *vjp) {
    vjp->grad_in[TENSOR] = vjp->g;
    vjp->grad_in[TOKEN] = vjp->g;
    if (!lf_wants(vjp, TOKEN))
        run_backward_hooks(vjp->node->object, LOFT_NONE, vjp->g);
}

static bool always(const lf_node *node) {
    (void)node;
    return true;
}

static const lf_op entry_op = {.name = "hook entry", .vjp_all = entry_vjp};
static const lf_op exit_op = {.name = "hook exit", .vjp_all = exit_vjp, .needs_whole_grad = always};

/* x under an entry node, which `*entry` then owns, if x has a graph to record. */
static loft_tensor enter(lf_node **entry, const lf_module *module, loft_tensor x) {
    lf_ref ref = lf_status() ? (lf_ref){0} : lf_resolve(x);
    if (!ref.node || !lf_is_recording())
        return x;
    lf_ref edge = lf_edge_to(ref);
    lf_output outputs[] = {[TENSOR] = {lf_desc_of(&ref.value->array)}, [TOKEN] = {.saved = NULL}};
    *entry = lf_record(&(lf_node_spec){&entry_op, .object = (lf_module *)module, .input_count = 1,
                                       .output_count = 2, .inputs = &edge, .outputs = outputs});
    return *entry ? lf_share((lf_ref){ref.value, *entry, TENSOR}) : LOFT_NONE;
}

/* y under an exit node. Only now is the shape of the token known. `entry` can be null. */
static loft_tensor leave(lf_node *entry, const lf_module *module, loft_tensor y) {
    lf_ref ref = lf_status() ? (lf_ref){0} : lf_resolve(y);
    if (!ref.node || !lf_is_recording())
        return y;
    if (entry)
        entry->outputs[TOKEN].desc = lf_desc_of(&ref.value->array);
    lf_ref edges[] = {[TENSOR] = lf_edge_to(ref), [TOKEN] = {NULL, entry, TOKEN}};
    lf_node_spec spec = {&exit_op, .object = (lf_module *)module, .input_count = 2,
                         .inputs = edges};
    return lf_attach(spec, ref.value, false);
}

loft_tensor lf_call_hooked(loft_call *call, loft_tensor (*run)(loft_call *call)) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    const lf_module *module = call->module;
    loft_tensor *inputs = LF_SCOPED_ARRAY(loft_tensor, call->input_count + 1); /* never empty */
    if (!inputs)
        return LOFT_NONE;
    for (int i = 0; i < call->input_count; i++)
        inputs[i] = call->inputs[i];
    if (inputs[0].id) /* a hook can ask for its gradient, so it must not be fused away */
        lf_find_ref(inputs[0]);
    lf_node *entry = NULL;
    if (module->backward_hooks && inputs[0].id)
        inputs[0] = enter(&entry, module, inputs[0]);
    loft_call inner = *call;
    inner.inputs = inputs;
    loft_tensor output = run(&inner);
    for (lf_hook *hook = lf_object_retain(module->forward_hooks); hook; hook = lf_next_hook(hook)) {
        loft_tensor returned = call_hook(hook, inputs[0], output);
        output = returned.id ? returned : output;
    }
    if (module->backward_hooks)
        output = leave(entry, module, output);
    lf_node_release(entry);

    return LF_RESULT(frame, output);
}

static loft_hook add_hook(loft_module handle, bool backward, loft_forward_hook *hook, void *user) {
    lf_module *module = lf_use_module(handle);
    if (!module || !lf_check_inside(module->origin, "the hooks of a module"))
        return (loft_hook){0};
    loft_hook added = lf_hook_add(backward ? &module->backward_hooks : &module->forward_hooks,
                                  module, (lf_any_function *)hook, user);
    if (added.id && !lf_in_journal()) /* a step adds its own again in each run */
        lf_hook_mark(lf_find_object(added.id, &lf_hook_type), &module->hook_marks);
    return added;
}

loft_hook loft_on_forward(loft_module module, loft_forward_hook *hook, void *user) {
    LF_ENTER();
    return add_hook(module, false, hook, user);
}

loft_hook loft_on_backward(loft_module module, loft_backward_hook *hook, void *user) {
    LF_ENTER();
    return add_hook(module, true, hook, user);
}

/* The public ways into the backward pass. */
#include "core/autodiff/grad.h"

#include "core/autodiff/pass.h"
#include "core/base/options.h"
#include "core/base/pool.h"
#include "core/graph/variable.h"
#include "core/ops/ops.h"

#include <stdio.h>

loft_tensor lf_leaf(lf_value *value) {
    static const lf_op leaf_op = {.name = "leaf"};
    return lf_attach((lf_node_spec){&leaf_op}, value, false);
}

loft_tensor lf_identity_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return vjp->g;
}

static const lf_op identity_op = {.name = "identity", .vjp = lf_identity_vjp};

loft_tensor loft_watch(loft_tensor x) {
    LF_ENTER();
    lf_ref ref = lf_status() ? (lf_ref){0} : lf_resolve(x);
    if (ref.value && !lf_is_float_type(ref.value->array.dtype))
        LF_FAIL(DTYPE, "%s has no gradient", lf_dtype_name(ref.value->array.dtype));
    if (!ref.value || lf_status())
        return LOFT_NONE;
    if (!ref.node || !lf_is_recording())
        return lf_leaf(ref.value);
    lf_ref edge = lf_edge_to(ref);
    return lf_attach((lf_node_spec){&identity_op, .input_count = 1, .inputs = &edge}, ref.value,
                     false);
}

bool loft_requires_grad(loft_tensor x) {
    LF_ENTER();
    const lf_slot *slot = lf_slot_find(x.id, &lf_tensor_type);
    if (slot && lf_deferred_of(slot))
        return lf_deferred_of(slot)->has_graph;
    return slot && lf_current(slot->ref).node;
}

bool lf_root_of(lf_cotangent *root, loft_tensor loss, bool needs_graph) {
    lf_ref ref = lf_resolve(loss);
    *root = (lf_cotangent){ref.node, ref.output};
    if (!ref.value)
        return false;
    const lf_array *array = &ref.value->array;
    if (lf_array_count(array) != 1)
        return LF_REFUSE(SHAPE, "the loss has the shape %s, not one element: take its mean or sum",
                         LF_SHAPE_TEXT(array));
    if (!root->node && needs_graph)
        return LF_REFUSE(GRADIENT, "the loss has no graph: it depends on nothing that can be "
                                   "trained, or was computed in a no-gradient scope");
    lf_tensor_desc desc = lf_desc_of(array);
    root->grad = lf_resolve(lf_wrap_value(lf_value_full(&desc, 1))).value;
    return root->grad;
}

loft_status loft_backward(loft_tensor loss) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_cotangent root;
    if (lf_root_of(&root, loss, true))
        lf_pass_to_leaves(&(lf_pass){.roots = &root, .root_count = 1, .consume = true});
    return lf_status();
}

static bool seeded_root(lf_cotangent *root, loft_tensor output, loft_tensor seed) {
    if (!seed.id)
        return lf_root_of(root, output, false);
    lf_ref ref = lf_resolve(output);
    *root = (lf_cotangent){ref.node, ref.output};
    const lf_value *given = lf_resolve(seed).value;
    if (!ref.value || !given)
        return false;
    const lf_array *x = &ref.value->array, *y = &given->array;
    if (!lf_dims_equal(lf_shape_of(x), lf_shape_of(y)) || x->dtype != y->dtype)
        return LF_REFUSE(SHAPE, "the output is %s %s, but its seed is %s %s",
                         lf_dtype_name(x->dtype), LF_SHAPE_TEXT(x), lf_dtype_name(y->dtype),
                         LF_SHAPE_TEXT(y));
    return true;
}

static lf_text input_name(const char *const *names, int i) {
    lf_text name;
    if (names)
        snprintf(name.text, sizeof name.text, "\"%s\"", names[i]);
    else
        snprintf(name.text, sizeof name.text, "input %d", i);
    return name;
}

static bool check_target(lf_ref input, const char *const *names, int i) {
    if (lf_is_variable(input) && !input.node->variable.trainable)
        return LF_REFUSE(GRADIENT,
                         "%s has no gradient: it is a buffer, or it was frozen or copied "
                         "with LOFT_WITHOUT_GRAD in place of LOFT_WITH_GRAD",
                         input_name(names, i).text);
    if (!input.node)
        return LF_REFUSE(GRADIENT, "%s is in no graph: pass it through loft_watch before using it",
                         input_name(names, i).text);
    if (input.node->bypassed)
        return LF_REFUSE(GRADIENT,
                         "%s was fused into the op after it, or is recomputed with that: pass it "
                         "through loft_watch first",
                         input_name(names, i).text);
    return true;
}

loft_status lf_grad(loft_tensor output, const lf_ref *inputs, const char *const *names, int count,
                    loft_tensor *grads, const loft_grad_options *options) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    loft_grad_options given;
    lf_cotangent root;
    if (!lf_read_options(&given, sizeof given, options, __func__) ||
        !seeded_root(&root, output, given.seed))
        return lf_status();
    if (given.consume && given.create_graph)
        return LF_FAIL(ARGUMENT, "a gradient with a graph needs what `consume` would free");
    for (int i = 0; i < count; i++)
        if (!check_target(inputs[i], names, i) || !lf_pin(inputs[i]))
            return lf_status();
    lf_pass pass = {&root,
                    1,
                    given.seed.id ? &given.seed : NULL,
                    given.create_graph,
                    given.consume,
                    .stops_at_targets = given.stop_at_inputs,
                    .poll = given.poll,
                    .poll_user = given.user};
    lf_pass_to_targets(&pass, inputs, count, grads);
    for (int i = 0; i < count && !lf_status(); i++) {
        if (!grads[i].id && given.skip_unused)
            continue;
        if (!grads[i].id && given.allow_unused)
            grads[i] = lf_zeros(lf_output_desc(inputs[i].node, inputs[i].output));
        else if (!root.node)
            LF_FAIL(GRADIENT,
                    "the output does not depend on %s: it has no graph, as in a no-gradient scope",
                    input_name(names, i).text);
        else if (!grads[i].id)
            LF_FAIL(GRADIENT, "the output does not depend on %s; allow_unused would give zeros",
                    input_name(names, i).text);
        grads[i] = LF_RESULT(frame, grads[i]);
    }
    return lf_status();
}

loft_status loft_grad_with(loft_tensor output, const loft_tensor *inputs, int count,
                           loft_tensor *grads, const loft_grad_options *options) {
    LF_ENTER();
    if (count < 0 || (count > 0 && (!inputs || !grads)))
        return LF_FAIL(ARGUMENT, "it needs arrays of %d inputs and gradients", count);
    size_t bytes = (size_t)count * sizeof(lf_ref);
    lf_ref *refs = lf_status() ? NULL : lf_new(bytes);
    for (int i = 0; refs && i < count; i++) {
        const lf_ref *ref = lf_find_ref(inputs[i]);
        refs[i] = ref ? *ref : (lf_ref){0};
    }
    if (refs)
        lf_grad(output, refs, NULL, count, grads, options);
    lf_pool_give(refs, bytes);
    for (int i = 0; i < count && lf_status(); i++)
        grads[i] = LOFT_NONE;
    return lf_status();
}

loft_tensor loft_grad(loft_tensor output, loft_tensor input) {
    LF_ENTER();
    loft_tensor grad;
    loft_grad_with(output, &input, 1, &grad, NULL);
    return grad;
}

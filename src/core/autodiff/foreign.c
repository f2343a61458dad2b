/* Where loft's graph meets another library's: sources, and ops that ran outside. */
#include "core/autodiff/walk.h"
#include "core/base/options.h"
#include "core/ops/ops.h"

#include "loft/binding.h"
#include "loft/ops.h"

#include "core/graph/scope.h"

static const lf_op source_op = {.name = "source"};

static bool check_float(const lf_value *value) {
    if (!value || lf_is_float_type(value->array.dtype))
        return value;
    return LF_REFUSE(DTYPE, "%s has no gradient", lf_dtype_name(value->array.dtype));
}

static void *user_of(const lf_node *node) {
    return ((const lf_user_data *)node->object)->user;
}

loft_tensor loft_source(loft_tensor x, void *user, void (*release)(void *user)) {
    LF_ENTER();
    lf_user_data *data = lf_user_data_new(user, release);
    lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    loft_tensor source = LOFT_NONE;
    if (check_float(value))
        source = lf_attach((lf_node_spec){&source_op, .object = data}, value, false);
    lf_object_release(data);
    if (source.id) /* it has no inputs, so it can be older than all else */
        lf_resolve(source).node->origin.seq = 0;
    return source;
}

/* One zero serves for all the elements. */
static loft_tensor stand_in_for(lf_node *source) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    const lf_tensor_desc *desc = lf_output_desc(source, 0);
    lf_tensor_desc scalar = lf_desc_in(LF_DENSE, desc->dtype, LOFT_SCALAR);
    scalar.device = desc->device;
    lf_value *zeros = lf_resolve(loft_expand(lf_zeros(&scalar), desc->shape)).value;
    return zeros ? LF_RESULT(frame, lf_share((lf_ref){zeros, source})) : LOFT_NONE;
}

static int list_sources(const lf_walk *walk, loft_found_source *found, int room) {
    int count = 0;
    for (size_t i = 0; i < walk->nodes.count; i++)
        count += walk->nodes.items[i]->op == &source_op;
    for (size_t i = 0; count <= room && i < walk->nodes.count; i++) {
        lf_node *node = walk->nodes.items[i];
        if (node->op == &source_op)
            *found++ = (loft_found_source){stand_in_for(node), user_of(node)};
    }
    return count;
}

int loft_find_sources(const loft_tensor *tensors, int count, loft_found_source *found, int room) {
    LF_ENTER();
    if (count < 0 || room < 0 || (count > 0 && !tensors) || (room > 0 && !found)) {
        LF_FAIL(ARGUMENT, "it needs an array of %d tensors, and room for %d sources", count, room);
        return -1;
    }
    lf_walk walk = {0};
    for (int i = 0; i < count && !lf_status(); i++)
        lf_walk_add_root(&walk, lf_resolve(tensors[i]).node);
    int total = !lf_status() && lf_walk_finish(&walk) ? list_sources(&walk, found, room) : -1;
    lf_walk_free(&walk);
    return lf_status() ? -1 : total;
}

typedef struct foreign_attrs {
    loft_pullback_fn *pullback;
    char name[64];
} foreign_attrs;

static const char *name_of(const lf_node *node) {
    const foreign_attrs *foreign = node->attrs.bytes;
    return foreign->name;
}

static void check_grad(const lf_vjp *vjp, int input, loft_tensor grad) {
    const lf_tensor_desc *own = lf_input_desc(vjp, input);
    lf_tensor_desc given;
    if (lf_describe(grad, &given) &&
        (!lf_dims_equal(given.shape, own->shape) || given.dtype != own->dtype))
        LF_FAIL(SHAPE, "input %d of the op \"%s\" is %s %s, but its gradient is %s %s", input,
                name_of(vjp->node), lf_dtype_name(own->dtype), lf_dims_text(own->shape).text,
                lf_dtype_name(given.dtype), lf_dims_text(given.shape).text);
}

static void foreign_vjp(lf_vjp *vjp) {
    LF_CALLBACK(frame);
    const lf_node *node = vjp->node;
    loft_tensor *inputs = LF_SCOPED_ARRAY(loft_tensor, node->input_count);
    loft_tensor *output_grads = LF_SCOPED_ARRAY(loft_tensor, node->output_count);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, node->input_count);
    bool *wanted = LF_SCOPED_ARRAY(bool, node->input_count);
    if (!inputs || !output_grads || !grads || !wanted)
        return;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = lf_saved_input(vjp, i);
        wanted[i] = lf_wants(vjp, i);
    }
    for (int i = 0; i < node->output_count; i++)
        if (vjp->grad_out[i].id)
            output_grads[i] = lf_share(lf_resolve(vjp->grad_out[i]));
    const foreign_attrs *foreign = vjp->attrs;
    if (!lf_status())
        foreign->pullback(inputs, output_grads, wanted, grads, user_of(node));
    for (int i = 0; i < node->input_count && !lf_status(); i++) {
        if (!lf_wants(vjp, i) || !grads[i].id)
            continue;
        check_grad(vjp, i, grads[i]);
        vjp->grad_in[i] = LF_RESULT(frame, lf_share(lf_resolve(grads[i])));
    }
}

static const lf_op foreign_op = {.name = "foreign", .vjp_all = foreign_vjp, .name_of = name_of};

static bool check_op(const loft_foreign_op *op, const loft_tensor *results) {
    if (!op->name || !op->pullback)
        return LF_REFUSE(ARGUMENT, "a foreign op needs a name and a pullback");
    if (op->input_count < 0 || (op->input_count > 0 && !op->inputs) || op->output_count < 1 ||
        !op->outputs || !results)
        return LF_REFUSE(ARGUMENT, "a foreign op needs arrays of its inputs, of one output or "
                                   "more, and for its results");
    return true;
}

/* Null if no input has a graph, and with the error recorded. */
static lf_node *record(const loft_foreign_op *op, lf_user_data *data) {
    lf_ref *inputs = LF_SCOPED_ARRAY(lf_ref, op->input_count);
    lf_output *outputs = LF_SCOPED_ARRAY(lf_output, op->output_count);
    if (!inputs || !outputs)
        return NULL;
    bool is_tracked = false;
    for (int i = 0; i < op->input_count; i++) {
        inputs[i] = lf_resolve(op->inputs[i]);
        is_tracked |= inputs[i].node != NULL;
    }
    for (int i = 0; i < op->output_count; i++) {
        const lf_value *value = lf_resolve(op->outputs[i]).value;
        if (check_float(value))
            lf_set_desc(&outputs[i].desc, &value->array);
    }
    if (lf_status() || !is_tracked || !lf_is_recording())
        return NULL;
    foreign_attrs attrs = {op->pullback};
    snprintf(attrs.name, sizeof attrs.name, "%s", op->name);
    return lf_record(&(lf_node_spec){&foreign_op, LF_ATTRS_OF(attrs), data, op->input_count,
                                     op->output_count, inputs, outputs});
}

static loft_status give_results(const loft_foreign_op *op, lf_user_data *data,
                                loft_tensor *results) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_node *node = check_op(op, results) ? record(op, data) : NULL;
    for (int i = 0; i < op->output_count && !lf_status(); i++)
        results[i] =
            LF_RESULT(frame, lf_share((lf_ref){lf_resolve(op->outputs[i]).value, node, i}));
    lf_node_release(node);
    return lf_status();
}

loft_status loft_record_foreign(const loft_foreign_op *op, loft_tensor *results) {
    LF_ENTER();
    loft_foreign_op given;
    if (!lf_read_options(&given, sizeof given, op, __func__))
        return lf_status();
    lf_user_data *data = lf_user_data_new(given.user, given.release);
    give_results(&given, data, results);
    lf_object_release(data);
    for (int i = 0; results && i < given.output_count && lf_status(); i++)
        results[i] = LOFT_NONE;
    return lf_status();
}

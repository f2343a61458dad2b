#include "core/ops/apply.h"

#include "core/base/switches.h"
#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/graph/variable.h"

#include "loft/scope.h"

typedef struct operand {
    lf_ref ref;          /* borrowed */
    lf_value *converted; /* owned; it stands in `ref` */
    lf_slot *dying;
} operand;

typedef struct application {
    lf_op_call call;
    size_t attrs_size;
    int output_count, device;
    operand in[LF_MAX_INPUTS];
    lf_value *out[LF_MAX_OUTPUTS];
    unsigned tracked; /* inputs that gradients can reach */
    unsigned saved;
} application;

/* It sets only the entries that the op has, since zeroing all would be a tenth of an op's cost. */
static void start(application *app, const lf_op *op, lf_op_attrs attrs, unsigned skipped) {
    app->call.op = op;
    app->call.attrs = attrs.bytes;
    memset(app->call.in, 0, sizeof app->call.in);
    app->call.lanes = 1;
    app->call.skipped = skipped;
    app->attrs_size = attrs.size;
    app->device = 0;
    app->tracked = 0;
    app->saved = 0;
    for (int i = 0; i < op->inputs; i++)
        app->in[i] = (operand){0};
    memset(app->out, 0, sizeof app->out);
    app->call.out[0] = (lf_tensor_desc){0};
    for (int i = 1; i < op->outputs; i++)
        app->call.out[i] = app->call.out[0];
    app->output_count = op->outputs ? op->outputs : 1;
}

static bool resolve_inputs(application *app, const loft_tensor *in) {
    const lf_op *op = app->call.op;
    bool has_device = false;
    for (int i = 0; i < op->inputs; i++) {
        if (!in[i].id && op->optional & IN(i))
            continue;
        lf_slot *slot = lf_slot_find(in[i].id, &lf_tensor_type);
        if (!slot || (lf_deferred_of(slot) && !lf_force(slot)))
            return false;
        if (slot->dying) {
            slot->dying = false;
            app->in[i].dying = slot;
        }
        app->in[i].ref = lf_current(slot->ref);
        app->call.in[i] = &app->in[i].ref.value->array;
        if (has_device && app->call.in[i]->device != app->device)
            return lf_refuse_devices(app->device, app->call.in[i]->device);
        app->device = app->call.in[i]->device;
        has_device = true;
        if (app->in[i].ref.value->lanes > app->call.lanes)
            app->call.lanes = app->in[i].ref.value->lanes;
        if (app->in[i].ref.node && !(op->constant & IN(i)))
            app->tracked |= IN(i);
    }
    return true;
}

static bool check_types(const lf_op_call *call) {
    const lf_op *op = call->op;
    const lf_array *first = NULL;
    for (int i = 0; i < op->inputs; i++) {
        const lf_array *array = op->constant & IN(i) ? NULL : call->in[i];
        if (array && first && array->dtype != first->dtype)
            return LF_REFUSE(DTYPE, "the operands are %s and %s: cast one of them",
                             lf_dtype_name(first->dtype), lf_dtype_name(array->dtype));
        first = first ? first : array;
    }
    if (!first || lf_is_float_type(first->dtype) || op->types == LF_ALL_TYPES ||
        (op->types == LF_NUMBERS && first->dtype == LOFT_I64))
        return true;
    return LF_REFUSE(DTYPE, "it takes %s, not %s",
                     op->types == LF_FLOATS ? "float32 or float64" : "floats or int64",
                     lf_dtype_name(first->dtype));
}

static bool convert_layouts(application *app) {
    const lf_op *op = app->call.op;
    for (int i = 0; i < op->inputs; i++) {
        const lf_array *array = app->call.in[i];
        if (!array || op->layout[i] == LF_ANY_LAYOUT)
            continue;
        lf_tensor_desc desc = lf_desc_in(op->layout[i], array->dtype, lf_shape_of(array));
        desc.device = app->device;
        if (lf_lies_in(array, &desc))
            continue;
        app->in[i].converted = lf_value_as(app->in[i].ref.value, &desc);
        if (!app->in[i].converted)
            return false;
        app->in[i].ref.value = app->in[i].converted;
        app->call.in[i] = &app->in[i].converted->array;
    }
    return true;
}

static lf_value *reuse_input(const application *app) {
    unsigned candidates = app->call.op->reusable & ~app->saved;
    for (int i = 0; candidates >> i; i++)
        if (candidates & IN(i) && app->in[i].dying && app->in[i].dying->ref.value &&
            lf_value_is_reusable(app->in[i].ref.value, &app->call.out[0], app->call.lanes))
            return lf_value_retain(app->in[i].ref.value);
    return NULL;
}

static bool make_view(application *app) {
    lf_array array = *app->call.in[0];
    app->call.op->view(&app->call, &array);
    app->out[0] = lf_value_view(app->in[0].ref.value, &array, app->in[0].ref.value->lanes);
    return app->out[0];
}

static bool run_kernel(const lf_op_call *call, lf_launch *launch) {
    lf_attrs attrs = call->attrs ? *lf_kernel_attrs(call->attrs) : (lf_attrs){0};
    if (call->op->kernel == LF_KERNEL_MAP)
        attrs.map.function = call->op->map;
    launch->attrs = &attrs;
    bool ran = lf_run(call->op->name, launch);
    launch->attrs = NULL;
    return ran;
}

static bool compute(application *app) {
    const lf_op_call *call = &app->call;
    if (call->op->view)
        return lf_checked_count(&call->out[0].shape) >= 0 && make_view(app);
    lf_launch launch;
    launch.kernel = call->op->kernel;
    launch.lanes = call->lanes;
    launch.attrs = NULL;
    memcpy(launch.in, call->in, sizeof launch.in);
    memset(launch.out, 0, sizeof launch.out);
    launch.bad_index = NULL;
    app->out[0] = call->skipped & OUT(0) ? NULL : reuse_input(app);
    for (int i = 0; i < app->output_count; i++) {
        if (call->skipped & OUT(i))
            continue;
        if (!app->out[i])
            app->out[i] = lf_value_new(&call->out[i], call->lanes);
        if (!app->out[i])
            return false;
        launch.out[i] = &app->out[i]->array;
    }
    return call->op->run ? call->op->run(call, &launch) : run_kernel(call, &launch);
}

static bool compute_by_ops(application *app, const loft_tensor *in) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    lf_set_recording(false);
    loft_tensor out[LF_MAX_OUTPUTS] = {{0}};
    app->call.op->compute(in, &app->call, out);
    for (int i = 0; i < app->output_count && !lf_status(); i++)
        if (out[i].id)
            app->out[i] = lf_value_retain(lf_resolve(out[i]).value);
    return !lf_status();
}

static lf_node *record(const application *app) {
    const lf_op *op = app->call.op;
    lf_ref inputs[LF_MAX_INPUTS];
    for (int i = 0; i < op->inputs; i++) {
        inputs[i] = app->tracked & IN(i) ? lf_edge_to(app->in[i].ref) : (lf_ref){0};
        inputs[i].value = app->saved & IN(i) ? app->in[i].ref.value : NULL;
    }
    lf_output outputs[LF_MAX_OUTPUTS];
    for (int i = 0; i < app->output_count; i++) {
        if (op->view)
            lf_set_desc(&outputs[i].desc, &app->out[0]->array);
        else
            outputs[i].desc = app->call.out[i];
        outputs[i].saved = app->saved & OUT(i) ? app->out[i] : NULL;
    }
    return lf_record(&(lf_node_spec){.op = op,
                                     .attrs = {app->call.attrs, app->attrs_size},
                                     .input_count = op->inputs,
                                     .output_count = app->output_count,
                                     .inputs = inputs,
                                     .outputs = outputs});
}

static void run_primitive(application *app, const loft_tensor *in, loft_tensor *out) {
    for (int i = 0; app->tracked >> i; i++)
        app->saved |= app->tracked & IN(i) ? app->call.op->needs[i] : 0;
    if (!convert_layouts(app) || !(app->call.op->compute ? compute_by_ops(app, in) : compute(app)))
        return;
    lf_node *node = app->tracked ? record(app) : NULL;
    /* The first handle takes over the reference to the node, so it is made last. */
    for (int i = app->output_count - 1; i >= 0 && !lf_status(); i--) {
        if (!app->out[i])
            continue;
        lf_node *own = lf_is_float_type(app->out[i]->array.dtype) ? node : NULL;
        out[i] = lf_wrap((lf_ref){app->out[i], i > 0 ? lf_node_retain(own) : own, i});
        app->out[i] = NULL;
        node = i == 0 && own ? NULL : node;
    }
    lf_node_release(node);
}

static void run_composite(const application *app, const loft_tensor *in, loft_tensor *out) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    app->call.op->composite(in, &app->call, out);
    for (int i = 0; i < app->output_count; i++)
        out[i] = app->call.skipped & OUT(i) ? LOFT_NONE : LF_RESULT(frame, out[i]);
}

static void run_checked(application *app, const loft_tensor *in, loft_tensor *out) {
    const lf_op *op = app->call.op;
    for (int i = 0; i < app->output_count; i++)
        app->call.out[i].device = app->device;
    bool derivable = op->vjp || op->vjp_all;
    if (!lf_is_recording() || !lf_is_float_type(app->call.out[0].dtype))
        app->tracked = 0;
    if (op->composite && (lf_is_on(LOFT_SWITCH_NO_FUSION) || (app->tracked && !derivable))) {
        run_composite(app, in, out);
        return;
    }
    app->tracked = derivable ? app->tracked : 0;
    run_primitive(app, in, out);
}

void lf_apply_all(const char *function, const lf_op *op, lf_op_attrs attrs, const loft_tensor *in,
                  unsigned skipped, loft_tensor *out) {
    LF_ENTER_AS(function);
    application app;
    start(&app, op, attrs, skipped);
    for (int i = 0; i < app.output_count; i++)
        out[i] = LOFT_NONE;
    if (!lf_status() && lf_check_scope(lf_thread.now.scope) && resolve_inputs(&app, in) &&
        check_types(&app.call) && op->shape(&app.call))
        run_checked(&app, in, out);
    for (int i = 0; i < op->inputs; i++) {
        lf_value_release(app.in[i].converted);
        if (app.in[i].dying)
            lf_slot_free(app.in[i].dying);
    }
    for (int i = 0; i < app.output_count; i++) {
        lf_value_release(app.out[i]);
        out[i] = lf_status() ? LOFT_NONE : out[i];
    }
}

bool lf_can_defer(void) {
    return lf_thread.now.can_defer && !lf_status() && !lf_is_on(LOFT_SWITCH_NO_FUSION) &&
           !lf_is_on(LOFT_SWITCH_CHECK_NAN);
}

/* Offers an op to each of its inputs that is deferred. LOFT_NONE if none absorbs it. */
static loft_tensor fuse(const char *function, const lf_op_call *call, const loft_tensor *in) {
    LF_ENTER_AS(function);
    for (int i = 0; i < call->op->inputs && !lf_status(); i++) {
        const lf_slot *slot = in[i].id ? lf_slot_find(in[i].id, &lf_tensor_type) : NULL;
        lf_deferred *deferred = slot ? lf_deferred_of(slot) : NULL;
        if (!deferred || deferred->result.value)
            continue;
        lf_object_retain(deferred); /* its handle lets go of it if it comes to run */
        loft_tensor fused = deferred->absorb(deferred, call, in, i);
        lf_object_release(deferred);
        if (fused.id)
            return fused;
    }
    return LOFT_NONE;
}

static void release_dying(const loft_tensor *in, int count) {
    for (int i = 0; i < count; i++) {
        lf_slot *slot = loft_is_valid(in[i]) ? lf_slot_find(in[i].id, &lf_tensor_type) : NULL;
        if (slot && slot->dying)
            lf_slot_free(slot);
    }
}

loft_tensor lf_apply(const char *function, const lf_op *op, lf_op_attrs attrs,
                     const loft_tensor *in) {
    if (lf_thread.deferred && lf_can_defer()) {
        loft_tensor fused = fuse(function, &(lf_op_call){op, attrs.bytes}, in);
        if (fused.id) {
            release_dying(in, op->inputs);
            return fused;
        }
    }
    loft_tensor out[LF_MAX_OUTPUTS];
    lf_apply_all(function, op, attrs, in, 0, out);
    return out[0];
}

loft_tensor lf_attach(lf_node_spec spec, lf_value *value, bool saves_value) {
    if (!value)
        return LOFT_NONE;
    lf_output output;
    lf_set_desc(&output.desc, &value->array);
    output.saved = saves_value ? value : NULL;
    spec.output_count = 1;
    spec.outputs = &output;
    lf_node *node = lf_record(&spec);
    return node ? lf_wrap((lf_ref){lf_value_retain(value), node, 0}) : LOFT_NONE;
}

loft_tensor lf_saved_input(const lf_vjp *vjp, int input) {
    lf_ref saved = vjp->node->inputs[input];
    if (!saved.value)
        return LOFT_NONE;
    return vjp->is_linear ? lf_share_value(saved.value) : lf_share(saved);
}

loft_tensor lf_saved_output(const lf_vjp *vjp, int output) {
    lf_value *saved = vjp->node->outputs[output].saved;
    if (!saved)
        return LOFT_NONE;
    bool has_graph = lf_is_float_type(saved->array.dtype) && !vjp->is_linear;
    return lf_share((lf_ref){saved, has_graph ? vjp->node : NULL, output});
}

loft_tensor lf_take_addend(lf_vjp *vjp, int input) {
    loft_tensor sum = *vjp->sum_so_far[input];
    *vjp->sum_so_far[input] = LOFT_NONE;
    return lf_dying(sum);
}

#include "core/ops/apply.h"

#include "core/base/switches.h"
#include "core/device/device.h"
#include "core/graph/scope.h"
#include "core/graph/variable.h"
#include "core/inspect/debug.h"
#include "loft/scope.h"

typedef struct application {
    lf_op_call plan;
    int output_count, device;
    lf_slot *dying[LF_MAX_INPUTS];
    lf_ref in[LF_MAX_INPUTS];           /* borrowed */
    lf_value *converted[LF_MAX_INPUTS]; /* owned; these stand in `in` */
    lf_value *out[LF_MAX_OUTPUTS];
    unsigned tracked; /* inputs that gradients can reach */
    unsigned saved;
} application;

static bool resolve_inputs(application *app, const loft_tensor *in) {
    const lf_op *op = app->plan.op;
    for (int i = 0; i < op->inputs; i++) {
        if (!in[i].id && op->optional & IN(i))
            continue;
        lf_slot *slot = lf_slot_find(in[i].id, &lf_tensor_type);
        if (!slot || (lf_deferred_of(slot) && !lf_force(slot)))
            return false;
        if (slot->dying) {
            slot->dying = false;
            app->dying[i] = slot;
        }
        app->in[i] = lf_current(slot->ref);
        app->plan.in[i] = &app->in[i].value->array;
        if (i > 0 && app->plan.in[i]->device != app->device)
            return lf_refuse_devices(app->device, app->plan.in[i]->device);
        app->device = app->plan.in[i]->device;
        if (app->in[i].value->lanes > app->plan.lanes)
            app->plan.lanes = app->in[i].value->lanes;
        if (app->in[i].node && !(op->constant & IN(i)))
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
    const lf_op *op = app->plan.op;
    for (int i = 0; i < op->inputs; i++) {
        const lf_array *array = app->plan.in[i];
        if (!array || op->layout[i] == LF_ANY_LAYOUT)
            continue;
        lf_tensor_desc desc = lf_desc_in(op->layout[i], array->dtype, lf_shape_of(array));
        desc.device = app->device;
        if (lf_lies_in(array, &desc))
            continue;
        app->in[i].value = app->converted[i] = lf_value_as(app->in[i].value, &desc);
        if (!app->converted[i])
            return false;
        app->plan.in[i] = &app->converted[i]->array;
    }
    return true;
}

static lf_value *reuse_input(const application *app) {
    unsigned candidates = app->plan.op->reusable & ~app->saved;
    for (int i = 0; candidates >> i && !lf_is_on(LOFT_SWITCH_CHECK_NAN); i++)
        if (candidates & IN(i) && app->dying[i] && app->dying[i]->ref.value &&
            lf_value_is_reusable(app->in[i].value, &app->plan.out[0], app->plan.lanes))
            return lf_value_retain(app->in[i].value);
    return NULL;
}

static bool make_view(application *app) {
    lf_array array = *app->plan.in[0];
    app->plan.op->view(&app->plan, &array);
    app->out[0] = lf_value_view(app->in[0].value, &array, app->in[0].value->lanes);
    return app->out[0];
}

static bool compute(application *app) {
    const lf_op_call *call = &app->plan;
    if (call->op->view)
        return lf_check_shape(call->out[0].shape) && make_view(app);
    lf_launch launch = {.kernel = call->op->kernel, .lanes = call->lanes, .attrs = &call->attrs};
    for (int i = 0; i < call->op->inputs; i++)
        launch.in[i] = call->in[i];
    for (int i = 0; i < app->output_count; i++) {
        if (call->skipped & OUT(i))
            continue;
        app->out[i] = i == 0 ? reuse_input(app) : NULL;
        if (!app->out[i] && !(app->out[i] = lf_value_new(&call->out[i], call->lanes)))
            return false;
        launch.out[i] = &app->out[i]->array;
    }
    double started = lf_is_on(LOFT_SWITCH_PROFILE) ? lf_seconds() : 0;
    if (!(call->op->run ? call->op->run(call, &launch) : lf_run(&launch)))
        return false;
    if (started > 0)
        lf_profile(call->op->name, &launch, lf_seconds() - started);
    return !lf_is_on(LOFT_SWITCH_CHECK_NAN) || lf_check_no_new_nan(call->op->name, &launch);
}

static lf_node *record(const application *app) {
    const lf_op *op = app->plan.op;
    lf_node *node = lf_node_new(op, op->inputs, app->output_count);
    if (!node)
        return NULL;
    node->attrs = app->plan.attrs;
    for (int i = 0; i < op->inputs; i++) {
        if (app->tracked & IN(i))
            lf_node_link(node, i, app->in[i].node, app->in[i].output);
        if (app->saved & IN(i))
            node->inputs[i].value = lf_value_hold(app->in[i].value, LOFT_MEMORY_SAVED);
    }
    for (int i = 0; i < app->output_count; i++) {
        node->outputs[i].desc = op->view ? lf_desc_of(&app->out[0]->array) : app->plan.out[i];
        if (app->saved & OUT(i))
            node->outputs[i].saved = lf_value_hold(app->out[i], LOFT_MEMORY_SAVED);
    }
    return node;
}

static void run_primitive(application *app, loft_tensor *out) {
    for (int i = 0; app->tracked >> i; i++)
        app->saved |= app->tracked & IN(i) ? app->plan.op->needs[i] : 0;
    if (!convert_layouts(app) || !compute(app))
        return;
    lf_node *node = app->tracked ? record(app) : NULL;
    for (int i = 0; i < app->output_count && !lf_status(); i++)
        if (app->out[i])
            out[i] = lf_share(
                (lf_ref){app->out[i], lf_is_float_type(app->out[i]->array.dtype) ? node : NULL, i});
    lf_node_release(node);
}

static void run_composite(const application *app, const loft_tensor *in, loft_tensor *out) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    app->plan.op->composite(in, &app->plan, out);
    for (int i = 0; i < app->output_count; i++)
        out[i] = app->plan.skipped & OUT(i) ? LOFT_NONE : LF_RESULT(frame, out[i]);
}

static void run_checked(application *app, const loft_tensor *in, loft_tensor *out) {
    const lf_op *op = app->plan.op;
    for (int i = 0; i < app->output_count; i++)
        app->plan.out[i].device = app->device;
    bool derivable = op->vjp || op->vjp_all;
    if (!lf_is_recording() || !lf_is_float_type(app->plan.out[0].dtype))
        app->tracked = 0;
    if (op->composite && (lf_is_on(LOFT_SWITCH_NO_FUSION) || (app->tracked && !derivable))) {
        run_composite(app, in, out);
        return;
    }
    app->tracked = derivable ? app->tracked : 0;
    run_primitive(app, out);
}

void lf_apply_all(const char *function, const lf_op *op, const lf_attrs *attrs,
                  const loft_tensor *in, unsigned skipped, loft_tensor *out) {
    LF_ENTER_AS(function);
    application app = {.plan = {.op = op, .lanes = 1, .skipped = skipped},
                       .output_count = op->outputs ? op->outputs : 1};
    if (attrs)
        app.plan.attrs = *attrs;
    if (op->map)
        app.plan.attrs.map = op->map;
    for (int i = 0; i < app.output_count; i++)
        out[i] = LOFT_NONE;
    if (!lf_status() && lf_check_scope(lf_thread.now.scope) && resolve_inputs(&app, in) &&
        check_types(&app.plan) && op->shape(&app.plan))
        run_checked(&app, in, out);
    for (int i = 0; i < op->inputs; i++) {
        lf_value_release(app.converted[i]);
        if (app.dying[i])
            lf_slot_free(app.dying[i]);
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

loft_tensor lf_apply(const char *function, const lf_op *op, const lf_attrs *attrs,
                     const loft_tensor *in) {
    if (lf_thread.deferred && lf_can_defer()) {
        loft_tensor fused = fuse(function, &(lf_op_call){op, attrs ? *attrs : (lf_attrs){0}}, in);
        if (fused.id) {
            release_dying(in, op->inputs);
            return fused;
        }
    }
    loft_tensor out[LF_MAX_OUTPUTS];
    lf_apply_all(function, op, attrs, in, 0, out);
    return out[0];
}

loft_tensor lf_saved_input(const lf_vjp *vjp, int input) {
    lf_ref saved = vjp->node->inputs[input];
    return saved.value ? lf_share(saved) : LOFT_NONE;
}

loft_tensor lf_saved_output(const lf_vjp *vjp, int output) {
    lf_value *saved = vjp->node->outputs[output].saved;
    if (!saved)
        return LOFT_NONE;
    return lf_share(
        (lf_ref){saved, lf_is_float_type(saved->array.dtype) ? vjp->node : NULL, output});
}

loft_tensor lf_take_addend(lf_vjp *vjp, int input) {
    loft_tensor sum = *vjp->sum_so_far[input];
    *vjp->sum_so_far[input] = LOFT_NONE;
    return lf_dying(sum);
}

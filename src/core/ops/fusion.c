#include "core/ops/fusion.h"

#include "core/base/pool.h"
#include "core/graph/scope.h"
#include "core/ops/window.h"

typedef struct deferred_op {
    lf_deferred deferred;
    lf_waiting waiting; /* it owns the inputs */
    uint64_t thread;    /* the one that counts it */
    bool records;       /* as the scope that asked for it did */
    bool bypassed;      /* a longer op has been made of it */
} deferred_op;

static uint64_t this_thread(void) {
    static _Thread_local uint64_t id;
    id = id ? id : lf_new_realm_id();
    return id;
}

/* Another thread can free one that was kept. Its maker's count then stays high, which only costs
 * that thread a look at the inputs of each op. */
static void destroy(void *object) {
    deferred_op *own = object;
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        lf_ref_release(own->waiting.in[i]);
    lf_ref_release(own->deferred.result);
    lf_thread.deferred -= own->thread == this_thread();
    lf_pool_give(own, sizeof *own);
}

static lf_ref run(lf_deferred *deferred) {
    const deferred_op *own = (deferred_op *)deferred;
    LF_FRAME_OR_RETURN(frame, (lf_ref){0});
    lf_set_recording(own->records);
    lf_set_deferring(false);
    loft_tensor in[LF_MAX_INPUTS];
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        in[i] = lf_share(own->waiting.in[i]);
    lf_ref result =
        lf_resolve(lf_apply(__func__, own->waiting.op, LF_ATTRS_OF(own->waiting.attrs), in));
    if (result.node)
        result.node->bypassed = own->bypassed;
    return lf_ref_retain(result);
}

static loft_tensor absorb(lf_deferred *deferred, const lf_op_call *call, const loft_tensor *in,
                          int input);

static loft_tensor wait(const lf_waiting *waiting) {
    lf_op_call call = {waiting->op, &waiting->attrs};
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        call.in[i] = waiting->in[i].value ? &waiting->in[i].value->array : NULL;
    deferred_op *own = !lf_status() && call.in[0] && waiting->op->shape(&call)
                           ? lf_object_new(sizeof *own, destroy)
                           : NULL;
    if (!own)
        return LOFT_NONE;
    lf_thread.deferred++;
    own->deferred.desc = call.out[0];
    own->deferred.desc.device = call.in[0]->device;
    own->deferred.run = run;
    own->deferred.absorb = absorb;
    own->waiting = *waiting;
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        lf_ref_retain(waiting->in[i]);
    own->thread = this_thread();
    own->records = lf_is_recording();
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        own->deferred.has_graph |= own->records && waiting->in[i].node;
    return (loft_tensor){lf_wrap_object(own, &lf_tensor_type)};
}

loft_tensor lf_defer(lf_waiting waiting, const loft_tensor *in) {
    if (!lf_can_defer())
        return lf_apply(__func__, waiting.op, LF_ATTRS_OF(waiting.attrs), in);
    for (int i = 0; i < waiting.op->inputs; i++)
        waiting.in[i] = in[i].id ? lf_resolve(in[i]) : (lf_ref){0};
    return wait(&waiting);
}

static loft_tensor absorb(lf_deferred *deferred, const lf_op_call *call, const loft_tensor *in,
                          int input) {
    deferred_op *own = (deferred_op *)deferred;
    lf_waiting longer = own->waiting;
    loft_tensor other = call->op->inputs == 2 ? in[1 - input] : LOFT_NONE;
    if (!longer.absorb || own->records != lf_is_recording() || !longer.absorb(&longer, call, other))
        return LOFT_NONE;
    if (deferred->result.value) /* the other operand was this very op */
        return LOFT_NONE;
    own->bypassed = true;
    return wait(&longer);
}

static deferred_op *find_deferred(loft_tensor x) {
    const lf_slot *slot = lf_status() ? NULL : lf_slot_find(x.id, &lf_tensor_type);
    lf_deferred *deferred = slot ? lf_deferred_of(slot) : NULL;
    return deferred && deferred->run == run && !deferred->result.value ? (deferred_op *)deferred
                                                                       : NULL;
}

const lf_waiting *lf_waiting_for(loft_tensor x, const lf_op *op) {
    const deferred_op *own = lf_can_defer() ? find_deferred(x) : NULL;
    return own && own->waiting.op == op && own->records == lf_is_recording() ? &own->waiting : NULL;
}

void lf_bypass(loft_tensor x) {
    deferred_op *own = find_deferred(x);
    if (own)
        own->bypassed = true;
}

bool lf_is_tiling_pool(const lf_op_call *call, lf_kernel kind) {
    if (call->op->kernel != kind)
        return false;
    const lf_window *window = lf_window_of(call->attrs);
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] != window->size[axis] || window->pad[axis] != 0)
            return false;
    return !window->rounds_up && !window->adapts;
}

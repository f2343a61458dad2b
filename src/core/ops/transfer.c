/* Moving a tensor to another device. */
#include "core/device/device.h"
#include "core/graph/handle.h"
#include "core/ops/apply.h"

static loft_tensor move_vjp(lf_vjp *vjp, int input) {
    return loft_to(vjp->g, (loft_device){lf_input_desc(vjp, input)->device});
}

static const lf_op move_op = {.name = "to", .vjp = move_vjp};

loft_tensor loft_to(loft_tensor x, loft_device device) {
    LF_ENTER();
    lf_ref from = lf_check_device(device) && !lf_status() ? lf_resolve(x) : (lf_ref){0};
    if (!from.value)
        return LOFT_NONE;
    from.node = lf_is_recording() ? from.node : NULL;
    lf_tensor_desc desc = lf_desc_of(&from.value->array);
    if (desc.device == device.id)
        return lf_share(from);
    desc.device = device.id;
    lf_ref moved = {lf_value_as(from.value, &desc)};
    if (moved.value && from.node && (moved.node = lf_node_new(&move_op, 1, 1))) {
        lf_node_link(moved.node, 0, from.node, from.output);
        moved.node->outputs[0].desc = desc;
    }
    loft_tensor result = lf_wrap(moved);
    return lf_status() ? LOFT_NONE : result;
}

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
    lf_value *moved = lf_value_as(from.value, &desc);
    lf_ref edge = lf_edge_to(from);
    lf_node_spec spec = {&move_op, .input_count = 1, .inputs = &edge};
    loft_tensor result = from.node ? lf_attach(spec, moved, false) : lf_share_value(moved);
    lf_value_release(moved);
    return lf_status() ? LOFT_NONE : result;
}

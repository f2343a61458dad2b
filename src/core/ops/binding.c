/* Tensors and modes as a binding to another language needs them. */
#include "loft/binding.h"

#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/scope.h"

loft_tensor loft_graph_keep(loft_tensor x) {
    LF_ENTER();
    lf_slot *slot = lf_status() ? NULL : lf_slot_find(x.id, &lf_tensor_type);
    if (!slot || !lf_check_keepable("a graph"))
        return LOFT_NONE;
    if (!slot->scope || slot->scope != lf_thread.now.scope || slot->is_stand_in)
        slot = lf_slot_find(lf_slot_copy(slot, NULL), &lf_tensor_type);
    if (!slot)
        return LOFT_NONE;
    lf_slot_keep(slot);
    return (loft_tensor){lf_slot_id(slot)};
}

loft_status loft_set_recording(bool records) {
    LF_ENTER();
    if (lf_check_scope(lf_thread.now.scope))
        lf_set_recording(records);
    return lf_status();
}

loft_status loft_set_fusing(bool fuses) {
    LF_ENTER();
    if (lf_check_scope(lf_thread.now.scope))
        lf_set_deferring(fuses);
    return lf_status();
}

bool loft_is_recording(void) {
    return lf_is_recording();
}

loft_tensor loft_with_value(loft_tensor x, loft_tensor value) {
    LF_ENTER();
    if (lf_status())
        return LOFT_NONE;
    lf_ref place = lf_resolve(x);
    lf_value *elements = lf_resolve(value).value;
    if (!place.value || !elements)
        return LOFT_NONE;
    const lf_array *old = &place.value->array, *new = &elements->array;
    if (old->dtype != new->dtype || !lf_dims_equal(lf_shape_of(old), lf_shape_of(new)))
        LF_FAIL(SHAPE, "the tensor is %s %s, but its new value is %s %s", lf_dtype_name(old->dtype),
                LF_SHAPE_TEXT(old), lf_dtype_name(new->dtype), LF_SHAPE_TEXT(new));
    else if (old->device != new->device)
        lf_refuse_devices(old->device, new->device);
    return lf_status() ? LOFT_NONE : lf_share((lf_ref){elements, place.node, place.output});
}

static bool read_order(lf_tensor_desc *desc, loft_dims order) {
    if (lf_axis_set(order, desc->shape) < 0)
        return false;
    int rank = desc->shape.count;
    if (order.count != 0 && order.count != rank)
        return LF_REFUSE(SHAPE, "the order %s does not list every axis of %s",
                         lf_dims_text(order).text, lf_dims_text(desc->shape).text);
    for (int i = 0; i < order.count; i++)
        desc->order[i] = (uint8_t)((order.at[i] + rank) % rank);
    return true;
}

loft_tensor loft_copy(loft_tensor x, loft_dims order) {
    LF_ENTER();
    const lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    if (!value)
        return LOFT_NONE;
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, value->array.dtype, lf_shape_of(&value->array));
    desc.device = value->array.device;
    lf_value *copy = read_order(&desc, order) ? lf_value_new(&desc, value->lanes) : NULL;
    if (copy && lf_run_copy("copy", &value->array, &copy->array, copy->lanes))
        return lf_wrap_value(copy);
    lf_value_release(copy);
    return LOFT_NONE;
}

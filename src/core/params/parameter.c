/* Single parameters: making one, assigning to it and reading its stored gradient. */
#include "core/graph/handle.h"
#include "core/graph/transaction.h"
#include "core/graph/variable.h"
#include "loft/grad.h"

loft_status loft_assign(loft_tensor target, loft_tensor value) {
    LF_ENTER();
    const lf_ref *ref = lf_status() ? NULL : lf_find_ref(target);
    lf_transaction writes = {0};
    if (ref)
        lf_stage_variable(&writes, *ref, lf_resolve(value).value, NULL);
    return lf_commit(&writes);
}

loft_tensor loft_parameter(loft_tensor x) {
    LF_ENTER();
    lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    if (!value)
        return LOFT_NONE;
    if (!lf_is_float_type(value->array.dtype)) {
        LF_FAIL(DTYPE, "a parameter is float32 or float64, not %s",
                lf_dtype_name(value->array.dtype));
        return LOFT_NONE;
    }
    lf_tensor_desc desc = lf_desc_of(&value->array);
    return lf_wrap((lf_ref){.node = lf_variable_new(value, &desc, LOFT_MEMORY_PARAMETERS, true)});
}

loft_tensor loft_stored_grad(loft_tensor parameter) {
    LF_ENTER();
    const lf_ref *ref = lf_find_ref(parameter);
    if (!ref)
        return LOFT_NONE;
    if (!lf_is_variable(*ref))
        LF_FAIL(ARGUMENT, "only a parameter stores a gradient: use loft_grad for other tensors");
    else if (lf_is_outside(ref->node->origin))
        LF_FAIL(SCOPE, "the gradient of a parameter from outside a task is known only at the join");
    else
        return lf_share_value(ref->node->variable.grad);
    return LOFT_NONE;
}

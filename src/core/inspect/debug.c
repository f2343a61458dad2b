#include "core/inspect/debug.h"

#include "core/base/counters.h"
#include "core/base/switches.h"
#include "core/graph/scope.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* The maximum is NaN if any element is. */
static bool has_nan(const lf_array *array, int lanes) {
    if (!array || !lf_is_float_type(array->dtype) || lf_array_count(array) == 0)
        return false;
    lf_tensor_desc desc =
        lf_desc_in(LF_DENSE, array->dtype, (loft_dims){array->rank, {1, 1, 1, 1, 1, 1, 1, 1}});
    lf_tensor_desc on_host = desc;
    desc.device = array->device;
    lf_value *top = lf_value_new(&desc, lanes);
    bool found = false,
         ran = top &&
               lf_run(&(lf_launch){LF_KERNEL_MAX, lanes, &(lf_attrs){0}, {array}, {&top->array}});
    lf_value *read = ran ? lf_value_as(top, &on_host) : NULL;
    for (int lane = 0; read && lane < lanes; lane++)
        found |= array->dtype == LOFT_F32 ? isnan(((float *)read->array.data)[lane])
                                          : isnan(((double *)read->array.data)[lane]);
    lf_value_release(top);
    lf_value_release(read);
    return found;
}

bool lf_check_no_new_nan(const char *op, const lf_launch *launch) {
    bool made = false;
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        made = made || has_nan(launch->out[i], launch->lanes);
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        made = made && !has_nan(launch->in[i], launch->lanes);
    if (made && launch->in[0])
        LF_FAIL(NONFINITE, "%s made a NaN from an input of the shape %s", op,
                LF_SHAPE_TEXT(launch->in[0]));
    return !lf_status();
}

static const char *name_of(const lf_scope *scope, const char *owner) {
    return scope->name ? scope->name : owner;
}

static void list_leaks(void) {
    const lf_slot *slot;
    for (uint32_t index = 0; (slot = lf_slot_at(index)); index++) {
        const char *owner = slot->owner ? lf_owner_name(slot->owner) : "no named scope";
        if (slot->type && slot->type->is_scope)
            fprintf(stderr, "loft: still open: %s \"%s\"\n", slot->type->name,
                    name_of(slot->opened, owner));
        else if (lf_slot_is_kept(slot) && slot->ref.value)
            fprintf(stderr, "loft: still kept: tensor %s, %" PRId64 " bytes, made in \"%s\"\n",
                    LF_SHAPE_TEXT(&slot->ref.value->array), lf_value_buffer_bytes(slot->ref.value),
                    owner);
        else if (lf_slot_is_kept(slot))
            fprintf(stderr, "loft: still kept: %s, made in \"%s\"\n", slot->type->name, owner);
    }
}

__attribute__((destructor)) static void report_at_exit(void) {
    if (lf_is_on(LOFT_SWITCH_PROFILE))
        loft_profile_print(stderr);
    if (lf_is_on(LOFT_SWITCH_LEAKS))
        list_leaks();
}

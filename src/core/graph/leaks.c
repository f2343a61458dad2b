#include "core/graph/leaks.h"

#include "core/base/counters.h"
#include "core/graph/scope.h"

#include <inttypes.h>

#include <stdio.h>

static const char *name_of(const lf_scope *scope, const char *owner) {
    return scope->name ? scope->name : owner;
}

void lf_list_leaks(void) {
    for (uint32_t index = 0; lf_slot_at(index); index++) {
        const lf_slot *slot = lf_slot_at(index);
        const char *owner = slot->owner ? lf_owner_name(slot->owner) : "no named scope";
        if (!slot->type)
            continue;
        if (slot->type->is_scope)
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

#include "core/graph/transaction.h"

#include "core/graph/realm.h"
#include "core/graph/variable.h"

#include <assert.h>
#include <string.h>

typedef enum write_kind {
    VALUE,
    WORD,
    BYTES
} write_kind;

typedef struct lf_write {
    write_kind kind;
    void *place;
    union {
        struct {
            lf_value *value;   /* owned; null clears the place */
            lf_node *variable; /* owned, if the value is a variable's */
            loft_memory_kind memory_kind;
        };
        uint64_t word;
        struct {
            char bytes[16];
            size_t size;
        };
    };
} lf_write;

/* Takes over `value`. */
static bool stage(lf_transaction *writes, lf_value **place, lf_value *value, loft_memory_kind kind,
                  lf_node *variable) {
    if (!LF_RESERVE(writes->writes, writes->writes.count + 1)) {
        lf_value_release(value);
        return false;
    }
    LF_APPEND(writes->writes,
              (lf_write){VALUE, place, .value = value, .variable = lf_node_retain(variable),
                         .memory_kind = kind});
    return true;
}

bool lf_stage_unguarded(lf_transaction *writes, lf_value **place, lf_value *value,
                        loft_memory_kind kind) {
    return stage(writes, place, lf_value_retain(value), kind, NULL);
}

bool lf_stage_value(lf_transaction *writes, lf_value **place, lf_value *value,
                    loft_memory_kind kind) {
    if (lf_status())
        return false;
    lf_value *guarded = lf_value_unless_faulted(value, *place);
    if (value && !guarded)
        return false;
    return stage(writes, place, guarded, kind, NULL);
}

static bool check_write(lf_ref target, const lf_value *value, const char *name) {
    if (!lf_is_variable(target))
        return LF_REFUSE(ARGUMENT, "%s is not a parameter or a buffer", name);
    lf_origin origin = target.node->origin;
    if (!lf_check_new_value(&target.node->outputs[0].desc, value, name))
        return false;
    if (origin.seq < lf_thread.now.frozen_below && !lf_is_outside(origin))
        return LF_REFUSE(SCOPE, "a replay cannot change %s: return the new value or the gradient",
                         name);
    bool is_buffer = target.node->variable.kind == LOFT_MEMORY_BUFFERS;
    return is_buffer || lf_may_change(origin, "a parameter");
}

bool lf_stage_variable(lf_transaction *writes, lf_ref target, lf_value *value, const char *name) {
    if (!value || !check_write(target, value, name ? name : "the target"))
        return false;
    loft_memory_kind kind;
    lf_value **place = lf_variable_place(target.node, &kind);
    if (!place)
        return false;
    lf_value *compact = lf_value_compact(value, &target.node->outputs[0].desc);
    lf_value *guarded = lf_value_unless_faulted(compact, *place);
    lf_value_release(compact);
    if (!guarded)
        return false;
    return stage(writes, place, guarded, kind, target.node);
}

bool lf_stage_word(lf_transaction *writes, lf_word *place, uint64_t word) {
    return LF_PUSH(writes->writes, (lf_write){WORD, (void *)place, .word = word});
}

bool lf_stage_bytes(lf_transaction *writes, void *place, const void *bytes, size_t size) {
    lf_write write = {BYTES, place, .size = size};
    assert(size <= sizeof write.bytes);
    memcpy(write.bytes, bytes, size);
    return LF_PUSH(writes->writes, write);
}

/* The user's code can run between staging and committing. */
static void check_still_fits(const lf_write *write) {
    if (write->kind != VALUE || !write->variable)
        return;
    const lf_tensor_desc *desc = &write->variable->outputs[0].desc;
    if (write->value->array.dtype != desc->dtype || write->value->array.device != desc->device)
        LF_FAIL(DTYPE, "a callback has cast or moved a tensor that is being changed");
}

static void make(const lf_write *write) {
    switch (write->kind) {
    case VALUE:
        lf_value_store(write->place, write->value, write->memory_kind);
        break;
    case WORD:
        atomic_store((lf_word *)write->place, write->word);
        break;
    case BYTES:
        memcpy(write->place, write->bytes, write->size);
        break;
    }
}

loft_status lf_commit(lf_transaction *writes) {
    for (size_t i = 0; i < writes->writes.count; i++)
        check_still_fits(&writes->writes.items[i]);
    for (size_t i = 0; i < writes->writes.count; i++) {
        const lf_write *write = &writes->writes.items[i];
        if (!lf_status())
            make(write);
        if (write->kind == VALUE) {
            lf_value_release(write->value);
            lf_node_release(write->variable);
        }
    }
    LF_LIST_FREE(writes->writes);
    return lf_status();
}

/* The one way to change what lasts: parameters, buffers, stored gradients, optimizers' state and
 * the settings beside them.
 *
 * Each write is first staged, which does all that can fail and changes nothing. lf_commit then
 * makes all of them, or none if an error is pending. The functions that stage return false with the
 * error recorded, which the caller can leave to lf_commit. A place must stay where it is until
 * then. */
#ifndef LF_TRANSACTION_H
#define LF_TRANSACTION_H

#include "core/graph/overlay.h"

/* Zero is the empty one. */
typedef struct lf_transaction {
    LF_LIST(struct lf_write) writes;
} lf_transaction;

/* A new value for a parameter or buffer, of its shape and type. It goes where this realm reads that
 * variable. `name` is for messages, and can be null. A null value is a failure passed on. */
bool lf_stage_variable(lf_transaction *writes, lf_ref target, lf_value *value, const char *name);

/* `*place` is to hold `value`, or nothing if that is null. A GPU runs behind the host, so if it has
 * met a fault by then, the old elements stay (or zeros, if there were none). */
bool lf_stage_value(lf_transaction *writes, lf_value **place, lf_value *value,
                    loft_memory_kind kind);

/* The same without regard to faults, for a value that has no old one to fall back on: it does not
 * outlive the failing call, or is the old one in another type or on another device. */
bool lf_stage_unguarded(lf_transaction *writes, lf_value **place, lf_value *value,
                        loft_memory_kind kind);

/* Clears a parameter's stored gradient. */
static inline bool lf_stage_no_grad(lf_transaction *writes, lf_node *parameter) {
    lf_value **grad = &parameter->variable.grad;
    return !*grad || lf_stage_unguarded(writes, grad, NULL, LOFT_MEMORY_GRADIENTS);
}

bool lf_stage_word(lf_transaction *writes, lf_word *place, uint64_t word);

/* `place` = `value`, for a number, a flag or a key. */
#define LF_STAGE(writes, place, value)                                                             \
    lf_stage_bytes(writes, &(place), (__typeof__(place)[]){value}, sizeof(place))
bool lf_stage_bytes(lf_transaction *writes, void *place, const void *bytes, size_t size);

/* Leaves the transaction empty, and returns the pending status. */
loft_status lf_commit(lf_transaction *writes);

#endif

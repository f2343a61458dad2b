/* The state between two steps of a checkpointed unroll: all that one step hands to the next. */
#ifndef LF_SNAPSHOT_H
#define LF_SNAPSHOT_H

#include "meta/context/context.h"
#include "meta/unroll/stored.h"

/* Where that state lives while steps run. */
typedef struct lf_stage {
    lf_context *context;
    lf_overlay journal;
    lf_ref sum; /* of the steps' losses; empty if there is none yet */
} lf_stage;

/* A tensor is "cut" if the steps made its graph, which the snapshot has dropped. */
typedef struct lf_snapshot {
    lf_object object;
    int64_t index; /* of the next step */
    LF_LIST(struct lf_snapshot_item) items;
    size_t cuts;
    lf_table *support; /* if any of its entries is cut, only its names count */
} lf_snapshot;

typedef LF_LIST(lf_ref) lf_ref_list; /* borrowed */

/* With this as `since`, nothing is cut, and restoring cannot fail. */
#define LF_CUT_NOTHING ((lf_origin){LF_NO_REALM})

/* Cuts the tensors that were made after `since`, and adds them to `cut`, which can be null. Null
 * with the error recorded. */
lf_snapshot *lf_snapshot_take(const lf_stage *stage, int64_t index, lf_origin since,
                              lf_ref_list *cut);

/* Describes each cut tensor, in order. */
void lf_snapshot_describe_cuts(const lf_snapshot *snapshot, lf_output *outputs);

/* The cut tensors get new nodes, which the innermost scope holds, and are added to the empty list
 * `made`. It can be null if nothing is cut. */
void lf_snapshot_restore(lf_stage *stage, const lf_snapshot *snapshot, lf_stored_state state,
                         lf_ref_list *made);

/* A float64 scalar that is above 0 if their elements differ. NaN equals NaN. Null, with no error,
 * if anything else differs, which the host can see. */
loft_tensor lf_snapshot_difference(const lf_snapshot *x, const lf_snapshot *y);

/* Bytes of memory. */
typedef struct lf_footprint {
    int64_t elements; /* of tensors */
    int64_t all;      /* with loft's bookkeeping */
} lf_footprint;

/* Adds a value whose buffer has this many bytes, unless that is 0. */
void lf_add_value_footprint(lf_footprint *sum, int64_t bytes);

/* Its own footprint, and that of its values whose buffers are not in `seen`. It adds them. */
lf_footprint lf_snapshot_footprint(const lf_snapshot *snapshot, lf_dict *seen);
/* 0 if the value is null or its buffer is in `seen`; otherwise it adds that. */
int64_t lf_unseen_bytes(const lf_value *value, lf_dict *seen);
#endif

/* The state between two steps of a checkpointed unroll: all that one step hands to the next. */
#ifndef LF_SNAPSHOT_H
#define LF_SNAPSHOT_H

#include "meta/context/context.h"

/* Where that state lives while steps run. */
typedef struct lf_stage {
    lf_context *context;
    lf_overlay journal;
    lf_ref sum; /* of the steps' losses; empty if there is none yet */
} lf_stage;

typedef struct lf_snapshot {
    lf_object object;
    int64_t index;     /* of the next step */
    lf_list items;     /* private */
    size_t cuts;       /* of tensors whose graph was made by the steps, and has been dropped */
    lf_table *support; /* if any of its entries is cut, only its names count */
} lf_snapshot;

/* With this as `since`, nothing is cut, and restoring cannot fail. */
#define LF_CUT_NOTHING UINT64_MAX

/* Drops the graphs that this realm has made after `since`, and adds those tensors to `cut`, a list
 * of borrowed lf_ref that can be null. Null with the error recorded. */
lf_snapshot *lf_snapshot_take(const lf_stage *stage, int64_t index, uint64_t since, lf_list *cut);

/* Gives each cut tensor a new node: a port of `wide`, or if that is null a leaf. The innermost
 * scope holds them, and they are added to `made` as above. */
void lf_snapshot_restore(lf_stage *stage, const lf_snapshot *snapshot, lf_node *wide,
                         lf_list *made);

/* A float64 scalar that is above 0 if their elements differ. NaN differs from nothing. Null, with
 * no error, if anything else differs, which the host can see. */
loft_tensor lf_snapshot_difference(const lf_snapshot *x, const lf_snapshot *y);

/* The bytes of its buffers that are not in `seen`, which they are added to. */
int64_t lf_snapshot_bytes(const lf_snapshot *snapshot, lf_dict *seen);
int64_t lf_unseen_bytes(const lf_value *value, lf_dict *seen);

#endif

/* Taps: how tensors from inside a forward pass reach whoever has asked for them.
 *
 * A call offers its output, and what its function hands out, to each of its taps. Those that match
 * go to the end of the pass's one list, and stay there until their tap closes. So what a call hands
 * out is what the list has gained when it returns, and a call that runs again with the same taps
 * adds the same entries in the same order. */
#ifndef LF_TAPS_H
#define LF_TAPS_H

#include "core/graph/table.h"

/* A request for tensors, as one call sees it: an lf_object, with those further out behind it. */
typedef struct lf_tap lf_tap;

typedef struct lf_tapped {
    lf_ref ref; /* with a value, and retained */
    char *name; /* its path from the module that was tapped */
    int tap;    /* how many taps lie further out than its own */
} lf_tapped;

typedef LF_LIST(lf_tapped) lf_tapped_list;

/* Frees the entries too. */
void lf_tapped_free(lf_tapped_list *list);

/* A tap on the module that is about to run, in front of `outer`, which can be null. */
lf_tap *lf_tap_open(const char *pattern, lf_tap *outer);

/* Moves the tap's entries from the list to a table, and releases the tap, which can be null. Fails
 * unless each alternative of its pattern has matched. */
loft_params lf_tap_close(lf_tap *tap, lf_tapped_list *list);

/* The taps as the child of that name sees them: a new reference, or null for null. */
lf_tap *lf_taps_below(const lf_tap *taps, const char *child);

/* Offers what a call hands out under `name`, or its output if that is null. */
void lf_offer(const lf_tap *taps, lf_tapped_list *list, const char *name, loft_tensor x);

#endif

/* The graphs of what a step gives its context without using the state, such as a rate that it takes
 * from a schedule.
 *
 * A stored state drops them like any other. But the context gets them back when the first sweep
 * ends, so that they lead straight to their sources, as in a plain loop. If they led through the
 * unroll's node, truncation could neither cut them nor let go of that node. */
#ifndef LF_SHORTCUTS_H
#define LF_SHORTCUTS_H

#include "meta/context/context.h"

/* Zero is the empty set. */
typedef struct lf_shortcuts {
    LF_LIST(struct lf_shortcut) list;
    lf_dict places; /* by the address in the context */
} lf_shortcuts;

/* After a step of the first sweep. Its state's nodes lie between the two moments. */
void lf_note_shortcuts(lf_shortcuts *shortcuts, lf_context *context, lf_origin since,
                       lf_origin boundary);

/* Puts those that still hold into their context. */
void lf_take_shortcuts(const lf_shortcuts *shortcuts);

void lf_free_shortcuts(lf_shortcuts *shortcuts);

#endif

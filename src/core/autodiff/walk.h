/* Listing the nodes behind some roots, in the order of a backward pass. It writes nothing into the
 * nodes, so several tasks can walk one graph at once. */
#ifndef LF_WALK_H
#define LF_WALK_H

#include "core/base/dict.h"
#include "core/base/list.h"
#include "core/graph/realm.h"

/* Start it with the two limits, or with zero for none, and free it in any case. */
typedef struct lf_walk {
    uint64_t oldest;          /* nodes with a lower seq are left out */
    lf_origin boundary;       /* nodes beyond it are listed, but not followed */
    LF_LIST(lf_node *) nodes; /* borrowed; in the end newest first, so each precedes its inputs */
    lf_dict places;
} lf_walk;

/* A boundary is a moment, and all that its realm has not made since is beyond it. */
static inline bool lf_is_beyond(const lf_node *node, lf_origin boundary) {
    return boundary.realm != LF_NO_REALM && !lf_is_after(node->origin, boundary);
}

/* These return false with the error recorded. A null root is ignored. */
bool lf_walk_add_root(lf_walk *walk, lf_node *root);
bool lf_walk_finish(lf_walk *walk);

/* Both of those, for the nodes of some tensors. */
bool lf_walk_behind(lf_walk *walk, const lf_ref *roots, size_t count);

/* -1 for a node that is not listed, or null. */
static inline int64_t lf_walk_place(const lf_walk *walk, const lf_node *node) {
    return node ? lf_dict_get(&walk->places, (uintptr_t)node) : -1;
}

typedef bool lf_node_test(const lf_node *node, const void *context);

/* For each place of a finished walk, whether that node or one behind it passes the test. The array
 * is the innermost scope's; null with the error recorded. */
const bool *lf_walk_reaches(const lf_walk *walk, lf_node_test *test, const void *context);

void lf_walk_free(lf_walk *walk);

#endif

/* A task's slice of a stacked input. If the input has a graph, the slice is a leaf that stands for
 * it: a pass in the task stops there, and the join carries the gradient on. */
#ifndef LF_SLICE_H
#define LF_SLICE_H

#include "core/graph/node.h"

/* The tasks from `first` on of a stacked array, as lanes. */
lf_array lf_rows_as_lanes(const lf_array *stacked, int64_t first, int lanes);

/* Those rows of a batch's input number `index`. `stacked` must outlive the slice's node. */
loft_tensor lf_slice(lf_ref stacked, int index, int64_t first, int lanes);

/* The input that a node is a slice of, or null if it is no slice. */
const lf_ref *lf_sliced_input(const lf_node *node);

#endif

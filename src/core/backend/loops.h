/* Walking several strided arrays at once, for any back end. */
#ifndef LF_LOOPS_H
#define LF_LOOPS_H

#include "core/backend/backend.h"

enum {
    MOST_OPERANDS = 4
};

/* One loop of a nest that walks several arrays at once. */
typedef struct loop {
    int64_t count, stride[MOST_OPERANDS];
} loop;

/* A repeated axis goes outermost, where it does not break up rows. */
static inline uint64_t depth_of(const loop *l) {
    return (uint64_t)l->stride[0] - 1;
}

static inline bool continues(const loop *inner, const loop *outer) {
    for (int i = 0; i < MOST_OPERANDS; i++)
        if (outer->stride[i] != inner->stride[i] * inner->count)
            return false;
    return true;
}

/* Sets the fewest loops, innermost first, that cover the first array's shape and the lanes in its
 * memory order. The others are broadcast to it, and can be null. Returns their number; the loops
 * after them, of LOFT_MAX_RANK + 2 in all, have a count of 1. */
static inline int lf_plan_loops(loop *loops, const lf_array *const *arrays, int lanes) {
    int count = 0, rank = arrays[0]->rank;
    for (int axis = rank - 1; axis >= -1; axis--) {
        loop next = {axis < 0 ? lanes : arrays[0]->shape[axis]};
        if (next.count == 1)
            continue;
        for (int i = 0; i < MOST_OPERANDS; i++) {
            int own = arrays[i] ? axis + arrays[i]->rank - rank : -1;
            if (arrays[i] && axis < 0)
                next.stride[i] = arrays[i]->lane_stride;
            else if (own >= 0 && arrays[i]->shape[own] != 1)
                next.stride[i] = arrays[i]->stride[own];
        }
        /* Lanes stay outermost, so that they do not change the order of a sum. */
        int place = count++;
        for (; axis >= 0 && place > 0 && depth_of(&loops[place - 1]) > depth_of(&next); place--)
            loops[place] = loops[place - 1];
        loops[place] = next;
    }
    int merged = count > 0;
    for (int i = 1; i < count; i++) {
        if (continues(&loops[merged - 1], &loops[i]))
            loops[merged - 1].count *= loops[i].count;
        else
            loops[merged++] = loops[i];
    }
    const loop once = {1};
    for (int i = merged; i < LOFT_MAX_RANK + 2; i++)
        loops[i] = once;
    return merged;
}

#endif

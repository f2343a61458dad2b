#include "cpu/tuned/streams.h"

/* A repeated axis goes outermost, where it does not break up rows. */
static uint64_t depth_of(const loop *l) {
    return (uint64_t)l->stride[0] - 1;
}

static bool continues(const loop *inner, const loop *outer) {
    for (int i = 0; i < MOST_OPERANDS; i++)
        if (outer->stride[i] != inner->stride[i] * inner->count)
            return false;
    return true;
}

int TUNED(plan_loops)(loop *loops, const lf_array *const *arrays, int lanes) {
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
    for (int i = merged; i < LOFT_MAX_RANK + 2; i++)
        loops[i] = (loop){1};
    return merged;
}

/* Putting the elements of each line in order. */
#include "core/backend/scratch.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <stdlib.h>

/* One of the two values is 0 throughout, by the array's type. */
typedef struct entry {
    double real;
    int64_t whole, place;
    bool descends;
} entry;

static bool exceeds(const entry *x, const entry *y) {
    return lf_beats(x->real, y->real) || x->whole > y->whole;
}

static int compare(const void *first, const void *second) {
    const entry *x = first, *y = second;
    int order = exceeds(x, y) - exceeds(y, x);
    if (order == 0)
        return (x->place > y->place) - (x->place < y->place);
    return x->descends ? -order : order;
}

static void sort_line(const lf_launch *launch, lf_cursor at, entry *entries) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    int axis = launch->attrs->along.axis;
    for (int64_t i = 0; i < x->shape[axis]; i++) {
        at.index[axis] = i;
        entries[i] = (entry){.place = i, .descends = launch->attrs->along.from_end};
        if (lf_is_float(x))
            entries[i].real = lf_get(x, lf_offset(x, &at));
        else
            entries[i].whole = lf_get_whole(x, lf_offset(x, &at));
    }
    qsort(entries, (size_t)x->shape[axis], sizeof *entries, compare);
    for (int64_t i = 0; i < out->shape[axis]; i++) {
        at.index[axis] = i;
        lf_set_whole(out, lf_offset(out, &at), entries[i].place);
    }
}

loft_status lf_reference_sort(const lf_launch *launch) {
    lf_array starts = *launch->in[0];
    size_t bytes = (size_t)starts.shape[launch->attrs->along.axis] * sizeof(entry);
    entry *entries = lf_scratch_take(bytes);
    if (!entries)
        return LOFT_ERROR_MEMORY;
    starts.shape[launch->attrs->along.axis] = 1;
    lf_cursor at = lf_cursor_over(&starts);
    for (int64_t left = lf_array_count(&starts); left > 0; left--, lf_advance(&at))
        sort_line(launch, at, entries);
    lf_scratch_give(entries, bytes);
    return LOFT_OK;
}

#include "data/labelled/labelled.h"

#include <stdlib.h>

void *lf_own(lf_source source, lf_labelled *set, void *memory) {
    void **more = memory ? lf_data_grow(source, set->owned, set->owned_count, sizeof *more) : NULL;
    if (!more) {
        free(memory);
        return NULL;
    }
    set->owned = more;
    more[set->owned_count++] = memory;
    return memory;
}

void *lf_allocate_in(lf_source source, lf_labelled *set, int64_t count, size_t size) {
    return lf_own(source, set, lf_data_allocate(source, (size_t)count, size));
}

void loft_labelled_free(loft_labelled *examples) {
    lf_labelled *set = (lf_labelled *)examples;
    if (!set)
        return;
    for (int64_t i = 0; i < set->owned_count; i++)
        free(set->owned[i]);
    free(set->owned);
    loft_dataset_free(set->images);
    free(set);
}

lf_part *lf_add_part(lf_source source, lf_parts *parts) {
    lf_part *more = lf_data_grow(source, parts->of, parts->count, sizeof *more);
    if (!more)
        return NULL;
    parts->of = more;
    more[parts->count] = (lf_part){0};
    return &more[parts->count++];
}

void lf_parts_free(const lf_parts *parts) {
    for (int i = 0; i < parts->count; i++) {
        free(parts->of[i].x.data);
        free(parts->of[i].y.data);
    }
    free(parts->of);
}

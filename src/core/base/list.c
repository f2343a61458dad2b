#include "core/base/list.h"

#include "core/base/pool.h"

#include <string.h>

enum {
    FIRST_CAPACITY = 16
};

bool lf_list_grow(void *items, size_t *capacity, size_t count, size_t wanted, size_t item_size) {
    size_t doubled = *capacity ? 2 * *capacity : FIRST_CAPACITY;
    size_t room = doubled > wanted ? doubled : wanted;
    void *old, *grown = lf_new_uninitialised(room * item_size);
    if (!grown)
        return false;
    memcpy(&old, items, sizeof old);
    if (count > 0)
        memcpy(grown, old, count * item_size);
    lf_pool_give(old, *capacity * item_size);
    memcpy(items, &grown, sizeof grown);
    *capacity = room;
    return true;
}

void lf_list_release(void *items, size_t *capacity, size_t item_size) {
    void *old, *none = NULL;
    memcpy(&old, items, sizeof old);
    lf_pool_give(old, *capacity * item_size);
    memcpy(items, &none, sizeof none);
    *capacity = 0;
}

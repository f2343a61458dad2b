#include "core/base/names.h"

#include <string.h>

lf_name lf_name_of(const char *text) {
    return (lf_name){text, strlen(text)};
}

/* A name stands under its hash, or under the next free key if another name has that. */
int64_t lf_find_name(const lf_dict *places, const void *items, size_t item_size, lf_name name,
                     uint64_t *key) {
    for (uint64_t tried = lf_hash_characters(0, name.text, name.length);; tried++) {
        if (key)
            *key = tried;
        int64_t place = lf_dict_get(places, tried);
        if (place < 0)
            return -1;
        const char *own = *(char *const *)((const char *)items + (size_t)place * item_size);
        if (!strncmp(own, name.text, name.length) && own[name.length] == '\0')
            return place;
    }
}

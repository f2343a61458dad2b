/* Finding a name's place in an array, through a dict of the names' hashes. */
#ifndef LF_NAMES_H
#define LF_NAMES_H

#include "core/base/dict.h"

/* The first `length` characters of `text`. */
typedef struct lf_name {
    const char *text;
    size_t length;
} lf_name;

lf_name lf_name_of(const char *text);

/* Returns the place of the item with this name, or -1. Each item starts with a `char *` to its
 * name. `key`, unless it is null, gets what the name stands under in `places`, or would. */
int64_t lf_find_name(const lf_dict *places, const void *items, size_t item_size, lf_name name,
                     uint64_t *key);

/* The same for an LF_LIST. */
#define LF_FIND_NAME(places, list, name, key)                                                      \
    lf_find_name(places, (list).items, sizeof *(list).items, name, key)

#endif

#include "core/base/dict.h"

#include "core/base/pool.h"

#include <string.h>

typedef struct lf_dict_cell {
    uint64_t key;
    int64_t after; /* the position plus 1; 0 in an empty cell */
} cell;

/* The capacity is a power of two, and at least half of the cells are empty. */
static cell *find_cell(const lf_dict *dict, uint64_t key) {
    size_t mask = dict->capacity - 1, at = (key * UINT64_C(0x9E3779B97F4A7C15)) >> 32;
    while (dict->cells[at & mask].after && dict->cells[at & mask].key != key)
        at++;
    return &dict->cells[at & mask];
}

int64_t lf_dict_get(const lf_dict *dict, uint64_t key) {
    return dict->count ? find_cell(dict, key)->after - 1 : -1;
}

bool lf_dict_reserve(lf_dict *dict, size_t count) {
    if (2 * count <= dict->capacity)
        return true;
    lf_dict grown = {.count = dict->count, .capacity = 32};
    while (grown.capacity < 2 * count)
        grown.capacity *= 4;
    grown.cells = lf_new(grown.capacity * sizeof(cell));
    if (!grown.cells)
        return false;
    for (size_t i = 0; i < dict->capacity; i++)
        if (dict->cells[i].after)
            *find_cell(&grown, dict->cells[i].key) = dict->cells[i];
    lf_dict_free(dict);
    *dict = grown;
    return true;
}

bool lf_dict_put(lf_dict *dict, uint64_t key, int64_t position) {
    if (!lf_dict_reserve(dict, dict->count + 1))
        return false;
    cell *found = find_cell(dict, key);
    dict->count += !found->after;
    *found = (cell){key, position + 1};
    return true;
}

void lf_dict_free(lf_dict *dict) {
    lf_pool_give(dict->cells, dict->capacity * sizeof(cell));
    *dict = (lf_dict){0};
}

/* FNV-1a, with a terminator, so that chained calls tell "ab", "c" from "a", "bc". */
uint64_t lf_hash_characters(uint64_t seed, const char *text, size_t length) {
    const uint64_t prime = UINT64_C(0x100000001B3);
    uint64_t hash = seed ^ UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * prime;
    return hash * prime;
}

uint64_t lf_hash_text(uint64_t seed, const char *text) {
    return lf_hash_characters(seed, text, strlen(text));
}

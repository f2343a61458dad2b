#include "core/base/dict.h"

#include "core/base/pool.h"

typedef struct lf_index_cell {
    uint64_t key;
    int64_t after; /* the position plus 1; 0 in an empty cell */
} cell;

/* The capacity is a power of two, and at least half of the cells are empty. */
static cell *find_cell(const lf_index *index, uint64_t key) {
    size_t mask = index->capacity - 1, at = (key * UINT64_C(0x9E3779B97F4A7C15)) >> 32;
    while (index->cells[at & mask].after && index->cells[at & mask].key != key)
        at++;
    return &index->cells[at & mask];
}

int64_t lf_index_get(const lf_index *index, uint64_t key) {
    return index->count ? find_cell(index, key)->after - 1 : -1;
}

bool lf_index_reserve(lf_index *index, size_t count) {
    if (2 * count <= index->capacity)
        return true;
    lf_index grown = {.count = index->count, .capacity = 32};
    while (grown.capacity < 2 * count)
        grown.capacity *= 4;
    grown.cells = lf_new(grown.capacity * sizeof(cell));
    if (!grown.cells)
        return false;
    for (size_t i = 0; i < index->capacity; i++)
        if (index->cells[i].after)
            *find_cell(&grown, index->cells[i].key) = index->cells[i];
    lf_index_free(index);
    *index = grown;
    return true;
}

bool lf_index_put(lf_index *index, uint64_t key, int64_t position) {
    if (!lf_index_reserve(index, index->count + 1))
        return false;
    cell *found = find_cell(index, key);
    index->count += !found->after;
    *found = (cell){key, position + 1};
    return true;
}

void lf_index_free(lf_index *index) {
    lf_pool_give(index->cells, index->capacity * sizeof(cell));
    *index = (lf_index){0};
}

/* FNV-1a, with the terminator, so that chained calls tell "ab", "c" from "a", "bc". */
uint64_t lf_hash_text(uint64_t seed, const char *text) {
    uint64_t hash = seed ^ UINT64_C(0xCBF29CE484222325);
    do
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001B3);
    while (*text++);
    return hash;
}

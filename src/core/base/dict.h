/* A hash map from 64-bit keys, such as pointers, to positions in an array. Zero is the empty one.
 */
#ifndef LF_INDEX_H
#define LF_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct lf_index {
    struct lf_index_cell *cells;
    size_t count, capacity;
} lf_index;

/* -1 if the key is absent. */
int64_t lf_index_get(const lf_index *index, uint64_t key);

/* Adds or replaces. False with the error recorded; it cannot fail for a reserved key. */
bool lf_index_put(lf_index *index, uint64_t key, int64_t position);
bool lf_index_reserve(lf_index *index, size_t count);
void lf_index_free(lf_index *index);

uint64_t lf_hash_text(uint64_t seed, const char *text);

#endif

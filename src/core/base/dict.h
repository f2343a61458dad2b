/* A hash map from 64-bit keys, such as pointers, to positions in an array. Zero is the empty one.
 */
#ifndef LF_DICT_H
#define LF_DICT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct lf_dict {
    struct lf_dict_cell *cells;
    size_t count, capacity;
} lf_dict;

/* -1 if the key is absent. */
int64_t lf_dict_get(const lf_dict *dict, uint64_t key);

/* Adds or replaces. False with the error recorded; it cannot fail for a reserved key. */
bool lf_dict_put(lf_dict *dict, uint64_t key, int64_t position);
bool lf_dict_reserve(lf_dict *dict, size_t count);
void lf_dict_free(lf_dict *dict);

uint64_t lf_hash_text(uint64_t seed, const char *text);
uint64_t lf_hash_characters(uint64_t seed, const char *text, size_t length);

#endif

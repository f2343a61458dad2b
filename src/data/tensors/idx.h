/* IDX: two zero bytes, a type, a rank, big-endian 32-bit sizes, and the elements. */
#ifndef LF_IDX_H
#define LF_IDX_H

#include "data/io/support.h"

typedef struct lf_idx {
    int64_t size[3], count;
    uint8_t *elements;
} lf_idx;

/* A file of bytes with 1 or 3 axes, gzipped or not. Start it as zero, and free its elements after a
 * failure too. */
bool lf_read_idx(lf_source source, int rank, lf_idx *out);

#endif

/* The weights in a model's folder, whether in one file or in several. */
#ifndef LF_DATA_SHARDS_H
#define LF_DATA_SHARDS_H

#include "data/tensors/safetensors.h"

typedef struct lf_shard {
    char *path;
    lf_safetensors reader;
} lf_shard;

typedef struct lf_shards {
    lf_source source; /* at the folder */
    lf_shard *shards;
    int count;
    json_t *unread; /* for each tensor that has not been taken, the number of its shard */
} lf_shards;

/* Opens and checks every file, and reads no tensor. Close them after a failure too. */
bool lf_shards_open(lf_source source, lf_shards *weights);
void lf_shards_close(const lf_shards *weights);

/* The file that has a tensor that has not been taken; else null, with no error. */
const lf_safetensors *lf_shard_with(const lf_shards *weights, const char *name);

/* Counts a tensor as taken. */
void lf_shards_take(const lf_shards *weights, const char *name);

#endif

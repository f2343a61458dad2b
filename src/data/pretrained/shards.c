#include "data/pretrained/shards.h"

#include "data/pretrained/json_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ONE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

/* A broken link counts, so that opening it says what is wrong. */
static bool folder_has(lf_source source, const char *name) {
    char *path = lf_data_text(source, "%s/%s", source.path, name);
    bool has = path && lstat(path, &(struct stat){0}) == 0;
    free(path);
    return has;
}

static bool list_tensors(const lf_shards *weights, int number) {
    const lf_safetensors *reader = &weights->shards[number].reader;
    const char *name;
    json_t *fields;
    json_object_foreach(reader->header, name, fields) {
        if (!strcmp(name, LF_METADATA_KEY))
            continue;
        if (lf_shard_with(weights, name))
            return LF_REFUSE(reader->source, FORMAT, "\"%s\" is in another shard too", name);
        if (json_object_set_new(weights->unread, name, json_integer(number)) != 0)
            return LF_REFUSE(reader->source, MEMORY, "out of memory for a name");
    }
    return true;
}

static bool add_shard(lf_shards *weights, const char *name) {
    lf_source source = weights->source;
    lf_shard *grown = lf_data_grow(source, weights->shards, weights->count, sizeof *grown);
    if (!grown)
        return false;
    weights->shards = grown;
    int number = weights->count++;
    lf_shard *shard = &grown[number];
    *shard = (lf_shard){lf_data_text(source, "%s/%s", source.path, name)};
    return shard->path && lf_safetensors_open(lf_at(source, shard->path), &shard->reader) &&
           lf_safetensors_check(&shard->reader) && list_tensors(weights, number);
}

static bool has_opened(const lf_shards *weights, const char *name) {
    size_t folder = strlen(weights->source.path) + 1;
    for (int i = weights->count - 1; i >= 0; i--)
        if (!strcmp(weights->shards[i].path + folder, name))
            return true;
    return false;
}

static bool add_listed(lf_shards *weights, lf_source index, json_t *map) {
    if (json_object_size(map) == 0)
        return LF_REFUSE(index, FORMAT, "it has no \"weight_map\"");
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !*name || strchr(name, '/'))
            return LF_REFUSE(index, FORMAT, "the shard of \"%s\" is not a file beside it", tensor);
        if (has_opened(weights, name))
            continue;
        if (!folder_has(weights->source, name))
            return LF_REFUSE(index, IO, "the shard %s is missing", name);
        if (!add_shard(weights, name))
            return false;
    }
    return true;
}

static bool add_indexed(lf_shards *weights) {
    char *path = lf_data_text(weights->source, "%s/" INDEX_FILE, weights->source.path);
    lf_source source = lf_at(weights->source, path);
    json_t *index = path ? lf_read_json_object(source) : NULL;
    bool fine = index && add_listed(weights, source, json_object_get(index, "weight_map"));
    json_decref(index);
    free(path);
    return fine;
}

bool lf_shards_open(lf_source source, lf_shards *weights) {
    *weights = (lf_shards){source, .unread = json_object()};
    if (folder_has(source, ONE_FILE))
        return add_shard(weights, ONE_FILE);
    if (folder_has(source, INDEX_FILE))
        return add_indexed(weights);
    return LF_REFUSE(source, IO, "it has neither " ONE_FILE " nor " INDEX_FILE "%s",
                     folder_has(source, "pytorch_model.bin")
                         ? "; loft's scripts/convert-pth.py converts pytorch_model.bin"
                         : "");
}

void lf_shards_close(const lf_shards *weights) {
    for (int i = 0; i < weights->count; i++) {
        lf_safetensors_close(&weights->shards[i].reader);
        free(weights->shards[i].path);
    }
    free(weights->shards);
    json_decref(weights->unread);
}

const lf_safetensors *lf_shard_with(const lf_shards *weights, const char *name) {
    const json_t *number = json_object_get(weights->unread, name);
    return number ? &weights->shards[json_integer_value(number)].reader : NULL;
}

void lf_shards_take(const lf_shards *weights, const char *name) {
    json_object_del(weights->unread, name);
}

/* The model's constructor asks for its weights one by one, and each is read from its file then. */
#include "loft/pretrained.h"

#include "data/pretrained/config.h"
#include "data/pretrained/json_file.h"
#include "data/pretrained/shards.h"

#include "loft/ops.h"

#include <stdlib.h>
#include <string.h>

#define HEAD "lm_head.weight"

/* Older files have these tables, which follow from the settings. */
static const char derived[] = "*.attn.bias|*.attn.masked_bias|*rotary_emb.inv_freq";

typedef struct loading {
    lf_config config;
    lf_shards weights;
    loft_dtype dtype;
} loading;

/* The name that the files have a weight under, or null. A file of a model without its head leaves
 * out the trunk's name. */
static const char *stored_name(const loading *l, const char *name) {
    const char *in_trunk = strchr(name, '.') + 1;
    if (lf_shard_with(&l->weights, name))
        return name;
    return lf_shard_with(&l->weights, in_trunk) ? in_trunk : NULL;
}

/* A tied weight can be stored under either of its names, or under both if they agree. */
static const char *stored_tied_name(const loading *l) {
    const char *name = stored_name(l, l->config.embedding);
    const lf_safetensors *with_head = lf_shard_with(&l->weights, HEAD);
    if (!name || !with_head)
        return with_head ? HEAD : name;
    if (!lf_safetensors_agree(lf_shard_with(&l->weights, name), name, with_head, HEAD))
        LF_REFUSE(l->weights.source, FORMAT,
                  "config.json ties \"" HEAD "\" to \"%s\", but they differ", name);
    lf_shards_take(&l->weights, HEAD);
    return name;
}

static loft_tensor read_weight(const char *name, void *user) {
    const loading *l = user;
    bool is_tied = !l->config.options.untied_head && !strcmp(name, l->config.embedding);
    const char *stored = is_tied ? stored_tied_name(l) : stored_name(l, name);
    if (!stored)
        LF_REFUSE(l->weights.source, FORMAT, "it lacks the weight \"%s\"", name);
    if (!stored || loft_error_status())
        return LOFT_NONE;
    const lf_safetensors *file = lf_shard_with(&l->weights, stored);
    lf_shards_take(&l->weights, stored);
    loft_tensor weight = lf_safetensors_read_one(file, stored);
    if (weight.id && loft_dtype_of(weight) != LOFT_F32 && loft_dtype_of(weight) != LOFT_F64)
        LF_REFUSE(file->source, FORMAT, "\"%s\" is not a float, as in a quantised model", stored);
    return loft_cast(weight, l->dtype);
}

static void refuse_unread(const lf_shards *weights) {
    lf_names left = {0};
    const char *name;
    json_t *shard;
    json_object_foreach(weights->unread, name, shard) {
        if (!lf_is_listed(name, derived))
            lf_add_name(&left, "%s", name);
    }
    if (left.count > 0)
        LF_REFUSE(weights->source, FORMAT,
                  "the model that config.json describes has no place for the weight%s %s",
                  lf_plural(left.count), left.text);
}

static loft_module build(lf_source source, loading *l) {
    loft_module model = {0};
    if (lf_shards_open(source, &l->weights)) {
        loft_language_options options = l->config.options;
        options.weight = read_weight;
        options.user = l;
        model = l->config.build(&options);
        refuse_unread(&l->weights);
        loft_module_set_training(model, false);
    }
    lf_shards_close(&l->weights);
    if (!loft_error_status())
        return model;
    loft_release(model);
    return (loft_module){0};
}

static bool check_options(lf_source source, const loft_pretrained_options *given) {
    if (!source.path || !*source.path)
        return LF_REFUSE(source, ARGUMENT, "the folder's path is null or empty");
    if (given->dtype != LOFT_F32 && given->dtype != LOFT_F64)
        return LF_REFUSE(source, DTYPE, "a model is float32 or float64");
    loft_language_options scratch;
    return lf_data_options(source, &scratch, sizeof scratch, given->settings);
}

/* As much as the user's release of the struct has room for. */
static void report_settings(loft_language_options *to, loft_language_options settings) {
    settings.size = to->size;
    memcpy(to, &settings, to->size < sizeof settings ? to->size : sizeof settings);
}

loft_module loft_pretrained_load(const char *folder, const loft_pretrained_options *options) {
    lf_source source = {__func__, folder};
    loft_pretrained_options given;
    if (loft_error_status() || !lf_data_options(source, &given, sizeof given, options) ||
        !check_options(source, &given))
        return (loft_module){0};
    loading l = {.dtype = given.dtype};
    char *path = lf_data_text(source, "%s/config.json", folder);
    bool has_config = path && lf_read_config(lf_at(source, path), given.ignore, &l.config);
    free(path);
    loft_module model = has_config ? build(source, &l) : (loft_module){0};
    if (model.id && given.settings)
        report_settings(given.settings, l.config.options);
    return model;
}

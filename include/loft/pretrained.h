/* Published language models. Link with libloft-data. docs/language-models.md lists the settings
 * that it reads. */
#ifndef LOFT_PRETRAINED_H
#define LOFT_PRETRAINED_H

#include "loft/language.h"

LOFT_BEGIN_API_

typedef struct loft_pretrained_options {
    size_t size;
    loft_dtype dtype; /* of the model: float32, the default, or float64 */
    /* Settings of config.json that loft does not know and that you know to be harmless, joined with
     * `|`. A `*` matches any run of characters. */
    const char *ignore;
    loft_language_options *settings; /* if not null, it gets what config.json says: set its size */
} loft_pretrained_options;

/* A GPT-2 or Llama from a folder as Hugging Face writes it: config.json, and model.safetensors or
 * the shards that model.safetensors.index.json lists. The model is not in training mode, so it has
 * no dropout until you ask for that. Weights are read one at a time.
 *
 * Fails, with its name, for an architecture, a setting or a value that loft does not know, a
 * missing shard, and a weight that is missing, misshapen or left over. */
loft_module loft_pretrained_load(const char *folder, const loft_pretrained_options *options);

LOFT_END_API_

#endif

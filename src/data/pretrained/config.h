/* A Hugging Face model's config.json. */
#ifndef LF_DATA_CONFIG_H
#define LF_DATA_CONFIG_H

#include "data/io/support.h"
#include "loft/language.h"

typedef struct lf_config {
    loft_module (*build)(const loft_language_options *options);
    loft_language_options options;
    const char *embedding; /* the name of the weight that a tied head shares */
} lf_config;

/* Reads the source's file. `ignore` is as in loft_pretrained_options. */
bool lf_read_config(lf_source source, const char *ignore, lf_config *config);

#endif

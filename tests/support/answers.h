/* PyTorch's answers, which oracle/make_answers.py writes. */
#ifndef TESTS_ANSWERS_H
#define TESTS_ANSWERS_H

#include "loft/data.h"
#include "support/expect.h"

/* The entries that start with `prefix`, without it. */
static inline loft_params entries_under(loft_params table, const char *prefix) {
    char pattern[160];
    snprintf(pattern, sizeof pattern, "%s*", prefix);
    return loft_params_rename(loft_params_select(table, pattern), prefix, "");
}

static inline loft_params answers_for(const char *group, const char *name) {
    char prefix[128];
    snprintf(prefix, sizeof prefix, "%s/%s/", group, name);
    return entries_under(loft_safetensors_load(SOURCE_DIR "/tests/oracle/answers.safetensors"),
                         prefix);
}

/* Reads in0, in1, ...; returns how many there are. */
static inline int read_inputs(loft_params answers, loft_tensor *inputs) {
    char name[] = "in0";
    for (; loft_params_find(answers, name) >= 0; name[2]++)
        inputs[name[2] - '0'] = loft_params_get(answers, name);
    return name[2] - '0';
}

#endif

/* What the programs' model files have in common. docs/programs.md has the format. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include "common/inputs.h"

/* Writes model.safetensors, unless an error is pending. Fails for a state that is not finite.
 * `metadata` is as in loft_save_options, with up to 32 keys. */
void write_model(const char *folder, const char *program, int64_t iterations, loft_params state,
                 const char *const *metadata);

/* A model of a user's examples, with all that it takes to give it more of them. */
typedef struct own_model {
    loft_params state;
    const json_t *classes;
    const recipe *recipe;
    int loaded_side;
} own_model;

#define ENCODER_PREFIX "encoder."

/* As write_model, with up to 29 further keys. */
void write_own_model(const char *folder, const char *program, int64_t iterations, own_model model,
                     const char *const *metadata);

/* Returns the iterations that a model has been trained for, or 0 if it does not say. Fails for a
 * checkpoint, another program's model and a newer format. */
int64_t check_model(const char *file, const char *program);

/* The text under a key, of any length, for free(); or null on failure. */
char *read_metadata(const char *file, const char *key);

#endif

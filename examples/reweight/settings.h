/* loft-reweight's flags, for its presets and for a user's own data. */
#ifndef EXAMPLES_REWEIGHT_SETTINGS_H
#define EXAMPLES_REWEIGHT_SETTINGS_H

#include "common/inputs.h"
#include "common/job.h"

typedef enum method {
    PLAIN,
    RANDOM,
    REN,
    WEIGHT_NET,
    ENCODER,
    CORRECT
} method;

typedef enum network {
    LINEAR,
    MLP,
    CONV,
    RESNET8
} network;

extern const char *const preset_names[], *const method_names[], *const network_names[];

/* A choice or a number that has not been given is -1, and a size 0. */
typedef struct settings {
    int preset, method, network;
    set_settings sets;
    input_settings inputs;
    const char *load, *query;
    job_settings job;
    int64_t iterations, seed, folds;
    double lr;
    bool json, memory;
} settings;

/* Ends the program if the flags do not fit together. */
settings read_settings(int argc, char **argv);

/* The three things that the program does. Each returns its exit status. */
int run_preset(settings s);
int run_own_data(const settings *given);
int run_prediction(const settings *s);

#endif

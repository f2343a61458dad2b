/* What the small programs on Fashion-MNIST share: their flags, batches and score. */
#ifndef EXAMPLES_DEMO_H
#define EXAMPLES_DEMO_H

#include "common/fashion.h"
#include "common/flags.h"
#include "common/output.h"

labelled rows_between(labelled from, int64_t start, int64_t end);

/* Up to `count` neighbours, from a random place: the files are in random order. */
labelled random_rows(labelled from, loft_key key, int64_t count);

/* Of the context's model, in percent. Fails if its outputs are not finite. */
double accuracy_on(loft_inner inner, labelled set);

typedef struct demo {
    const char *data, *out;
    int64_t iterations, steps, states;
    bool quick;
    loft_key key;
} demo;

/* Reads the command line over the defaults of a `full` run or of a `quick` one, and sets up the
 * threads, the device and the folder. */
demo start_demo(const char *name, const char *about, demo full, demo quick, int argc, char **argv);

#endif

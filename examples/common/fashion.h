/* Fashion-MNIST, and the flags of the small programs that use it. Failures are recorded as loft's
 * errors. */
#ifndef EXAMPLES_FASHION_H
#define EXAMPLES_FASHION_H

#include "common/flags.h"
#include "common/output.h"

enum {
    FASHION_SIDE = 28,
    FASHION_PIXELS = FASHION_SIDE * FASHION_SIDE,
    FASHION_CLASSES = 10
};

/* float32 [N, 784] in [0, 1], and int64 [N]. */
typedef struct labelled {
    loft_tensor pixels, labels;
} labelled;

/* `part` is "train" or "t10k". A null folder is that of Debian's package. Fails for fewer than
 * `fewest` images. */
labelled load_fashion(const char *folder, const char *part, int64_t fewest);

labelled rows_between(labelled from, int64_t start, int64_t end);

/* Up to `count` neighbours, from a random place: the files are in random order. */
labelled random_rows(labelled from, loft_key key, int64_t count);

/* Of the context's model, in percent. */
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

/* Finding and reading Fashion-MNIST. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_FASHION_H
#define EXAMPLES_FASHION_H

#include "loft/loft.h"

#define FASHION_FOLDER "/usr/share/datasets/fashion-mnist" /* of Debian's package */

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

#endif

/* The texts of loft-sources, each as int64 [bytes]. */
#ifndef EXAMPLES_TEXTS_H
#define EXAMPLES_TEXTS_H

#include "common/plot.h"

enum {
    MOST_SOURCES = MOST_SERIES
};

typedef struct texts {
    int count;
    const char *names[MOST_SOURCES], *labels[MOST_SOURCES]; /* a label is short, for a legend */
    loft_tensor sources[MOST_SOURCES];
    int corrupted;     /* the source that is, or -1 if that is not known */
    loft_tensor clean; /* what the weights learn from */
    loft_tensor test;  /* more of its kind, for scoring alone */
} texts;

/* Tales, forecasts and recipes from small grammars, and a corrupted source of all three. */
texts make_texts(loft_key key);

/* The first file is cut in two, for `clean` and `test`, and the others are the sources. Each of
 * these needs `least` bytes. */
texts read_texts(char *const *paths, int count, int64_t least);

#endif

/* loft-oracle: runs the cases of tests/oracle/README.md through the public API. */
#ifndef EXAMPLES_ORACLE_H
#define EXAMPLES_ORACLE_H

#include "loft/data.h"
#include "loft/loft.h"

enum {
    MOST_KEYS = 16
};

/* "kind key=value ...". The strings point into the text that was read. */
typedef struct spec {
    const char *kind, *keys[MOST_KEYS];
    double values[MOST_KEYS];
    int count;
} spec;

/* Cuts `text` up. These record an error for what they cannot read or find. */
spec read_spec(char *text);
double read_number(const char *text);
double spec_number(const spec *s, const char *key);
int spec_whole(const spec *s, const char *key);

/* A sequential of the layers that `text` joins with semicolons. Cuts it up. */
loft_module make_net(char *text);

#define REFUSE_CASE(...) loft_fail(LOFT_ERROR_FORMAT, "the case", __VA_ARGS__)

#endif

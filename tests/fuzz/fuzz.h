/* A fuzzer is a file fuzz_NAME.c that defines the two functions below. scripts/fuzz runs them all.
 * Both are called in a scope, and in a folder of their own. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "loft/data.h"
#include "loft/loft.h"

#include <stdlib.h>

/* Writes valid files to start from into the folder "corpus". */
void write_seeds(void);

/* `path` is a file of these bytes. It may be refused as a file can be, but nothing may leak. */
void read_input(const char *path, const uint8_t *bytes, size_t size);

/* For them to call. */
void write_seed(const char *path, const void *bytes, size_t size);
/* Blanks a seed's checksum, which would keep every mutant of it from the parser. */
void drop_checksum(const char *path);
loft_params table_of_every_type(void);

static inline void require(bool holds) {
    if (!holds)
        abort();
}

#endif

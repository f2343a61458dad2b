/* What the readers and writers share. Functions that fail record the error. */
#ifndef LF_DATA_SUPPORT_H
#define LF_DATA_SUPPORT_H

#include "loft/data.h"
#include "loft/error.h"
#include "loft/scope.h"
#include "loft/tensor.h"

/* The public function that is running, and the file that it is at, if any. */
typedef struct lf_source {
    const char *function, *path;
    loft_error *held; /* if not null, the first error waits here: a worker's is not its thread's */
} lf_source;

/* LF_REFUSE and lf_refuse_errno, which gives the text of errno, are false. */
void lf_data_error(lf_source source, loft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define LF_REFUSE(source, status, ...)                                                             \
    (lf_data_error(source, LOFT_ERROR_##status, __VA_ARGS__), lf_false())
bool lf_refuse_errno(lf_source source);

static inline bool lf_false(void) {
    return false;
}

/* Zeroed, for free(); or null. */
void *lf_data_allocate(lf_source source, size_t count, size_t size);

/* A formatted text, for free(); or null. */
char *lf_data_text(lf_source source, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns `items`, which has `count` items and has grown by this function alone, with room for one
 * more; or null, with `items` as it was. */
void *lf_data_grow(lf_source source, void *items, int64_t count, size_t size);

/* Opens a regular file to read; or null. */
FILE *lf_open_file(lf_source source, int64_t *size);

/* The most bytes that a compressed file of this size may expand to. */
int64_t lf_most_expansion(int64_t size);
#define LF_EXPANSION_LIMITS "1100 times its size, and past 1 GiB 100 times"

/* Refuses a file that is not `expected`, and tells from its first bytes what it is instead. */
bool lf_refuse_format(lf_source source, FILE *file, const char *expected);

/* Copies an option struct of any release's size. */
bool lf_data_options(lf_source source, void *to, size_t size, const void *from);

#endif

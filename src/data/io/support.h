/* What all of libloft-data shares: refusals, memory and options. Functions that fail record the
 * error. */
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
    const loft_image_options *options; /* of a load: its encoding, and who gets its notes */
} lf_source;

static inline lf_source lf_at(lf_source source, const char *path) {
    source.path = path;
    return source;
}

static inline const char *lf_plural(int64_t count) {
    return count == 1 ? "" : "s";
}

/* A line of the load's report, which starts with the source's path. */
void lf_note(lf_source source, loft_note kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Names for one line of a message: the first few, and how many more there are. Start it as zero. */
typedef struct lf_names {
    int64_t count, shown;
    size_t length; /* of the names that are shown */
    char text[280];
} lf_names;

void lf_add_name(lf_names *names, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Notes the doubt "`what` (count): names", unless there are none. */
void lf_note_names(lf_source source, const char *what, const lf_names *names);

/* LF_REFUSE records an error and is false, so a function can `return LF_REFUSE(...)`. So is
 * lf_refuse_errno, whose cause is the text of errno. */
void lf_data_error(lf_source source, loft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define LF_REFUSE(source, status, ...)                                                             \
    (lf_data_error(source, LOFT_ERROR_##status, __VA_ARGS__), lf_false())
bool lf_refuse_errno(lf_source source);

/* A call, so that the compiler does not warn when the value of LF_REFUSE is dropped. */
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

/* Copies an option struct of any release's size. */
bool lf_data_options(lf_source source, void *to, size_t size, const void *from);

#endif

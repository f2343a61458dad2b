/* Recording failures from inside the library. */
#ifndef LF_ERROR_H
#define LF_ERROR_H

#include "loft/error.h"

typedef struct lf_error_state {
    const char *function; /* the public function that is running on the user's behalf, if any */
    const char *scope;    /* the innermost named scope, if any */
    bool silent;          /* in a task: the launcher calls the handler */
    loft_error pending;
} lf_error_state;

extern _Thread_local lf_error_state lf_errors;

static inline loft_status lf_status(void) {
    return lf_errors.pending.status;
}

/* As loft_fail, but the user is told the public function that they called, if that is another. */
loft_status lf_fail(loft_status status, const char *function, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* Makes another thread's error this thread's, unless one is pending. */
loft_status lf_adopt_error(const loft_error *error);

/* Short text for messages, returned by value: lf_dims_text(shape).text is "[2, 3]". */
typedef struct lf_text {
    char text[192];
} lf_text;

lf_text lf_dims_text(loft_dims dims);
const char *lf_dtype_name(loft_dtype dtype);

/* Appends ", name" to a list, or "..." when it is full. */
void lf_text_append(lf_text *list, const char *name);

/* Copies a user's option struct, of any release's size, into `size` zeroed bytes at `to`. */
bool lf_read_options(void *to, size_t size, const void *from, const char *function);

/* Whether the environment variable is set to something other than "" or "0". */
bool lf_switch_is_on(const char *name, bool by_default);

#endif

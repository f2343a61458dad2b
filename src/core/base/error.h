/* Recording failures from inside the library. */
#ifndef LF_ERROR_H
#define LF_ERROR_H

#include "loft/error.h"

#include <stdio.h>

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

static inline loft_status lf_status_after(loft_status pending, loft_status status) {
    (void)pending;
    return status;
}

/* Records an error and gives its status, in a way that shows the analyser that it is not LOFT_OK.
 */
#define LF_FAIL(status, ...)                                                                       \
    lf_status_after(lf_fail(LOFT_ERROR_##status, __func__, __VA_ARGS__), LOFT_ERROR_##status)

/* The same, but it gives false, for a check to return. */
#define LF_REFUSE(status, ...) (lf_fail(LOFT_ERROR_##status, __func__, __VA_ARGS__), false)

static inline const char *lf_enter(const char *function) {
    const char *outer = lf_errors.function;
    lf_errors.function = outer ? outer : function;
    return outer;
}

static inline void lf_leave(const char *const *outer) {
    lf_errors.function = *outer;
}

/* Until the end of the block, errors name this function, unless loft itself called it. */
#define LF_ENTER() LF_ENTER_AS(__func__)
#define LF_ENTER_AS(function)                                                                      \
    __attribute__((cleanup(lf_leave), unused)) const char *const outer_function = lf_enter(function)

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

/* Before and after writing to a user's stream. */
bool lf_check_stream(FILE *stream);
loft_status lf_finish_stream(FILE *stream);

/* Whether the environment variable is set to something other than "" or "0". */
bool lf_switch_is_on(const char *name, bool by_default);

#endif

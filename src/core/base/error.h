/* Recording failures from inside the library. */
#ifndef LF_ERROR_H
#define LF_ERROR_H

#include "core/base/execution.h"

#include <stdio.h>

static inline loft_status lf_status(void) {
    return lf_thread.error.status;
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

/* Makes another thread's error this thread's, unless one is pending. */
loft_status lf_adopt_error(const loft_error *error);

/* Short text for messages, returned by value: lf_dims_text(shape).text is "[2, 3]". */
typedef struct lf_text {
    char text[192];
} lf_text;

lf_text lf_dims_text(loft_dims dims);

/* As "layer1.0.conv2"; empty for null. */
lf_text lf_path_text(const lf_module_path *module);

/* Appends ", name" to a list, or "..." when it is full. */
void lf_text_append(lf_text *list, const char *name);

/* Before and after writing to a user's stream. */
bool lf_check_stream(FILE *stream);
loft_status lf_finish_stream(FILE *stream);

#endif

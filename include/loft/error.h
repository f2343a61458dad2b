/* Errors. The first failure on a thread is recorded and stays until it is cleared. Until then ops
 * return the null handle, so expressions nest without checks, and nothing changes a parameter or
 * an optimizer. Closing, releasing, reading out and saving still work. loft never exits. */
#ifndef LOFT_ERROR_H
#define LOFT_ERROR_H

#include "loft/base.h"

LOFT_BEGIN_API_

typedef struct loft_error {
    loft_status status;
    char function[64]; /* the public function that failed */
    char scope[96];    /* the innermost named scope; empty if there was none */
    char message[640]; /* one line that names the cause */
} loft_error;

/* The status of this thread's pending error, or LOFT_OK. */
loft_status loft_error_status(void);

/* This thread's pending error, valid until it is cleared; null if there is none. */
const loft_error *loft_last_error(void);

/* Forgets this thread's error, and returns the status that it had. */
loft_status loft_clear_error(void);

/* Records an error from your own module, op or task, unless one is pending. Returns the status
 * that is then pending. */
loft_status loft_fail(loft_status status, const char *function, const char *format, ...)
#ifdef __GNUC__
    __attribute__((format(printf, 3, 4)))
#endif
    ;

/* Called once for each recorded error, on the thread that has it. Of tasks' errors it gets only the
 * one that fails the batch, on the thread that launched it. */
typedef void loft_error_handler(const loft_error *error, void *user);

/* The default handler: prints one line to standard error. */
void loft_print_error(const loft_error *error, void *user);

/* Replaces the handler for the whole process. Null records errors silently. */
void loft_set_error_handler(loft_error_handler *handler, void *user);

LOFT_END_API_

#endif

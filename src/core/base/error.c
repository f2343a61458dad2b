#include "core/base/error.h"

#include "core/base/locks.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

_Thread_local lf_thread_state lf_thread;

static loft_error_handler *current_handler = loft_print_error;
static void *handler_user;

void loft_print_error(const loft_error *error, void *user) {
    (void)user;
    if (!error)
        return;
    if (error->scope[0])
        fprintf(stderr, "%s: %s (in %s)\n", error->function, error->message, error->scope);
    else
        fprintf(stderr, "%s: %s\n", error->function, error->message);
}

void loft_set_error_handler(loft_error_handler *handler, void *user) {
    lf_lock(LF_LOCK_ERROR_HANDLER);
    current_handler = handler;
    handler_user = user;
    lf_unlock(LF_LOCK_ERROR_HANDLER);
}

loft_status lf_adopt_error(const loft_error *error) {
    if (lf_status())
        return lf_status();
    lf_thread.error = *error;
    lf_lock(LF_LOCK_ERROR_HANDLER);
    loft_error_handler *handler = current_handler;
    void *user = handler_user;
    lf_unlock(LF_LOCK_ERROR_HANDLER);
    if (handler && !lf_thread.now.is_silent)
        handler(error, user);
    /* A handler cannot clear the error: the failed call has yet to unwind. */
    lf_thread.error = *error;
    return error->status;
}

/* Of a path that is too long, the end says the most. */
lf_text lf_path_text(const lf_module_path *module) {
    lf_text path = {""};
    for (const char *joint = ""; module; module = module->outer) {
        lf_text longer;
        int length =
            snprintf(longer.text, sizeof longer.text, "%s%s%s", module->name, joint, path.text);
        if (length >= (int)sizeof longer.text && *joint)
            break;
        path = longer;
        joint = module->is_top ? " > " : ".";
    }
    return path;
}

__attribute__((format(printf, 3, 0))) static loft_status
raise_error(loft_status status, const char *function, const char *format, va_list arguments) {
    loft_error error = {.status = status == LOFT_OK ? LOFT_ERROR_ARGUMENT : status};
    snprintf(error.function, sizeof error.function, "%s", function ? function : "loft");
    snprintf(error.scope, sizeof error.scope, "%s",
             lf_thread.now.scope_name ? lf_thread.now.scope_name : "");
    if (lf_thread.now.module)
        snprintf(error.message, sizeof error.message,
                 "in \"%s\": ", lf_path_text(lf_thread.now.module).text);
    size_t length = strlen(error.message);
    if (format)
        vsnprintf(error.message + length, sizeof error.message - length, format, arguments);
    /* Names from users' files can hold line breaks and terminal escapes. */
    for (char *c = error.message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    return lf_adopt_error(&error);
}

loft_status loft_fail(loft_status status, const char *function, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = raise_error(status, function, format, arguments);
    va_end(arguments);
    return status;
}

loft_status lf_fail(loft_status status, const char *function, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = raise_error(status, lf_thread.now.function ? lf_thread.now.function : function, format,
                         arguments);
    va_end(arguments);
    return status;
}

loft_status loft_error_status(void) {
    return lf_status();
}

const loft_error *loft_last_error(void) {
    return lf_status() ? &lf_thread.error : NULL;
}

loft_status loft_clear_error(void) {
    loft_status status = lf_status();
    lf_thread.error.status = LOFT_OK;
    return status;
}

lf_text lf_dims_text(loft_dims dims) {
    lf_text out = {"["};
    size_t length = 1;
    for (int i = 0; i < dims.count && i < LOFT_MAX_RANK; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   i ? ", " : "", dims.at[i]);
    out.text[length] = ']';
    return out;
}

void lf_text_append(lf_text *list, const char *name) {
    size_t length = strlen(list->text), room = sizeof list->text - length;
    bool is_full = length >= 3 && !strcmp(list->text + length - 3, "...");
    if (!is_full)
        snprintf(list->text + length, room, "%s%s", length ? ", " : "",
                 strlen(name) + sizeof ", , ..." <= room ? name : "...");
}

bool lf_check_stream(FILE *stream) {
    if (stream)
        return true;
    return LF_REFUSE(ARGUMENT, "the stream is null");
}

loft_status lf_finish_stream(FILE *stream) {
    if (fflush(stream) != 0 || ferror(stream))
        return LF_FAIL(IO, "cannot write to the stream: %s", strerror(errno));
    return LOFT_OK;
}

#include "data/io/support.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Of a very long path, the end says the most. */
static const char *end_of(const char *path) {
    const size_t longest = 300;
    size_t length = strlen(path);
    return length > longest ? path + length - longest : path;
}

void lf_data_error(lf_source source, loft_status status, const char *format, ...) {
    char cause[480];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    loft_error error = {status};
    if (source.path && *source.path)
        snprintf(error.message, sizeof error.message, "%s: %.*s", end_of(source.path),
                 (int)(sizeof error.message - 3 - strlen(end_of(source.path))), cause);
    else
        snprintf(error.message, sizeof error.message, "%s", cause);
    if (!source.held)
        loft_fail(status, source.function, "%s", error.message);
    else if (!source.held->status)
        *source.held = error;
}

void lf_note(lf_source source, loft_note kind, const char *format, ...) {
    if (!source.options || !source.options->note)
        return;
    char text[1280];
    int start = source.path ? snprintf(text, sizeof text, "%s: ", end_of(source.path)) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + start, sizeof text - (size_t)start, format, arguments);
    va_end(arguments);
    source.options->note(kind, text, source.options->user);
}

void lf_add_name(lf_names *names, const char *format, ...) {
    const size_t room_for_count = 32;
    char name[sizeof names->text - 40];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    char *end = names->text + names->length;
    size_t room = sizeof names->text - names->length;
    bool is_shown = names->shown == names->count && strlen(name) + 2 + room_for_count < room;
    names->count++;
    if (is_shown) {
        names->length += (size_t)snprintf(end, room, "%s%s", names->shown ? ", " : "", name);
        names->shown++;
    } else {
        snprintf(end, room, " and %" PRId64 " more", names->count - names->shown);
    }
}

void lf_note_names(lf_source source, const char *what, const lf_names *names) {
    if (names->count > 0)
        lf_note(source, LOFT_NOTE_DOUBT, "%s (%" PRId64 "): %s", what, names->count, names->text);
}

bool lf_refuse_errno(lf_source source) {
    return LF_REFUSE(source, IO, "%s", strerror(errno));
}

void *lf_data_allocate(lf_source source, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        LF_REFUSE(source, MEMORY, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

char *lf_data_text(lf_source source, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        return text;
    LF_REFUSE(source, MEMORY, "out of memory for a name");
    return NULL;
}

/* The room doubles whenever the count is a power of two. */
void *lf_data_grow(lf_source source, void *items, int64_t count, size_t size) {
    assert(count >= 0 && (items || count == 0));
    if (count & (count - 1))
        return items;
    void *more = reallocarray(items, count ? 2 * (size_t)count : 1, size);
    if (!more)
        LF_REFUSE(source, MEMORY, "out of memory for %zu items", 2 * (size_t)count);
    return more;
}

/* Whether the struct has a credible size, and sets nothing beyond the `known` bytes. */
static bool is_of_a_known_release(const char *options, size_t given, size_t known) {
    const size_t largest_struct = 4096;
    if (given < sizeof given || given > largest_struct)
        return false;
    for (size_t i = known; i < given; i++)
        if (options[i] != 0)
            return false;
    return true;
}

bool lf_data_options(lf_source source, void *to, size_t size, const void *from) {
    memset(to, 0, size);
    if (!from)
        return true;
    size_t given = *(const size_t *)from;
    if (!is_of_a_known_release(from, given, size))
        return LF_REFUSE(source, ARGUMENT,
                         "the struct's `size` is %zu, or it is from a newer "
                         "release: set it to the struct's sizeof",
                         given);
    memcpy(to, from, given < size ? given : size);
    return true;
}

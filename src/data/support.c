#include "data/support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void lf_data_error(lf_source source, loft_status status, const char *format, ...) {
    enum {
        LONGEST_PATH = 300
    }; /* of a longer one, the end says the most */
    char cause[320];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    size_t length = source.path ? strlen(source.path) : 0;
    loft_fail(status, source.function, "%s%s%s",
              length ? source.path + (length > LONGEST_PATH ? length - LONGEST_PATH : 0) : "",
              length ? ": " : "", cause);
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

bool lf_data_options(lf_source source, void *to, size_t size, const void *from) {
    enum {
        LARGEST_STRUCT = 4096
    };
    size_t given = from ? *(const size_t *)from : size;
    bool is_known = given >= sizeof given && given <= LARGEST_STRUCT;
    for (size_t i = size; is_known && i < given; i++)
        is_known = ((const char *)from)[i] == 0;
    memset(to, 0, size);
    if (from && is_known)
        memcpy(to, from, given < size ? given : size);
    return is_known || LF_REFUSE(source, ARGUMENT,
                                 "the struct's `size` is %zu, or it is from a newer "
                                 "release: set it to the struct's sizeof",
                                 given);
}

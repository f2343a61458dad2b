#include "core/base/options.h"

#include "core/base/error.h"

#include <string.h>

enum {
    LARGEST_STRUCT = 4096
};

bool lf_read_options(void *to, size_t size, const void *from, const char *function) {
    LF_ENTER_AS(function);
    memset(to, 0, size);
    if (!from)
        return true;
    size_t given = *(const size_t *)from;
    if (given < sizeof given || given > LARGEST_STRUCT)
        return LF_REFUSE(ARGUMENT,
                         "the struct's `size` is %zu: set it to the struct's sizeof, as "
                         "LOFT_OPTIONS does",
                         given);
    for (size_t i = size; i < given; i++)
        if (((const char *)from)[i])
            return LF_REFUSE(ARGUMENT, "the struct sets an option from a newer release of loft");
    memcpy(to, from, given < size ? given : size);
    return true;
}

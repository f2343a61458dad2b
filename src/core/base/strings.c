#include "core/base/strings.h"

#include "core/base/pool.h"

#include <string.h>

char *lf_string_concat(const char *first, const char *separator, const char *second) {
    char *name = lf_new(strlen(first) + strlen(separator) + strlen(second) + 1);
    if (name)
        stpcpy(stpcpy(stpcpy(name, first), separator), second);
    return name;
}

char *lf_string_copy(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = lf_new_uninitialised(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void lf_string_free(char *text) {
    if (text)
        lf_pool_give(text, strlen(text) + 1);
}

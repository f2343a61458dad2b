#include "data/io/paths.h"

#include <string.h>

const char *lf_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int lf_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) : 0;
}

bool lf_is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && !strncasecmp(text, word, length);
}

bool lf_has_extension(const char *path, const char *extensions) {
    const char *own = strrchr(lf_last_part(path), '.');
    if (!own)
        return false;
    while (*extensions) {
        size_t length = 1 + strcspn(extensions + 1, ".");
        if (lf_is_word(extensions, length, own))
            return true;
        extensions += length;
    }
    return false;
}

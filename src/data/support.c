#include "data/support.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
    loft_error error = {status};
    snprintf(error.message, sizeof error.message, "%s%s%s",
             length ? source.path + (length > LONGEST_PATH ? length - LONGEST_PATH : 0) : "",
             length ? ": " : "", cause);
    if (!source.held)
        loft_fail(status, source.function, "%s", error.message);
    else if (!source.held->status)
        *source.held = error;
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
    if (count & (count - 1))
        return items;
    void *more = reallocarray(items, count ? 2 * (size_t)count : 1, size);
    if (!more)
        LF_REFUSE(source, MEMORY, "out of memory for %zu items", 2 * (size_t)count);
    return more;
}

/* O_NONBLOCK keeps a named pipe from waiting for a writer. */
FILE *lf_open_file(lf_source source, int64_t *size) {
    struct stat status;
    FILE *file = NULL;
    int descriptor = source.path ? open(source.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (!source.path)
        LF_REFUSE(source, ARGUMENT, "the path is null");
    else if (descriptor < 0 || fstat(descriptor, &status) != 0 ||
             (S_ISREG(status.st_mode) && !(file = fdopen(descriptor, "rb"))))
        lf_refuse_errno(source);
    else if (!file)
        LF_REFUSE(source, IO, "it is not a file");
    else
        *size = status.st_size;
    if (!file && descriptor >= 0)
        close(descriptor);
    return file;
}

/* Deflate packs 1032 bytes into one at best, so only a large file meets the limit honestly. */
int64_t lf_most_expansion(int64_t size) {
    const int64_t gib = 1 << 30;
    return size < gib / 1100 ? 1100 * size : size < gib / 100 ? gib : 100 * size;
}

/* torch.save writes a zip archive that starts with data.pkl; before PyTorch 1.6, it wrote a pickle
 * that starts with a magic number. */
bool lf_refuse_format(lf_source source, FILE *file, const char *expected) {
    char head[512] = "";
    rewind(file);
    size_t size = fread(head, 1, sizeof head, file);
    bool is_zip = !memcmp(head, "PK\3\4", 4);
    if (is_zip ? memmem(head, size, "/data.pkl", 9)
               : memmem(head, 32, "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20", 8))
        return LF_REFUSE(source, FORMAT,
                         "it is a PyTorch .pth file: convert it to safetensors with loft's "
                         "scripts/convert-pth.py");
    const char *found = size == 0                             ? "empty"
                        : !memcmp(head, "\x93NUMPY", 6)       ? "an .npy file"
                        : !memcmp(head, "version https:", 14) ? "a Git LFS pointer"
                        : !memcmp(head + 8, "{\"", 2)         ? "a safetensors file"
                        : is_zip                              ? "a zip archive or an .npz file"
                                                              : NULL;
    if (found && !strstr(found, expected))
        return LF_REFUSE(source, FORMAT, "it is not %s: it is %s", expected, found);
    return LF_REFUSE(source, FORMAT, "it is not %s, or it is damaged", expected);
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

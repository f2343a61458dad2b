#include "data/io/file.h"

#include "data/io/replace.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static FILE *stream_of(lf_source source, int descriptor, int64_t *size) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        lf_refuse_errno(source);
        return NULL;
    }
    if (!S_ISREG(status.st_mode)) {
        LF_REFUSE(source, IO, "it is not a file");
        return NULL;
    }
    *size = status.st_size;
    FILE *file = fdopen(descriptor, "rb");
    if (!file)
        lf_refuse_errno(source);
    return file;
}

/* O_NONBLOCK keeps a named pipe from waiting for a writer. */
FILE *lf_open_file(lf_source source, int64_t *size) {
    if (!source.path) {
        LF_REFUSE(source, ARGUMENT, "the path is null");
        return NULL;
    }
    int descriptor = open(source.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        lf_refuse_errno(source);
        return NULL;
    }
    FILE *file = stream_of(source, descriptor, size);
    if (!file)
        close(descriptor);
    return file;
}

int lf_peek_byte(FILE *file) {
    int byte = fgetc(file);
    ungetc(byte, file);
    return byte;
}

/* Deflate packs 1032 bytes into one at best, so only a large file meets the limit honestly. */
int64_t lf_most_expansion(int64_t size) {
    const int64_t gib = 1 << 30;
    if (size < gib / 1100)
        return 1100 * size;
    return size < gib / 100 ? gib : 100 * size;
}

/* A file's first bytes. Zeros follow those of a shorter file. */
typedef struct file_head {
    char bytes[512];
    size_t size;
} file_head;

static bool is_zip(const file_head *head) {
    return !memcmp(head->bytes, "PK\3\4", 4);
}

/* torch.save writes a zip archive that starts with data.pkl; before PyTorch 1.6, it wrote a pickle
 * that starts with a magic number. */
static bool is_pth(const file_head *head) {
    if (is_zip(head))
        return memmem(head->bytes, head->size, "/data.pkl", 9);
    return memmem(head->bytes, 32, "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20", 8);
}

/* Null if it is of no kind that loft knows. */
static const char *kind_of(const file_head *head) {
    if (head->size == 0)
        return "empty";
    if (!memcmp(head->bytes, "\x93NUMPY", 6))
        return "an .npy file";
    if (!memcmp(head->bytes, "version https:", 14))
        return "a Git LFS pointer";
    if (!memcmp(head->bytes + 8, "{\"", 2))
        return "a safetensors file";
    return is_zip(head) ? "a zip archive or an .npz file" : NULL;
}

bool lf_refuse_format(lf_source source, FILE *file, const char *expected) {
    file_head head = {0};
    rewind(file);
    head.size = fread(head.bytes, 1, sizeof head.bytes, file);
    if (is_pth(&head))
        return LF_REFUSE(source, FORMAT,
                         "it is a PyTorch .pth file: convert it to safetensors with loft's "
                         "scripts/convert-pth.py");
    const char *found = kind_of(&head);
    if (found && !strstr(found, expected))
        return LF_REFUSE(source, FORMAT, "it is not %s: it is %s", expected, found);
    return LF_REFUSE(source, FORMAT, "it is not %s, or it is damaged", expected);
}

typedef struct saving {
    lf_source source;
    lf_contents_fn *write_contents;
    void *user;
} saving;

static bool write_draft(FILE *draft, void *user) {
    const saving *s = user;
    return s->write_contents(s->source, draft, s->user);
}

bool lf_save_file(lf_source source, lf_contents_fn *write_contents, void *user) {
    if (!source.path)
        return LF_REFUSE(source, ARGUMENT, "the path is null");
    const char *fault =
        lf_replace_file(source.path, write_draft, &(saving){source, write_contents, user});
    if (fault)
        return LF_REFUSE(source, IO, "%s", fault);
    return true;
}

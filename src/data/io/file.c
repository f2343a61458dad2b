#include "data/io/file.h"

#include "data/io/replace.h"

#include <errno.h>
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
        int cause = errno;
        bool is_link = cause == ENOENT && lstat(source.path, &(struct stat){0}) == 0;
        LF_REFUSE(source, IO, "%s%s", strerror(cause), is_link ? ": it is a broken link" : "");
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
    static const struct {
        size_t place;
        const char *signature, *kind;
    } kinds[] = {{0, "\x93NUMPY", "an .npy file"},
                 {0, "version https:", "a Git LFS pointer"},
                 {8, "{\"", "a safetensors file"},
                 {0, "PK\3\4", "a zip archive or an .npz file"},
                 {0, "\3757zXZ", "xz: unpack it"},
                 {0, "BZh", "bzip2: unpack it"},
                 {0, "\x28\xB5\x2F\xFD", "Zstandard: unpack it"},
                 {0, "7z\xBC\xAF", "a 7z archive: unpack it"},
                 {0, "Rar!", "a RAR archive: unpack it"},
                 {0, "\x1F\x8B", "gzipped: unpack it"},
                 {257, "ustar", "a tar archive"},
                 {0, "\x89HDF", "HDF5: save its arrays as .npz"},
                 {0, "MATLAB", "a MATLAB file: save its arrays as .npz"},
                 {0, "PAR1", "Parquet: save it as CSV"},
                 {0, "\xD0\xCF\x11\xE0", "an Office file: save it as CSV"},
                 {0, "GGUF", "a GGUF file"},
                 {0, "\x89PNG", "a PNG image"},
                 {0, "\xFF\xD8\xFF", "a JPEG image"},
                 {0, "%PDF", "a PDF file"}};
    if (head->size == 0)
        return "empty";
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (!strncmp(head->bytes + kinds[i].place, kinds[i].signature, strlen(kinds[i].signature)))
            return kinds[i].kind;
    if (head->bytes[0] == '\x80' && head->bytes[1] >= 2 && head->bytes[1] <= 5)
        return "a Python pickle: " LF_PICKLE_ADVICE;
    if (memchr(head->bytes, '\0', head->size))
        return NULL;
    if (memmem(head->bytes, head->size, "\"weight_map\"", 12))
        return "a shard index: load each file that it names, and merge the tables";
    return head->size > 8 ? "text" : NULL;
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

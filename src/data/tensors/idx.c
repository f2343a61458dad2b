#include "data/tensors/idx.h"

#include "data/io/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    UNSIGNED_BYTES = 0x08,
    MOST_ELEMENTS = INT32_MAX
};

static bool read_header(lf_source source, gzFile file, int rank, lf_idx *out) {
    uint8_t word[4];
    if (gzread(file, word, 4) != 4 || word[0] || word[1] || word[2] != UNSIGNED_BYTES)
        return LF_REFUSE(source, FORMAT, "it is not an IDX file of bytes");
    if (word[3] != rank)
        return LF_REFUSE(source, FORMAT, "it has %d axes, where %s have %d", word[3],
                         rank == 1 ? "labels" : "images", rank);
    out->count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (gzread(file, word, 4) != 4)
            return LF_REFUSE(source, FORMAT, "it is cut short within its header");
        out->size[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        out->count *= out->size[axis];
        if (out->count > MOST_ELEMENTS)
            return LF_REFUSE(source, FORMAT, "it has over 2^31 - 1 elements");
    }
    return true;
}

/* Reading past the end makes zlib check the stream's CRC. */
static bool read_elements(lf_source source, gzFile file, int64_t size, lf_idx *out) {
    if (out->count > lf_most_expansion(size))
        return LF_REFUSE(source, FORMAT,
                         "its header promises %" PRId64
                         " bytes, over the limit of " LF_EXPANSION_LIMITS,
                         out->count);
    out->elements = lf_data_allocate(source, (size_t)out->count, 1);
    if (!out->elements)
        return false;
    int got = gzread(file, out->elements, (unsigned)out->count);
    bool has_more = got == out->count && gzgetc(file) >= 0;
    int fault;
    gzerror(file, &fault);
    if (fault != Z_OK && fault != Z_BUF_ERROR)
        return LF_REFUSE(source, FORMAT, "its compressed data is damaged");
    if (got != out->count || fault == Z_BUF_ERROR)
        return LF_REFUSE(source, FORMAT, "it is cut short: its header promises %" PRId64 " bytes",
                         out->count);
    if (has_more)
        return LF_REFUSE(source, FORMAT, "it is longer than its header says");
    return true;
}

bool lf_read_idx(lf_source source, int rank, lf_idx *out) {
    int64_t size;
    FILE *plain = lf_open_file(source, &size);
    if (!plain)
        return false;
    fclose(plain);
    gzFile file = gzopen(source.path, "rbe");
    if (!file)
        return lf_refuse_errno(source);
    bool fine = read_header(source, file, rank, out) && read_elements(source, file, size, out);
    gzclose(file);
    return fine;
}

static void make_tensors(lf_source source, const lf_idx *x, const lf_idx *y, loft_tensor *images,
                         loft_tensor *labels) {
    float *pixels = lf_data_allocate(source, (size_t)x->count, sizeof *pixels);
    int64_t *classes = lf_data_allocate(source, (size_t)y->count, sizeof *classes);
    for (int64_t i = 0; pixels && i < x->count; i++)
        pixels[i] = (float)x->elements[i] / 255;
    for (int64_t i = 0; classes && i < y->count; i++)
        classes[i] = y->elements[i];
    *images = loft_from_data(LOFT_F32, LOFT_DIMS(x->size[0], 1, x->size[1], x->size[2]), pixels);
    *labels = loft_from_data(LOFT_I64, LOFT_DIMS(y->count), classes);
    free(pixels);
    free(classes);
    if (!labels->id) {
        loft_release(*images);
        *images = LOFT_NONE;
    }
}

loft_status loft_idx_load(const char *images_path, const char *labels_path, loft_tensor *images,
                          loft_tensor *labels) {
    if (!images_path || !labels_path || !images || !labels)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "a pointer is null");
    *images = LOFT_NONE;
    *labels = LOFT_NONE;
    lf_idx x = {0}, y = {0};
    lf_source source = {__func__, images_path};
    if (!loft_error_status() && lf_read_idx(source, 3, &x) &&
        lf_read_idx((lf_source){__func__, labels_path}, 1, &y)) {
        if (x.size[0] == y.count)
            make_tensors(source, &x, &y, images, labels);
        else
            LF_REFUSE(source, FORMAT, "it has %" PRId64 " images, but %s has %" PRId64 " labels",
                      x.size[0], labels_path, y.count);
    }
    free(x.elements);
    free(y.elements);
    return loft_error_status();
}

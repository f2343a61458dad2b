/* Examples and labels in arrays. An input is two .npy files, one after the other, so that no
 * archive's CRC keeps a mutant from the reader. It is also read as CIFAR's records. */
#include "data/io/text.h"
#include "data/labelled/labelled.h"
#include "fuzz/fuzz.h"

#include <string.h>

static void add_array(FILE *file, const char *type, const char *order, const char *shape,
                      size_t bytes) {
    fprintf(file, "\x93NUMPY\1%c%c%c{'descr':'%3s','fortran_order':%5s,'shape':%12s}", 0, 58, 0,
            type, order, shape);
    for (size_t i = 0; i < bytes; i++)
        fputc(i % 4 == 0, file);
}

void write_seeds(void) {
    FILE *images = fopen("corpus/images", "we"), *features = fopen("corpus/features", "we");
    require(images && features);
    add_array(images, "|u1", "False", "(1,8,8,3)", 192);
    add_array(images, "<U2", "False", "(1,)", 8);
    add_array(features, ">f4", "True", "(2,3)", 24);
    add_array(features, "<i2", "False", "(2,2)", 8);
    fclose(images);
    fclose(features);
    static const uint8_t record[3073] = {7};
    write_seed("corpus/cifar", record, sizeof record);
}

typedef struct stream {
    const uint8_t *next;
    int64_t left;
} stream;

static bool read_bytes(lf_source source, void *user, void *bytes, int64_t size) {
    (void)source;
    stream *s = user;
    require(size <= s->left);
    memcpy(bytes, s->next, (size_t)size);
    s->next += size;
    s->left -= size;
    return true;
}

static void check_labels(const loft_labelled *set) {
    for (int64_t i = 0; i < set->count; i++)
        require(*set->labels[i] && lf_is_utf8(set->labels[i], strlen(set->labels[i])));
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    lf_source source = {__func__, path, .options = &(loft_image_options){0}};
    stream s = {bytes, (int64_t)size};
    lf_parts parts = {0};
    lf_part *part = lf_add_part(source, &parts);
    lf_labelled *set = calloc(1, sizeof *set);
    require(part && set);
    if (lf_read_array(source, read_bytes, &s, s.left, &part->x) &&
        lf_read_array(source, read_bytes, &s, s.left, &part->y) &&
        lf_join_parts(source, &parts, set))
        check_labels(&set->view);
    lf_parts_free(&parts);
    loft_labelled_free(&set->view);

    loft_clear_error();
    write_seed("batch.bin", bytes, size);
    loft_labelled *records = loft_labelled_load("batch.bin", NULL);
    if (records)
        check_labels(records);
    loft_labelled_free(records);
}

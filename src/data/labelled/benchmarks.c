/* MNIST's IDX files and CIFAR's binary ones, alone or in their folder. */
#include "data/dataset/names.h"
#include "data/labelled/labelled.h"
#include "data/tensors/idx.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    CIFAR_SIDE = 32,
    CIFAR_PIXELS = 3 * CIFAR_SIDE * CIFAR_SIDE
};

static lf_array array_of_bytes(loft_dims shape, void *data) {
    return (lf_array){{LF_UNSIGNED, 1}, shape, lf_count_elements(shape), .data = data};
}

static lf_part *add_named_part(lf_source source, lf_parts *parts) {
    const char *name = lf_last_part(source.path);
    lf_part *part = lf_add_part(source, parts);
    if (!part)
        return NULL;
    snprintf(part->x_name, sizeof part->x_name, "%s", name);
    if (strstr(name, "t10k") || strstr(name, "test"))
        part->split = LOFT_SPLIT_TEST;
    else if (strstr(name, "train") || strstr(name, "data_batch"))
        part->split = LOFT_SPLIT_TRAIN;
    return part;
}

static bool is_idx_name(const char *name, const char *kind) {
    return strstr(name, kind) && (strstr(name, "ubyte") || strstr(name, ".idx")) &&
           !lf_is_image_name(name);
}

/* The path of the images' labels, for free(); or null. The two words are equally long. */
static char *labels_path(lf_source source) {
    char *path = lf_data_text(source, "%s", source.path);
    if (!path)
        return NULL;
    char *name = (char *)lf_last_part(path), *rank = strstr(name, "idx3");
    memmove(strstr(name, "images"), (char[]){'l', 'a', 'b', 'e', 'l', 's'}, strlen("images"));
    if (rank)
        rank[3] = '1';
    return path;
}

static bool read_idx_pair(lf_source source, lf_parts *parts) {
    lf_part *part = add_named_part(source, parts);
    if (!part)
        return false;
    lf_idx x = {0}, y = {0};
    bool fine = lf_read_idx(source, 3, &x);
    part->x = array_of_bytes(LOFT_DIMS(x.size[0], x.size[1], x.size[2]), x.elements);
    if (!fine || source.options->unlabelled)
        return fine;
    char *path = labels_path(source);
    if (!path)
        return false;
    fine = lf_read_idx(lf_at(source, path), 1, &y);
    part->y = array_of_bytes(LOFT_DIMS(y.count), y.elements);
    snprintf(part->y_name, sizeof part->y_name, "%s", lf_last_part(path));
    free(path);
    return fine;
}

/* A record is a label and an image, or in CIFAR-100 a coarse label before those. Zero if the size
 * fits neither. */
static int cifar_label_bytes(int64_t size) {
    if (size > 0 && size % (CIFAR_PIXELS + 1) == 0)
        return 1;
    return size > 0 && size % (CIFAR_PIXELS + 2) == 0 ? 2 : 0;
}

static bool read_records(lf_source source, FILE *file, int64_t size, lf_parts *parts) {
    int label_bytes = cifar_label_bytes(size);
    if (!label_bytes)
        return LF_REFUSE(source, FORMAT,
                         "its %" PRId64 " bytes are not whole records of CIFAR-10 or CIFAR-100",
                         size);
    lf_part *part = add_named_part(source, parts);
    if (!part)
        return false;
    int64_t count = size / (CIFAR_PIXELS + label_bytes);
    part->x = array_of_bytes(LOFT_DIMS(count, 3, CIFAR_SIDE, CIFAR_SIDE),
                             lf_data_allocate(source, (size_t)count, CIFAR_PIXELS));
    part->y = array_of_bytes(LOFT_DIMS(count), lf_data_allocate(source, (size_t)count, 1));
    if (!part->x.data || !part->y.data)
        return false;
    for (int64_t i = 0; i < count; i++) {
        uint8_t labels[2];
        if (fread(labels, (size_t)label_bytes, 1, file) != 1 ||
            fread(part->x.data + i * CIFAR_PIXELS, CIFAR_PIXELS, 1, file) != 1)
            return LF_REFUSE(source, IO, "its data cannot be read");
        if (labels[label_bytes - 1] >= 100)
            return LF_REFUSE(source, FORMAT,
                             "it is not CIFAR's: record %" PRId64 " has the label %d", i,
                             labels[label_bytes - 1]);
        part->y.data[i] = (char)labels[label_bytes - 1];
    }
    return true;
}

static bool read_cifar(lf_source source, lf_parts *parts) {
    int64_t size;
    FILE *file = lf_open_file(source, &size);
    if (!file)
        return false;
    bool fine = read_records(source, file, size, parts);
    fclose(file);
    return fine;
}

static bool read_file(lf_source source, lf_parts *parts) {
    const char *name = lf_last_part(source.path);
    if (is_idx_name(name, "images"))
        return read_idx_pair(source, parts);
    if (is_idx_name(name, "labels"))
        return LF_REFUSE(source, ARGUMENT, "these are labels: give their images, or the folder");
    return !lf_has_extension(name, ".bin") || read_cifar(source, parts);
}

/* In a folder, only CIFAR's own names count, since any file can end in ".bin". */
static bool is_cifar_name(const char *name) {
    return lf_has_extension(name, ".bin") &&
           (strstr(name, "_batch") || lf_split_named(name, lf_stem_length(name)));
}

/* A gzipped file follows its unpacked copy. */
static bool is_packed_copy(struct dirent *const *entries, int i) {
    const char *name = entries[i]->d_name;
    return i > 0 && lf_has_extension(name, ".gz") &&
           lf_is_word(name, strlen(name) - strlen(".gz"), entries[i - 1]->d_name);
}

static bool read_entries(lf_source source, struct dirent *const *entries, int count,
                         lf_parts *parts) {
    lf_names others = {0};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        bool is_copy = lf_is_litter(name) || is_packed_copy(entries, i);
        if (is_copy || (!is_idx_name(name, "images") && !is_cifar_name(name))) {
            if (name[strspn(name, ".")] && (is_copy || !is_idx_name(name, "labels")))
                lf_add_name(&others, "%s", name);
            continue;
        }
        char *path = lf_data_text(source, "%s/%s", source.path, name);
        bool fine = path && read_file(lf_at(source, path), parts);
        free(path);
        if (!fine)
            return false;
    }
    if (parts->count > 0)
        lf_note_names(source, "passed over other files", &others);
    return true;
}

bool lf_read_benchmark_parts(lf_source source, lf_parts *parts) {
    if (parts->count > 0)
        return true;
    struct dirent **entries;
    int count = scandir(source.path, &entries, NULL, versionsort);
    if (count < 0)
        return read_file(source, parts);
    bool fine = read_entries(source, entries, count, parts);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return fine;
}

/* A data set's classes, and reading them. */
#include "data/dataset/dataset.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void loft_dataset_free(loft_dataset *dataset) {
    if (!dataset)
        return;
    for (int64_t i = 0; i < dataset->count; i++) {
        free(dataset->examples[i].name);
        free(dataset->examples[i].path);
    }
    free(dataset->examples);
    free(dataset->starts);
    free(dataset->pixels);
    free(dataset);
}

bool lf_add_example(lf_source source, loft_dataset *dataset, lf_example example) {
    lf_example *more =
        example.name ? lf_data_grow(source, dataset->examples, dataset->count, sizeof *more) : NULL;
    if (more) {
        dataset->examples = more;
        more[dataset->count++] = example;
    } else {
        free(example.name);
    }
    return more;
}

static const char *file_of(const lf_example *example) {
    return example->name + strlen(example->name) + 1;
}

static int by_name(const void *x, const void *y) {
    const lf_example *a = x, *b = y;
    int order = strcmp(a->name, b->name);
    order = order ? order : strcmp(file_of(a), file_of(b));
    return order ? order : (a->origin > b->origin) - (a->origin < b->origin);
}

static void find_starts(loft_dataset *dataset) {
    dataset->classes = 0;
    for (int64_t i = 0; i < dataset->count; i++) {
        if (i == 0 || strcmp(dataset->examples[i - 1].name, dataset->examples[i].name) != 0)
            dataset->classes++;
        dataset->starts[dataset->classes] = i + 1;
    }
}

bool lf_sort_into_classes(lf_source source, loft_dataset *dataset) {
    assert(dataset->examples && !dataset->starts && !dataset->pixels);
    dataset->starts = lf_data_allocate(source, (size_t)dataset->count + 1, sizeof(int64_t));
    if (!dataset->starts)
        return false;
    lf_example *examples = dataset->examples;
    qsort(examples, (size_t)dataset->count, sizeof *examples, by_name);
    for (int64_t i = 1; i < dataset->count; i++) {
        const char *file = file_of(&examples[i]);
        if (*file && !strcmp(examples[i - 1].name, examples[i].name) &&
            !strcmp(file_of(&examples[i - 1]), file))
            return LF_REFUSE(source, ARGUMENT, "%s/%s is given twice", examples[i].name, file);
    }
    find_starts(dataset);
    return true;
}

void lf_close_gaps(loft_dataset *dataset) {
    int64_t size = dataset->C * dataset->H * dataset->W, kept = 0;
    for (int64_t i = 0; i < dataset->count; i++) {
        if (!dataset->examples[i].name)
            continue;
        if (dataset->pixels)
            memmove(dataset->pixels + kept * size, dataset->pixels + i * size, (size_t)size);
        dataset->examples[kept++] = dataset->examples[i];
    }
    dataset->count = kept;
    if (dataset->starts)
        find_starts(dataset);
}

/* The length of the whole folders that two labels start with, among their first `most` bytes. */
static size_t shared_folders(const char *a, const char *b, size_t most) {
    size_t length = 0;
    for (size_t i = 0; i < most && a[i] && a[i] == b[i]; i++)
        length = a[i] == '/' ? i + 1 : length;
    return length;
}

void lf_shorten_labels(loft_dataset *dataset) {
    const char *first[LOFT_SPLIT_TEST + 1] = {0};
    size_t shared[LOFT_SPLIT_TEST + 1] = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX};
    lf_example *end = dataset->examples + dataset->count;
    for (const lf_example *e = dataset->examples; e < end; e++) {
        if (e->is_listed)
            continue;
        first[e->split] = first[e->split] ? first[e->split] : lf_label_of(e);
        shared[e->split] = shared_folders(first[e->split], lf_label_of(e), shared[e->split]);
    }
    for (lf_example *e = dataset->examples; e < end; e++)
        e->label_start += e->is_listed ? 0 : (int)shared[e->split];
}

static bool classify(lf_source source, loft_dataset *dataset, int64_t count,
                     const int64_t *labels) {
    int64_t last = 0;
    for (int64_t i = 0; i < count; i++) {
        if (labels[i] < 0)
            return LF_REFUSE(source, INDEX, "the label %" PRId64 " is negative", labels[i]);
        char *name = lf_data_text(source, "%012" PRId64 "%c", labels[i], '\0');
        if (!lf_add_example(source, dataset, (lf_example){name, LOFT_SPLIT_NONE, i}))
            return false;
        last = labels[i] > last ? labels[i] : last;
    }
    if (!lf_sort_into_classes(source, dataset))
        return false;
    if (dataset->classes - 1 != last)
        return LF_REFUSE(source, INDEX, "some label below %" PRId64 " has no image", last);
    return true;
}

/* Whether it is [N, C, H, W], of sizes above 0 whose product does not overflow. */
static bool is_shape_of_images(loft_dims shape) {
    if (shape.count != 4)
        return false;
    int64_t size = 1;
    for (int axis = 0; axis < 4; axis++) {
        if (shape.at[axis] < 1 || shape.at[axis] > INT64_MAX / size)
            return false;
        size *= shape.at[axis];
    }
    return true;
}

/* In the order of the sorted examples. */
static bool copy_pixels(lf_source source, loft_dataset *dataset, const uint8_t *pixels) {
    int64_t size = dataset->C * dataset->H * dataset->W;
    dataset->pixels = lf_data_allocate(source, (size_t)dataset->count, (size_t)size);
    if (!dataset->pixels)
        return false;
    for (int64_t i = 0; i < dataset->count; i++)
        memcpy(dataset->pixels + i * size, pixels + dataset->examples[i].origin * size,
               (size_t)size);
    return true;
}

loft_dataset *loft_dataset_from_bytes(loft_dims shape, const uint8_t *pixels,
                                      const int64_t *labels) {
    lf_source source = {__func__};
    if (!pixels || !labels || !is_shape_of_images(shape)) {
        LF_REFUSE(source, ARGUMENT,
                  "it needs pixels [N, C, H, W], of sizes above 0, and their labels");
        return NULL;
    }
    if (loft_error_status())
        return NULL;
    loft_dataset *dataset = lf_data_allocate(source, 1, sizeof *dataset);
    if (!dataset)
        return NULL;
    *dataset = (loft_dataset){shape.at[1], shape.at[2], shape.at[3]};
    if (classify(source, dataset, shape.at[0], labels) && copy_pixels(source, dataset, pixels))
        return dataset;
    loft_dataset_free(dataset);
    return NULL;
}

bool lf_check_class(lf_source source, const loft_dataset *dataset, int64_t class_number) {
    if (!dataset)
        return LF_REFUSE(source, ARGUMENT, "the data set is null");
    if (class_number < 0 || class_number >= dataset->classes)
        return LF_REFUSE(source, INDEX, "the class %" PRId64 " is outside [0, %" PRId64 ")",
                         class_number, dataset->classes);
    return true;
}

int64_t loft_dataset_classes(const loft_dataset *dataset) {
    return lf_check_class((lf_source){__func__}, dataset, 0) ? dataset->classes : 0;
}

loft_dims loft_dataset_shape(const loft_dataset *dataset) {
    return lf_check_class((lf_source){__func__}, dataset, 0)
               ? LOFT_DIMS(dataset->C, dataset->H, dataset->W)
               : LOFT_SCALAR;
}

const char *loft_dataset_name(const loft_dataset *dataset, int64_t class_number) {
    return lf_check_class((lf_source){__func__}, dataset, class_number)
               ? dataset->examples[dataset->starts[class_number]].name
               : "";
}

const char *loft_dataset_label(const loft_dataset *dataset, int64_t class_number) {
    return lf_check_class((lf_source){__func__}, dataset, class_number)
               ? lf_label_of(&dataset->examples[dataset->starts[class_number]])
               : "";
}

loft_split loft_dataset_split(const loft_dataset *dataset, int64_t class_number) {
    return lf_check_class((lf_source){__func__}, dataset, class_number)
               ? dataset->examples[dataset->starts[class_number]].split
               : LOFT_SPLIT_NONE;
}

int64_t loft_dataset_count(const loft_dataset *dataset, int64_t class_number) {
    return lf_check_class((lf_source){__func__}, dataset, class_number)
               ? dataset->starts[class_number + 1] - dataset->starts[class_number]
               : 0;
}

static const lf_example *example_at(lf_source source, const loft_dataset *dataset,
                                    int64_t class_number, int64_t image) {
    if (!lf_check_class(source, dataset, class_number))
        return NULL;
    int64_t count = loft_dataset_count(dataset, class_number);
    if (image >= 0 && image < count)
        return &dataset->examples[dataset->starts[class_number] + image];
    LF_REFUSE(source, INDEX, "the image %" PRId64 " is outside [0, %" PRId64 ")", image, count);
    return NULL;
}

const char *loft_dataset_file(const loft_dataset *dataset, int64_t class_number, int64_t image) {
    const lf_example *example = example_at((lf_source){__func__}, dataset, class_number, image);
    return example ? file_of(example) : "";
}

const char *loft_dataset_path(const loft_dataset *dataset, int64_t class_number, int64_t image) {
    const lf_example *example = example_at((lf_source){__func__}, dataset, class_number, image);
    return example && example->path ? example->path : "";
}

float *lf_write_example(float *out, const loft_dataset *dataset, int64_t example, int turns) {
    int64_t H = dataset->H, W = dataset->W;
    assert(turns == 0 || (turns > 0 && turns < 4 && H == W));
    /* Where the turned image's first pixel is stored, and the steps to its neighbours. */
    const int64_t corner[] = {0, W - 1, H * W - 1, (H - 1) * W}, down[] = {W, -1, -W, 1},
                  right[] = {1, W, -1, -W};
    for (int64_t c = 0; c < dataset->C; c++) {
        const uint8_t *from = dataset->pixels + (example * dataset->C + c) * H * W + corner[turns];
        for (int64_t row = 0; row < H; row++)
            for (int64_t column = 0; column < W; column++)
                *out++ = (float)from[row * down[turns] + column * right[turns]] / 255;
    }
    return out;
}

loft_tensor loft_dataset_images(const loft_dataset *dataset, int64_t class_number) {
    lf_source source = {__func__};
    if (!lf_check_class(source, dataset, class_number))
        return LOFT_NONE;
    int64_t first = dataset->starts[class_number],
            count = dataset->starts[class_number + 1] - first;
    float *pixels = lf_data_allocate(source, (size_t)(count * dataset->C * dataset->H * dataset->W),
                                     sizeof *pixels);
    if (!pixels)
        return LOFT_NONE;
    float *next = pixels;
    for (int64_t i = 0; i < count; i++)
        next = lf_write_example(next, dataset, first + i, 0);
    loft_tensor images =
        loft_from_data(LOFT_F32, LOFT_DIMS(count, dataset->C, dataset->H, dataset->W), pixels);
    free(pixels);
    return images;
}

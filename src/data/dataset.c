#include "data/dataset.h"

#include "data/files.h"
#include "data/image.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void loft_dataset_free(loft_dataset *dataset) {
    if (!dataset)
        return;
    for (int64_t i = 0; dataset->examples && i < dataset->count; i++) {
        free(dataset->examples[i].name);
        free(dataset->examples[i].pixels);
    }
    free(dataset->examples);
    free(dataset->starts);
    free(dataset);
}

/* Adds an example without pixels. What comes before the name's last slash is its class. */
static lf_example *add_example(lf_source source, loft_dataset *dataset, const char *name) {
    if (dataset->count == dataset->capacity) {
        lf_example *more =
            lf_data_allocate(source, (size_t)(2 * dataset->capacity + 64), sizeof *more);
        if (!more)
            return NULL;
        if (dataset->examples)
            memcpy(more, dataset->examples, (size_t)dataset->count * sizeof *more);
        free(dataset->examples);
        dataset->examples = more;
        dataset->capacity = 2 * dataset->capacity + 64;
    }
    char *copy = lf_data_allocate(source, strlen(name) + 2, 1);
    if (!copy)
        return NULL;
    const char *slash = strrchr(name, '/');
    memcpy(copy + !slash, name, strlen(name) + 1);
    copy[slash ? slash - name : 0] = '\0';
    dataset->examples[dataset->count] = (lf_example){copy};
    return &dataset->examples[dataset->count++];
}

static const char *file_of(const lf_example *example) {
    return example->name + strlen(example->name) + 1;
}

static int by_name(const void *x, const void *y) {
    int by_class = strcmp(((const lf_example *)x)->name, ((const lf_example *)y)->name);
    return by_class ? by_class : strcmp(file_of(x), file_of(y));
}

/* Returns the data set with its classes; or frees it, if an error is pending or comes. */
static loft_dataset *sort_into_classes(lf_source source, loft_dataset *dataset) {
    if (dataset && dataset->examples && !loft_error_status() &&
        (dataset->starts = lf_data_allocate(source, (size_t)dataset->count + 1, sizeof(int64_t)))) {
        lf_example *examples = dataset->examples;
        qsort(examples, (size_t)dataset->count, sizeof *examples, by_name);
        for (int64_t i = 0; i < dataset->count; i++) {
            if (i > 0 && by_name(&examples[i - 1], &examples[i]) == 0)
                LF_REFUSE(source, ARGUMENT, "%s/%s is given twice", examples[i].name,
                          file_of(&examples[i]));
            dataset->classes += i == 0 || strcmp(examples[i - 1].name, examples[i].name) != 0;
            dataset->starts[dataset->classes] = i + 1;
        }
    }
    if (!loft_error_status())
        return dataset;
    loft_dataset_free(dataset);
    return NULL;
}

typedef struct loader {
    loft_dataset *dataset;
    loft_image_options options;
    bool resizes;
} loader;

static bool fit_picture(loader *l, lf_source source, const char *name, const lf_picture *picture) {
    loft_image_options *options = &l->options;
    if (options->height == 0) {
        options->height = picture->height;
        options->width = picture->width;
    }
    if (!l->resizes && (options->height != picture->height || options->width != picture->width))
        return LF_REFUSE(source, SHAPE,
                         "it has %d x %d pixels, but another has %d x %d: give a size to resize to",
                         picture->width, picture->height, options->width, options->height);
    lf_example *example = add_example(source, l->dataset, name);
    return example &&
           (example->pixels =
                lf_data_allocate(source, (size_t)options->height * (size_t)options->width,
                                 (size_t)options->channels)) &&
           lf_fit_image(source, picture, options, example->pixels);
}

static bool load_file(void *user, lf_source source, const char *name, const uint8_t *bytes,
                      size_t size) {
    lf_picture picture;
    bool fine =
        lf_decode_image(source, bytes, size, &picture) && fit_picture(user, source, name, &picture);
    free(picture.pixels);
    return fine;
}

static bool read_image_options(lf_source source, loft_image_options *given,
                               const loft_image_options *options) {
    if (!lf_data_options(source, given, sizeof *given, options))
        return false;
    given->channels = given->channels ? given->channels : 3;
    if (given->channels != 1 && given->channels != 3)
        return LF_REFUSE(source, ARGUMENT, "an image has 1 or 3 channels, not %d", given->channels);
    return (given->height >= 0 && given->width >= 0 && !given->height == !given->width &&
            (int64_t)given->height * given->width <= LF_MOST_PIXELS) ||
           LF_REFUSE(source, ARGUMENT, "%d x %d is not a size of 1 to 2^26 pixels", given->width,
                     given->height);
}

loft_dataset *loft_dataset_load(const char *const *paths, int count,
                                const loft_image_options *options) {
    lf_source source = {__func__};
    loader l;
    if (!paths || count < 1)
        LF_REFUSE(source, ARGUMENT, "it needs at least one path");
    if (!paths || loft_error_status() || !read_image_options(source, &l.options, options) ||
        !(l.dataset = lf_data_allocate(source, 1, sizeof *l.dataset)))
        return NULL;
    l.resizes = l.options.height > 0;
    for (int i = 0; i < count && !loft_error_status(); i++) {
        lf_source root = {__func__, paths[i]};
        int64_t before = l.dataset->count;
        if (!paths[i])
            LF_REFUSE(source, ARGUMENT, "path %d is null", i);
        else if (lf_for_each_image_file(root, load_file, &l) && l.dataset->count == before)
            LF_REFUSE(root, FORMAT, "it has no PNG or JPEG file");
    }
    l.dataset->C = l.options.channels;
    l.dataset->H = l.options.height;
    l.dataset->W = l.options.width;
    return sort_into_classes(source, l.dataset);
}

loft_dataset *loft_dataset_from_bytes(loft_dims shape, const uint8_t *pixels,
                                      const int64_t *labels) {
    lf_source source = {__func__};
    int64_t size = 1;
    bool fits = pixels && labels && shape.count == 4;
    for (int axis = 3; fits && axis >= 0; axis--)
        fits = shape.at[axis] > 0 && !__builtin_mul_overflow(size, shape.at[axis], &size);
    if (!fits)
        LF_REFUSE(source, ARGUMENT,
                  "it needs pixels [N, C, H, W], of sizes above 0, and their labels");
    loft_dataset *dataset = fits ? lf_data_allocate(source, 1, sizeof *dataset) : NULL;
    if (!dataset)
        return NULL;
    *dataset = (loft_dataset){shape.at[1], shape.at[2], shape.at[3]};
    size /= shape.at[0];
    int64_t last = 0;
    for (int64_t i = 0; i < shape.at[0] && !loft_error_status(); i++) {
        char name[48];
        snprintf(name, sizeof name, "%012" PRId64 "/%019" PRId64, labels[i], i);
        lf_example *example = add_example(source, dataset, name);
        if (example && (example->pixels = lf_data_allocate(source, (size_t)size, 1)))
            memcpy(example->pixels, pixels + i * size, (size_t)size);
        if (labels[i] < 0)
            LF_REFUSE(source, INDEX, "the label %" PRId64 " is negative", labels[i]);
        last = labels[i] > last ? labels[i] : last;
    }
    dataset = sort_into_classes(source, dataset);
    if (!dataset || dataset->classes - 1 == last)
        return dataset;
    LF_REFUSE(source, INDEX, "some label below %" PRId64 " has no image", last);
    return sort_into_classes(source, dataset);
}

bool lf_check_class(lf_source source, const loft_dataset *dataset, int64_t class_number) {
    if (!dataset)
        return LF_REFUSE(source, ARGUMENT, "the data set is null");
    return (class_number >= 0 && class_number < dataset->classes) ||
           LF_REFUSE(source, INDEX, "the class %" PRId64 " is outside [0, %" PRId64 ")",
                     class_number, dataset->classes);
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

float *lf_write_example(float *out, const loft_dataset *dataset, int64_t example, int turns) {
    int64_t H = dataset->H, W = dataset->W;
    const int64_t corner[] = {0, W - 1, H * W - 1, (H - 1) * W}, down[] = {W, -1, -W, 1},
                  right[] = {1, W, -1, -W};
    for (int64_t c = 0; c < dataset->C; c++) {
        const uint8_t *from = dataset->examples[example].pixels + c * H * W + corner[turns];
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
    for (float *next = pixels; pixels && first < dataset->starts[class_number + 1]; first++)
        next = lf_write_example(next, dataset, first, 0);
    loft_tensor images =
        loft_from_data(LOFT_F32, LOFT_DIMS(count, dataset->C, dataset->H, dataset->W), pixels);
    free(pixels);
    return images;
}

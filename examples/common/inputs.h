/* What a model is given of a user's examples. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_INPUTS_H
#define EXAMPLES_INPUTS_H

#include "common/sets.h"

/* How examples become inputs. `json`, which a model's file holds, has:
 *   image    [C, H, W] that images are resized to; absent for features
 *   range    [black, white] of the data, which other sets share unless it is 0 to 1 or 255
 *   pixels   [mean, deviation] of images that the model sees itself
 *   columns  as in columns.h: of the features, or of those that the encoder gives */
typedef struct recipe {
    json_t *json;
    loft_module encoder; /* a frozen ResNet-18 without its last layer, or null */
} recipe;

/* Of some sets, one after another. */
typedef struct inputs {
    int64_t count;
    loft_dims shape; /* of one: [C, H, W] or [D] */
    uint8_t *bytes;  /* for images that came as bytes; else null... */
    float *numbers;  /* ...and these have them */
    double mean, deviation;
} inputs;

/* With a state dict of torchvision's or timm's, in the innermost scope. */
loft_module make_encoder(loft_params weights);

/* What shapes the inputs, on a command line. */
typedef struct input_settings {
    const char *encoder; /* its file, or null */
    int64_t size;        /* of images, or 0 */
} input_settings;

/* clang-format off */
#define INPUT_FLAGS(s)                                                                             \
    {"--size", "N", "the images' longer side, to resize to", .whole = &(s)->size, .least = 1,      \
     .most = 1024},                                                                                \
    {"--encoder", "FILE", "a pretrained ResNet-18's safetensors, to learn from its features",      \
     .text = &(s)->encoder}
/* clang-format on */

/* The longest side that image files need be loaded at. */
int side_to_load(input_settings s);

/* A recipe with the encoder, if there is one, and no JSON yet. Fails if the data has features and
 * the settings are for images, or the model `needs_images`. */
recipe start_recipe(input_settings s, const example_set *data, bool needs_images);

/* Returns the sets' inputs; the first set is the data. If the recipe has no JSON yet, it is fitted
 * to the data, with images `side` pixels long, or as suits them if that is 0. */
inputs make_inputs(recipe *r, const example_set *const *sets, int count, int64_t side);
void free_inputs(const inputs *x);

/* The elements of one. */
int64_t input_size(const inputs *x);

typedef struct inputs_text {
    char text[96];
} inputs_text;

/* Such as "grey images of 28 x 28". */
inputs_text describe_inputs(const recipe *r, const inputs *x);

/* float32 [count, ...] of these rows, or if they are null of those from `first` on. */
loft_tensor take_inputs(const inputs *x, const int64_t *rows, int64_t first, int64_t count);

uint64_t hash_of_row(const inputs *x, int64_t row);

/* Of these labels and of as many first rows: a setting for the data. */
uint64_t hash_of_examples(const inputs *x, loft_tensor labels);

/* Reports the examples that the clean or the test set shares with the data. `x` has all three. */
void check_overlap(const inputs *x, const labelled_sets *sets, const set_settings *s);

#endif

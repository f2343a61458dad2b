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

/* Returns the sets' inputs; the first set is the data. If the recipe has no JSON yet, it is fitted
 * to the data, with images `side` pixels long, or as suits them if that is 0. */
inputs make_inputs(recipe *r, const example_set *const *sets, int count, int64_t side);
void free_inputs(const inputs *x);

typedef struct inputs_text {
    char text[96];
} inputs_text;

/* Such as "grey images of 28 x 28". */
inputs_text describe_inputs(const recipe *r, const inputs *x);

/* float32 [count, ...] of these rows, or if they are null of those from `first` on. */
loft_tensor take_inputs(const inputs *x, const int64_t *rows, int64_t first, int64_t count);

uint64_t hash_of_row(const inputs *x, int64_t row);

/* Reports the examples that the clean or the test set shares with the data. `x` has all three. */
void check_overlap(const inputs *x, const labelled_sets *sets, const set_settings *s);

#endif

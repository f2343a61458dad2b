#include "common/inputs.h"

#include "common/columns.h"
#include "common/finite.h"
#include "common/job.h"
#include "common/pixels.h"
#include "common/progress.h"
#include "loft/data.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    IMAGES_AT_ONCE = 16,
    ENCODER_FEATURES = 512,
    USUAL_SIDE = 32,
    LOADED_SIDE = 96, /* of large image files: enough to show them in a report */
    LOADED_ENCODER_SIDE = 160,
    LARGEST_SIDE = 1024
};

int64_t input_size(const inputs *x) {
    return x->shape.count == 3 ? x->shape.at[0] * x->shape.at[1] * x->shape.at[2] : x->shape.at[0];
}

loft_module make_encoder(loft_params weights) {
    loft_module encoder = loft_model_resnet18(3, 0, NULL);
    if (loft_params_find(weights, "fc.weight") >= 0)
        weights = loft_params_select(weights, "!fc.*");
    loft_module_load(encoder, weights, NULL, NULL);
    loft_module_set_training(encoder, false);
    return encoder;
}

int side_to_load(input_settings s) {
    int usual = s.encoder ? LOADED_ENCODER_SIDE : LOADED_SIDE;
    return s.size > usual ? (int)s.size : usual;
}

recipe start_recipe(input_settings s, const example_set *data, bool needs_images) {
    if (loft_error_status())
        return (recipe){0};
    if (!has_images(data) && (s.encoder || s.size || needs_images))
        loft_fail(LOFT_ERROR_ARGUMENT, "--data",
                  "%s has features, and --encoder, --size and this --model are for images",
                  data->path);
    return s.encoder ? (recipe){.encoder = make_encoder(loft_safetensors_load(s.encoder))}
                     : (recipe){0};
}

/* A network that starts from nothing learns quickest from small images. One that was trained on
 * ImageNet needs larger ones. */
static json_t *fit_image(const example_set *data, int64_t side, bool has_encoder) {
    int64_t H = data->source->shape.at[1], W = data->source->shape.at[2], longest = H > W ? H : W;
    if (side == 0 && has_encoder)
        side = longest > 64 ? 160 : 96;
    else if (side == 0)
        side = longest < USUAL_SIDE ? longest : USUAL_SIDE;
    pixel_range range = range_of(data);
    return json_pack("{s:[i,I,I], s:[f,f]}", "image", !has_encoder && is_grey(data) ? 1 : 3,
                     (json_int_t)((H * side + longest - 1) / longest),
                     (json_int_t)((W * side + longest - 1) / longest), "range", range.low,
                     range.high);
}

static loft_dims image_shape(const recipe *r) {
    int C, H, W;
    if (json_unpack(r->json, "{s:[iii!]}", "image", &C, &H, &W) == 0 && (C == 1 || C == 3) &&
        H > 0 && W > 0 && H <= LARGEST_SIDE && W <= LARGEST_SIDE)
        return LOFT_DIMS(C, H, W);
    loft_fail(LOFT_ERROR_FORMAT, "--load", "the model's size of images is damaged");
    return LOFT_DIMS(1, 1, 1);
}

static pixel_range range_for(const recipe *r, const example_set *set) {
    pixel_range data = {0, 1}, own = range_of(set);
    json_unpack(r->json, "{s:[FF]}", "range", &data.low, &data.high);
    if (is_usual_range(data) && is_usual_range(own))
        return own;
    double span = data.high - data.low;
    if (own.low < data.low - span || own.high > data.high + span || set->source->bytes)
        loft_fail(LOFT_ERROR_ARGUMENT, "the sets do not fit",
                  "the pixels of %s run from %g to %g, and the data's from %g to %g", set->path,
                  own.low, own.high, data.low, data.high);
    return data;
}

static loft_tensor encode(const recipe *r, loft_tensor images) {
    static const float means[] = {0.485F, 0.456F, 0.406F}, deviations[] = {0.229F, 0.224F, 0.225F};
    loft_dims each = LOFT_DIMS(3, 1, 1); /* ImageNet's, for each channel */
    images = loft_sub(images, loft_from_data(LOFT_F32, each, means));
    loft_tensor features =
        loft_forward(r->encoder, loft_div(images, loft_from_data(LOFT_F32, each, deviations)));
    if (!is_finite(features))
        loft_fail(LOFT_ERROR_FORMAT, "--encoder", "its output is not finite");
    return features;
}

/* Writes a set's images, or the encoder's features of them, from the row `start` on. */
static void write_images(const recipe *r, const example_set *set, const inputs *x, int64_t start) {
    int64_t size = input_size(x);
    float *chunk = allocate(IMAGES_AT_ONCE * size, sizeof *chunk);
    pixel_range range = range_for(r, set);
    double last_shown = seconds_now();
    for (int64_t first = 0; chunk && first < set->count && !loft_error_status();
         first += IMAGES_AT_ONCE) {
        LOFT_NO_GRAD(converting);
        int64_t count = set->count - first < IMAGES_AT_ONCE ? set->count - first : IMAGES_AT_ONCE;
        int64_t place = (start + first) * size;
        loft_tensor images = take_pixels(set, first, count, range, image_shape(r));
        loft_read(r->encoder.id ? encode(r, images) : images, LOFT_F32,
                  x->bytes ? chunk : x->numbers + place, count * size);
        for (int64_t i = 0; x->bytes && i < count * size; i++)
            x->bytes[place + i] = (uint8_t)lrintf(fminf(fmaxf(chunk[i], 0), 1) * 255);
        show_count("preparing image", first + count, set->count, &last_shown);
    }
    free(chunk);
}

static inputs image_inputs(const recipe *r, const example_set *const *sets, int count,
                           int64_t total) {
    inputs x = {total, r->encoder.id ? LOFT_DIMS(ENCODER_FEATURES) : image_shape(r),
                .deviation = 1};
    if (sets[0]->source->bytes && !r->encoder.id)
        x.bytes = allocate(total * input_size(&x), 1);
    else
        x.numbers = allocate(total * input_size(&x), sizeof *x.numbers);
    int64_t start = 0;
    for (int k = 0; k < count && (x.bytes || x.numbers); start += sets[k++]->count)
        if (sets[k]->count > 0)
            write_images(r, sets[k], &x, start);
    return x;
}

static float input_at(const inputs *x, int64_t place) {
    return x->bytes ? (float)x->bytes[place] / 255 : x->numbers[place];
}

static void standardise_pixels(const recipe *r, inputs *x, int64_t data_count, bool fits) {
    if (loft_error_status() || (!x->bytes && !x->numbers))
        return;
    if (fits) {
        double sum = 0, squares = 0, count = (double)(data_count * input_size(x));
        for (int64_t i = 0; i < data_count * input_size(x); i++) {
            sum += input_at(x, i);
            squares += (double)input_at(x, i) * input_at(x, i);
        }
        double variance = squares / count - sum * sum / (count * count);
        json_object_set_new(r->json, "pixels",
                            json_pack("[f,f]", sum / count, sqrt(fmax(variance, 1e-12))));
    }
    if (json_unpack(r->json, "{s:[FF]}", "pixels", &x->mean, &x->deviation) != 0)
        loft_fail(LOFT_ERROR_FORMAT, "--load", "the model's scale of pixels is damaged");
}

static inputs column_inputs(const recipe *r, const example_set *const *sets, int count,
                            int64_t total, bool fits) {
    if (fits && !loft_error_status())
        json_object_set_new(r->json, "columns", fit_columns(sets[0]));
    const json_t *columns = json_object_get(r->json, "columns");
    inputs x = {total, LOFT_DIMS(count_inputs(columns)), .deviation = 1};
    x.numbers = allocate(total * input_size(&x), sizeof *x.numbers);
    int64_t start = 0;
    for (int k = 0; k < count && x.numbers; start += sets[k++]->count)
        write_inputs(columns, sets[k], x.numbers + start * input_size(&x));
    return x;
}

/* The encoder's features are the columns of an array, whose first rows are the data's. */
static inputs standardise_features(const recipe *r, inputs features, int64_t data_count,
                                   bool fits) {
    loft_labelled array = {features.count, features.shape, .numbers = features.numbers};
    int64_t *rows = allocate(features.count, sizeof *rows);
    for (int64_t i = 0; rows && i < features.count; i++)
        rows[i] = i;
    example_set data = {"--encoder", &array, data_count, rows};
    example_set rest = {"--encoder", &array, features.count - data_count,
                        rows ? rows + data_count : NULL};
    inputs x = column_inputs(r, (const example_set *[]){&data, &rest}, 2, features.count, fits);
    free(rows);
    free_inputs(&features);
    return x;
}

inputs make_inputs(recipe *r, const example_set *const *sets, int count, int64_t side) {
    if (loft_error_status())
        return (inputs){0};
    bool fits = !r->json;
    if (fits)
        r->json = has_images(sets[0]) ? fit_image(sets[0], side, r->encoder.id) : json_object();
    bool wants_images = json_object_get(r->json, "image") != NULL;
    int64_t total = 0;
    for (int k = 0; k < count; total += sets[k++]->count)
        if (sets[k]->count > 0 && has_images(sets[k]) != wants_images)
            loft_fail(LOFT_ERROR_SHAPE, "the sets do not fit", "%s has %s, and the data %s",
                      sets[k]->path, wants_images ? "features" : "images",
                      wants_images ? "images" : "features");
    if (!wants_images)
        return column_inputs(r, sets, count, total, fits);
    inputs x = image_inputs(r, sets, count, total);
    if (r->encoder.id)
        return standardise_features(r, x, sets[0]->count, fits);
    standardise_pixels(r, &x, sets[0]->count, fits);
    return x;
}

void free_inputs(const inputs *x) {
    free(x->bytes);
    free(x->numbers);
}

inputs_text describe_inputs(const recipe *r, const inputs *x) {
    inputs_text words;
    if (!json_object_get(r->json, "image")) {
        snprintf(words.text, sizeof words.text, "%" PRId64 " features", input_size(x));
        return words;
    }
    loft_dims shape = image_shape(r);
    snprintf(words.text, sizeof words.text, "%s%s images of %" PRId64 " x %" PRId64,
             r->encoder.id ? "the encoder's features of " : "",
             shape.at[0] == 1 ? "grey" : "colour", shape.at[2], shape.at[1]);
    return words;
}

loft_tensor take_inputs(const inputs *x, const int64_t *rows, int64_t first, int64_t count) {
    int64_t size = input_size(x);
    float *taken = allocate(count * size, sizeof *taken);
    if (!taken)
        return LOFT_NONE;
    float mean = (float)x->mean, factor = (float)(1 / x->deviation);
    for (int64_t i = 0; i < count; i++) {
        int64_t start = (rows ? rows[i] : first + i) * size;
        for (int64_t p = 0; p < size; p++)
            taken[i * size + p] = (input_at(x, start + p) - mean) * factor;
    }
    const int64_t *at = x->shape.at;
    loft_tensor batch = loft_from_data(LOFT_F32,
                                       x->shape.count == 3 ? LOFT_DIMS(count, at[0], at[1], at[2])
                                                           : LOFT_DIMS(count, size),
                                       taken);
    free(taken);
    return batch;
}

/* FNV-1a. */
uint64_t hash_of_row(const inputs *x, int64_t row) {
    int64_t size = input_size(x) * (x->bytes ? 1 : (int64_t)sizeof(float));
    const uint8_t *bytes = (x->bytes ? x->bytes : (const uint8_t *)x->numbers) + row * size;
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (int64_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

uint64_t hash_of_examples(const inputs *x, loft_tensor labels) {
    uint64_t hash = fingerprint(0, labels);
    for (int64_t row = 0; !loft_error_status() && row < loft_numel(labels); row++)
        hash = 31 * hash + hash_of_row(x, row);
    return hash;
}

typedef struct hashed_row {
    uint64_t hash;
    int64_t row;
} hashed_row;

static int by_hash(const void *x, const void *y) {
    const hashed_row *a = x, *b = y;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

typedef struct overlap {
    int64_t count;
    char text[480];
} overlap;

/* `data_rows` are sorted, and the set's rows of `x` begin at `start`. */
static overlap find_overlap(const inputs *x, const hashed_row *data_rows, const example_set *data,
                            const example_set *set, int64_t start) {
    overlap found = {0};
    int64_t first = 0, twin = 0;
    for (int64_t i = 0; i < set->count; i++) {
        const hashed_row *same = bsearch(&(hashed_row){hash_of_row(x, start + i)}, data_rows,
                                         (size_t)data->count, sizeof *same, by_hash);
        if (same && found.count++ == 0) {
            first = i;
            twin = same->row;
        }
    }
    if (found.count > 0)
        snprintf(found.text, sizeof found.text,
                 "%" PRId64 " example%s in both sets: %.200s is the same as %.200s", found.count,
                 found.count == 1 ? " is" : "s are", place_of(set, first).text,
                 place_of(data, twin).text);
    return found;
}

/* Where features have few values, rows are equal by chance. The data's own repeats tell how often,
 * and no more than that is only noted. */
void check_overlap(const inputs *x, const labelled_sets *sets, const set_settings *s) {
    const example_set *data = &sets->data;
    hashed_row *rows = allocate(data->count, sizeof *rows);
    if (!rows)
        return;
    for (int64_t i = 0; i < data->count; i++)
        rows[i] = (hashed_row){hash_of_row(x, i), i};
    qsort(rows, (size_t)data->count, sizeof *rows, by_hash);
    int64_t repeats = 0;
    for (int64_t i = 1; i < data->count; i++)
        repeats += rows[i].hash == rows[i - 1].hash;
    double by_chance = 2 * (double)(repeats * sets->clean.count) / (double)data->count;
    overlap clean = find_overlap(x, rows, data, &sets->clean, data->count);
    overlap test = find_overlap(x, rows, data, &sets->test, data->count + sets->clean.count);
    free(rows);
    if ((double)clean.count > by_chance + 4 * sqrt(by_chance))
        report_mismatch(s, "%s", clean.text);
    else if (clean.count > 0)
        write_line(stderr, "note: ", clean.text);
    if (test.count > 0 && !loft_error_status())
        write_line(stderr, "note: ", test.text);
}

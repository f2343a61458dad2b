/* From a user's files to the inputs of the data and the queries. */
#include "attribute/attribute.h"
#include "common/fashion.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    PRESET_EXAMPLES = 2000,
    MOST_SCORES = 1 << 28
};

#define FASHION_MEAN 0.286
#define FASHION_DEVIATION 0.353

static void take_preset(labelled_sets *sets) {
    example_set *data = &sets->data;
    if (example_size(data) != FASHION_PIXELS || !has_images(data) ||
        data->count < PRESET_EXAMPLES || class_count(sets) != FASHION_CLASSES) {
        loft_fail(LOFT_ERROR_FORMAT, "--preset",
                  "%s is not Fashion-MNIST: leave out --preset to use your own data", data->path);
        return;
    }
    data->count = PRESET_EXAMPLES;
    json_decref(sets->classes);
    sets->classes = json_pack("[ssssssssss]", "top", "trousers", "pullover", "dress", "coat",
                              "sandal", "shirt", "sneaker", "bag", "boot");
}

static void take_queries(const settings *given, example_set *queries, int64_t examples) {
    if (queries->count == 0)
        loft_fail(LOFT_ERROR_ARGUMENT, "--query", "%s has no test split, so give the queries",
                  given->sets.data);
    else if (given->queries > queries->count)
        loft_fail(LOFT_ERROR_ARGUMENT, "--queries", "%s has only %" PRId64, queries->path,
                  queries->count);
    else if (given->queries)
        queries->count = given->queries;
    int64_t most = MOST_SCORES / examples < MOST_QUERIES ? MOST_SCORES / examples : MOST_QUERIES;
    if (queries->count > most)
        loft_fail(LOFT_ERROR_ARGUMENT, "--query",
                  "%s has %" PRId64 " queries, and the limit for this data is %" PRId64
                  ": --queries N takes the first N",
                  queries->path, queries->count, most);
}

static void load_examples(study *s, reading *r) {
    const settings *given = s->settings;
    set_settings sets = given->sets;
    sets.largest_side = side_to_load(given->inputs);
    sets.test_labels = given->explains_predictions ? LABELS_IGNORED : LABELS_OPTIONAL;
    if (given->preset >= 0 && access(sets.data, F_OK) != 0)
        loft_fail(
            LOFT_ERROR_IO, "--preset",
            "there is no %s: install Debian's dataset-fashion-mnist, or give --data its files",
            sets.data);
    load_sets(&s->sets, &sets, r);
}

void read_examples(study *s, reading *r) {
    const settings *given = s->settings;
    example_set *queries = &s->sets.test;
    load_examples(s, r);
    if (loft_error_status())
        return;
    if (given->preset >= 0)
        take_preset(&s->sets);
    s->data = &s->sets.data;
    s->queries = queries;
    take_queries(given, queries, s->data->count);
    s->recipe = start_recipe(given->inputs, s->data, given->network == CONV);
    if (given->preset >= 0) /* with all the 60,000 images' statistics */
        s->recipe.json =
            json_pack("{s:[i,i,i], s:[i,i], s:[f,f]}", "image", 1, FASHION_SIDE, FASHION_SIDE,
                      "range", 0, 255, "pixels", FASHION_MEAN, FASHION_DEVIATION);
    s->x =
        make_inputs(&s->recipe, (const example_set *[]){s->data, queries}, 2, given->inputs.size);
    s->N = s->data->count;
    s->Q = queries->count;
}

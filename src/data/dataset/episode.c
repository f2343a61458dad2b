/* The N-way K-shot sampler. */
#include "data/dataset/dataset.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* Draws `count` different numbers below `bound`, in random order. Each draw counts only the numbers
 * that are left, and `sorted` tracks the others. */
static void draw_distinct(int64_t *drawn, int64_t *sorted, int64_t count, int64_t bound,
                          loft_key key) {
    assert(count <= bound);
    for (int64_t i = 0; i < count; i++) {
        int64_t number = loft_key_below(loft_key_fold(key, (uint64_t)i), bound - i), place = 0;
        for (; place < i && sorted[place] <= number; place++)
            number++;
        for (int64_t later = i; later > place; later--)
            sorted[later] = sorted[later - 1];
        sorted[place] = number;
        drawn[i] = number;
    }
}

static int64_t class_at(const loft_episode_options *options, int64_t place) {
    return options->classes ? options->classes[place] : place;
}

/* `listed` marks the classes that have been checked. */
static bool check_listed_class(lf_source source, const loft_dataset *dataset,
                               const loft_episode_options *o, int64_t c, bool *listed) {
    if (!lf_check_class(source, dataset, c))
        return false;
    if (listed[c])
        return LF_REFUSE(source, ARGUMENT, "the class %" PRId64 " is listed twice", c);
    listed[c] = true;
    int64_t size = dataset->starts[c + 1] - dataset->starts[c];
    if (size < (int64_t)o->shots + o->queries)
        return LF_REFUSE(source, ARGUMENT,
                         "the class \"%s\" has %" PRId64
                         " images, too few for %d shots and %d queries",
                         loft_dataset_name(dataset, c), size, o->shots, o->queries);
    return true;
}

static bool check_classes(lf_source source, const loft_dataset *dataset,
                          const loft_episode_options *o) {
    bool *listed = lf_data_allocate(source, (size_t)dataset->classes, sizeof *listed);
    bool fine = listed != NULL;
    for (int64_t i = 0; fine && i < o->class_count; i++)
        fine = check_listed_class(source, dataset, o, class_at(o, i), listed);
    free(listed);
    return fine;
}

static bool read_episode_options(lf_source source, const loft_dataset *dataset,
                                 loft_episode_options *o, const loft_episode_options *options) {
    if (!lf_check_class(source, dataset, 0) || !lf_data_options(source, o, sizeof *o, options))
        return false;
    if (o->class_count && !o->classes)
        return LF_REFUSE(source, ARGUMENT, "`classes` is null, but has a count");
    o->class_count = o->classes ? o->class_count : dataset->classes;
    if (o->ways < 1 || o->shots < 1 || o->queries < 0)
        return LF_REFUSE(source, ARGUMENT, "%d ways, %d shots and %d queries are no task", o->ways,
                         o->shots, o->queries);
    if (o->ways > o->class_count)
        return LF_REFUSE(source, ARGUMENT, "%d ways need more than %" PRId64 " classes", o->ways,
                         o->class_count);
    if (o->rotate && dataset->H != dataset->W)
        return LF_REFUSE(source, SHAPE, "only square images can be turned");
    return check_classes(source, dataset, o);
}

/* Room for the draws of one episode. */
typedef struct draws {
    int64_t *places; /* [ways]: of its classes, among those to draw from */
    int64_t *images; /* [shots + queries]: of one class */
    int64_t *sorted; /* for draw_distinct: room for either */
} draws;

/* Support, then query. */
static void fill(float *pixels, int64_t *labels, draws d, const loft_dataset *dataset, loft_key key,
                 const loft_episode_options *o) {
    int64_t size = dataset->C * dataset->H * dataset->W, ways = o->ways,
            each = (int64_t)o->shots + o->queries;

    draw_distinct(d.places, d.sorted, ways, o->class_count, loft_key_fold(key, 0));
    for (int64_t way = 0; way < ways; way++) {
        loft_key own = loft_key_fold(key, (uint64_t)way + 1);
        const int64_t *start = dataset->starts + class_at(o, d.places[way]);
        draw_distinct(d.images, d.sorted, each, start[1] - start[0], own);
        int turns = o->rotate ? (int)loft_key_below(own, 4) : 0;
        for (int64_t i = 0; i < each; i++) {
            int64_t row = i < o->shots ? way * o->shots + i
                                       : ways * o->shots + way * o->queries + i - o->shots;
            lf_write_example(pixels + row * size, dataset, start[0] + d.images[i], turns);
            labels[row] = way;
        }
    }
}

loft_episode loft_sample_episode(const loft_dataset *dataset, loft_key key,
                                 const loft_episode_options *options) {
    lf_source source = {__func__};
    loft_episode_options o;
    loft_episode episode = {0};
    if (loft_error_status() || !read_episode_options(source, dataset, &o, options))
        return episode;
    int64_t C = dataset->C, H = dataset->H, W = dataset->W;
    int64_t supports = (int64_t)o.ways * o.shots, queries = (int64_t)o.ways * o.queries,
            rows = supports + queries;
    float *pixels = lf_data_allocate(source, (size_t)(rows * C * H * W), sizeof *pixels);
    int64_t *labels = lf_data_allocate(source, (size_t)rows, sizeof *labels);
    draws d;
    d.places = lf_data_allocate(source, (size_t)o.ways, sizeof *d.places);
    d.images = lf_data_allocate(source, (size_t)rows, sizeof *d.images);
    d.sorted = lf_data_allocate(source, (size_t)rows, sizeof *d.sorted);
    if (pixels && labels && d.places && d.images && d.sorted) {
        fill(pixels, labels, d, dataset, key, &o);
        episode = (loft_episode){
            loft_from_data(LOFT_F32, LOFT_DIMS(supports, C, H, W), pixels),
            loft_from_data(LOFT_I64, LOFT_DIMS(supports), labels),
            loft_from_data(LOFT_F32, LOFT_DIMS(queries, C, H, W), pixels + supports * C * H * W),
            loft_from_data(LOFT_I64, LOFT_DIMS(queries), labels + supports)};
    }
    free(pixels);
    free(labels);
    free(d.places);
    free(d.images);
    free(d.sorted);
    return loft_error_status() ? (loft_episode){0} : episode;
}

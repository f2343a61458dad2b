/* Checking that the user's classes can make tasks, and that the test's are new ones. */
#include "maml/maml.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

bool has_small_class(const settings *s, const task_source *source) {
    for (int64_t i = 0; i < source->class_count; i++)
        if (loft_dataset_count(source->images, source->classes[i]) < s->shots + s->queries)
            return true;
    return false;
}

/* Returns how many they were. Their names go to `names`, after `earlier` others. */
static int64_t drop_from(task_source *source, int64_t needed, FILE *names, int64_t earlier) {
    int64_t count = source->class_count, dropped = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t number = source->classes[i], images = loft_dataset_count(source->images, number);
        if (images >= needed) {
            source->classes[i - dropped] = number;
            continue;
        }
        fprintf(names, "%s\"%s\" has %" PRId64 " image%s", earlier + dropped ? ", " : "",
                loft_dataset_name(source->images, number), images, images == 1 ? "" : "s");
        dropped++;
    }
    source->class_count -= dropped;
    return dropped;
}

void drop_small_classes(const settings *s, reading *r, task_source *const *sources, int count) {
    char *text = NULL;
    size_t size;
    FILE *names = open_memstream(&text, &size);
    if (!names) {
        loft_fail(LOFT_ERROR_MEMORY, "loft-maml", "out of memory for the classes");
        return;
    }
    fprintf(names,
            "classes with too few for %" PRId64 " shots and %" PRId64
            " queries (--shots, --queries): ",
            s->shots, s->queries);
    int64_t dropped = 0;
    for (int i = 0; i < count; i++)
        dropped += drop_from(sources[i], s->shots + s->queries, names, dropped);
    if (fclose(names) == 0 && dropped > 0 && r)
        add_fault(r, text);
    free(text);
}

static int64_t classes_with(const loft_dataset *images, int64_t fewest) {
    int64_t count = 0;
    for (int64_t i = 0; i < loft_dataset_classes(images); i++)
        count += loft_dataset_count(images, i) >= fewest;
    return count;
}

void fit_queries(settings *s, const loft_dataset *images) {
    while (s->queries > 1 &&
           2 * classes_with(images, s->shots + s->queries) <= loft_dataset_classes(images))
        s->queries--;
}

void warn_of_shared_labels(const experiment *e) {
    json_t *trained = json_object();
    for (int64_t i = 0; i < e->train.class_count; i++)
        json_object_set_new(trained, loft_dataset_label(e->train.images, e->train.classes[i]),
                            json_true());
    int64_t shared = 0;
    const char *example = NULL;
    for (int64_t i = 0; i < e->test.class_count; i++) {
        const char *label = loft_dataset_label(e->test.images, e->test.classes[i]);
        if (json_object_get(trained, label)) {
            example = example ? example : label;
            shared++;
        }
    }
    json_decref(trained);
    if (shared == 0)
        return;
    fprintf(stderr,
            "warning: train and test have the same class names, so the test may not be of unseen "
            "classes: %" PRId64 " of its %" PRId64 ", ",
            shared, e->test.class_count);
    write_line(stderr, "such as ", example);
}

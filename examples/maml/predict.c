/* Adapting a trained model to the user's few labelled images, and labelling the others. */
#include "common/finite.h"
#include "common/json.h"
#include "common/output.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUERIES_AT_ONCE = 256
};

/* The images of these classes, one class after another, and for each its class. */
static void gather(const loft_dataset *set, int64_t first, int64_t end, loft_tensor *images,
                   loft_tensor *labels) {
    if (end - first < 2) {
        *images = loft_dataset_images(set, first);
        *labels = loft_full(LOFT_I64, LOFT_DIMS(loft_dataset_count(set, first)), (double)first);
        return;
    }
    LOFT_SCOPE(halves);
    loft_tensor x[2], y[2];
    gather(set, first, (first + end) / 2, &x[0], &y[0]);
    gather(set, (first + end) / 2, end, &x[1], &y[1]);
    *images = loft_yield(loft_concat(x, 2, 0));
    *labels = loft_yield(loft_concat(y, 2, 0));
}

typedef struct answer {
    double class_number, probability;
} answer;

/* One for each query, for free(); or null. */
static answer *classify(const experiment *e, const loft_dataset *support,
                        const loft_dataset *queries) {
    loft_tensor support_x, support_y, query_x, query_folders;
    gather(support, 0, loft_dataset_classes(support), &support_x, &support_y);
    gather(queries, 0, loft_dataset_classes(queries), &query_x, &query_folders);
    int64_t count = loft_error_status() ? 0 : loft_numel(query_folders);
    answer *answers = calloc((size_t)count + 1, sizeof *answers);
    if (!answers)
        loft_fail(LOFT_ERROR_MEMORY, "--query", "out of memory for the predictions");
    /* With --bn batch, the queries are one batch by definition. */
    int64_t step = e->settings.bn == LOFT_QUERY_NORM_BATCH ? count : QUERIES_AT_ONCE;
    for (int64_t first = 0; answers && first < count && !loft_error_status(); first += step) {
        LOFT_SCOPE(predicting);
        loft_tensor logits = loft_meta_predict(e->meta, support_x, support_y,
                                               loft_slice(query_x, 0, first, first + step, 1),
                                               e->settings.test_steps);
        loft_tensor columns[] = {loft_cast(loft_argmax(logits, 1), LOFT_F32),
                                 loft_max_over(loft_softmax(logits, 1), LOFT_DIMS(1), false)};
        loft_tensor rows = loft_stack(columns, 2, 1);
        if (!is_finite(logits))
            loft_fail(LOFT_ERROR_NONFINITE, "--support", DIVERGED);
        loft_read(rows, LOFT_F64, answers + first, loft_numel(rows));
    }
    return answers;
}

/* The length of what all the classes' names start with and is no part of a label: the folder that
 * was given, and a split's folder or list. The names are sorted. */
static size_t shared_start(const loft_dataset *set) {
    const char *first = loft_dataset_name(set, 0),
               *last = loft_dataset_name(set, loft_dataset_classes(set) - 1);
    size_t length = 0;
    for (int folders = loft_dataset_split(set, 0) ? 2 : 1; folders > 0; folders--) {
        size_t end = length + strcspn(first + length, "/") + 1;
        if (end < strlen(first) && end < strlen(last) && !strncmp(first, last, end))
            length = end;
    }
    return length;
}

/* Whether the class's folder has another class in it. The names are sorted. */
static bool holds_a_class(const loft_dataset *set, int64_t class_number) {
    const char *name = loft_dataset_name(set, class_number);
    size_t length = strlen(name);
    for (int64_t later = class_number + 1; later < loft_dataset_classes(set); later++) {
        const char *other = loft_dataset_name(set, later);
        if (length == 0 || (!strncmp(other, name, length) && other[length] == '/'))
            return true;
    }
    return false;
}

/* An image beside the class folders would be a class of its own, named for their folder. */
static void check_support(const settings *s, const loft_dataset *support) {
    if (s->ways < 2)
        loft_fail(LOFT_ERROR_ARGUMENT, "--support",
                  "%s has one class: it needs a folder of images for each of two or more",
                  s->support.at[0]);
    for (int64_t i = 0; i < s->ways; i++)
        if (holds_a_class(support, i))
            loft_fail(LOFT_ERROR_ARGUMENT, "--support",
                      "%s is beside folders of images, not in a class's own",
                      path_in(*loft_dataset_name(support, i) ? loft_dataset_name(support, i) : ".",
                              loft_dataset_file(support, i, 0))
                          .text);
}

/* A list of objects, or null. */
static json_t *list_predictions(const answer *answers, const loft_dataset *support,
                                const loft_dataset *queries) {
    json_t *list = json_array();
    const answer *next = answers;
    size_t shared = shared_start(support);
    for (int64_t c = 0; c < loft_dataset_classes(queries); c++) {
        const char *folder = loft_dataset_name(queries, c);
        for (int64_t i = 0; i < loft_dataset_count(queries, c); i++, next++) {
            const char *file = loft_dataset_file(queries, c, i);
            const char *label = loft_dataset_name(support, (int64_t)next->class_number) + shared;
            path query = path_in(folder, file);
            json_t *row =
                json_pack("{s:s, s:s, s:o}", "query", *folder ? query.text : file, "class", label,
                          "probability", with_decimals(next->probability, 4));
            if (json_array_append_new(list, row) != 0) {
                loft_fail(LOFT_ERROR_MEMORY, "--query", "out of memory for the predictions");
                json_decref(list);
                return NULL;
            }
        }
    }
    return list;
}

static void print_csv(const json_t *predictions) {
    puts("query,class,probability");
    for (size_t i = 0; i < json_array_size(predictions); i++) {
        const json_t *row = json_array_get(predictions, i);
        write_csv_text(stdout, json_string_value(json_object_get(row, "query")));
        putchar(',');
        write_csv_text(stdout, json_string_value(json_object_get(row, "class")));
        printf(",%.4f\n", json_real_value(json_object_get(row, "probability")));
    }
}

static void print_answers(const answer *answers, const loft_dataset *support,
                          const loft_dataset *queries, bool as_json) {
    json_t *predictions = list_predictions(answers, support, queries);
    if (!predictions)
        return;
    if (as_json) {
        json_t *result = json_pack("{s:O}", "predictions", predictions);
        write_json(stdout, result);
        json_decref(result);
    } else {
        print_csv(predictions);
    }
    json_decref(predictions);
}

void predict(experiment *e, loft_key key) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    settings *s = &e->settings;
    loft_dataset *support = load_images(s, &s->support), *queries = load_images(s, &s->query);
    if (!loft_error_status()) {
        s->ways = loft_dataset_classes(support);
        check_support(s, support);
    }
    loft_set_default_device(e->device);
    make_learner(e, key);
    answer *answers = loft_error_status() ? NULL : classify(e, support, queries);
    if (answers && !loft_error_status()) {
        print_answers(answers, support, queries, s->json);
        report_memory(s->memory, stderr);
    }
    free(answers);
    loft_dataset_free(support);
    loft_dataset_free(queries);
}

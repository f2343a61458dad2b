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
static answer *classify(const experiment *e, const loft_dataset *support, loft_tensor query_x) {
    loft_tensor support_x, support_y;
    gather(support, 0, loft_dataset_classes(support), &support_x, &support_y);
    int64_t count = loft_error_status() ? 0 : loft_size(query_x, 0);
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

/* JSON has no way to write a path that is not UTF-8. It gets the name that loft has made of it. */
static json_t *query_as_json(const loft_dataset *queries, int64_t class_number, int64_t image) {
    json_t *exact = json_string(loft_dataset_path(queries, class_number, image));
    if (exact)
        return exact;
    const char *folder = loft_dataset_name(queries, class_number);
    path name = path_in(*folder ? folder : ".", loft_dataset_file(queries, class_number, image));
    write_line(stderr, "note: its path is not UTF-8, and only the CSV can give it: ", name.text);
    return json_string(name.text);
}

/* Adds an object for each query to `list`, or prints CSV rows if that is null. */
static void give_answers(const answer *answers, const loft_dataset *support,
                         const loft_dataset *queries, json_t *list) {
    size_t shared = shared_start(support);
    for (int64_t c = 0; c < loft_dataset_classes(queries); c++) {
        for (int64_t i = 0; i < loft_dataset_count(queries, c); i++, answers++) {
            const char *label = loft_dataset_name(support, (int64_t)answers->class_number) + shared;
            if (!list) {
                write_csv_path(stdout, loft_dataset_path(queries, c, i));
                putchar(',');
                write_csv_text(stdout, label);
                printf(",%.4f\n", answers->probability);
                continue;
            }
            json_t *row =
                json_pack("{s:o, s:s, s:o}", "query", query_as_json(queries, c, i), "class", label,
                          "probability", with_decimals(answers->probability, 4));
            if (json_array_append_new(list, row) != 0)
                loft_fail(LOFT_ERROR_MEMORY, "--query", "out of memory for the predictions");
        }
    }
}

/* Each path of --query is a data set of its own, since two can have images of one name. */
typedef struct query_sets {
    loft_dataset *of[sizeof((word_list){0}).at / sizeof(char *)];
    int count;
} query_sets;

static void print_answers(const answer *answers, const loft_dataset *support,
                          const query_sets *queries, bool as_json) {
    json_t *result = as_json ? json_pack("{s:[]}", "predictions") : NULL;
    if (!as_json)
        puts("query,class,probability");
    for (int i = 0; i < queries->count && (result || !as_json); i++) {
        give_answers(answers, support, queries->of[i], json_object_get(result, "predictions"));
        for (int64_t c = 0; c < loft_dataset_classes(queries->of[i]); c++)
            answers += loft_dataset_count(queries->of[i], c);
    }
    if (as_json && !loft_error_status())
        write_json(stdout, result);
    json_decref(result);
}

static loft_tensor gather_queries(const query_sets *queries) {
    loft_tensor images[sizeof queries->of / sizeof *queries->of], folders;
    for (int i = 0; i < queries->count; i++)
        gather(queries->of[i], 0, loft_dataset_classes(queries->of[i]), &images[i], &folders);
    return loft_concat(images, queries->count, 0);
}

void predict(experiment *e, loft_key key) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    settings *s = &e->settings;
    reading r;
    reading_open(&r, s->reading);
    loft_dataset *support = load_images(s, &r, &s->support, false);
    query_sets queries = {.count = s->query.count};
    for (int i = 0; i < queries.count; i++)
        queries.of[i] = load_images(s, &r, &(word_list){{s->query.at[i]}, 1}, true);
    settle_faults(&r);
    if (!loft_error_status()) {
        s->ways = loft_dataset_classes(support);
        check_support(s, support);
    }
    loft_set_default_device(e->device);
    make_learner(e, key);
    answer *answers = loft_error_status() ? NULL : classify(e, support, gather_queries(&queries));
    reading_close(&r);
    if (answers && !loft_error_status()) {
        print_answers(answers, support, &queries, s->json);
        report_memory(s->memory, stderr);
    }
    free(answers);
    loft_dataset_free(support);
    for (int i = 0; i < queries.count; i++)
        loft_dataset_free(queries.of[i]);
}

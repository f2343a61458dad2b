/* From a user's files to the ranked suspects, the model and the report. */
#include "common/json.h"
#include "reweight/own/own.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Nothing is printed of sound data, and no folder made, until all of it has been accepted. */
static void read_study(study *s, reading *r) {
    const settings *given = s->settings;
    set_settings sets = given->sets;
    s->loaded_side = sets.largest_side = side_to_load(given->inputs);
    load_sets(&s->sets, &sets, r);
    s->recipe = start_recipe(given->inputs, &s->sets.data, given->network >= CONV);
    const example_set *all[] = {&s->sets.data, &s->sets.clean, &s->sets.test};
    s->x = make_inputs(&s->recipe, all, 3, given->inputs.size);
    check_overlap(&s->x, &s->sets, &sets);
    s->N = s->sets.data.count;
    s->M = s->sets.clean.count;
    s->K = class_count(&s->sets);
}

static void announce_data(const study *s) {
    fprintf(stderr, "checking %" PRId64 " examples of %" PRId64 " classes", s->N, s->K);
    if (s->M > 0)
        fprintf(stderr, ", with %" PRId64 " clean ones\n", s->M);
    else
        fputs(
            ". Without --clean, it judges each label by cross-validation\nalone, and takes most of "
            "each class's labels to be right\n",
            stderr);
}

static void announce_plan(const study *s) {
    fprintf(stderr,
            "picked --model %s --iterations %" PRId64 " --lr %s --folds %" PRId64 ", on %s\n",
            network_names[s->plan.network], s->plan.iterations, describe_number(s->plan.lr).text,
            s->folds, describe_inputs(&s->recipe, &s->x).text);
    if (is_guesswork(s))
        fputs("warning: " GUESSWORK "\n", stderr);
}

static int by_suspicion(const void *x, const void *y) {
    const suspect *a = x, *b = y;
    if (a->odds != b->odds)
        return a->odds < b->odds ? -1 : 1;
    return (a->example > b->example) - (a->example < b->example);
}

/* [N], for free(); or null. A label that is more likely wrong than right is not suggested, even if
 * no single other class is likelier. */
static suspect *rank_suspects(const study *s, const double *weights) {
    LOFT_SCOPE(ranking);
    suspect *all = allocate(s->N, sizeof *all);
    double *columns = allocate(2 * s->N, sizeof *columns);
    loft_tensor is_given = loft_one_hot(labels_of(&s->sets.data), s->K, LOFT_F32);
    loft_tensor other =
        loft_argmax(loft_sub(s->verdict.posterior, loft_mul_scalar(is_given, 2)), 1);
    loft_tensor both =
        loft_concat((loft_tensor[]){s->verdict.odds, loft_cast(other, LOFT_F64)}, 2, 0);
    if (all && columns && loft_read(both, LOFT_F64, columns, 2 * s->N) == LOFT_OK) {
        for (int64_t i = 0; i < s->N; i++)
            all[i] =
                (suspect){i, columns[i] < 0 ? (int64_t)columns[s->N + i] : s->sets.data.labels[i],
                          columns[i], 1 / (1 + exp(columns[i])), weights[i]};
        qsort(all, (size_t)s->N, sizeof *all, by_suspicion);
    }
    free(columns);
    return all;
}

static void write_suspects(FILE *file, const void *contents) {
    const findings *f = contents;
    const labelled_sets *sets = &f->study->sets;
    fputs("example,label,suggested,suspicion,weight\n", file);
    for (const suspect *each = f->suspects; each < f->suspects + sets->data.count; each++) {
        write_example_name(file, &sets->data, each->example);
        fputc(',', file);
        write_csv_label(file, class_name(sets->classes, sets->data.labels[each->example]));
        fputc(',', file);
        write_csv_label(file, class_name(sets->classes, each->suggested));
        fprintf(file, ",%.8g,%.6g\n", each->suspicion, each->weight);
    }
}

/* The set's inputs begin at the row `first`. */
static double accuracy_on(const study *s, loft_module model, const example_set *set,
                          int64_t first) {
    LOFT_SCOPE(scoring);
    if (set->count == 0)
        return NAN;
    return percent_right(predict_rows(model, &s->x, NULL, first, set->count), labels_of(set));
}

static double interval_of(const findings *f) {
    double accuracy = f->test_accuracy;
    return 1.96 * sqrt(accuracy * (100 - accuracy) / (double)f->study->sets.test.count);
}

/* What there is no set for is left out. */
static json_t *as_json(const findings *f) {
    const study *s = f->study;
    /* clang-format off */
    return json_pack("{s:s, s:s, s:I, s:I, s:I, s:I, s:o, s:o*, s:o*, s:o*, s:o}",
        "method", method_names[method_of(s)],
        "model", network_names[s->plan.network],
        "iterations", (json_int_t)s->plan.iterations,
        "seed", (json_int_t)s->settings->seed,
        "examples", (json_int_t)s->N,
        "suspects", (json_int_t)f->flagged,
        "expected_wrong", with_decimals(f->expected, 1),
        "accuracy", with_digits(f->test_accuracy, 6),
        "ci95", with_digits(interval_of(f), 6),
        "clean_accuracy", with_digits(f->clean_accuracy, 6),
        "train_accuracy", with_digits(f->fitted, 6));
    /* clang-format on */
}

static void print_findings(const findings *f, const json_t *result) {
    const study *s = f->study;
    const char *out = s->settings->job.out;
    report_memory(s->settings->memory, stdout);
    printf("%" PRId64 " of %" PRId64
           " labels are more likely wrong than right: see %s/report.html and "
           "%s/suspects.csv\n",
           f->flagged, s->N, out, out);
    if (s->sets.test.count > 0)
        printf("accuracy %.2f%% +- %.2f (95%% interval) on %" PRId64 " test examples; ",
               f->test_accuracy, interval_of(f), s->sets.test.count);
    if (s->M > 0)
        printf("%.2f%% of the clean set is predicted; ", f->clean_accuracy);
    printf("%.2f%% of the training labels are fitted\n", f->fitted);
    if (s->settings->json)
        write_json(stdout, result);
}

static void publish(const study *s, loft_module model, const double *weights, const progress *log) {
    suspect *suspects = rank_suspects(s, weights);
    findings f = {s, suspects, .log = log};
    for (int64_t i = 0; suspects && i < s->N; i++) {
        f.flagged += suspects[i].odds < 0;
        f.expected += suspects[i].suspicion;
    }
    f.fitted = accuracy_on(s, model, &s->sets.data, 0);
    f.clean_accuracy = accuracy_on(s, model, &s->sets.clean, s->N);
    f.test_accuracy = accuracy_on(s, model, &s->sets.test, s->N + s->M);
    const char *out = s->settings->job.out;
    json_t *result = as_json(&f);
    save_own_model(s, model);
    write_file(out, "suspects.csv", write_suspects, &f);
    write_file(out, "report.html", write_report, &f);
    write_file(out, "result.json", write_json, result);
    progress_save(log, out, method_names[method_of(s)]);
    if (!loft_error_status())
        print_findings(&f, result);
    json_decref(result);
    free(suspects);
}

static void examine(study *s, job *j) {
    loft_key key = loft_key_from((uint64_t)s->settings->seed);
    announce_data(s);
    s->labels =
        loft_concat((loft_tensor[]){labels_of(&s->sets.data), labels_of(&s->sets.clean)}, 2, 0);
    screen(s, loft_key_fold(key, 0));
    double *weights = allocate(s->N, sizeof *weights);
    if (!weights)
        return;
    announce_plan(s);
    loft_module model = train_model(s, loft_key_fold(key, 1), j, weights);
    if (job_is_done(j))
        publish(s, model, weights, &j->log);
    free(weights);
}

int run_own_data(const settings *given) {
    static job j;
    job_prepare(&j, given->job);
    loft_set_default_device(j.device);

    LOFT_SCOPE(program);
    study s = {given};
    reading r;
    reading_open(&r, given->sets.reading);
    read_study(&s, &r);
    job_claim(&j);
    reading_close(&r);
    if (!loft_error_status())
        examine(&s, &j);
    free_inputs(&s.x);
    json_decref(s.recipe.json);
    free_sets(&s.sets);
    return job_close(&j);
}

/* What a finished run makes of its scores: warnings, files and a summary. */
#include "attribute/attribute.h"
#include "common/json.h"
#include "common/model.h"
#include "loft/data.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#define LEAST_LDS 0.9
#define REMEDIES "Lower --lr or --logit-scale, raise --batch, or score only a last --window."

static void warn(const findings *f, const char *format, ...) __attribute__((format(printf, 2, 3)));

static void warn(const findings *f, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (json_array_append_new(f->warnings, json_vsprintf(format, arguments)) != 0)
        loft_fail(LOFT_ERROR_MEMORY, "cannot write", "a warning cannot be made into JSON");
    va_end(arguments);
}

static void review_run(findings *f) {
    const study *s = f->study;
    loft_attribution run = run_for(&(some_queries){s, .count = s->Q});
    loft_review review = loft_attribution_review(&run, scores_of(s));
    if (loft_error_status())
        return;
    f->smoothness = review.smoothness;
    if (review.is_chaotic)
        warn(f, "The training is chaotic, so the scores predict nothing. " REMEDIES);
    else if (review.smoothness < LOFT_LEAST_SMOOTHNESS)
        warn(f,
             "The training is not smooth, so the scores may predict badly: its smoothness is %.4f, "
             "below %g. " REMEDIES,
             review.smoothness, LOFT_LEAST_SMOOTHNESS);
    loft_read(review.saturated, LOFT_BOOL, f->saturated, s->Q);
    loft_tensor marks = loft_cast(review.saturated, LOFT_I64);
    double count = loft_item(loft_sum(marks));
    if (count > 0)
        warn(f,
             "The loss has saturated for %.0f of the queries, first for number %.0f: no change of "
             "the data moves it, so its scores predict nothing. Lower --logit-scale or --epochs.",
             count, loft_item(loft_argmax(marks, 0)) + 1);
}

static int by_size(const void *x, const void *y) {
    double a = *(const double *)x, b = *(const double *)y;
    return (a > b) - (a < b);
}

/* Of the least-squares line through 0, from a query's predicted changes to its actual ones. */
static double slope_of(const study *s, int64_t query) {
    double product = 0, square = 0;
    for (int64_t m = 0; m < s->settings->check; m++) {
        const double *predicted = s->changes + m * 2 * s->Q + query, *actual = predicted + s->Q;
        product += *predicted * *actual;
        square += *predicted * *predicted;
    }
    return product / square;
}

/* A query whose changes have no ranks is left out. */
static void judge_check(findings *f) {
    const study *s = f->study;
    double slopes[MOST_QUERIES], sum = 0;
    size_t count = 0;
    if (loft_read(loft_attribution_lds(changes_of(s)), LOFT_F64, f->lds, s->Q) != LOFT_OK)
        return;
    for (int64_t query = 0; query < s->Q; query++) {
        if (isnan(f->lds[query]))
            continue;
        sum += f->lds[query];
        f->worst_lds = fmin(f->worst_lds, f->lds[query]);
        slopes[count++] = slope_of(s, query);
    }
    if ((int64_t)count < s->Q)
        warn(f,
             "The retrainings gave no ranks for %" PRId64
             " of the queries, which the LDS leaves out.",
             s->Q - (int64_t)count);
    if (count == 0)
        return;
    qsort(slopes, count, sizeof *slopes, by_size);
    f->slope = (slopes[(count - 1) / 2] + slopes[count / 2]) / 2;
    f->mean_lds = sum / (double)count;
    if (f->mean_lds < LEAST_LDS)
        warn(f, "Retraining does not follow the scores closely: the LDS is %.3f. " REMEDIES,
             f->mean_lds);
}

static void write_name_and_label(FILE *file, const study *s, const example_set *set, int64_t i) {
    write_example_name(file, set, i);
    fputc(',', file);
    if (set == s->data || !s->sets.is_test_unlabelled)
        write_csv_label(file, class_name(s->sets.classes, set->labels[i]));
}

static void write_scores(FILE *file, const void *contents) {
    const study *s = contents;
    fputs("example,label", file);
    for (int64_t query = 0; query < s->Q; query++)
        fprintf(file, ",query %" PRId64, query + 1);
    for (int64_t i = 0; i < s->N; i++) {
        fputc('\n', file);
        write_name_and_label(file, s, s->data, i);
        for (int64_t query = 0; query < s->Q; query++)
            fprintf(file, ",%.6g", s->scores[query * s->N + i]);
    }
    fputc('\n', file);
}

static void write_queries(FILE *file, const void *contents) {
    const findings *f = contents;
    const study *s = f->study;
    fputs("number,query,label,predicted,loss,saturated,lds\n", file);
    for (int64_t query = 0; query < s->Q; query++) {
        fprintf(file, "%" PRId64 ",", query + 1);
        write_name_and_label(file, s, s->queries, query);
        fputc(',', file);
        write_csv_label(file, class_name(s->sets.classes, s->predictions[query]));
        fprintf(file, ",%.6g,%d,", s->losses[query], f->saturated[query]);
        if (!isnan(f->lds[query]))
            fprintf(file, "%.4f", f->lds[query]);
        fputc('\n', file);
    }
}

static void save_model(const study *s) {
    char seed[32];
    snprintf(seed, sizeof seed, "%" PRId64, s->settings->seed);
    number_text lr = describe_number(s->lr), scale = describe_number(s->settings->logit_scale);
    write_own_model(
        s->settings->job.out, "loft-attribute", s->steps,
        (own_model){s->trained, s->sets.classes, &s->recipe, side_to_load(s->settings->inputs)},
        (const char *[]){"model", network_names[s->settings->network], "seed", seed, "lr", lr.text,
                         "logit-scale", scale.text, NULL});
}

/* Without retrainings, the file of an earlier check would not match the other results. */
static void save_check(const study *s) {
    path file = path_in(s->settings->job.out, "check.npz");
    if (s->settings->check == 0) {
        remove(file.text);
        return;
    }
    loft_changes changes = changes_of(s);
    loft_params arrays = loft_params_from(
        (const char *[]){"dropped", "predicted", "actual"},
        (loft_tensor[]){dropped_examples(s), changes.predicted, changes.actual}, 3);
    if (!loft_error_status())
        loft_npz_save(file.text, arrays, NULL);
}

static void save_files(const findings *f, const json_t *result) {
    const study *s = f->study;
    const char *out = s->settings->job.out;
    loft_tensor scores = scores_of(s).scores;
    save_model(s);
    if (!loft_error_status())
        loft_npy_save(path_in(out, "scores.npy").text, scores);
    write_file(out, "scores.csv", write_scores, s);
    write_file(out, "queries.csv", write_queries, f);
    if (!loft_error_status())
        save_check(s);
    write_file(out, "report.html", write_report, f);
    write_file(out, "result.json", write_json, result);
}

static json_t *as_json(const findings *f) {
    const study *s = f->study;
    const settings *given = s->settings;
    /* clang-format off */
    return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:f, s:f, s:I, s:o, s:o?, s:I, s:I, s:o?, s:o?, "
                     "s:o?, s:O}",
        "model", network_names[given->network],
        "examples", (json_int_t)s->N,
        "queries", (json_int_t)s->Q,
        "epochs", (json_int_t)s->epochs,
        "steps", (json_int_t)s->steps,
        "window", (json_int_t)(given->window ? given->window : s->steps),
        "lr", s->lr,
        "logit_scale", given->logit_scale,
        "seed", (json_int_t)given->seed,
        "train_accuracy", with_digits(s->accuracy, 6),
        "smoothness", with_decimals(f->smoothness, 4),
        "retrainings", (json_int_t)given->check,
        "dropped", (json_int_t)(given->check ? dropped_count(s) : 0),
        "lds", with_decimals(f->mean_lds, 4),
        "worst_lds", with_decimals(f->worst_lds, 4),
        "slope", with_digits(f->slope, 4),
        "warnings", f->warnings);
    /* clang-format on */
}

static void print_findings(const findings *f, const json_t *result) {
    const study *s = f->study;
    const char *out = s->settings->job.out;
    for (size_t i = 0; i < json_array_size(f->warnings); i++)
        write_line(stderr, "warning: ", json_string_value(json_array_get(f->warnings, i)));
    report_memory(s->settings->memory, stdout);
    printf("%" PRId64 " examples scored for %" PRId64 " quer%s", s->N, s->Q,
           s->Q == 1 ? "y" : "ies");
    if (out)
        printf(": see %s/report.html and %s/scores.csv", out, out);
    if (!isnan(f->smoothness))
        printf("\nsmoothness %.4f", f->smoothness);
    if (!isnan(f->mean_lds))
        printf("\nLDS %.3f, over %" PRId64 " retrainings without %" PRId64 " of the examples",
               f->mean_lds, s->settings->check, dropped_count(s));
    putchar('\n');
    if (s->settings->json)
        write_json(stdout, result);
}

void publish(const study *s, const job *j) {
    LOFT_SCOPE(publishing);
    findings f = {
        s, NAN, .mean_lds = NAN, .worst_lds = NAN, .slope = NAN, .warnings = json_array()};
    for (int64_t query = 0; query < s->Q; query++)
        f.lds[query] = NAN;
    review_run(&f);
    if (s->settings->check > 0 && !loft_error_status())
        judge_check(&f);
    json_t *result = as_json(&f);
    if (j->writes)
        save_files(&f, result);
    if (!loft_error_status())
        print_findings(&f, result);
    json_decref(result);
    json_decref(f.warnings);
}

/* loft-sources: learns how much each source of text should count. A small byte-level Llama trains
 * on the weighted sources, and its loss on a clean text is differentiated through all that
 * training. */
#include "common/flags.h"
#include "common/launch.h"
#include "common/progress.h"
#include "sources/texts.h"

#include <inttypes.h>
#include <math.h>

enum {
    CONTEXT = 32,
    ROWS = 4, /* from each source, in each step */
    CLEAN_ROWS = 64,
    TEST_ROWS = 256,
    MOST_ITERATIONS = 1000
};

typedef struct settings {
    int64_t iterations, steps, runs, width;
    const char *out;
    loft_key key;
} settings;

/* One training of a new model. */
typedef struct run {
    const texts *texts;
    loft_tensor weights; /* [sources] */
    loft_key key;
} run;

/* [rows, CONTEXT + 1], from random places. */
static loft_tensor draw_rows(loft_tensor text, loft_key key, int64_t rows) {
    double places = (double)(loft_numel(text) - CONTEXT);
    loft_tensor starts =
        loft_cast(loft_uniform(key, LOFT_F64, LOFT_DIMS(rows, 1), 0, places), LOFT_I64);
    loft_tensor index = loft_flatten(loft_add(starts, loft_arange(CONTEXT + 1)), 0);
    return loft_reshape(loft_index_select(text, 0, index), LOFT_DIMS(rows, CONTEXT + 1));
}

/* [rows, CONTEXT]: how badly the model predicts each byte from those before it. */
static loft_tensor losses(loft_inner inner, loft_tensor rows) {
    loft_tensor inputs[] = {loft_slice(rows, 1, 0, CONTEXT, 1), LOFT_NONE,
                            loft_slice(rows, 1, 1, CONTEXT + 1, 1)};
    return loft_inner_forward_with(inner, inputs, 3, NULL);
}

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    const run *r = user;
    loft_key key = loft_key_fold(r->key, (uint64_t)index);
    int count = r->texts->count;
    loft_tensor rows[MOST_SOURCES];
    for (int i = 0; i < count; i++)
        rows[i] = draw_rows(r->texts->sources[i], loft_key_fold(key, (uint64_t)i), ROWS);
    loft_tensor each =
        loft_reshape(losses(inner, loft_concat(rows, count, 0)), LOFT_DIMS(count, -1));
    loft_tensor by_source = loft_mean_over(each, LOFT_DIMS(1), false);
    loft_inner_step(inner, loft_sum(loft_mul(r->weights, by_source)));
    return LOFT_NONE;
}

/* Its embeddings start with a spread of 1. The norm that follows would magnify each change of the
 * stock, small ones, and training would be too chaotic for its gradient to be of use. */
static loft_module new_model(int64_t width, loft_key key) {
    loft_module model = loft_model_llama(
        LOFT_OPTIONS(loft_language_options, .vocabulary = 256, .context = CONTEXT, .width = width,
                     .layers = 1, .heads = 2, .hidden = 2 * width, .untied_head = true));
    loft_module_init(model, key);
    loft_tensor table = loft_params_get(loft_module_params(model), "model.embed_tokens.weight");
    loft_assign(table, loft_div_scalar(table, 0.02));
    return model;
}

/* Trains a new model, and returns its loss on `rows` in bits for each byte. In second order it also
 * stores that loss's gradient. */
static double train_and_score(const settings *s, run r, loft_tensor rows, loft_inner_mode mode) {
    LOFT_SCOPE(scope);
    loft_module model = new_model(s->width, r.key);
    loft_optim adam = loft_adam(loft_module_params(model), 0.02);
    loft_optim_set(adam, NULL, "eps_root", 1e-5); /* which keeps the training smooth */
    loft_optim_set_schedule(adam, LOFT_OPTIONS(loft_schedule, .warmup_steps = s->steps / 10,
                                               .decay = LOFT_DECAY_COSINE, .period = s->steps));

    LOFT_INNER_WITH(inner, model, adam, .mode = mode, .start = LOFT_START_DETACHED);
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = &r,
                                          .steps = s->steps, .states = 128));
    loft_tensor loss = loft_mean(losses(inner, rows));
    if (mode == LOFT_SECOND_ORDER)
        loft_backward(loss);
    return loft_item(loss) / M_LN2;
}

/* The weights before each iteration, and after the last. */
typedef struct history {
    const texts *texts;
    int count;
    double iteration[MOST_ITERATIONS + 1], weights[MOST_SOURCES][MOST_ITERATIONS + 1];
} history;

static void remember(history *h, loft_tensor weights) {
    double now[MOST_SOURCES] = {0};
    loft_read(weights, LOFT_F64, now, h->texts->count);
    for (int i = 0; i < h->texts->count; i++)
        h->weights[i][h->count] = now[i];
    h->iteration[h->count] = h->count;
    h->count++;
}

static loft_tensor learn_weights(const settings *s, const texts *t, history *h) {
    loft_tensor logits = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(t->count), 0));
    loft_params learned = loft_params_from((const char *[]){"logits"}, &logits, 1);
    loft_optim adam = loft_adam(learned, 0.3);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    loft_optim_set_schedule(
        adam, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE, .period = s->iterations + 1));
    static progress log;
    progress_start(&log, s->iterations, false);
    for (int64_t i = 0; i < s->iterations && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        loft_key key = loft_key_fold(loft_key_fold(s->key, 1), (uint64_t)i);
        run r = {t, loft_softmax(logits, 0), loft_key_fold(key, 0)};
        remember(h, r.weights);
        loft_tensor clean = draw_rows(t->clean, loft_key_fold(key, 1), CLEAN_ROWS);
        progress_step(&log, train_and_score(s, r, clean, LOFT_SECOND_ORDER), 0);
        /* So that a training which turns chaotic counts no more than another. */
        loft_optim_step_from(adam, loft_params_clip_norm(loft_params_stored_grads(learned), 0.2));
    }
    loft_tensor weights = loft_detach(loft_softmax(logits, 0));
    remember(h, weights);
    return weights;
}

/* Every way to weigh is scored on the same rows, after trainings with the same new seeds. */
static void report(const settings *s, const char *name, const texts *t, loft_tensor weights) {
    loft_tensor rows = draw_rows(t->test, loft_key_fold(s->key, 2), TEST_ROWS);
    double sum = 0, least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < s->runs; i++) {
        run r = {t, weights, loft_key_fold(loft_key_fold(s->key, 3), (uint64_t)i)};
        double bits = train_and_score(s, r, rows, LOFT_ADAPT_ONLY);
        sum += bits;
        least = fmin(least, bits);
        most = fmax(most, bits);
    }
    if (!loft_error_status())
        printf("%-22s test loss %.3f bits a byte (%.3f to %.3f)\n", name, sum / (double)s->runs,
               least, most);
}

static void report_baselines(const settings *s, const texts *t) {
    loft_tensor equal = loft_full(LOFT_F32, LOFT_DIMS(t->count), 1.0 / t->count);
    report(s, "equal weights:", t, equal);
    if (t->corrupted >= 0) {
        loft_tensor bad = loft_scalar(LOFT_I64, t->corrupted);
        loft_tensor is_good = loft_cast(loft_not_equal(loft_arange(t->count), bad), LOFT_F32);
        report(s, "told which to drop:", t, loft_div(is_good, loft_sum(is_good)));
    }
    texts only_clean = *t;
    for (int i = 0; i < t->count; i++)
        only_clean.sources[i] = t->clean;
    report(s, "the clean text alone:", &only_clean, equal);
}

static void write_weights(FILE *file, const void *contents) {
    const history *h = contents;
    fputs("source,weight\n", file);
    for (int i = 0; i < h->texts->count; i++) {
        write_csv_path(file, h->texts->names[i]);
        fprintf(file, ",%.6g\n", h->weights[i][h->count - 1]);
    }
}

static void show_weights(const history *h, const char *folder) {
    chart picture = {"The weight of each source", "iteration", "weight"};
    for (int i = 0; i < h->texts->count && !loft_error_status(); i++) {
        char weight[32];
        snprintf(weight, sizeof weight, "weight %.3f: ", h->weights[i][h->count - 1]);
        write_line(stdout, weight, h->texts->names[i]);
        picture.lines[i] = (series){h->texts->labels[i], h->iteration, h->weights[i], h->count};
    }
    if (!folder)
        return;
    write_file(folder, "sources.csv", write_weights, h);
    write_file(folder, "sources.svg", write_chart, &picture);
}

/* Returns the number of files, which move to the front of argv. */
static int read_settings(settings *s, int argc, char **argv) {
    int64_t seed = 1, threads = 0, iterations = -1, steps = -1;
    bool quick = false;
    const char *out = NULL;
    const flag flags[] = {
        {"--out", "DIR", "gets the weights and their picture, in place of earlier ones",
         .text = &out},
        {"--quick", NULL, "a small run, to see that it works", .on = &quick},
        {"--iterations", "N", "outer steps", .whole = &iterations, .most = MOST_ITERATIONS},
        {"--steps", "N", "steps of each training", .whole = &steps, .least = 1, .most = 1e9},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &seed, .most = 0x1p63},
        {"--threads", "N", "default: one for each core", .whole = &threads, .least = 1,
         .most = LOFT_MAX_THREADS},
        {0}};
    int files = read_flags(&(command){"loft-sources", "[CLEAN SOURCE SOURCE...]",
                                      "Learns weights for sources of text, from a clean text. "
                                      "Without files it writes texts of its own.",
                                      flags},
                           argc, argv);
    if (files > 0 && (files < 3 || files > MOST_SOURCES + 1))
        refuse_usage("give a clean text and 2 to %d sources, or no files", MOST_SOURCES);
    refuse_ranks();
    *s = quick ? (settings){2, 40, 1, 16} : (settings){20, 120, 5, 48};
    s->iterations = iterations < 0 ? s->iterations : iterations;
    s->steps = steps < 0 ? s->steps : steps;
    s->out = out;
    s->key = loft_key_from((uint64_t)seed);
    print_errors_plainly();
    loft_set_threads((int)threads);
    return files;
}

int main(int argc, char **argv) {
    guard_standard_streams();
    settings s;
    int files = read_settings(&s, argc, argv);
    prepare_folder(s.out);
    LOFT_SCOPE(program);
    texts t = files ? read_texts(argv, files, CONTEXT + 1) : make_texts(loft_key_fold(s.key, 0));
    report_baselines(&s, &t);
    history h = {&t};
    report(&s, "learned weights:", &t, learn_weights(&s, &t, &h));
    show_weights(&h, s.out);
    return exit_status();
}

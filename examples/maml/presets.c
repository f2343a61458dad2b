/* The published settings, and the flags that change them. */
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST = 1000 * 1000
};

/* clang-format off */
static const settings presets[] = {
    /* ways, shots, queries, tasks, inner steps, test steps, iterations, inner rate */
    {"sine",               SINE,             1, 10, 10, 25, 1, 10, 70000, 0.01},
    {"omniglot-5w1s",      OMNIGLOT,         5,  1,  1, 32, 1,  3, 60000, 0.4},
    {"omniglot-5w5s",      OMNIGLOT,         5,  5,  5, 32, 1,  3, 60000, 0.4},
    {"omniglot-20w1s",     OMNIGLOT,        20,  1,  1, 16, 5,  5, 60000, 0.1},
    {"omniglot-20w5s",     OMNIGLOT,        20,  5,  5, 16, 5,  5, 60000, 0.1},
    {"omniglot-higher",    OMNIGLOT_POOLED,  5,  5, 15, 32, 5,  5,  3700, 0.1},
    {"mini-imagenet-5w1s", MINI_IMAGENET,    5,  1, 15,  4, 5, 10, 60000, 0.01},
    {"mini-imagenet-5w5s", MINI_IMAGENET,    5,  5, 15,  2, 5, 10, 60000, 0.01},
};
/* clang-format on */

enum {
    PRESETS = sizeof presets / sizeof *presets
};

const char *const algorithm_names[] = {"maml",   "fomaml",  "anil",  "meta-sgd",
                                       "maml++", "reptile", "imaml", NULL};
static const char *const bn_names[] = {"batch", "support", "running", NULL};

/* Where an algorithm's paper differs from MAML's. Reptile's trains on ten examples of each class;
 * on a preset's few, it learns faster at ten times that paper's rate. */
static void apply_algorithm(settings *s) {
    bool is_omniglot = s->family == OMNIGLOT || s->family == OMNIGLOT_POOLED;
    s->outer_lr = s->algorithm == REPTILE ? 1 : 1e-3;
    if (s->algorithm == META_SGD) {
        s->inner_steps = s->test_steps = 1;
    } else if (s->algorithm == MAML_PLUS_PLUS) {
        s->inner_steps = s->test_steps = 5;
        s->inner_lr = is_omniglot ? 0.1 : s->inner_lr;
        s->tasks = is_omniglot ? 8 : s->tasks;
    } else if (s->algorithm == REPTILE) {
        s->inner_steps = 5;
        s->test_steps = is_omniglot ? 10 : 50;
        s->inner_lr = s->family == MINI_IMAGENET ? 1e-3 : 0.01;
        s->tasks = 5;
    } else if (s->algorithm == IMAML) {
        s->inner_steps = s->test_steps = 10;
        s->inner_lr = is_omniglot ? 0.2 : s->inner_lr;
        s->tasks = is_omniglot ? 8 : s->tasks;
    }
}

static void apply_flags(settings *s, int *preset, int argc, char **argv) {
    const char *names[PRESETS + 1] = {0};
    for (int i = 0; i < PRESETS; i++)
        names[i] = presets[i].preset;
    const flag flags[] = {
        {"--preset", "NAME", "the experiment; default sine", .choice = preset, .choices = names},
        {"--algorithm", "NAME", "default maml", .choice = &s->algorithm,
         .choices = algorithm_names},
        {"--bn", "MODE", "whose statistics batch norm gives the queries; default: their batch's",
         .choice = &s->bn, .choices = bn_names},
        {"--data", "PATH",
         "class folders or CSV lists, loose or in a zip or tar.gz; can be repeated",
         .texts = &s->data},
        {"--test-data", "PATH",
         "the same, to test on; default: the test or val part of --data,\nor else some of its "
         "classes",
         .texts = &s->test_data},
        {"--load", "MODEL",
         "a model.safetensors to test, with the settings it was trained with;\ngive --iterations "
         "to train it further",
         .text = &s->load},
        {"--support", "DIR", "adapts that model to these images, in a folder for each class...",
         .text = &s->support},
        {"--query", "DIR", "...and prints the class of each of these, as CSV", .text = &s->query},
        {"--iterations", "N", "outer steps", .whole = &s->iterations, .most = 1e12},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &s->seed, .most = 0x1p63},
        {"--lanes", "N", "tasks that run as one; default on a GPU: a whole batch",
         .whole = &s->lanes, .least = 1, .most = MOST_LANES},
        JOB_FLAGS(&s->job, "model.safetensors, metrics.csv and pictures"),
        {"--json", NULL, "ends the output with the result as JSON", .on = &s->json},
        {"--memory", NULL, "prints the memory report", .on = &s->memory},
        {"--ways", "N", "classes in a task", .whole = &s->ways, .least = 1, .most = MOST},
        {"--shots", "N", "support examples of each class", .whole = &s->shots, .least = 1,
         .most = MOST},
        {"--queries", "N", "query examples of each class", .whole = &s->queries, .least = 1,
         .most = MOST},
        {"--tasks", "N", "tasks in a batch", .whole = &s->tasks, .least = 1, .most = MOST},
        {"--inner-steps", "N", "steps on the support set in training", .whole = &s->inner_steps,
         .most = MOST},
        {"--test-steps", "N", "and in testing", .whole = &s->test_steps, .most = MOST},
        {"--inner-lr", "X", "the rate of those steps", .number = &s->inner_lr, .most = MOST},
        {"--outer-lr", "X", "Adam's rate, by default 0.001; or reptile's first step, 1",
         .number = &s->outer_lr, .most = MOST},
        {"--test-tasks", "N", "default 1000", .whole = &s->test_tasks, .least = 2, .most = MOST},
        {0}};
    read_flags(&(command){"loft-maml", NULL,
                          "Meta-trains a model, and tests it on unseen tasks. The preset and the "
                          "algorithm\ngive the defaults.",
                          flags},
               argc, argv);
}

const char *const setting_names[SETTINGS] = {
    "--preset",  "--algorithm",   "--bn",         "--seed",     "--ways",  "--shots",
    "--queries", "--inner-steps", "--test-steps", "--inner-lr", "--tasks", "--outer-lr"};

/* With no more digits than it takes to read the same number back. */
static void describe_number(char *text, size_t size, double number) {
    for (int digits = 6; digits <= 17 && (digits == 6 || strtod(text, NULL) != number); digits++)
        snprintf(text, size, "%.*g", digits, number);
}

setting_texts describe_settings(const settings *s) {
    setting_texts texts;
    const size_t size = sizeof texts.of[0];
    const char *words[] = {s->preset, algorithm_names[s->algorithm], bn_names[s->bn]};
    int64_t wholes[] = {s->seed, s->ways, s->shots, s->queries, s->inner_steps, s->test_steps};
    int next = 0;
    for (int i = 0; i < 3; i++)
        snprintf(texts.of[next++], size, "%s", words[i]);
    for (int i = 0; i < 6; i++)
        snprintf(texts.of[next++], size, "%" PRId64, wholes[i]);
    describe_number(texts.of[next++], size, s->inner_lr);
    snprintf(texts.of[next++], size, "%" PRId64, s->tasks);
    describe_number(texts.of[next], size, s->outer_lr);
    return texts;
}

/* The first `count` of a model's settings, as if they were flags. */
static void apply_stored(settings *s, int *preset, setting_texts *stored, int count) {
    char *words[2 * MODEL_SETTINGS + 1] = {0};
    int length = 1;
    for (int i = 0; i < count; i++) {
        if (*stored->of[i]) {
            words[length++] = (char *)setting_names[i];
            words[length++] = stored->of[i];
        }
    }
    apply_flags(s, preset, length, words);
}

static void check_settings(const settings *s) {
    bool has_data = s->data.count > 0 || s->test_data.count > 0;
    if ((s->support || s->query) && !(s->support && s->query && s->load))
        refuse_usage("to predict, it needs all of --load, --support and --query");
    if (s->support && (has_data || s->job.out || s->iterations > 0))
        refuse_usage("--support only prints predictions: leave out --data, --iterations and --out");
    if (s->family == SINE && (has_data || s->support || s->ways != 1 || s->bn))
        refuse_usage(
            "the sine preset has no data, ways or batch norm: choose another with --preset");
    if (s->family != SINE && s->data.count == 0 && !s->support && (!has_data || s->iterations > 0))
        refuse_usage("%s needs --data: %s", s->preset,
                     s->family == MINI_IMAGENET
                         ? "a folder or archive with a folder for each class, or with CSV lists"
                         : "images_background.zip and images_evaluation.zip, which "
                           "scripts/get-omniglot downloads");
}

/* Each of these overrides those before it: the preset, the algorithm, the model, the flags. The
 * flags are read first too, since they name the others. */
settings read_settings(int argc, char **argv) {
    enum {
        GENERAL_SETTINGS = 4 /* those that hold under another preset or algorithm */
    };
    int preset = 0;
    settings asked = {0}, trained = {0};
    apply_flags(&asked, &preset, argc, argv);
    setting_texts stored = asked.load ? read_model_settings(asked.load) : (setting_texts){0};
    apply_stored(&trained, &preset, &stored, GENERAL_SETTINGS);
    int trained_preset = preset;
    asked.algorithm = trained.algorithm;
    apply_flags(&asked, &preset, argc, argv);

    settings s = presets[preset];
    s.algorithm = asked.algorithm;
    apply_algorithm(&s);
    s.iterations = asked.load ? 0 : s.iterations;
    s.test_tasks = 1000;
    s.seed = 1;
    s.job = DEFAULT_JOB;
    bool is_as_trained = preset == trained_preset && asked.algorithm == trained.algorithm;
    apply_stored(&s, &preset, &stored, is_as_trained ? MODEL_SETTINGS : GENERAL_SETTINGS);
    /* The user's queries can be few or alike, and one's class should not depend on the others. */
    s.bn = asked.support && s.bn == LOFT_QUERY_NORM_BATCH && s.family != SINE
               ? LOFT_QUERY_NORM_SUPPORT
               : s.bn;
    apply_flags(&s, &preset, argc, argv);
    if (!loft_error_status())
        check_settings(&s);
    return s;
}

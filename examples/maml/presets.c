/* The published settings, and the flags that change them. */
#include "maml/maml.h"

#include <inttypes.h>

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

/* Where an algorithm's paper differs from MAML's. */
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
        s->test_steps = 50;
        s->inner_lr = s->family == SINE ? 0.01 : 1e-3;
        s->tasks = 5;
    } else if (s->algorithm == IMAML) {
        s->inner_steps = s->test_steps = 16;
        s->inner_lr = is_omniglot ? 0.1 : s->inner_lr;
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
        {"--data", "PATH", "a folder or zip archive of class folders; can be repeated",
         .texts = &s->data},
        {"--test-data", "PATH", "the same, to test on; default: some classes of --data",
         .texts = &s->test_data},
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

/* The flags are read twice: to find the preset and the algorithm, and to change their settings. */
settings read_settings(int argc, char **argv) {
    int preset = 0;
    settings asked = {0};
    apply_flags(&asked, &preset, argc, argv);
    settings s = presets[preset];
    s.algorithm = asked.algorithm;
    apply_algorithm(&s);
    s.test_tasks = 1000;
    s.seed = 1;
    s.job = DEFAULT_JOB;
    apply_flags(&s, &preset, argc, argv);
    if (s.family == SINE && (s.data.count > 0 || s.test_data.count > 0 || s.ways != 1 || s.bn))
        refuse_usage(
            "the sine preset has no data, ways or batch norm: choose another with --preset");
    if (s.family != SINE && s.data.count == 0)
        refuse_usage("%s needs --data: %s", s.preset,
                     s.family == MINI_IMAGENET
                         ? "a folder or zip archive with a folder for each class"
                         : "images_background.zip and images_evaluation.zip, from "
                           "github.com/brendenlake/omniglot");
    return s;
}

void list_settings(const settings *s, job *j) {
    job_setting(j, "program", "loft-maml");
    job_setting(j, "--preset", "%s", s->preset);
    job_setting(j, "--algorithm", "%s", algorithm_names[s->algorithm]);
    job_setting(j, "--bn", "%s", s->bn ? bn_names[s->bn] : "");
    if (s->algorithm == MAML_PLUS_PLUS || s->algorithm == REPTILE) /* they have schedules */
        job_setting(j, "--iterations", "%" PRId64, s->iterations);
    job_setting(j, "--seed", "%" PRId64, s->seed);
    job_setting(j, "--ways", "%" PRId64, s->ways);
    job_setting(j, "--shots", "%" PRId64, s->shots);
    job_setting(j, "--queries", "%" PRId64, s->queries);
    job_setting(j, "--tasks", "%" PRId64, s->tasks);
    job_setting(j, "--inner-steps", "%" PRId64, s->inner_steps);
    job_setting(j, "--inner-lr", "%.15g", s->inner_lr);
    job_setting(j, "--outer-lr", "%.15g", s->outer_lr);
}

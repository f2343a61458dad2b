/* The published settings, and the flags that change them. */
#include "maml/maml.h"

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
    [PHOTOS_PRESET] =
    {"photos",             PHOTOS,           5,  1,  5,  4, 5, 10,  1000, 0.05},
};
/* clang-format on */

enum {
    PRESETS = sizeof presets / sizeof *presets
};

const char *const algorithm_names[] = {"maml",   "fomaml",  "anil",  "meta-sgd",
                                       "maml++", "reptile", "imaml", NULL};
const char *const bn_names[] = {"batch", "support", "running", NULL};
const char *const network_names[] = {"conv4",   "conv4-strided", "conv3",
                                     "resnet8", "resnet12",      NULL};

settings family_defaults(family which) {
    static const settings defaults[] = {
        [OMNIGLOT] = {.size = 28, .channels = 1, .network = CONV4_STRIDED},
        [OMNIGLOT_POOLED] = {.size = 28, .channels = 1, .network = CONV3},
        [MINI_IMAGENET] = {.size = 84, .channels = 3, .network = CONV4},
        [PHOTOS] = {.size = 32, .channels = 3, .network = CONV4}};
    return defaults[which];
}

/* Where an algorithm's paper differs from MAML's. Reptile's trains on ten examples of each class;
 * on a preset's few, it learns faster at ten times that paper's rate. */
static void apply_algorithm(settings *s) {
    bool is_omniglot = s->family == OMNIGLOT || s->family == OMNIGLOT_POOLED;
    s->outer_lr = s->algorithm == REPTILE ? 1 : 1e-3;
    if (s->algorithm == META_SGD) {
        s->inner_steps = 1;
        s->test_steps = 1;
    } else if (s->algorithm == MAML_PLUS_PLUS) {
        s->inner_steps = 5;
        s->test_steps = 5;
        s->inner_lr = is_omniglot ? 0.1 : s->inner_lr;
        s->tasks = is_omniglot ? 8 : s->tasks;
    } else if (s->algorithm == REPTILE) {
        s->inner_steps = 5;
        s->test_steps = is_omniglot ? 10 : 50;
        s->inner_lr = has_photos(s) ? 1e-3 : 0.01;
        s->tasks = 5;
    } else if (s->algorithm == IMAML) {
        s->inner_steps = 10;
        s->test_steps = 10;
        s->inner_lr = is_omniglot ? 0.2 : s->inner_lr;
        s->tasks = is_omniglot ? 8 : s->tasks;
        s->proximity = 0.4; /* the paper's 2 keeps these networks from fitting a mean loss */
        s->damping = 10;    /* for the curvature near zero that a few steps leave */
    }
}

settings default_settings(int preset, int algorithm_number) {
    settings s = presets[preset];
    s.algorithm = algorithm_number;
    s.size = family_defaults(s.family).size;
    s.channels = family_defaults(s.family).channels;
    s.network = family_defaults(s.family).network;
    apply_algorithm(&s);
    s.test_tasks = 1000;
    s.seed = 1;
    s.job = DEFAULT_JOB;
    return s;
}

void apply_flags(settings *s, int *preset, const char *source, int argc, char **argv) {
    const char *names[PRESETS + 1] = {0};
    for (int i = 0; i < PRESETS; i++)
        names[i] = presets[i].preset;
    const flag flags[] = {
        {"--preset", "NAME", "the experiment; default sine, or with --data photos",
         .choice = preset, .choices = names},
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
        {"--size", "N", "pixels a side, to resize to; default 32 for photos", .whole = &s->size,
         .least = 4, .most = 1024},
        {"--channels", "N", "1 for grey, or 3 for colour", .whole = &s->channels, .least = 1,
         .most = 3},
        {"--model", "NAME", "the network; default conv4 for photos", .choice = &s->network,
         .choices = network_names},
        READING_FLAGS(&s->reading, "bad images, and classes that are too small"),
        {"--load", "MODEL",
         "a model.safetensors to test, with the settings it was trained with;\ngive --iterations "
         "to train it further",
         .text = &s->load},
        {"--support", "DIR", "adapts that model to these images, in a folder for each class...",
         .texts = &s->support},
        {"--query", "DIR", "...and prints the class of each of these, as CSV", .texts = &s->query},
        {"--iterations", "N", "outer steps", .whole = &s->iterations, .most = 1e12},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &s->seed, .most = 0x1p63},
        {"--lanes", "N", "tasks that run as one; default on a GPU: a whole batch",
         .whole = &s->lanes, .least = 1, .most = MOST_LANES},
        JOB_FLAGS(&s->job, "model.safetensors, result.json, metrics.csv and pictures"),
        {"--json", NULL, "ends the output with the result as JSON; predictions are then JSON alone",
         .on = &s->json},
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
        {"--proximity", "X", "imaml's pull toward the initial weights; default 0.4",
         .number = &s->proximity, .least = 1e-6, .most = MOST},
        {"--damping", "X", "of imaml's linear system; default 10", .number = &s->damping,
         .most = MOST},
        {"--test-tasks", "N", "default 1000", .whole = &s->test_tasks, .least = 2, .most = MOST},
        {0}};
    read_flags(&(command){source, NULL,
                          "Meta-trains a model, and tests it on unseen tasks. The preset and the "
                          "algorithm\ngive the defaults.",
                          flags},
               argc, argv);
}

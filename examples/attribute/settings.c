#include "attribute/attribute.h"
#include "common/fashion.h"

static const char *const preset_names[] = {"fashion", NULL};
const char *const network_names[] = {"linear", "mlp", "conv", NULL};

static void apply_preset(settings *s) {
    if (s->sets.test || s->sets.label || s->inputs.encoder || s->inputs.size)
        refuse_usage("a preset has its own data and queries: leave out --preset to use yours");
    s->sets.data = s->sets.data ? s->sets.data : FASHION_FOLDER;
    s->queries = s->queries ? s->queries : 10;
    s->epochs = s->epochs ? s->epochs : 10;
    s->lr = s->lr > 0 ? s->lr : 0.05;
}

static void check_settings(const settings *s) {
    if (!s->sets.data)
        refuse_usage("it needs --data with your own examples, or --preset fashion");
    if (!s->job.out && s->preset < 0)
        refuse_usage("it needs --out, a folder for the scores and the report");
    if (s->check == 1)
        refuse_usage("--check needs at least 2 retrainings to compare, and about 20 to judge by");
    if (s->network == CONV && s->inputs.encoder)
        refuse_usage("--model conv needs images, and no --encoder");
}

settings read_settings(int argc, char **argv) {
    settings s = {
        .preset = -1, MLP, .job = DEFAULT_JOB, .seed = 1, .logit_scale = 0.25, .drop = 0.01};
    const flag flags[] = {
        {"--data", "PATH", "the training examples: " KINDS_OF_DATA, .text = &s.sets.data},
        {"--query", "PATH", "the examples to explain; default: the test split of --data",
         .text = &s.sets.test},
        {"--queries", "N", "takes only the first N of them", .whole = &s.queries, .least = 1,
         .most = MOST_QUERIES},
        {"--predicted", NULL,
         "explains the class that the model gives each query, and not its\nlabel; the default if "
         "the queries have none",
         .on = &s.explains_predictions},
        LABEL_FLAGS(&s.sets),
        {"--allow-mismatch", NULL, "goes on if a query has a label that the data lacks",
         .on = &s.sets.allows_mismatch},
        {"--check", "N", "retrains N times without some examples, to test the scores",
         .whole = &s.check, .most = MOST_RETRAININGS},
        {"--drop", "X", "the share of the examples that each retraining drops; default 0.01",
         .number = &s.drop, .least = 1e-9, .most = 0.9},
        {"--model", "NAME", "default mlp", .choice = &s.network, .choices = network_names},
        INPUT_FLAGS(&s.inputs),
        {"--epochs", "N", "default: as suits the data", .whole = &s.epochs, .least = 1,
         .most = 1e6},
        {"--batch", "N", "the most examples in a step; default 100", .whole = &s.batch, .least = 1,
         .most = 1e9},
        {"--lr", "X", "the first step's rate; default: the highest that trains smoothly",
         .number = &s.lr, .least = 1e-12, .most = 1e6},
        {"--logit-scale", "X", "multiplies the model's outputs; default 0.25",
         .number = &s.logit_scale, .least = 1e-6, .most = 1e6},
        {"--window", "N", "scores the examples' part in only the last N steps", .whole = &s.window,
         .least = 1, .most = 2e9},
        {"--budget", "MIB", "the memory to score in; default 128, or more for a large model",
         .whole = &s.budget, .least = 1, .most = 1e9},
        {"--preset", "NAME",
         "2,000 images of Fashion-MNIST, and 10 queries. --data is then its\nIDX files; default: "
         "Debian's dataset-fashion-mnist",
         .choice = &s.preset, .choices = preset_names},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &s.seed, .most = 0x1p63},
        JOB_FLAGS(&s.job, "scores.csv, scores.npy, report.html and the model"),
        {"--json", NULL, "ends the output with the result as JSON", .on = &s.json},
        {"--memory", NULL, "prints the memory report", .on = &s.memory},
        {0}};
    read_flags(
        &(command){"loft-attribute", NULL,
                   "Trains a classifier, and finds the examples that helped and hurt it most "
                   "on each query:\n  loft-attribute --data PATH --query PATH --out DIR "
                   "--check 20",
                   flags},
        argc, argv);
    if (s.preset >= 0)
        apply_preset(&s);
    check_settings(&s);
    return s;
}

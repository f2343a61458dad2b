#include "reweight/settings.h"

const char *const preset_names[] = {"imbalance", "noise", NULL};
const char *const method_names[] = {"plain",   "random",  "ren", "weight-net",
                                    "encoder", "correct", NULL};
const char *const network_names[] = {"linear", "mlp", "conv", "resnet8", NULL};

/* Of those that shape the training on a user's own data. */
static bool has_own_flags(const settings *s) {
    return s->sets.clean || s->sets.test || s->inputs.encoder || s->network >= 0 ||
           s->inputs.size || s->folds || s->sets.allows_mismatch;
}

static void check_preset(const settings *s) {
    const reading_settings *r = &s->sets.reading;
    if (has_own_flags(s) || s->load || s->query || s->method == CORRECT || s->sets.label ||
        r->encoding || r->skips_bad || r->exact_labels)
        refuse_usage("a preset has its own data and model: leave out --preset to use yours");
}

static void check_prediction(const settings *s) {
    if (!s->load || !s->query)
        refuse_usage("to predict, it needs both --load and --query");
    if (has_own_flags(s) || s->sets.data || s->job.out || s->method >= 0 || s->iterations >= 0 ||
        s->lr >= 0)
        refuse_usage(
            "--load only prints predictions: leave out --data, --out and the training's flags");
}

static void check_own_data(const settings *s) {
    if (!s->sets.data)
        refuse_usage("it needs --data with your own examples, or --preset imbalance or noise");
    if (!s->job.out)
        refuse_usage("it needs --out, a folder for suspects.csv, the report and the model");
    if (s->method == ENCODER)
        refuse_usage("--method encoder is for the presets: for a pretrained one, give --encoder");
    if ((s->method == REN || s->method == WEIGHT_NET) && !s->sets.clean)
        refuse_usage("--method %s needs --clean", method_names[s->method]);
    if (s->iterations == 0)
        refuse_usage("--iterations must be at least 1 for your own data");
}

settings read_settings(int argc, char **argv) {
    settings s = {.preset = -1,
                  .method = -1,
                  .network = -1,
                  .iterations = -1,
                  .seed = 1,
                  .lr = -1,
                  .job = DEFAULT_JOB};
    const flag flags[] = {
        {"--data", "PATH", "the examples to check: " KINDS_OF_DATA, .text = &s.sets.data},
        {"--clean", "PATH", "a few other examples, whose labels are right", .text = &s.sets.clean},
        {"--test-data", "PATH", "to score the model on; default: the test split of --data",
         .text = &s.sets.test},
        LABEL_FLAGS(&s.sets),
        {"--allow-mismatch", NULL, "goes on if the sets differ in their labels, or share examples",
         .on = &s.sets.allows_mismatch},
        {"--model", "NAME", "default: as suits the data", .choice = &s.network,
         .choices = network_names},
        INPUT_FLAGS(&s.inputs),
        {"--folds", "N", "of the cross-validation; default 4 for images, 5 for features",
         .whole = &s.folds, .least = 2, .most = 100},
        {"--method", "NAME", "how the model is trained; default correct, or for a preset ren",
         .choice = &s.method, .choices = method_names},
        {"--iterations", "N", "default: as suits the data; 2000 for imbalance, 3000 for noise",
         .whole = &s.iterations, .most = 1e12},
        {"--lr", "X", "the model's rate; default: as suits it; 0.001 for imbalance,\n0.1 for noise",
         .number = &s.lr, .most = 1e6},
        {"--load", "MODEL", "a model.safetensors that was trained on your data...",
         .text = &s.load},
        {"--query", "PATH", "...prints the class of each of these examples, as CSV",
         .text = &s.query},
        {"--preset", "NAME",
         "an experiment on Fashion-MNIST: a rare class, or 40% wrong labels.\n--data is then its "
         "IDX "
         "files; default: Debian's dataset-fashion-mnist",
         .choice = &s.preset, .choices = preset_names},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &s.seed, .most = 0x1p63},
        JOB_FLAGS(&s.job, "suspects.csv, report.html, the model and its metrics"),
        {"--json", NULL, "ends the output with the result as JSON; predictions are then JSON alone",
         .on = &s.json},
        {"--memory", NULL, "prints the memory report", .on = &s.memory},
        {0}};
    read_flags(&(command){"loft-reweight", NULL,
                          "Ranks the examples whose labels are likely wrong, and trains a model in "
                          "spite of them:\n  loft-reweight --data PATH --clean PATH --out DIR",
                          flags},
               argc, argv);
    if (s.preset >= 0)
        check_preset(&s);
    else if (s.load || s.query)
        check_prediction(&s);
    else
        check_own_data(&s);
    return s;
}

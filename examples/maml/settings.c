/* How the preset, a loaded model and the flags combine into a run's settings. */
#include "maml/maml.h"

/* How many of a model's settings, in the order of setting_names, still hold under another preset
 * and under another algorithm. */
enum {
    FOR_ANY_PRESET = 4,
    FOR_ANY_ALGORITHM = 10
};

/* The first `count` of a model's settings, as if they were flags. A refusal names the file. */
static void apply_stored(settings *s, int *preset, const char *file, setting_texts *stored,
                         int count) {
    char *words[2 * SETTINGS + 1] = {0};
    int length = 1;
    for (int i = 0; i < count; i++) {
        if (*stored->of[i]) {
            words[length++] = (char *)setting_names[i];
            words[length++] = stored->of[i];
        }
    }
    apply_flags(s, preset, file, length, words);
}

/* `asked` has the flags alone, and a number that was not given is 0 or, if it can be 0, -1. */
static void check_prediction(const settings *s, const settings *asked) {
    if (!(s->support.count && s->query.count && s->load))
        refuse_usage("to predict, it needs all of --load, --support and --query");
    if (s->data.count || s->test_data.count || s->job.out || s->iterations > 0)
        refuse_usage("--support only prints predictions: leave out --data, --iterations and --out");
    if (asked->ways || asked->shots || asked->queries || asked->tasks || asked->test_tasks ||
        asked->outer_lr >= 0)
        refuse_usage("--support and --query are the task: leave out --ways, --shots, --queries, "
                     "--tasks, --test-tasks and --outer-lr");
}

static void check_network(const settings *s) {
    static const int smallest_sides[] = {[CONV4] = 16, [CONV3] = 22, [RESNET12] = 16};
    if (s->channels == 2)
        refuse_usage("--channels is 1 or 3");
    if (s->size < smallest_sides[s->network])
        refuse_usage("--model %s needs a --size of at least %d", network_names[s->network],
                     smallest_sides[s->network]);
}

static void check_settings(const settings *s, const settings *asked) {
    bool has_data = s->data.count > 0 || s->test_data.count > 0;
    bool predicts = s->support.count > 0 || s->query.count > 0;
    if (predicts)
        check_prediction(s, asked);
    if (s->algorithm != IMAML && (asked->proximity > 0 || asked->damping >= 0))
        refuse_usage("--proximity and --damping are for --algorithm imaml");
    if (s->load && learns_rates(s) && asked->inner_lr >= 0)
        refuse_usage("a model of %s has learned its rates: leave out --inner-lr",
                     algorithm_names[s->algorithm]);
    if (s->family == SINE &&
        (has_data || predicts || s->ways != 1 || s->bn || s->size || s->channels || s->network))
        refuse_usage(
            "the sine preset has no data, ways or batch norm: choose another with --preset");
    if (s->family != SINE)
        check_network(s);
    if (s->family != SINE && s->data.count == 0 && !predicts && (!has_data || s->iterations > 0))
        refuse_usage("%s needs --data: %s", s->preset,
                     has_photos(s)
                         ? "a folder or archive with a folder for each class, or with CSV lists"
                         : "images_background.zip and images_evaluation.zip, which "
                           "scripts/get-omniglot downloads");
}

/* Each of these overrides those before it: the preset, the algorithm, the model, the flags. The
 * flags are read first too, since they name the others. */
settings read_settings(int argc, char **argv) {
    const char *program = "loft-maml";
    int preset = -1;
    settings asked = {.inner_lr = -1, .outer_lr = -1, .damping = -1}, trained = {0};
    apply_flags(&asked, &preset, program, argc, argv);
    if (preset < 0)
        preset = asked.data.count || asked.test_data.count ? PHOTOS_PRESET : SINE_PRESET;
    model_facts model = asked.load ? read_model_facts(asked.load) : (model_facts){0};
    apply_stored(&trained, &preset, asked.load, &model.settings, FOR_ANY_PRESET);
    int trained_preset = preset;
    asked.algorithm = trained.algorithm;
    apply_flags(&asked, &preset, program, argc, argv);

    settings s = default_settings(preset, asked.algorithm);
    s.iterations = asked.load ? 0 : s.iterations;
    s.loaded_iterations = model.iterations;
    int holding = SETTINGS;
    if (preset != trained_preset)
        holding = FOR_ANY_PRESET;
    else if (asked.algorithm != trained.algorithm)
        holding = FOR_ANY_ALGORITHM;
    apply_stored(&s, &preset, asked.load, &model.settings, holding);
    /* The user's queries can be few or alike, and one's class should not depend on the others. */
    if (asked.support.count && s.bn == LOFT_QUERY_NORM_BATCH && s.family != SINE)
        s.bn = LOFT_QUERY_NORM_SUPPORT;
    apply_flags(&s, &preset, program, argc, argv);
    s.fits_ways = s.family == PHOTOS && !asked.ways && !asked.load;
    s.fits_queries = s.family == PHOTOS && !asked.queries && !asked.load;
    if (!loft_error_status())
        check_settings(&s, &asked);
    return s;
}

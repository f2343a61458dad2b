/* model.safetensors: the meta-learner's state, with the settings as metadata. */
#include "common/output.h"
#include "maml/maml.h"

#include <string.h>

void save_model(const experiment *e) {
    setting_texts texts = describe_settings(&e->settings);
    const char *metadata[2 * SETTINGS + 1] = {0}, **next = metadata;
    for (int i = 0; i < MODEL_SETTINGS; i++) {
        *next++ = setting_names[i] + strlen("--");
        *next++ = texts.of[i];
    }
    loft_safetensors_save(path_in(e->settings.job.out, "model.safetensors").text,
                          loft_meta_state(e->meta),
                          LOFT_OPTIONS(loft_save_options, .metadata = metadata));
}

setting_texts read_model_settings(const char *file) {
    setting_texts texts = {0};
    loft_safetensors_metadata(file, "loft.checkpoint", texts.of[0], sizeof texts.of[0]);
    if (*texts.of[0])
        loft_fail(LOFT_ERROR_FORMAT, "--load",
                  "%s is a checkpoint, for --resume: give the run's model.safetensors", file);
    for (int i = 0; i < MODEL_SETTINGS; i++)
        loft_safetensors_metadata(file, setting_names[i] + strlen("--"), texts.of[i],
                                  sizeof texts.of[i]);
    return texts;
}

typedef struct loading {
    const experiment *experiment;
    loft_params stored;
} loading;

/* The last layer's weight and bias, and meta-sgd's rates for them. */
static bool has_a_row_for_each_class(const experiment *e, const char *name) {
    loft_params weights = loft_module_params(e->model);
    if (e->settings.algorithm == META_SGD && !strncmp(name, "lr.", strlen("lr.")))
        name += strlen("lr.");
    return e->settings.family != SINE &&
           loft_params_find(weights, name) >= loft_params_count(weights) - 2;
}

/* For another number of classes than it was trained on, the model's rows are dealt out in turn. */
static loft_tensor stored_value(const char *name, loft_tensor own, void *user) {
    const loading *l = user;
    const settings *s = &l->experiment->settings;
    if (loft_params_find(l->stored, name) < 0) {
        loft_fail(LOFT_ERROR_FORMAT, "--load", "%s has no \"%s\", which %s needs with %s", s->load,
                  name, s->preset, algorithm_names[s->algorithm]);
        return LOFT_NONE;
    }
    loft_tensor x = loft_cast(loft_params_get(l->stored, name), loft_dtype_of(own));
    if (has_a_row_for_each_class(l->experiment, name) && loft_numel(x) > 0) {
        while (loft_size(x, 0) < s->ways && !loft_error_status())
            x = loft_concat((loft_tensor[]){x, x}, 2, 0);
        x = loft_slice(x, 0, 0, s->ways, 1);
    }
    loft_dims shape = loft_shape(x), wanted = loft_shape(own);
    if (shape.count != wanted.count ||
        memcmp(shape.at, wanted.at, (size_t)shape.count * sizeof *shape.at) != 0)
        loft_fail(LOFT_ERROR_SHAPE, "--load", "%s: \"%s\" does not have the shape that %s needs",
                  s->load, name, s->preset);
    return x;
}

/* Running statistics that this --bn has no use for are left out. */
void load_model(const experiment *e) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open_no_grad(NULL);
    const char *file = e->settings.load;
    loading l = {e, loft_safetensors_load(file)};
    loft_params state = loft_meta_state(e->meta), values = loft_params_map(state, stored_value, &l);
    for (int i = 0; !loft_error_status() && i < loft_params_count(l.stored); i++) {
        const char *name = loft_params_name(l.stored, i);
        if (loft_params_find(state, name) < 0 && !strstr(name, ".running_") &&
            !strstr(name, ".num_batches_tracked"))
            loft_fail(LOFT_ERROR_FORMAT, "--load", "%s has \"%s\", which %s does not have with %s",
                      file, name, e->settings.preset, algorithm_names[e->settings.algorithm]);
    }
    loft_params_assign(state, values);
}

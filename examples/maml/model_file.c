/* model.safetensors: the meta-learner's state, with metadata. docs/programs.md has the format. */
#include "common/finite.h"
#include "common/model.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SEEN_KEY "trained-classes"

void save_model(const experiment *e) {
    const settings *s = &e->settings;
    setting_texts texts = describe_settings(s);
    char *seen = describe_seen(&e->seen);
    const char *metadata[2 * SETTINGS + 3] = {SEEN_KEY, seen}, **next = metadata + 2;
    for (int i = 0; i < SETTINGS; i++) {
        if (*texts.of[i]) {
            *next++ = setting_names[i] + strlen("--");
            *next++ = texts.of[i];
        }
    }
    if (seen)
        write_model(s->job.out, "loft-maml", s->loaded_iterations + s->iterations,
                    loft_meta_state(e->meta), metadata);
    free(seen);
}

model_facts read_model_facts(const char *file) {
    model_facts facts = {.iterations = check_model(file, "loft-maml")};
    for (int i = 0; i < SETTINGS; i++)
        loft_safetensors_metadata(file, setting_names[i] + strlen("--"), facts.settings.of[i],
                                  sizeof facts.settings.of[i]);
    return facts;
}

void read_seen(seen_classes *seen, const char *file) {
    char *text = read_metadata(file, SEEN_KEY);
    if (text && !parse_seen(seen, text))
        loft_fail(LOFT_ERROR_FORMAT, "--load", "%s: its " SEEN_KEY " are damaged", file);
    free(text);
}

/* `fault` stands between the file and the name of an entry. */
static void refuse_entry(const settings *s, const char *fault, const char *name) {
    loft_fail(LOFT_ERROR_FORMAT, "--load",
              "%s %s \"%s\", so it does not fit --preset %s --algorithm %s --bn %s --inner-steps "
              "%" PRId64,
              s->load, fault, name, s->preset, algorithm_names[s->algorithm], bn_names[s->bn],
              s->inner_steps);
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
        if (strstr(name, ".num_batches_tracked"))
            return own;
        refuse_entry(s, "has no", name);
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
        refuse_entry(s, "has another shape of", name);
    return x;
}

/* Running statistics that this --bn has no use for are left out. */
void load_model(const experiment *e) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open_no_grad(NULL);
    loading l = {e, loft_safetensors_load(e->settings.load)};
    loft_params state = loft_meta_state(e->meta), values = loft_params_map(state, stored_value, &l);
    for (int i = 0; !loft_error_status() && i < loft_params_count(l.stored); i++) {
        const char *name = loft_params_name(l.stored, i);
        if (loft_params_find(state, name) < 0 && !strstr(name, ".running_") &&
            !strstr(name, ".num_batches_tracked"))
            refuse_entry(&e->settings, "has an extra", name);
    }
    const char *entry = first_not_finite(values);
    if (entry)
        loft_fail(LOFT_ERROR_FORMAT, "--load", "%s: its \"%s\" is not finite", e->settings.load,
                  entry);
    loft_params_assign(state, values);
}

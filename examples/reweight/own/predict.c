/* The file of a model that was trained on a user's data, and predicting with it. */
#include "common/json.h"
#include "common/model.h"
#include "reweight/own/own.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void save_own_model(const study *s, loft_module model) {
    char seed[32];
    snprintf(seed, sizeof seed, "%" PRId64, s->settings->seed);
    number_text lr = describe_number(s->plan.lr);
    write_own_model(
        s->settings->job.out, "loft-reweight", s->plan.iterations,
        (own_model){loft_module_state(model), s->sets.classes, &s->recipe, s->loaded_side},
        (const char *[]){"method", method_names[method_of(s)], "model",
                         network_names[s->plan.network], "seed", seed, "lr", lr.text, NULL});
}

typedef struct stored_model {
    json_t *classes;
    recipe recipe;
    int network, loaded_side;
    loft_params state;
} stored_model;

static json_t *read_json(const char *file, const char *key) {
    char *text = read_metadata(file, key);
    json_t *value = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return value;
}

static bool are_names(const json_t *classes) {
    for (size_t i = 0; i < json_array_size(classes); i++)
        if (!class_name(classes, (int64_t)i))
            return false;
    return json_array_size(classes) > 0;
}

static stored_model read_model(const char *file) {
    check_model(file, "loft-reweight");
    stored_model m = {read_json(file, "classes"), {read_json(file, "inputs")}};
    char name[32], side[32];
    loft_safetensors_metadata(file, "model", name, sizeof name);
    loft_safetensors_metadata(file, "loaded-side", side, sizeof side);
    m.loaded_side = (int)strtol(side, NULL, 10);
    while (network_names[m.network] && strcmp(network_names[m.network], name) != 0)
        m.network++;
    if (!network_names[m.network] || !are_names(m.classes) || !json_is_object(m.recipe.json))
        loft_fail(
            LOFT_ERROR_FORMAT, "--load",
            "%s does not say what its inputs and classes are: it must come from a run on your "
            "own data",
            file);
    m.state = loft_safetensors_load(file);
    if (!loft_error_status() && loft_params_find(m.state, ENCODER_PREFIX "conv1.weight") >= 0) {
        loft_params own = loft_params_select(m.state, ENCODER_PREFIX "*");
        m.recipe.encoder = make_encoder(loft_params_rename(own, ENCODER_PREFIX, ""));
        m.state = loft_params_select(m.state, "!" ENCODER_PREFIX "*");
    }
    return m;
}

typedef struct answer {
    double class_number, probability;
} answer;

static json_t *name_as_json(const example_set *queries, int64_t example) {
    if (!queries->source->paths)
        return json_integer(queries->source->rows[example]);
    json_t *name = json_string(queries->source->paths[example]);
    if (!name)
        loft_fail(LOFT_ERROR_FORMAT, "--json", "%s is not UTF-8, so only the CSV can give it",
                  queries->source->paths[example]);
    return name;
}

static void print_json(const example_set *queries, const answer *answers, const json_t *classes) {
    json_t *result = json_pack("{s:[]}", "predictions");
    for (int64_t i = 0; i < queries->count; i++) {
        json_t *row = json_pack("{s:o, s:s, s:o}", "query", name_as_json(queries, i), "class",
                                class_name(classes, (int64_t)answers[i].class_number),
                                "probability", with_decimals(answers[i].probability, 4));
        if (json_array_append_new(json_object_get(result, "predictions"), row) != 0)
            loft_fail(LOFT_ERROR_MEMORY, "--query", "out of memory for the predictions");
    }
    if (!loft_error_status())
        write_json(stdout, result);
    json_decref(result);
}

static void print_csv(const example_set *queries, const answer *answers, const json_t *classes) {
    puts("query,class,probability");
    for (int64_t i = 0; i < queries->count; i++) {
        write_example_name(stdout, queries, i);
        putchar(',');
        write_csv_label(stdout, class_name(classes, (int64_t)answers[i].class_number));
        printf(",%.4f\n", answers[i].probability);
    }
}

/* One for each query, for free(); or null. */
static answer *classify(stored_model *m, const example_set *queries) {
    inputs x = make_inputs(&m->recipe, &queries, 1, 0);
    loft_module model = make_network((network)m->network, x.shape,
                                     (int64_t)json_array_size(m->classes), loft_key_from(0));
    loft_module_load(model, m->state, NULL, NULL);
    loft_tensor logits = predict_rows(model, &x, NULL, 0, x.count);
    free_inputs(&x);
    loft_tensor columns[] = {loft_cast(loft_argmax(logits, 1), LOFT_F32),
                             loft_max_over(loft_softmax(logits, 1), LOFT_DIMS(1), false)};
    loft_tensor rows = loft_stack(columns, 2, 1);
    answer *answers = allocate(x.count, sizeof *answers);
    if (answers)
        loft_read(rows, LOFT_F64, answers, 2 * x.count);
    return answers;
}

int run_prediction(const settings *s) {
    static job j;
    job_open(&j, s->job);
    loft_set_default_device(j.device);

    LOFT_SCOPE(program);
    stored_model m = read_model(s->load);
    set_settings paths = s->sets;
    paths.data = s->query;
    paths.largest_side = m.loaded_side;
    reading r;
    reading_open(&r, paths.reading);
    labelled_sets queries;
    load_unlabelled(&queries, &paths, &r);
    answer *answers = classify(&m, &queries.data);
    reading_close(&r);
    if (answers && !loft_error_status())
        (s->json ? print_json : print_csv)(&queries.data, answers, m.classes);
    report_memory(s->memory, stderr);
    free(answers);
    free_sets(&queries);
    json_decref(m.classes);
    json_decref(m.recipe.json);
    return job_close(&j);
}

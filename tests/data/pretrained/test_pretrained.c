/* Loading the tiny models that oracle/make_language.py has had the transformers library write. */
#include "loft/pretrained.h"
#include "oracle/language_problem.h"
#include "support/answers.h"
#include "support/files.h"

#include <glob.h>

#define MODELS SOURCE_DIR "/tests/oracle/language/"
#define IN_FLOAT64 LOFT_OPTIONS(loft_pretrained_options, .dtype = LOFT_F64)

typedef struct path {
    char text[4096];
} path;

static path path_of(const char *name, const char *ending) {
    path p;
    snprintf(p.text, sizeof p.text, MODELS "%s%s", name, ending);
    return p;
}

static loft_params answers_of(const char *name) {
    return loft_safetensors_load(path_of(name, ".safetensors").text);
}

static void expect_logits(loft_module model, const char *name, double tolerance) {
    loft_params want = answers_of(name);
    loft_tensor got =
        logits_of(model, loft_params_get(want, "tokens"), loft_params_get(want, "mask"));
    EXPECT_CLOSE(loft_cast(got, LOFT_F64), loft_params_get(want, "logits"), tolerance);
}

static void expect_entries(loft_params got, loft_params want, double tolerance) {
    ck_assert_int_eq(loft_params_count(got), loft_params_count(want));
    EXPECT_TABLES(loft_params_merge(want, got), want, tolerance); /* in any order */
}

static const struct {
    const char *name, *recomputed;
} models[] = {{"gpt2"},
              {"gpt2-trunk", "transformer.h.*"},
              {"llama", "model.layers.*"},
              {"llama3"},
              {"llama-linear"}};

ROW_TEST(a_model_gives_the_answers_of_transformers, models) {
    LOFT_SCOPE(scope);
    path folder = path_of(row->name, "");
    expect_logits(loft_pretrained_load(folder.text, NULL), row->name, 1e-5);
    loft_module model = loft_pretrained_load(folder.text, IN_FLOAT64);
    loft_module_init(model, loft_key_from(1)); /* which only seeds dropout */
    if (row->recomputed)
        loft_module_set_recompute(model, row->recomputed, true);
    expect_logits(model, row->name, 1e-12);

    loft_params want = answers_of(row->name);
    loft_tensor tokens = loft_params_get(want, "tokens"), mask = loft_params_get(want, "mask");
    loft_tensor losses = loft_forward_with(
        model, (loft_tensor[]){tokens, mask, loft_next_tokens(tokens, mask)}, 3, NULL);
    EXPECT_CLOSE(losses, loft_params_get(want, "losses"), 1e-12);
    expect_entries(loft_params_grad(loft_sum(losses), loft_module_params(model)),
                   entries_under(want, "grad/"), 1e-11);
    expect_entries(lora_meta_gradients(model, tokens, mask, want),
                   loft_params_select(want, "meta/*"), 1e-9);
}
END_TEST

/* To the folder "model" in a scratch folder. */
static void copy_model(const char *name) {
    enter_scratch_folder();
    glob_t files;
    ck_assert_int_eq(glob(path_of(name, "/*").text, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        path copy;
        snprintf(copy.text, sizeof copy.text, "model%s", strrchr(files.gl_pathv[i], '/'));
        size_t size;
        const unsigned char *bytes = read_bytes(files.gl_pathv[i], &size);
        write_bytes(copy.text, bytes, size);
    }
    globfree(&files);
}

static void edit(const char *file, const char *old, const char *new) {
    const char *text = text_of(fopen(file, "re")), *place = strstr(text, old);
    ck_assert_msg(place, "no %s in %s", old, text);
    char edited[8192];
    int size = snprintf(edited, sizeof edited, "%.*s%s%s", (int)(place - text), text, new,
                        place + strlen(old));
    write_bytes(file, edited, (size_t)size);
}

static const struct {
    const char *name, *model, *old, *new, *cause; /* without a cause, it loads */
} configs[] = {
    {"a byte order mark", "gpt2", "{", "\xEF\xBB\xBF{"},
    {"harmless settings", "gpt2", "{", "{\"_name_or_path\": \"\", \"top_k\": 5, \"novel\": null,"},
    {"a default", "gpt2", "\"layer_norm_epsilon\": 1e-05,", ""},
    {"an older rotary scaling", "llama3", "\"rope_parameters\"", "\"rope_scaling\""},
    {"an older name for its kind", "llama-linear", "\"rope_type\"", "\"type\""},
    {"not JSON", "gpt2", "{", "{,", "config.json: it is not JSON: line 1"},
    {"no architecture", "gpt2", "\"model_type\"", "\"kind\"", "no \"model_type\""},
    {"another architecture", "llama", ": \"llama\"", ": \"mamba\"", "\"model_type\" is \"mamba\""},
    {"another head", "gpt2", "LMHeadModel", "ForTokenClassification", "GPT2ForTokenClassification"},
    {"an unknown setting", "llama", "{", "{\"sliding_window\": 4,", "setting \"sliding_window\""},
    {"an unknown activation", "gpt2", "gelu_new", "relu", "\"activation_function\" is \"relu\""},
    {"an unknown scaling", "llama3", ": \"llama3\"", ": \"yarn\"", "\"rope_type\" is \"yarn\""},
    {"an unknown rotary setting", "llama", "\"rope_theta\"",
     "\"partial_rotary_factor\": 0.5, \"rope_theta\"", "\"partial_rotary_factor\""},
    {"half a scaling", "llama3", "\"low_freq_factor\": 0.4,", "", "lacks \"low_freq_factor\""},
    {"unscaled attention", "gpt2", "\"scale_attn_weights\": true", "\"scale_attn_weights\": false",
     "\"scale_attn_weights\" is false"},
    {"a size as text", "gpt2", "\"n_head\": 2", "\"n_head\": \"2\"", "\"n_head\" is \"2\""},
    {"an eps of 0", "gpt2", "1e-05", "0", "\"layer_norm_epsilon\" is 0"},
    {"a stray padding token", "llama", "\"pad_token_id\": 3", "\"pad_token_id\": 13",
     "\"pad_token_id\" is 13"},
    {"too many layers", "gpt2", "\"n_layer\": 2", "\"n_layer\": 2000000000",
     "lacks the weight \"transformer.h.2.ln_1.weight\""},
    {"too few layers", "gpt2", "\"n_layer\": 2", "\"n_layer\": 1",
     "no place for the weights transformer.h.1."},
    {"a missing head", "llama", "\"tie_word_embeddings\": true", "\"tie_word_embeddings\": false",
     "lacks the weight \"lm_head.weight\""},
    {"a false tie", "llama3", "\"tie_word_embeddings\": false", "\"tie_word_embeddings\": true",
     "but they differ"}};

ROW_TEST(a_config_is_followed_or_refused_by_name, configs) {
    LOFT_SCOPE(scope);
    copy_model(row->model);
    edit("model/config.json", row->old, row->new);
    loft_module model = loft_pretrained_load("model", IN_FLOAT64);
    if (row->cause)
        EXPECT_ERROR(model, FORMAT, row->cause);
    else
        expect_logits(model, row->model, 1e-12);
}
END_TEST

START_TEST(the_options_pass_over_a_setting_and_report_the_rest) {
    LOFT_SCOPE(scope);
    copy_model("llama");
    edit("model/config.json", "{", "{\"my_note\": 1, \"author\": \"\",");
    loft_language_options settings = {sizeof settings};
    const loft_pretrained_options *options =
        LOFT_OPTIONS(loft_pretrained_options, .ignore = "my_*|author", .settings = &settings);
    expect_logits(loft_pretrained_load("model", options), "llama", 1e-5);
    ck_assert(settings.context == 12 && settings.key_heads == 1 && !settings.weight);
    EXPECT_ERROR(loft_pretrained_load("model", LOFT_OPTIONS(loft_pretrained_options, LOFT_I64)),
                 DTYPE, "float32 or float64");
    EXPECT_ERROR(loft_pretrained_load(NULL, NULL), ARGUMENT, "null");
    EXPECT_ERROR(loft_pretrained_load("absent", NULL), IO, "absent/config.json: No such file");
    edit("model/config.json", "\"vocab_size\": 13", "\"vocab_size\": 2000000000");
    EXPECT_ERROR(loft_pretrained_load("model", options), SHAPE,
                 "\"model.embed_tokens.weight\" has the shape [13, 8]");
}
END_TEST

START_TEST(a_shard_that_is_missing_or_damaged_is_named) {
    LOFT_SCOPE(scope);
    const char *shard = "model/model-00002-of-00002.safetensors";
    copy_model("llama");
    size_t size;
    const unsigned char *bytes = read_bytes(shard, &size);
    write_bytes(shard, bytes, size - 1);
    EXPECT_ERROR(loft_pretrained_load("model", NULL), FORMAT, "00002.safetensors: it is cut short");
    bytes = read_bytes("model/model-00001-of-00002.safetensors", &size);
    write_bytes(shard, bytes, size);
    EXPECT_ERROR(loft_pretrained_load("model", NULL), FORMAT, "in another shard too");
    remove(shard);
    EXPECT_ERROR(loft_pretrained_load("model", NULL), IO,
                 "the shard model-00002-of-00002.safetensors is missing");
    edit("model/model.safetensors.index.json", "\"model-00001", "\"../model-00001");
    EXPECT_ERROR(loft_pretrained_load("model", NULL), FORMAT, "not a file beside it");
    remove("model/model.safetensors.index.json");
    write_bytes("model/pytorch_model.bin", "", 0);
    EXPECT_ERROR(loft_pretrained_load("model", NULL), IO, "convert-pth.py");
}
END_TEST

static loft_module load_with_weights(loft_params weights) {
    loft_safetensors_save("model/model.safetensors", weights, NULL);
    return loft_pretrained_load("model", NULL);
}

START_TEST(a_saved_state_loads_again) {
    LOFT_SCOPE(scope);
    copy_model("gpt2");
    loft_params state = loft_module_state(loft_pretrained_load("model", NULL));
    expect_logits(load_with_weights(state), "gpt2", 1e-5);
    expect_logits(load_with_weights(loft_params_select(state, "!*.wte.weight")), "gpt2", 1e-5);
    loft_params old = table_of_one("transformer.h.0.attn.bias", scalar(1));
    expect_logits(load_with_weights(loft_params_merge(state, old)), "gpt2", 1e-5);
    loft_params whole = table_of_one("transformer.ln_f.bias", loft_arange(8));
    EXPECT_ERROR(load_with_weights(loft_params_merge(state, whole)), FORMAT,
                 "\"transformer.ln_f.bias\" is not a float");

    size_t size;
    load_with_weights(state);
    unsigned char *bytes = (unsigned char *)read_bytes("model/model.safetensors", &size);
    bytes[size - 1] ^= 1;
    write_bytes("model/model.safetensors", bytes, size);
    EXPECT_ERROR(loft_pretrained_load("model", NULL), FORMAT, "does not match its checksum");
}
END_TEST

START_TEST(loading_holds_one_weight_beside_the_model) {
    LOFT_SCOPE(scope);
    enter_scratch_folder();
    const char config[] = "{\"model_type\": \"llama\", \"vocab_size\": 256, \"hidden_size\": 64, "
                          "\"num_hidden_layers\": 6, \"num_attention_heads\": 2, "
                          "\"intermediate_size\": 128}";
    write_bytes("model/config.json", config, strlen(config));
    {
        LOFT_SCOPE(saving);
        loft_module model = loft_model_llama(
            LOFT_OPTIONS(loft_language_options, 256, 8, 64, 6, 2, 128, .untied_head = true));
        loft_safetensors_save("model/model.safetensors", loft_module_state(model), NULL);
    }
    loft_memory_reset_peak();
    loft_pretrained_load("model", NULL);
    EXPECT_OK();
    loft_memory_row live = loft_memory_snapshot().live;
    ck_assert_int_le(live.peak_bytes, live.bytes + (int64_t)sizeof(float[128][64]));
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_model_gives_the_answers_of_transformers);
    ADD_ROWS(tests, a_config_is_followed_or_refused_by_name);
    tcase_add_test(tests, the_options_pass_over_a_setting_and_report_the_rest);
    tcase_add_test(tests, a_shard_that_is_missing_or_damaged_is_named);
    tcase_add_test(tests, a_saved_state_loads_again);
    tcase_add_test(tests, loading_holds_one_weight_beside_the_model);
}

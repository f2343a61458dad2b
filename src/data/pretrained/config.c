/* Each setting is taken out of the object as it is read. What is left over at the end must be known
 * to change nothing, since a setting that is passed over in silence can make every logit wrong.
 * Defaults are those of the transformers library, and null stands for the default. */
#include "data/pretrained/config.h"

#include "data/pretrained/json_file.h"

#include <stdlib.h>
#include <string.h>

/* They describe the file, how to generate text, or heads for other tasks. */
static const char harmless[] =
    "_*|*_version|transformers.js_config|torch_dtype|dtype|use_cache|gradient_checkpointing|"
    "*_token_id|*_token_ids|tokenizer_class|initializer_range|id2label|label2id|num_labels|"
    "finetuning_task|problem_type|task_specific_params|summary_*|output_*|return_dict*|torchscript|"
    "tf_legacy_loss|use_bfloat16|chunk_size_feed_forward|is_decoder|tie_encoder_decoder|prefix|"
    "attn_implementation|pretraining_tp|reorder_and_upcast_attn|is_llama_config|unsloth_fixed|"
    "n_ctx|n_special|predict_special_tokens|max_sequence_length|max_length|min_length|do_sample|"
    "early_stopping|num_beams|num_beam_groups|num_return_sequences|temperature|top_k|top_p|"
    "typical_p|*_penalty|*no_repeat_ngram_size|bad_words_ids|*suppress_tokens|"
    "remove_invalid_values";

typedef struct reader {
    lf_source source;
    json_t *object;
} reader;

static void refuse_value(const reader *r, const char *key, const json_t *value,
                         const char *needed) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII);
    LF_REFUSE(r->source, FORMAT, "\"%s\" is %.120s, and loft needs %s", key, text ? text : "wrong",
              needed);
    free(text);
}

/* Null if it is absent or null. */
static json_t *peek(const reader *r, const char *key) {
    json_t *value = json_object_get(r->object, key);
    return json_is_null(value) ? NULL : value;
}

static int64_t take_size(const reader *r, const char *key, int64_t fallback) {
    const json_t *value = peek(r, key);
    int64_t size = value ? json_integer_value(value) : fallback;
    if (value && (size < 1 || size > INT32_MAX))
        refuse_value(r, key, value, "a whole number from 1 to 2^31 - 1");
    json_object_del(r->object, key);
    return size;
}

static double take_positive(const reader *r, const char *key, double fallback) {
    const json_t *value = peek(r, key);
    double number = value ? json_number_value(value) : fallback;
    if (value && number <= 0)
        refuse_value(r, key, value, "a number above 0");
    json_object_del(r->object, key);
    return number;
}

static double take_probability(const reader *r, const char *key, double fallback) {
    const json_t *value = peek(r, key);
    double number = value ? json_number_value(value) : fallback;
    if (value && (!json_is_number(value) || number < 0 || number > 1))
        refuse_value(r, key, value, "a number from 0 to 1");
    json_object_del(r->object, key);
    return number;
}

static bool take_flag(const reader *r, const char *key, bool fallback) {
    const json_t *value = peek(r, key);
    bool flag = value ? json_is_true(value) : fallback;
    if (value && !json_is_boolean(value))
        refuse_value(r, key, value, "true or false");
    json_object_del(r->object, key);
    return flag;
}

static void require_flag(const reader *r, const char *key, bool only) {
    if (take_flag(r, key, only) != only)
        refuse_value(r, key, json_boolean(!only), only ? "true" : "false");
}

/* The text must be one of `known`, a list as for lf_is_listed. Returns whether it is in `some`. */
static bool take_choice(const reader *r, const char *key, const char *known, const char *some) {
    const json_t *value = peek(r, key);
    const char *text = json_string_value(value);
    if (value && !(text && lf_is_listed(text, known)))
        refuse_value(r, key, value, known);
    bool is_in_some = text && lf_is_listed(text, some);
    json_object_del(r->object, key);
    return is_in_some;
}

static void require_architecture(const reader *r, const char *known) {
    const json_t *list = peek(r, "architectures");
    const char *name = json_string_value(json_array_get(list, 0));
    if (list && !(json_array_size(list) == 1 && name && lf_is_listed(name, known)))
        refuse_value(r, "architectures", list, known);
    json_object_del(r->object, "architectures");
}

static void refuse_the_rest(const reader *r, const char *known, const char *ignore) {
    lf_names unknown = {0};
    const char *key;
    json_t *value;
    json_object_foreach(r->object, key, value) {
        bool is_empty = json_is_null(value) || (json_is_object(value) && !json_object_size(value));
        if (!is_empty && !lf_is_listed(key, known) && !lf_is_listed(key, ignore))
            lf_add_name(&unknown, "\"%s\"", key);
    }
    if (unknown.count > 0)
        LF_REFUSE(r->source, FORMAT,
                  "loft does not know the setting%s %s; the option `ignore` passes over one that "
                  "changes nothing",
                  lf_plural(unknown.count), unknown.text);
}

static lf_config read_gpt2(const reader *r) {
    loft_language_options o = {sizeof o};
    require_architecture(r, "GPT2LMHeadModel|GPT2Model");
    o.vocabulary = take_size(r, "vocab_size", 50257);
    o.context = take_size(r, "n_positions", 1024);
    o.width = take_size(r, "n_embd", 768);
    o.layers = take_size(r, "n_layer", 12);
    o.heads = take_size(r, "n_head", 12);
    o.hidden = take_size(r, "n_inner", 4 * o.width);
    o.eps = take_positive(r, "layer_norm_epsilon", 1e-5);
    o.untied_head = !take_flag(r, "tie_word_embeddings", true);
    o.embedding_dropout = take_probability(r, "embd_pdrop", 0.1);
    o.attention_dropout = take_probability(r, "attn_pdrop", 0.1);
    o.residual_dropout = take_probability(r, "resid_pdrop", 0.1);
    o.exact_gelu =
        take_choice(r, "activation_function", "gelu_new|gelu_pytorch_tanh|gelu_fast|gelu", "gelu");
    require_flag(r, "scale_attn_weights", true);
    require_flag(r, "scale_attn_by_inverse_layer_idx", false);
    return (lf_config){loft_model_gpt2, o, "transformer.wte.weight"};
}

/* 0 with the error recorded if a kind of scaling lacks a number that it needs. */
static double take_needed(const reader *r, const char *key) {
    if (!peek(r, key))
        LF_REFUSE(r->source, FORMAT, "its rotary scaling lacks \"%s\"", key);
    return take_positive(r, key, 0);
}

/* Older files have "rope_scaling" and "type", and newer ones "rope_parameters" and "rope_type". */
static void read_rope(const reader *top, const char *key, loft_language_options *o) {
    const char *kinds = "default|linear|llama3";
    reader r = {top->source, peek(top, key)};
    if (r.object && !json_is_object(r.object))
        refuse_value(top, key, r.object, "an object");
    if (!json_is_object(r.object))
        return;
    const char *kind_key = peek(&r, "rope_type") ? "rope_type" : "type";
    const char *kind = json_string_value(peek(&r, kind_key));
    bool is_llama3 = kind && !strcmp(kind, "llama3");
    if (take_choice(&r, kind_key, kinds, "linear|llama3"))
        o->rope_factor = take_needed(&r, "factor");
    if (is_llama3) {
        o->rope_low = take_needed(&r, "low_freq_factor");
        o->rope_high = take_needed(&r, "high_freq_factor");
        o->rope_context = take_size(&r, "original_max_position_embeddings", o->context);
    }
    o->rope_base = take_positive(&r, "rope_theta", o->rope_base);
    refuse_the_rest(&r, "type", NULL);
    json_object_del(top->object, key);
}

/* As in PyTorch, a negative one counts from the end. */
static void read_padding_token(const reader *r, loft_language_options *o) {
    const json_t *value = peek(r, "pad_token_id");
    int64_t token = json_integer_value(value);
    if (value && (!json_is_integer(value) || token < -o->vocabulary || token >= o->vocabulary))
        refuse_value(r, "pad_token_id", value, "a token of the vocabulary");
    o->has_padding_token = value != NULL;
    o->padding_token = token < 0 ? token + o->vocabulary : token;
}

static lf_config read_llama(const reader *r) {
    loft_language_options o = {sizeof o};
    require_architecture(r, "LlamaForCausalLM|LLaMAForCausalLM|LlamaModel");
    o.vocabulary = take_size(r, "vocab_size", 32000);
    o.context = take_size(r, "max_position_embeddings", 2048);
    o.width = take_size(r, "hidden_size", 4096);
    o.layers = take_size(r, "num_hidden_layers", 32);
    o.heads = take_size(r, "num_attention_heads", 32);
    o.key_heads = take_size(r, "num_key_value_heads", o.heads);
    o.head_width = take_size(r, "head_dim", 0);
    o.hidden = take_size(r, "intermediate_size", 11008);
    o.eps = take_positive(r, "rms_norm_eps", 1e-6);
    o.untied_head = !take_flag(r, "tie_word_embeddings", false);
    o.attention_dropout = take_probability(r, "attention_dropout", 0);
    o.attention_bias = take_flag(r, "attention_bias", false);
    o.mlp_bias = take_flag(r, "mlp_bias", false);
    o.rope_base = take_positive(r, "rope_theta", 10000);
    read_rope(r, peek(r, "rope_scaling") ? "rope_scaling" : "rope_parameters", &o);
    read_padding_token(r, &o);
    take_choice(r, "hidden_act", "silu|swish", NULL);
    require_flag(r, "rope_interleaved", false);
    return (lf_config){loft_model_llama, o, "model.embed_tokens.weight"};
}

bool lf_read_config(lf_source source, const char *ignore, lf_config *config) {
    reader r = {source, lf_read_json_object(source)};
    if (!r.object)
        return false;
    if (!peek(&r, "model_type"))
        LF_REFUSE(source, FORMAT, "it has no \"model_type\"");
    bool is_llama = take_choice(&r, "model_type", "gpt2|llama", "llama");
    if (!loft_error_status()) {
        *config = is_llama ? read_llama(&r) : read_gpt2(&r);
        require_flag(&r, "add_cross_attention", false);
        require_flag(&r, "is_encoder_decoder", false);
        refuse_the_rest(&r, harmless, ignore);
    }
    json_decref(r.object);
    return !loft_error_status();
}

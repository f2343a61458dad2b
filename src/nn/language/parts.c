#include "nn/language/parts.h"

#include "nn/layers/layer.h"

#include "loft/tensor.h"

static lf_text name_at(const lf_site *site, const char *name, const char *ending) {
    lf_text path;
    snprintf(path.text, sizeof path.text, "%.120s%.60s%.1s", site->prefix.text, name, ending);
    return path;
}

lf_site lf_site_below(const lf_site *parent, const char *name, loft_module module) {
    return (lf_site){parent->options, module, name_at(parent, name, ".")};
}

void lf_join_site(const lf_site *parent, const char *name, const lf_site *child) {
    loft_module_add_child(parent->module, name, child->module);
}

loft_module lf_language_layer(const loft_language_options *options, const char *kind,
                              loft_tensor (*forward)(loft_call *, void *), int inputs) {
    loft_language_options settings = *options;
    return LF_LAYER_OF(inputs, kind, forward, NULL, settings);
}

/* The user's tensor for `path`, in a handle that no other scope has. */
static loft_tensor ask_for(const loft_language_options *options, const char *path) {
    LF_CALLBACK(frame);
    lf_set_recording(false);
    loft_tensor weight = options->weight(path, options->user);
    if (!weight.id)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft_weight_fn", "it returned nothing for \"%s\"", path);
    return LF_RESULT(frame, weight);
}

static loft_status add_given(const lf_site *site, const char *name, lf_layout layout,
                             loft_dims shape) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_text path = name_at(site, name, "");
    loft_tensor given = ask_for(site->options, path.text);
    lf_value *value = lf_status() ? NULL : lf_resolve(given).value;
    if (!value)
        return lf_status();
    const lf_array *array = &value->array;
    if (!lf_dims_equal(lf_shape_of(array), shape))
        return LF_FAIL(SHAPE, "\"%s\" has the shape %s, but the model's settings make it %s",
                       path.text, LF_SHAPE_TEXT(array), lf_dims_text(shape).text);
    if (!lf_is_float_type(array->dtype))
        return LF_FAIL(DTYPE, "\"%s\" is %s, not a float", path.text, lf_dtype_name(array->dtype));
    lf_tensor_desc desc = lf_desc_in(layout, array->dtype, shape);
    desc.device = array->device;
    return loft_module_add_param(site->module, name, lf_wrap_value(lf_value_as(value, &desc)));
}

static void add_weight(const lf_site *site, const char *name, lf_layout layout, loft_dims shape) {
    if (site->options->weight)
        add_given(site, name, layout, shape);
    else
        lf_module_add_weight(site->module, name, layout, shape);
}

/* For settings that start with the standard deviation. */
static loft_tensor init_normal(const char *name, loft_tensor present, loft_key key, void *spread) {
    if (!strcmp(name, "bias"))
        return loft_full_like(present, 0);
    return loft_normal(key, loft_dtype_of(present), loft_shape(present), 0, *(double *)spread);
}

/* Either way the outputs are innermost in memory, as in any linear layer. */
void lf_add_linear(const lf_site *site, const char *name, int64_t in, int64_t out, bool has_bias,
                   lf_linear settings) {
    lf_site layer = lf_site_below(site, name, lf_bare_linear(settings, init_normal));
    if (settings.is_transposed)
        add_weight(&layer, "weight", LF_DENSE, LOFT_DIMS(in, out));
    else
        add_weight(&layer, "weight", LF_COLUMN_MAJOR, LOFT_DIMS(out, in));
    if (has_bias)
        add_weight(&layer, "bias", LF_DENSE, LOFT_DIMS(out));
    lf_join_site(site, name, &layer);
}

void lf_add_norm(const lf_site *site, const char *name, loft_module norm) {
    lf_site layer = lf_site_below(site, name, norm);
    const lf_module *made = site->options->weight ? lf_use_module(norm) : NULL;
    for (size_t i = 0; made && i < made->members.count; i++)
        add_given(&layer, made->members.items[i].name, LF_DENSE, LOFT_DIMS(site->options->width));
    lf_join_site(site, name, &layer);
}

typedef struct embedding {
    double spread;
    int64_t padding_row;
    const char *noun;
} embedding;

static loft_tensor run_embedding(loft_call *call, void *user) {
    const embedding *e = user;
    return lf_embed(call, e->padding_row, e->noun);
}

static loft_tensor add_embedding(const lf_site *site, const char *name, int64_t count,
                                 embedding settings) {
    lf_site layer =
        lf_site_below(site, name, LF_LAYER("embedding", run_embedding, init_normal, settings));
    add_weight(&layer, "weight", LF_DENSE, LOFT_DIMS(count, site->options->width));
    lf_join_site(site, name, &layer);
    return lf_status() ? LOFT_NONE : loft_params_at(loft_module_params(layer.module), 0);
}

void lf_add_positions(const lf_site *site, const char *name) {
    add_embedding(site, name, site->options->context,
                  (embedding){LF_WEIGHT_SPREAD, LF_NO_PADDING, "position"});
}

loft_tensor lf_add_tokens(const lf_site *site, const char *name) {
    const loft_language_options *o = site->options;
    int64_t padding_row = o->has_padding_token ? o->padding_token : LF_NO_PADDING;
    return add_embedding(site, name, o->vocabulary,
                         (embedding){LF_WEIGHT_SPREAD, padding_row, "token"});
}

/* Its weight lies as an embedding's does, so a given one needs no copy. */
loft_module lf_new_head(const lf_site *top, loft_tensor embedding_weight) {
    const loft_language_options *o = top->options;
    lf_site head =
        lf_site_below(top, "lm_head", lf_bare_linear((lf_linear){LF_WEIGHT_SPREAD}, init_normal));
    if (o->untied_head)
        add_weight(&head, "weight", LF_DENSE, LOFT_DIMS(o->vocabulary, o->width));
    else
        loft_module_add_param(head.module, "weight", embedding_weight);
    return head.module;
}

#include "nn/language/decoder.h"

#include "core/ops/ops.h"
#include "nn/layers/layer.h"
#include "nn/module/forward.h"

#include "loft/losses.h"
#include "loft/scope.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

#include <inttypes.h>

enum {
    TARGETS = LF_TRUNK_INPUTS,
    MODEL_INPUTS
};

/* `x` must be int64 [B,T], and of the tokens' shape. */
static bool check_like_tokens(loft_tensor x, const char *what, loft_tensor tokens) {
    loft_dims shape = loft_shape(x);
    if (loft_dtype_of(x) != LOFT_I64)
        return LF_REFUSE(DTYPE, "the %s must be int64, not %s", what,
                         lf_dtype_name(loft_dtype_of(x)));
    if (shape.count != 2)
        return LF_REFUSE(SHAPE, "the %s must be [B, T], not %s", what, lf_dims_text(shape).text);
    if (!lf_dims_equal(shape, loft_shape(tokens)))
        return LF_REFUSE(SHAPE, "the %s must have the tokens' shape %s, not %s", what,
                         lf_dims_text(loft_shape(tokens)).text, lf_dims_text(shape).text);
    return true;
}

static bool check_tokens(loft_tensor tokens, loft_tensor mask) {
    return check_like_tokens(tokens, "tokens", tokens) &&
           (!mask.id || check_like_tokens(mask, "mask", tokens));
}

static loft_tensor is_padding(loft_tensor mask) {
    return loft_equal(mask, lf_scalar_like(mask, 0));
}

/* x [B,T] one place to the left, with `filler` in the last. */
static loft_tensor shift_left(loft_tensor x, double filler) {
    return loft_slice(loft_pad(x, 1, 0, 1, filler), 1, 1, INT64_MAX, 1);
}

loft_tensor loft_next_tokens(loft_tensor tokens, loft_tensor mask) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!check_tokens(tokens, mask))
        return LOFT_NONE;
    loft_tensor next = shift_left(tokens, LOFT_NO_TARGET);
    if (!mask.id)
        return LF_RESULT(frame, next);
    loft_tensor has_none = loft_maximum(is_padding(mask), is_padding(shift_left(mask, 0)));
    return LF_RESULT(frame, loft_where(has_none, lf_scalar_like(next, LOFT_NO_TARGET), next));
}

loft_tensor lf_positions(loft_call *trunk, const loft_language_options *options) {
    LF_ENTER_AS("loft_forward");
    loft_tensor tokens = loft_call_input(trunk, LF_TOKENS), mask = loft_call_input(trunk, LF_MASK);
    if (!check_tokens(tokens, mask))
        return LOFT_NONE;
    int64_t length = loft_size(tokens, 1);
    if (length > options->context)
        LF_FAIL(SHAPE, "a sequence of %" PRId64 " tokens is beyond the context of %" PRId64, length,
                options->context);
    if (!mask.id)
        return loft_unsqueeze(loft_arange(length), 0);
    loft_tensor counts = loft_cast(loft_cast(mask, LOFT_BOOL), LOFT_I64);
    return loft_sub(loft_cumsum(counts, 1), counts);
}

loft_tensor lf_run_blocks(loft_call *trunk, const lf_architecture *architecture,
                          const loft_language_options *options,
                          loft_tensor inputs[LF_BLOCK_INPUTS]) {
    loft_tensor mask = loft_call_input(trunk, LF_MASK);
    if (mask.id)
        inputs[LF_PADDING] = loft_unsqueeze(loft_unsqueeze(is_padding(mask), 1), 1);
    inputs[LF_STATES] = loft_call_dropout(trunk, inputs[LF_STATES], options->embedding_dropout);
    loft_tensor x = loft_call_child_with(trunk, architecture->stack, inputs, LF_BLOCK_INPUTS);
    return loft_call_child(trunk, architecture->last_norm, x);
}

loft_tensor lf_split_heads(loft_tensor x, int64_t head_width) {
    loft_dims shape = loft_shape(x);
    if (lf_status())
        return LOFT_NONE;
    loft_dims split = LOFT_DIMS(shape.at[0], shape.at[1], shape.at[2] / head_width, head_width);
    return loft_transpose(loft_reshape(x, split), 1, 2);
}

loft_tensor lf_attend_causally(loft_call *attention, const loft_language_options *options,
                               loft_tensor queries, loft_tensor keys, loft_tensor values) {
    loft_tensor mixed = loft_call_attend(
        attention, queries, keys, values,
        LOFT_OPTIONS(loft_attend_options, .mask = loft_call_input(attention, LF_PADDING),
                     .causal = true, .dropout = options->attention_dropout));
    return loft_flatten(loft_transpose(mixed, 1, 2), 2);
}

/* The settings of a block and of a whole model. */
typedef struct decoder {
    const lf_architecture *architecture;
    double residual_dropout;
} decoder;

/* As many as it has, so that a block with fewer inputs can take a stock one's place. */
static int read_inputs(loft_call *call, loft_tensor inputs[LF_BLOCK_INPUTS]) {
    int count = 0;
    for (int i = 0; i < LF_BLOCK_INPUTS; i++) {
        inputs[i] = loft_call_input(call, i);
        count = inputs[i].id ? i + 1 : count;
    }
    return count;
}

static loft_tensor add_branch(loft_call *call, const decoder *d, loft_tensor x,
                              loft_tensor branch) {
    return loft_add(x, loft_call_dropout(call, branch, d->residual_dropout));
}

static loft_tensor run_block(loft_call *call, void *user) {
    const decoder *d = user;
    const lf_architecture *a = d->architecture;
    loft_tensor inputs[LF_BLOCK_INPUTS];
    int count = read_inputs(call, inputs);
    loft_tensor x = inputs[LF_STATES];
    inputs[LF_STATES] = loft_call_child(call, a->attention_norm, x);
    x = add_branch(call, d, x, loft_call_child_with(call, a->attention, inputs, count));
    return add_branch(call, d, x,
                      loft_call_child(call, "mlp", loft_call_child(call, a->mlp_norm, x)));
}

/* Each block's input is released once it has been used, so only what the graph saves stays. */
static loft_tensor run_stack(loft_call *call, void *user) {
    (void)user;
    loft_tensor inputs[LF_BLOCK_INPUTS];
    int count = read_inputs(call, inputs);
    for (size_t i = 0; i < call->module->members.count; i++) {
        const lf_member *block = &call->module->members.items[i];
        loft_tensor next = lf_call_member(call, block, inputs, count);
        if (i > 0)
            loft_release(inputs[LF_STATES]);
        inputs[LF_STATES] = next;
    }
    return inputs[LF_STATES];
}

/* The fused loss reads the head's weights, and so would pass over whatever else the head does. */
static bool can_fuse(const lf_module *head) {
    return lf_is_linear(head) && !((const lf_linear *)head->def.user)->is_transposed &&
           !head->forward_hooks && !head->backward_hooks;
}

static loft_tensor run_model(loft_call *call, void *user) {
    LF_ENTER_AS("loft_forward");
    const decoder *d = user;
    loft_tensor inputs[] = {loft_call_input(call, LF_TOKENS), loft_call_input(call, LF_MASK)};
    loft_tensor targets = loft_call_input(call, TARGETS);
    if (targets.id && check_tokens(inputs[LF_TOKENS], LOFT_NONE))
        check_like_tokens(targets, "targets", inputs[LF_TOKENS]);
    loft_tensor x = loft_call_child_with(call, d->architecture->trunk, inputs, LF_TRUNK_INPUTS);
    if (!targets.id)
        return loft_call_child(call, "lm_head", x);
    const lf_module *head = lf_module_find(call->module, "lm_head")->child;
    if (head && can_fuse(head))
        return loft_linear_cross_entropy_each(x, loft_call_get(call, "lm_head.weight"),
                                              lf_call_get_optional(call, "lm_head.bias"), targets,
                                              LOFT_NO_TARGET);
    return loft_cross_entropy_with(loft_call_child(call, "lm_head", x), targets,
                                   LOFT_OPTIONS(loft_cross_entropy_options, .each = true,
                                                .has_ignored_label = true,
                                                .ignored_label = LOFT_NO_TARGET));
}

bool lf_settle_options(loft_language_options *o) {
    if (!lf_check_size("vocabulary", o->vocabulary) || !lf_check_size("context", o->context) ||
        !lf_check_size("width", o->width) || !lf_check_size("layers", o->layers) ||
        !lf_check_size("heads", o->heads))
        return false;
    if (!o->head_width && o->width % o->heads != 0)
        return LF_REFUSE(ARGUMENT, "%" PRId64 " heads do not divide the width %" PRId64, o->heads,
                         o->width);
    if (o->padding_token && !o->has_padding_token)
        return LF_REFUSE(ARGUMENT, "`padding_token` needs `has_padding_token`");
    if (o->padding_token < 0 || o->padding_token >= o->vocabulary)
        return LF_REFUSE(ARGUMENT, "the padding token %" PRId64 " is outside [0, %" PRId64 ")",
                         o->padding_token, o->vocabulary);
    o->hidden = o->hidden ? o->hidden : 4 * o->width;
    o->head_width = o->head_width ? o->head_width : o->width / o->heads;
    return lf_check_size("hidden", o->hidden) && lf_check_size("head_width", o->head_width) &&
           lf_check_probability(o->embedding_dropout) &&
           lf_check_probability(o->attention_dropout) && lf_check_probability(o->residual_dropout);
}

static void add_norm(const lf_site *site, const lf_architecture *a, const char *name) {
    const loft_language_options *o = site->options;
    lf_add_norm(site, name, a->new_norm(o->width, LOFT_OPTIONS(loft_norm_options, .eps = o->eps)));
}

static loft_status add_block(const lf_site *stack, decoder settings, int64_t number) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    const loft_language_options *o = stack->options;
    const lf_architecture *a = settings.architecture;
    char name[24];
    snprintf(name, sizeof name, "%" PRId64, number);
    lf_site block = lf_site_below(
        stack, name, LF_LAYER_OF(LF_BLOCK_INPUTS, "decoder block", run_block, NULL, settings));

    add_norm(&block, a, a->attention_norm);
    lf_site attention = lf_site_below(
        &block, a->attention, lf_language_layer(o, "attention", a->run_attention, LF_BLOCK_INPUTS));
    a->fill_attention(&attention);
    lf_join_site(&block, a->attention, &attention);

    add_norm(&block, a, a->mlp_norm);
    lf_site mlp = lf_site_below(&block, "mlp", lf_language_layer(o, "MLP", a->run_mlp, 1));
    a->fill_mlp(&mlp);
    lf_join_site(&block, "mlp", &mlp);

    lf_join_site(stack, name, &block);
    return lf_status();
}

/* The two largest weights come first: reading one takes room for a copy, and nothing else is in
 * memory yet. */
loft_module lf_new_decoder(const lf_architecture *a, const loft_language_options *options) {
    decoder settings = {a, options->residual_dropout};
    lf_site top = {options, LF_LAYER_OF(MODEL_INPUTS, a->kind, run_model, NULL, settings)};
    lf_site trunk = lf_site_below(
        &top, a->trunk, lf_language_layer(options, "trunk", a->run_trunk, LF_TRUNK_INPUTS));
    loft_module head = lf_new_head(&top, lf_add_tokens(&trunk, a->tokens));
    if (a->positions)
        lf_add_positions(&trunk, a->positions);

    lf_site stack =
        lf_site_below(&trunk, a->stack,
                      lf_language_layer(options, "stack of blocks", run_stack, LF_BLOCK_INPUTS));
    for (int64_t i = 0; i < options->layers && !lf_status(); i++)
        add_block(&stack, settings, i);
    lf_join_site(&trunk, a->stack, &stack);
    add_norm(&trunk, a, a->last_norm);

    lf_join_site(&top, a->trunk, &trunk);
    loft_module_add_child(top.module, "lm_head", head);
    return top.module;
}

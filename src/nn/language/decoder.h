/* What GPT-2 and Llama share: a trunk of an embedding, a stack of pre-norm blocks and a last norm,
 * and then a head. B is the batch, T the tokens of a sequence, and E the width. */
#ifndef LF_DECODER_H
#define LF_DECODER_H

#include "loft/layers.h"
#include "nn/language/parts.h"

/* The inputs of the stack, of each block and of its attention. */
enum {
    LF_STATES,  /* [B,T,E] */
    LF_PADDING, /* bool [B,1,1,T], true at padding; or LOFT_NONE */
    LF_COSINES, /* these two are Llama's, as loft_rotary takes them */
    LF_SINES,
    LF_BLOCK_INPUTS
};

/* The inputs of a trunk. */
enum {
    LF_TOKENS,
    LF_MASK,
    LF_TRUNK_INPUTS
};

typedef struct lf_architecture {
    const char *kind;
    const char *trunk, *tokens, *positions, *stack, *last_norm; /* `positions` can be null */
    const char *attention_norm, *attention, *mlp_norm;          /* in a block */
    loft_module (*new_norm)(int64_t features, const loft_norm_options *options);
    /* These get the options as their `user`. */
    loft_tensor (*run_trunk)(loft_call *call, void *options);
    loft_tensor (*run_attention)(loft_call *call, void *options);
    loft_tensor (*run_mlp)(loft_call *call, void *options);
    void (*fill_attention)(const lf_site *site);
    void (*fill_mlp)(const lf_site *site);
} lf_architecture;

/* Checks the options that both have, and fills in their defaults. */
bool lf_settle_options(loft_language_options *options);

/* In the innermost scope, with many more handles. `architecture` must be static. */
loft_module lf_new_decoder(const lf_architecture *architecture,
                           const loft_language_options *options);

/* For a trunk's forward, which starts with this: checks the inputs, and gives each token's position
 * as int64 [B,T], or [1,T] without a mask. */
loft_tensor lf_positions(loft_call *trunk, const loft_language_options *options);

/* For a trunk's forward, which ends with this. It fills in the input LF_PADDING. */
loft_tensor lf_run_blocks(loft_call *trunk, const lf_architecture *architecture,
                          const loft_language_options *options,
                          loft_tensor inputs[LF_BLOCK_INPUTS]);

/* [B,T,heads D] -> [B,heads,T,D], as a view. */
loft_tensor lf_split_heads(loft_tensor x, int64_t head_width);

/* For an attention's forward: [B,heads,T,D] -> [B,T,heads D]. */
loft_tensor lf_attend_causally(loft_call *attention, const loft_language_options *options,
                               loft_tensor queries, loft_tensor keys, loft_tensor values);

#endif

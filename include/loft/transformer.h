/* The parts of a transformer. Each is an op as in ops.h, differentiable to any order.
 *
 * Each is fused: up to the second derivative, its graph saves only its inputs. Higher derivatives
 * are composed of plain ops, which give the same values but save all that lies between. So are
 * all of them under LOFT_NO_FUSION. */
#ifndef LOFT_TRANSFORMER_H
#define LOFT_TRANSFORMER_H

#include "loft/random.h"

LOFT_BEGIN_API_

typedef struct loft_attend_options {
    size_t size;
    /* It broadcasts to the scores [..., H, L, S]: bool to hide a key where it is true, or a float
     * to add, which can be learned. */
    loft_tensor mask;
    bool causal;    /* query i sees only the keys 0 to i */
    double scale;   /* default 1 / sqrt(D) */
    double dropout; /* of the weights, after the softmax */
    loft_key key;   /* for the dropout */
} loft_attend_options;

/* softmax(scale queries keys' + mask) values, in memory that is linear in L and in S:
 *
 *     queries [..., H, L, D], keys [..., G, S, D], values [..., G, S, E] -> [..., H, L, E]
 *
 * G divides H, and each run of H / G heads shares its keys and values. The axes before L and S can
 * be missing, and broadcast. A query that sees no key gives 0. */
loft_tensor loft_attend(loft_tensor queries, loft_tensor keys, loft_tensor values,
                        const loft_attend_options *options);

/* Over the last axis of x [..., C], with eps >= 0. weight and bias are [C] or LOFT_NONE.
 *
 *     layer norm: (x - mean) / sqrt(biased variance + eps) weight + bias
 *     RMS norm:   x / sqrt(mean of x^2 + eps) weight */
loft_tensor loft_layer_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps);
loft_tensor loft_rms_norm(loft_tensor x, loft_tensor weight, double eps);

/* GPT-2's form of GELU: x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2. */
loft_tensor loft_gelu_tanh(loft_tensor x);

/* Rotary positions, as in Llama. The halves a and b of the last axis of x [..., D] become
 * a cosines - b sines and b cosines + a sines. Both tables broadcast to [..., D / 2]. */
loft_tensor loft_rotary(loft_tensor x, loft_tensor cosines, loft_tensor sines);

/* The cross-entropy of the logits loft_linear(x, weight, bias), of which it holds only some rows at
 * a time: x [..., E], weight [V, E], bias [V] or LOFT_NONE, int64 labels [...] -> [...].
 * The loss is 0 where the label is `ignored`, which PyTorch sets to -100. Fails for any other label
 * outside [0, V). */
loft_tensor loft_linear_cross_entropy_each(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                           loft_tensor labels, int64_t ignored);

LOFT_END_API_

#endif

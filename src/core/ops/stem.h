/* A stem is a network's first convolution with the batch norm, max-pool and ReLU after it.
 *
 * That convolution has few taps and a large result, which would be most of a network's memory and
 * of its memory traffic. But the statistics of the result follow from those of the patches, so the
 * norm can be folded into the weights, and the result never has to exist. */
#ifndef LF_STEM_H
#define LF_STEM_H

#include "core/ops/fusion.h"

/* Whether a convolution with these inputs should wait for a batch norm. */
bool lf_could_be_stem(const loft_tensor *in, const lf_window *window);

/* As lf_batch_norm, for the result of such a convolution and checked vectors. */
loft_tensor lf_stem(const lf_waiting *conv, loft_tensor gamma, loft_tensor beta, double eps,
                    loft_tensor *stats);

#endif

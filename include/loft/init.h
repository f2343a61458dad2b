/* Initial weights, as in torch.nn.init. The stock layers draw PyTorch's defaults themselves. */
#ifndef LOFT_INIT_H
#define LOFT_INIT_H

#include "loft/random.h"

LOFT_BEGIN_API_

typedef struct loft_init_options {
    size_t size;
    bool normal;  /* draw from a normal, not a uniform, of the same variance */
    bool fan_out; /* for Kaiming: scale by the outputs, not the inputs */
    double gain;  /* default: sqrt(2) for Kaiming, 1 for Xavier */
} loft_init_options;

/* Draws of the shape [out, in, ...] and type of `like`. Give them to loft_assign, or return them
 * from a module's `init`. */
loft_tensor loft_init_kaiming(loft_key key, loft_tensor like, const loft_init_options *options);
loft_tensor loft_init_xavier(loft_key key, loft_tensor like, const loft_init_options *options);

LOFT_END_API_

#endif

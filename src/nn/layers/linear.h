/* Linear layers, for the stock modules that are built of them. */
#ifndef LF_LINEAR_H
#define LF_LINEAR_H

#include "nn/module/module.h"

/* The settings of every stock linear layer. */
typedef struct lf_linear {
    double spread;      /* of its first weights, as its `init` takes it */
    bool is_transposed; /* the weight is [in, out], as GPT-2's are */
} lf_linear;

typedef loft_tensor lf_init_fn(const char *name, loft_tensor present, loft_key key, void *settings);

/* One that has yet to be given its weight, and any bias. */
loft_module lf_bare_linear(lf_linear settings, lf_init_fn *init);

loft_tensor lf_run_linear(loft_call *call, void *settings);

/* Whether it is a stock linear layer whose weight is a matrix. */
bool lf_is_linear(const lf_module *module);

#endif

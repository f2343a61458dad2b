/* Building the layers of a language model, with weights that are drawn or that the user gives. */
#ifndef LF_PARTS_H
#define LF_PARTS_H

#include "loft/language.h"
#include "nn/layers/linear.h"

/* The standard deviation of first weights. */
#define LF_WEIGHT_SPREAD 0.02

/* A module that is being built, and its place in the model. */
typedef struct lf_site {
    const loft_language_options *options;
    loft_module module;
    lf_text prefix; /* its path and a dot, or "" at the top */
} lf_site;

/* The site of a module that is to be the child `name`. Join it once it has all its members. */
lf_site lf_site_below(const lf_site *parent, const char *name, loft_module module);
void lf_join_site(const lf_site *parent, const char *name, const lf_site *child);

/* A stock module of up to `inputs` inputs, with its own copy of the options as its `user`. */
loft_module lf_language_layer(const loft_language_options *options, const char *kind,
                              loft_tensor (*forward)(loft_call *, void *), int inputs);

/* These add a child with its weights. */
void lf_add_linear(const lf_site *site, const char *name, int64_t in, int64_t out, bool has_bias,
                   lf_linear settings);
void lf_add_norm(const lf_site *site, const char *name, loft_module norm);
void lf_add_positions(const lf_site *site, const char *name);

/* Returns the weight. */
loft_tensor lf_add_tokens(const lf_site *site, const char *name);

/* The head of the model at `top`, to be added once the trunk has been. */
loft_module lf_new_head(const lf_site *top, loft_tensor embedding_weight);

#endif

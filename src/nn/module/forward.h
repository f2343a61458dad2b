/* Running a model. */
#ifndef LF_FORWARD_H
#define LF_FORWARD_H

#include "nn/module/module.h"
#include "nn/module/taps.h"

/* What all the calls of one forward pass share. */
typedef struct lf_forward {
    const lf_binding *binding;
    loft_norm_mode norm;
    loft_dropout_mode dropout;
    int64_t step;
    loft_key key;
    /* In a context: the statistics of its last SUPPORT pass, and those that this pass finds. Each
     * is [2,C], named after its call's id. */
    const lf_table *frozen;
    lf_table *found;
    bool in_context;
    lf_dict counts; /* of the ids given out, by path */
    lf_tapped_list tapped;
} lf_forward;

struct loft_call {
    lf_forward *forward;
    const lf_module *module;
    uint64_t path; /* a hash */
    const loft_tensor *inputs;
    int input_count;
    lf_tap *taps;      /* null if nobody has asked for tensors from inside it */
    const void *block; /* the run of a recomputed block that it is in, if any */
};

/* The options override what `forward` has. The caller releases forward->found. */
loft_tensor lf_run_forward(lf_forward *forward, lf_module *module, const loft_tensor *inputs,
                           int count, const loft_forward_options *options);

/* Where the options want their table of taps, which is null until a pass has succeeded; or null. */
loft_params *lf_clear_taps(const loft_forward_options *options);

bool lf_check_modes(loft_norm_mode norm, loft_dropout_mode dropout);

/* A hash of the module's path and of how many ids it has had in this pass. */
uint64_t lf_call_id(loft_call *call);

/* Whether a dropout with the probability p acts in this call. Fails unless 0 <= p <= 1. */
bool lf_call_drops(const loft_call *call, double p);

/* LOFT_NONE if the module has no such entry. */
loft_tensor lf_call_get_optional(loft_call *call, const char *name);

loft_tensor lf_call_member(loft_call *call, const lf_member *child, const loft_tensor *inputs,
                           int count);

#endif

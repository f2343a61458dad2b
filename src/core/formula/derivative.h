/* A formula's node. */
#ifndef LF_DERIVATIVE_H
#define LF_DERIVATIVE_H

#include "core/formula/compute.h"

/* For each line. */
typedef struct lf_dependence {
    bool varies[LF_MOST_LINES];   /* it depends on an input that gradients can reach */
    bool is_saved[LF_MOST_LINES]; /* it is an input or an output, and the derivative reads it */
} lf_dependence;

void lf_find_dependence(const lf_formula *formula, const lf_plan *plan, lf_dependence *dependence);

/* Null if no output varies, or with the error recorded. */
lf_node *lf_record_formula(const lf_formula *formula, const lf_plan *plan,
                           const lf_dependence *dependence, lf_value *const *outputs);

static inline bool lf_makes_mask(lf_map function) {
    return function == LF_MAP_EQUAL || function == LF_MAP_LESS || function == LF_MAP_DIFFERS;
}

#endif

/* From a formula's lines to the handles of its results. */
#ifndef LF_RESULTS_H
#define LF_RESULTS_H

#include "core/formula/compute.h"

/* Sets a handle for each output of the plan, unless it records an error. */
typedef void lf_one_pass(const lf_formula *formula, const lf_plan *plan, loft_tensor *outputs);

/* As lf_formula_finish. On the CPU, a formula of one function needs no pass of its own, and runs as
 * that op. */
void lf_finish_with(lf_one_pass *run_in_one_pass, lf_formula *formula, const lf_symbol *results,
                    int count, loft_tensor *out);

#endif

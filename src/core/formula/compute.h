/* Computing a formula's outputs, with one launch. */
#ifndef LF_COMPUTE_H
#define LF_COMPUTE_H

#include "core/formula/formula.h"

enum {
    LF_UNUSED = -1,
    LF_IS_RESULT = LF_MOST_LINES
};

/* The outputs are the results that are not inputs. */
typedef struct lf_plan {
    int16_t last_use[LF_MOST_LINES]; /* the last line that reads each, or one of the above */
    int output_lines[LF_MOST_FORMULA_RESULTS], output_count;
    int computed_count; /* of the lines that are used, and are not inputs */
} lf_plan;

/* Makes a value for each output. No input is overwritten whose line `is_saved`, which can be null.
 * False, with the error recorded and no values. */
bool lf_compute(const lf_formula *formula, const lf_plan *plan, const bool *is_saved,
                lf_value **outputs);

#endif

/* Keeping NaN and the infinities out of scores and files. */
#ifndef EXAMPLES_FINITE_H
#define EXAMPLES_FINITE_H

#include "loft/loft.h"

/* `score`, a float; or NaN unless all of `outputs` is finite. An argmax would hide that they are
 * not. It reads nothing on the host, so it can run in lanes. */
loft_tensor score_if_finite(loft_tensor score, loft_tensor outputs);

/* False too if an error is pending. */
bool is_finite(loft_tensor x);

/* The name of the table's first entry that is not finite. Null if there is none, or if an error is
 * pending. */
const char *first_not_finite(loft_params table);

#endif

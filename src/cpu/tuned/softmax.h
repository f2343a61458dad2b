/* One row of LF_KERNEL_SOFTMAX and of LF_KERNEL_CENTRE, for kernels that hold their own rows. The
 * result can be the very memory of x, or of v. */
#ifndef LF_TUNED_SOFTMAX_H
#define LF_TUNED_SOFTMAX_H

#include "cpu/tuned/kernels.h"

void TUNED(softmax_row)(real *p, const real *x, int64_t C);
void TUNED(centre_row)(real *out, const real *p, const real *v, int64_t C);

#endif

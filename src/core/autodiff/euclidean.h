/* The 2-norm of several tensors together. */
#ifndef LF_EUCLIDEAN_H
#define LF_EUCLIDEAN_H

#include "loft/base.h"

/* As loft_norm of all their elements. */
loft_tensor lf_joint_norm(const loft_tensor *parts, int count);

#endif

#ifndef LF_REVERSE_H
#define LF_REVERSE_H

#include "core/ops/apply.h"

/* The op of an unroll's node, whose object is an lf_unroll. */
extern const lf_op lf_unroll_op;

#endif

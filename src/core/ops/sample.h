/* The checks of resizing, which its layer makes early. Both are false with the error recorded. */
#ifndef LF_SAMPLE_H
#define LF_SAMPLE_H

#include "loft/ops.h"

bool lf_read_resizing(loft_resize_options *given, const loft_resize_options *options);
bool lf_check_factor(double factor);

#endif

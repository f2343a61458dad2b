/* Fingerprints, which tell whether a tensor is the same again without holding on to it. */
#ifndef LF_FINGERPRINT_H
#define LF_FINGERPRINT_H

#include "loft/base.h"

/* Mixes the shape, type and elements of x, in all lanes, into `hash`. x can be LOFT_NONE. */
uint64_t lf_fingerprint(uint64_t hash, loft_tensor x);

#endif

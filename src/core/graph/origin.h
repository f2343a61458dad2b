/* Where and when a node or an object was made. */
#ifndef LF_ORIGIN_H
#define LF_ORIGIN_H

#include <stdbool.h>
#include <stdint.h>

typedef struct lf_origin {
    uint64_t realm; /* its id */
    uint64_t seq;   /* it rises with everything that a thread makes */
} lf_origin;

/* Whether the realm of `moment` made the thing after that moment. */
static inline bool lf_is_after(lf_origin thing, lf_origin moment) {
    return thing.realm == moment.realm && thing.seq > moment.seq;
}

#endif

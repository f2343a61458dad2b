/* Keys inside the library. A key's stream is the index of its task, so that a task draws the same
 * numbers in a lane as alone. */
#ifndef LF_RANDOM_H
#define LF_RANDOM_H

#include "core/graph/realm.h"
#include "loft/random.h"

static inline bool lf_is_default_key(loft_key key) {
    return key.state == 0 && key.stream == 0;
}

/* A key as the kernels take it, and the reverse. */
static inline lf_random_attrs lf_draws_of(loft_key key, lf_law law) {
    return (lf_random_attrs){law, key.state, key.stream & ~LF_PER_LANE, key.stream & LF_PER_LANE};
}

static inline loft_key lf_key_of(lf_random_attrs draws) {
    return (loft_key){draws.key, draws.stream | (draws.per_lane ? LF_PER_LANE : 0)};
}

/* Another key each time, from this thread's or task's own sequence. */
loft_key lf_fresh_key(void);

/* Zeroes x where the key's uniform float32 draw is below p, and scales up the rest. */
loft_tensor lf_drop(loft_tensor x, double p, loft_key key);

#endif

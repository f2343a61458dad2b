/* Comparing a fused op with its composite, which LOFT_SWITCH_NO_FUSION runs. */
#ifndef TESTS_COMPOSITE_H
#define TESTS_COMPOSITE_H

#include "support/expect.h"

enum {
    MOST_OPERANDS = 4
};

/* A function of float inputs, of which those in the bit set `fixed` have no gradient. */
typedef struct trial {
    loft_op_fn *f;
    void *user;
    int count;
    loft_tensor in[MOST_OPERANDS];
    unsigned fixed;
} trial;

/* The value and each order of gradients, as one vector. The last pass does not record, so that it
 * runs the kernels. */
static inline loft_tensor derivatives_of(trial t, int orders) {
    LOFT_SCOPE(scope);
    loft_tensor free[MOST_OPERANDS], grads[MOST_OPERANDS];
    int count = 0;
    for (int i = 0; i < t.count; i++)
        if (!(t.fixed >> i & 1))
            free[count++] = t.in[i] = loft_watch(t.in[i]);
    loft_tensor out = loft_flatten(t.f(t.in, t.count, t.user), 0), all = out;
    for (int order = 1; order <= orders; order++) {
        loft_grad_with(loft_mul_scalar(loft_sum(loft_sin(out)), 0.25), free, count, grads,
                       LOFT_OPTIONS(loft_grad_options, .create_graph = order < orders));
        for (int i = 0; i < count; i++)
            grads[i] = loft_flatten(grads[i], 0);
        out = loft_concat(grads, count, 0);
        all = loft_concat((loft_tensor[]){all, out}, 2, 0);
    }
    return loft_yield(loft_detach(all));
}

static inline void expect_as_composite(trial t, int orders, double tolerance) {
    loft_tensor fused = derivatives_of(t, orders);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    loft_tensor composed = derivatives_of(t, orders);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, false);
    EXPECT_CLOSE(fused, composed, tolerance);
}

/* The most bytes that are live, beyond the inputs, while two derivatives are found. */
static inline int64_t peak_of(trial t) {
    int64_t before = loft_live_bytes();
    loft_memory_reset_peak();
    loft_release(derivatives_of(t, 2));
    EXPECT_OK();
    return loft_memory_snapshot().live.peak_bytes - before;
}

#endif

/* The process's own size, which would show a leak that loft's counters miss. */
#include "support/expect.h"

#include <stdlib.h>
#include <unistd.h>

static long resident_kib(void) {
    char line[128] = "", *after_size;
    FILE *file = fopen("/proc/self/statm", "r");
    ck_assert(file && fgets(line, sizeof line, file));
    fclose(file);
    strtol(line, &after_size, 10);
    return strtol(after_size, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

/* Every fourth context ends in an error, and every fourth with a scope left open. */
static void run_contexts(loft_module model, loft_optim sgd, int count) {
    int errors = 0;
    for (int i = 0; i < count; i++) {
        LOFT_INNER(inner, model, sgd);
        loft_tensor x = loft_full(LOFT_F32, LOFT_DIMS(1 + i % 7, 2), 1);
        loft_inner_step(inner, loft_mse(loft_inner_forward(inner, x), x));
        if (i % 4 == 0)
            loft_scope_open("forgotten");
        loft_backward(loft_sum(loft_inner_forward(inner, i % 4 == 1 ? loft_sum(x) : x)));
        errors += loft_clear_error() != LOFT_OK;
    }
    ck_assert_int_eq(errors, count / 4);
}

/* One byte for each context would be 977 KiB. */
START_TEST(a_million_contexts_leave_resident_memory_flat) {
    LOFT_SCOPE(scope);
    loft_module model = loft_nn_linear(2, 2, NULL);
    loft_optim sgd = loft_sgd(loft_module_params(model), 0.1);
    resident_kib();
    run_contexts(model, sgd, 1000);
    long before = resident_kib();
    run_contexts(model, sgd, 1000 * 1000);
    long after = resident_kib();
    printf("resident: %ld KiB before, %ld KiB after\n", before, after);
    ck_assert_int_le(after, before + 256);
}
END_TEST

static loft_tensor fit_identity(loft_inner inner, int64_t index, void *x) {
    (void)index;
    loft_inner_step(inner,
                    loft_mse(loft_inner_forward(inner, *(loft_tensor *)x), *(loft_tensor *)x));
    return LOFT_NONE;
}

/* Its first step is no measure of the others. */
static loft_tensor rest_then_fit(loft_inner inner, int64_t index, void *x) {
    return index == 0 ? LOFT_NONE : fit_identity(inner, index, x);
}

static const struct {
    const char *name;
    int64_t width;
    loft_unroll_fn *step;
} unrolls[] = {{"mostly bookkeeping", 4, fit_identity},
               {"mostly elements", 100, fit_identity},
               {"a small first step", 100, rest_then_fit}};

ROW_TEST(a_budget_in_bytes_bounds_the_process, unrolls) {
    enum {
        BUDGET_KIB = 4 << 10,
        UNCHARGED_KIB = 256
    };
    loft_set_threads(1);
    LOFT_SCOPE(scope);
    loft_module model = loft_model_mlp((int64_t[]){1, row->width, row->width, 1}, 4, loft_nn_tanh);
    loft_tensor x = loft_full(LOFT_F32, LOFT_DIMS(5, 1), 1);
    LOFT_INNER(inner, model, loft_sgd(loft_module_params(model), 1e-3));
    fit_identity(inner, 0, &x); /* so that the code is resident */
    long before = resident_kib();
    loft_inner_unroll(inner,
                      LOFT_OPTIONS(loft_unroll, row->step, &x, 5000, .bytes = BUDGET_KIB << 10));
    ck_assert_int_le(resident_kib() - before, BUDGET_KIB + UNCHARGED_KIB);
    ck_assert_int_ge(resident_kib() - before, BUDGET_KIB / 4);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_budget_in_bytes_bounds_the_process);
    tcase_add_test(tests, a_million_contexts_leave_resident_memory_flat);
}

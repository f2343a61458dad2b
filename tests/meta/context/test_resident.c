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

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_million_contexts_leave_resident_memory_flat);
}

/* Runs each C block of docs/operations.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 2, "each block of the page needs a test");

START_TEST(a_last_window_hangs_over_the_end) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_reshape(loft_cast(loft_arange(6), LOFT_F64), LOFT_DIMS(1, 1, 2, 3));
#include "operations_1.inc"
    EXPECT_VALUES(pooled, 1e-15, 2, 3.5);
}
END_TEST

/* With weights of 0 and biases of 1/2, each step takes c to s (c + tanh 1), with s = sigmoid 1. */
START_TEST(the_final_cell_is_that_at_each_length) {
    LOFT_SCOPE(scope);
    loft_module lstm = loft_nn_lstm(1, 1, NULL);
    loft_module_cast(lstm, LOFT_F64);
    loft_params all = loft_module_params(lstm);
    for (int i = 0; i < loft_params_count(all); i++) {
        loft_tensor weight = loft_params_at(all, i);
        loft_assign(weight,
                    loft_full_like(weight, strstr(loft_params_name(all, i), "bias") ? 0.5 : 0));
    }
    loft_tensor sequences = loft_full(LOFT_F64, LOFT_DIMS(2, 3, 1), 1), lengths = LABELS(1, 2);
#include "operations_2.inc"
    double s = 1 / (1 + exp(-1));
    EXPECT_VALUES(c, 1e-14, s * tanh(1), s * (s + 1) * tanh(1));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_last_window_hangs_over_the_end);
    tcase_add_test(tests, the_final_cell_is_that_at_each_length);
}

/* Runs each C block of docs/memory.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 6, "each block of the page needs a test");

static loft_module model, encoder;
static loft_optim optim;
static loft_tensor x, y;

enum {
    MODEL_BYTES = 8 * (6 + 2),
    ENCODER_BYTES = 8 * (3 + 1)
};

static int64_t set_up(const char *rule) {
    model = seeded(loft_nn_linear(3, 2, NULL), 1);
    encoder = seeded(loft_nn_linear(3, 1, NULL), 2);
    optim = loft_optim_new(rule, loft_module_params(model), 0.1);
    x = randn(1, LOFT_DIMS(4, 3));
    y = LABELS(0, 1, 1, 0);
    return loft_live_bytes();
}

#include "memory_1.inc"

START_TEST(returning_from_a_context) {
    LOFT_SCOPE(scope);
    int64_t before = set_up("sgd");
    loft_params grads = encoder_gradients();
    ck_assert_int_eq(loft_live_bytes() - before, ENCODER_BYTES);
    loft_release(grads);
}
END_TEST

#include "memory_2.inc"

START_TEST(a_hook) {
    LOFT_SCOPE(scope);
    int64_t before = set_up("sgd");
    penalise_gradient();
    ck_assert_int_eq(loft_live_bytes() - before, MODEL_BYTES);
}
END_TEST

START_TEST(the_report) {
    LOFT_SCOPE(scope);
    set_up("adam");
#include "memory_3.inc"
    ck_assert_int_eq(grown.kinds[LOFT_MEMORY_OPTIMIZER_STATE].bytes, INT64_C(2) * MODEL_BYTES);
}
END_TEST

START_TEST(a_scope_for_each_iteration) {
    LOFT_SCOPE(scope);
    int64_t before = set_up("sgd");
#include "memory_4.inc"
    ck_assert(!loft_is_valid(loss) && loft_live_bytes() == before);
}
END_TEST

START_TEST(functional_parameters) {
    LOFT_SCOPE(scope);
    int64_t before = set_up("sgd");
#include "memory_5.inc"
    ck_assert_int_eq(loft_live_bytes() - before, MODEL_BYTES);
}
END_TEST

START_TEST(adapting_at_test_time) {
    LOFT_SCOPE(scope);
    int64_t before = set_up("adam");
#include "memory_6.inc"
    ck_assert_int_eq(loft_live_bytes() - before, INT64_C(3) * MODEL_BYTES);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, returning_from_a_context);
    tcase_add_test(tests, a_hook);
    tcase_add_test(tests, the_report);
    tcase_add_test(tests, a_scope_for_each_iteration);
    tcase_add_test(tests, functional_parameters);
    tcase_add_test(tests, adapting_at_test_time);
}

/* Runs the C block of docs/algorithms.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 1, "each block of the page needs a test");

#include "algorithms_1.inc"

static const struct {
    const char *name;
} algorithms[] = {{"maml"}, {"fomaml"}, {"anil"}, {"meta-sgd"}, {"maml++"}, {"reptile"}, {"imaml"}};

ROW_TEST(outer_steps_lower_the_query_loss, algorithms) {
    LOFT_SCOPE(scope);
    loft_tensor xs = randn(1, LOFT_DIMS(2, 8, 3)), xq = randn(2, LOFT_DIMS(2, 8, 3));
    loft_tensor tasks[] = {xs, loft_argmax(xs, 2), xq, loft_argmax(xq, 2)};
    loft_meta meta = loft_meta_new(row->name, seeded(loft_nn_linear(3, 3, NULL), 1), 2, 0.1, NULL);
    loft_optim adam = loft_adam(loft_meta_params(meta), 0.1);
    double first = outer_step(meta, adam, tasks), last = first;
    for (int i = 0; i < 20; i++)
        last = outer_step(meta, adam, tasks);
    ck_assert_double_lt(last, first / 2);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, outer_steps_lower_the_query_loss);
}

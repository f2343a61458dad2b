#include "support/expect.h"

#include <pthread.h>

START_TEST(a_result_needs_a_scope_and_dies_with_it) {
    EXPECT_ERROR(scalar(1), SCOPE, "no scope is open");
    loft_scope scope = loft_scope_open("short");
    loft_tensor old = scalar(1);
    loft_scope_close(scope);
    LOFT_SCOPE(next);
    for (int i = 0; i < 10; i++)
        scalar(2); /* one of them has the old slot */
    ck_assert(!loft_is_valid(old));
    EXPECT_ERROR(loft_neg(old), HANDLE, "loft_neg: the tensor's handle is stale");
    EXPECT_ERROR(loft_release(old), HANDLE, "stale");
    EXPECT_ERROR(loft_scope_close(scope), HANDLE, "stale");
    EXPECT_ERROR(loft_neg((loft_tensor){next.id}), HANDLE, "is a scope's");
    EXPECT_ERROR(loft_neg((loft_tensor){UINT64_MAX}), HANDLE, "stale");
}
END_TEST

START_TEST(closing_a_scope_closes_forgotten_children) {
    loft_scope outer = loft_scope_open(NULL), forgotten = loft_scope_open(NULL);
    randn(1, LOFT_DIMS(5));
    ck_assert_int_eq(loft_live_bytes(), 40);
    ck_assert_int_eq(loft_scope_close(outer), LOFT_OK);
    ck_assert(!loft_is_valid(forgotten));
}
END_TEST

START_TEST(yield_carries_the_graph_and_keep_does_not) {
    loft_tensor kept;
    {
        LOFT_SCOPE(outer);
        loft_tensor w = loft_parameter(scalar(3)), yielded;
        {
            LOFT_SCOPE(inner);
            yielded = loft_yield(loft_square(w));
            kept = loft_keep(loft_select(loft_mul(w, VECTOR(1, 2, 3)), 0, 1));
        }
        EXPECT_VALUES(loft_grad(yielded, w), 0, 6);
        ck_assert(!loft_requires_grad(kept));
        EXPECT_ERROR(loft_yield(w), SCOPE, "outermost");
    }
    ck_assert_double_eq(loft_item(kept), 6);
    ck_assert_int_eq(loft_live_bytes(), 8); /* not the vector that it was a view of */
    loft_release(kept);
}
END_TEST

static void count_errors(const loft_error *error, void *count) {
    (void)error;
    ++*(int *)count;
}

START_TEST(the_first_error_stays_and_nothing_changes) {
    LOFT_SCOPE(named);
    int errors = 0;
    loft_set_error_handler(count_errors, &errors);
    loft_tensor w = loft_parameter(scalar(3)), loss = loft_square(w), other = scalar(4);
    loft_optim sgd = loft_sgd(table_of_one("w", w), 1);
    loft_backward(loft_square(w));
    ck_assert(!loft_exp(loft_log(loft_add(VECTOR(1, 2), VECTOR(1, 2, 3)))).id);
    ck_assert_int_eq(loft_backward(loss), LOFT_ERROR_SHAPE);
    ck_assert_int_eq(loft_optim_step(sgd), LOFT_ERROR_SHAPE);
    ck_assert_int_eq(loft_assign(w, other), LOFT_ERROR_SHAPE);
    ck_assert_double_eq(loft_item(w), 3);
    ck_assert_int_eq(errors, 1);
    EXPECT_TEXT(loft_last_error()->scope, "named at test_scopes.c:");
    EXPECT_ERROR(0, SHAPE, "loft_add: the shapes [2] and [3]");
    EXPECT_VALUES(loft_stored_grad(w), 0, 6);
}
END_TEST

typedef struct visit {
    loft_tensor scoped, kept;
    loft_status with_scoped;
    double doubled;
} visit;

static void *use_from_thread(void *user) {
    visit *v = user;
    loft_scope_open("left open, for the thread's end to close");
    v->doubled = loft_item(loft_mul_scalar(v->kept, 2));
    loft_neg(v->scoped);
    v->with_scoped = loft_clear_error();
    return NULL;
}

START_TEST(only_a_kept_handle_passes_between_threads) {
    LOFT_SCOPE(scope);
    visit v = {scalar(1), loft_keep(scalar(21))};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, use_from_thread, &v), 0);
    pthread_join(thread, NULL);
    ck_assert_int_eq(v.with_scoped, LOFT_ERROR_HANDLE);
    ck_assert_double_eq(v.doubled, 42);
    loft_release(v.kept);
}
END_TEST

static loft_tensor close_scope(loft_tensor grad, void *scope) {
    loft_scope_close(*(loft_scope *)scope);
    return grad;
}

START_TEST(a_callback_cannot_close_the_scope_that_runs_it) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3));
    loft_on_grad(w, close_scope, (void *)&scope);
    EXPECT_ERROR(loft_backward(loft_square(w)), SCOPE, "cannot close");
    ck_assert(!loft_stored_grad(w).id);
}
END_TEST

START_TEST(options_of_an_older_or_newer_size_are_read_safely) {
    LOFT_SCOPE(scope);
    loft_tensor image = randn(1, LOFT_DIMS(1, 1, 4, 4));
    loft_window_options older = {
        .size = offsetof(loft_window_options, pad), .stride = 1, .pad = 99};
    ck_assert_int_eq(loft_size(loft_max_pool2d(image, 2, &older), 2), 3);
    struct {
        loft_window_options known;
        int64_t unknown;
    } newer = {{.size = sizeof newer}, 1};
    EXPECT_ERROR(loft_max_pool2d(image, 2, &newer.known), ARGUMENT, "newer release");
    EXPECT_ERROR(loft_max_pool2d(image, 2, &(loft_window_options){0}), ARGUMENT, "`size` is 0");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_result_needs_a_scope_and_dies_with_it);
    tcase_add_test(tests, closing_a_scope_closes_forgotten_children);
    tcase_add_test(tests, yield_carries_the_graph_and_keep_does_not);
    tcase_add_test(tests, the_first_error_stays_and_nothing_changes);
    tcase_add_test(tests, only_a_kept_handle_passes_between_threads);
    tcase_add_test(tests, a_callback_cannot_close_the_scope_that_runs_it);
    tcase_add_test(tests, options_of_an_older_or_newer_size_are_read_safely);
}

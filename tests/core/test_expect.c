/* The comparisons that the other tests rest on can fail. */
#include "support/expect.h"

START_TEST(tensors_differ_by_value_shape_or_nan) {
    LOFT_SCOPE(scope);
    ck_assert_double_eq(distance(VECTOR(1, 2), VECTOR(1, 2)), 0);
    ck_assert_double_eq(distance(VECTOR(1, 5), VECTOR(1, 4)), 0.25);
    ck_assert_double_infinite(distance(COLUMN(1, 2), VECTOR(1, 2)));
    ck_assert_double_infinite(distance(VECTOR(NAN, 2), VECTOR(NAN, 2)));
}
END_TEST

static loft_params pair(const char *first, loft_tensor x, const char *second, loft_tensor y) {
    return loft_params_merge(table_of_one(first, x), table_of_one(second, y));
}

START_TEST(tables_differ_by_value_name_shape_or_count) {
    LOFT_SCOPE(scope);
    loft_tensor x = VECTOR(1, 2), y = VECTOR(4);
    loft_params want = pair("x", x, "y", y);
    ck_assert_double_eq(table_distance(pair("x", x, "y", y), want), 0);
    ck_assert_double_eq(table_distance(pair("x", x, "y", VECTOR(5)), want), 0.25);
    ck_assert_double_infinite(table_distance(pair("x", x, "z", y), want));
    ck_assert_double_infinite(table_distance(pair("x", VECTOR(1), "y", VECTOR(2, 4)), want));
    ck_assert_double_infinite(table_distance(pair("x", COLUMN(1, 2), "y", y), want));
    ck_assert_double_infinite(table_distance(table_of_one("x", x), want));
    loft_params empty = loft_params_from(NULL, NULL, 0);
    ck_assert_double_infinite(table_distance(empty, empty));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, tensors_differ_by_value_shape_or_nan);
    tcase_add_test(tests, tables_differ_by_value_name_shape_or_count);
}

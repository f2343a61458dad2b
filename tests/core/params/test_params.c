#include "support/expect.h"

static loft_params three_entries(void) {
    return loft_params_from((const char *[]){"body.weight", "body.bias", "head.weight"},
                            (loft_tensor[]){loft_parameter(COLUMN(1, 2)), loft_parameter(scalar(3)),
                                            loft_parameter(VECTOR(4))},
                            3);
}

START_TEST(patterns_select_names) {
    LOFT_SCOPE(scope);
    loft_params all = three_entries();
    EXPECT_VALUES(loft_params_flatten(loft_params_select(all, "*.weight")), 0, 1, 2, 4);
    EXPECT_VALUES(loft_params_flatten(loft_params_select(all, "*bias|head*")), 0, 3, 4);
    EXPECT_VALUES(loft_params_flatten(loft_params_select(all, "!b*y.w*|head.weight")), 0, 3);
    EXPECT_ERROR(loft_params_select(all, "body"), ARGUMENT,
                 "matches none of: body.weight, body.bias, head.weight");
    EXPECT_ERROR(loft_params_select(all, "!haed.*"), ARGUMENT, "\"haed.*\" matches none");
    EXPECT_ERROR(loft_params_select(all, "body.*|haed.*|*"), ARGUMENT, "\"haed.*\" matches none");
    EXPECT_ERROR(loft_params_select(all, "!*"), ARGUMENT, "\"!*\" matches none");
    EXPECT_ERROR(loft_params_get(all, "tail"), ARGUMENT, "body.weight, body.bias");
    ck_assert_str_eq(loft_params_name(loft_params_rename(all, "body.", "0."), 1), "0.bias");
    EXPECT_ERROR(loft_params_rename(all, "body.", "head."), ARGUMENT,
                 "\"head.weight\" comes twice");
}
END_TEST

START_TEST(arithmetic_matches_by_name) {
    LOFT_SCOPE(scope);
    loft_params x = three_entries(), y = loft_params_unflatten(VECTOR(1, 0, -1, 2), x);
    y = loft_params_merge(loft_params_select(y, "head.*"), y);
    EXPECT_VALUES(loft_params_flatten(loft_params_add_scaled(x, 2, y)), 0, 3, 2, 1, 8);
    EXPECT_VALUES(loft_params_flatten(loft_params_mul(x, y)), 0, 1, 0, -3, 8);
    EXPECT_VALUES(loft_params_flatten(loft_params_scale(x, scalar(2))), 0, 2, 4, 6, 8);
    EXPECT_VALUES(loft_params_flatten(loft_params_clip_value(x, 2.5)), 0, 1, 2, 2.5, 2.5);
    EXPECT_VALUES(loft_params_dot(x, y), 0, 6);
    EXPECT_VALUES(loft_params_norm(x), 1e-15, sqrt(30));
    ck_assert(!loft_requires_grad(loft_params_at(loft_params_detach(x), 0)));
    EXPECT_ERROR(loft_params_mul(x, loft_params_select(y, "body*")), ARGUMENT, "head.weight");
    EXPECT_ERROR(loft_params_dot(x, loft_params_merge(y, table_of_one("body.bias", VECTOR(1)))),
                 SHAPE, "[] and [1]");
}
END_TEST

/* The loss s^3 / 6, with s the sum of all elements, has the Hessian s everywhere. */
START_TEST(the_hessian_multiplies_a_vector) {
    LOFT_SCOPE(scope);
    loft_params x = three_entries();
    loft_tensor loss = loft_div_scalar(loft_pow_scalar(loft_sum(loft_params_flatten(x)), 3), 6);
    EXPECT_VALUES(loft_params_flatten(loft_params_grad(loss, x)), 1e-14, 50, 50, 50, 50);
    loft_params product = loft_params_hvp(loss, x, x, true);
    EXPECT_VALUES(loft_params_flatten(product), 1e-14, 100, 100, 100, 100);
    EXPECT_VALUES(loft_grad(loft_params_at(product, 1), loft_params_at(x, 1)), 1e-14, 20);
}
END_TEST

START_TEST(assigning_is_all_or_none) {
    LOFT_SCOPE(scope);
    loft_params x = three_entries(), values = loft_params_unflatten(VECTOR(5, 6, 7, 8), x),
                kept = loft_params_keep(x);
    EXPECT_ERROR(
        loft_params_assign(x, loft_params_merge(values, table_of_one("head.weight", VECTOR(1, 2)))),
        SHAPE, "head.weight");
    EXPECT_VALUES(loft_params_flatten(x), 0, 1, 2, 3, 4);
    loft_params_assign(x, values);
    EXPECT_VALUES(loft_params_flatten(x), 0, 5, 6, 7, 8);
    EXPECT_VALUES(loft_params_flatten(kept), 0, 1, 2, 3, 4);
    loft_release(kept);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, patterns_select_names);
    tcase_add_test(tests, arithmetic_matches_by_name);
    tcase_add_test(tests, the_hessian_multiplies_a_vector);
    tcase_add_test(tests, assigning_is_all_or_none);
}

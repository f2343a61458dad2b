/* Orders, linear systems, windows, samples and ignored labels: their corners, and what they refuse.
 */
#include "support/expect.h"

#define WINDOW(...) LOFT_OPTIONS(loft_window_options, __VA_ARGS__)
#define MATRIX(rows, ...) loft_reshape(VECTOR(__VA_ARGS__), LOFT_DIMS(rows, -1))

START_TEST(nan_sorts_last_and_ties_keep_their_order) {
    LOFT_SCOPE(scope);
    loft_tensor x = VECTOR(0.0, NAN, INFINITY, -0.0, -NAN, -1), places;
    loft_sort(x, 0, false, &places);
    EXPECT_VALUES(places, 0, 5, 0, 3, 2, 1, 4);
    loft_sort(loft_cast(x, LOFT_F32), 0, true, &places);
    EXPECT_VALUES(places, 0, 1, 4, 2, 0, 3, 5);
    EXPECT_VALUES(loft_topk(x, 2, 0, false, NULL), 0, -1, 0);
    ck_assert_int_eq(loft_numel(loft_topk(x, 0, 0, true, NULL)), 0);
    ck_assert(isnan(loft_item(loft_min(x))));
    EXPECT_ERROR(loft_topk(x, 7, 0, true, &places), SHAPE, "[6] does not have 7");
    ck_assert_uint_eq(places.id, 0);
}
END_TEST

START_TEST(the_least_int64_is_a_minimum) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_from_data(LOFT_I64, LOFT_DIMS(3), (int64_t[]){INT64_MAX, INT64_MIN, -1});
    int64_t got[3];
    loft_read(loft_min(x), LOFT_I64, got, 1);
    ck_assert_int_eq(got[0], INT64_MIN);
    EXPECT_VALUES(loft_argmin(x, 0), 0, 1);
    loft_read(loft_sort(x, 0, false, NULL), LOFT_I64, got, 3);
    ck_assert(got[0] == INT64_MIN && got[1] == -1 && got[2] == INT64_MAX);
}
END_TEST

/* Reading the solution makes a GPU report too. */
static double solved(loft_tensor a, loft_dtype dtype) {
    loft_tensor b = loft_full(dtype, LOFT_DIMS(loft_size(a, -1)), 1);
    return loft_item(loft_sum(loft_solve(loft_cast(a, dtype), b)));
}

START_TEST(a_singular_matrix_is_refused_whatever_its_scale) {
    LOFT_SCOPE(scope);
    loft_dtype dtype = _i ? LOFT_F64 : LOFT_F32;
    EXPECT_ERROR(solved(MATRIX(2, 1, 2, 2, 4), dtype), SOLVER, "is singular");
    EXPECT_ERROR(solved(MATRIX(1, 0), dtype), SOLVER, "is singular");
    loft_tensor tenths = MATRIX(3, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9);
    EXPECT_ERROR(solved(tenths, dtype), SOLVER, "is singular"); /* its last pivot is rounding */
    EXPECT_ERROR(solved(loft_mul_scalar(tenths, 0x1p60), dtype), SOLVER, "is singular");
    loft_tensor batch = loft_stack((loft_tensor[]){loft_eye(LOFT_F64, 3), tenths}, 2, 0);
    EXPECT_ERROR(solved(batch, dtype), SOLVER,
                 tested_device().id ? "is singular" : "matrix 1 of the batch is singular");
    ck_assert_double_eq(solved(MATRIX(2, 0, 0x1p-80, 0x1p80, 0), dtype), 0x1p80);
    ck_assert(isnan(solved(MATRIX(2, 1, NAN, 2, 4), dtype)));
    EXPECT_OK();
}
END_TEST

START_TEST(a_large_system_is_solved_and_an_empty_one_passes) {
    LOFT_SCOPE(scope);
    loft_tensor a = randn(1, LOFT_DIMS(90, 90)), b = randn(2, LOFT_DIMS(2, 90, 3));
    EXPECT_CLOSE(loft_matmul(a, loft_solve(a, b)), b, 1e-10);
    ck_assert_int_eq(loft_numel(loft_solve(loft_eye(LOFT_F64, 0), randn(3, LOFT_DIMS(0, 2)))), 0);
    EXPECT_ERROR(loft_solve(b, b), SHAPE, "[2, 90, 3] is not square");
    EXPECT_ERROR(loft_solve(a, VECTOR(1)), SHAPE, "[1] does not fit a matrix [90, 90]");
    EXPECT_ERROR(loft_solve(a, loft_cast(b, LOFT_F32)), DTYPE, "float32");
}
END_TEST

START_TEST(pieces_that_do_not_fit_are_refused) {
    LOFT_SCOPE(scope);
    loft_tensor x = MATRIX(2, 1, 2, 3, 4, 5, 6), parts[3];
    loft_split_along(x, -1, NULL, 3, parts);
    EXPECT_VALUES(parts[2], 0, 3, 6);
    EXPECT_ERROR(loft_split_along(x, 1, NULL, 2, parts), SHAPE, "2 parts of one size");
    ck_assert_uint_eq(parts[0].id, 0);
    EXPECT_ERROR(loft_split_along(x, 1, (int64_t[]){1, 1}, 2, parts), SHAPE, "axis 1 of [2, 3]");
    EXPECT_ERROR(loft_split_along(x, 1, (int64_t[]){-1, 4}, 2, parts), ARGUMENT, "-1 is negative");
    EXPECT_ERROR(loft_pad_reflect(x, 1, 0, 3), SHAPE, "too short to reflect 3");
    EXPECT_ERROR(loft_tril(VECTOR(1), 0), SHAPE, "[1] is not");
    EXPECT_CLOSE(loft_tril(x, INT64_MAX), x, 0);
    EXPECT_VALUES(loft_triu(loft_div_scalar(x, 0), INT64_MAX), 0, 0, 0, 0, 0, 0, 0);
}
END_TEST

START_TEST(a_window_refuses_what_it_would_ignore) {
    LOFT_SCOPE(scope);
    loft_tensor line = randn(1, LOFT_DIMS(1, 1, 4)), image = randn(2, LOFT_DIMS(1, 1, 1, 1));
    EXPECT_ERROR(loft_conv2d(image, image, LOFT_NONE, WINDOW(.ceil_mode = true)), ARGUMENT,
                 "`ceil_mode`");
    EXPECT_ERROR(loft_conv2d(image, image, LOFT_NONE, WINDOW(.stride = 2, .output_pad = 1)),
                 ARGUMENT, "`output_pad`");
    EXPECT_ERROR(loft_max_pool2d(image, 1, WINDOW(.skip_pad = true)), ARGUMENT, "`skip_pad`");
    EXPECT_ERROR(loft_avg_pool1d(line, 2, WINDOW(.stride_w = 1)), ARGUMENT, "`_w`");
    EXPECT_ERROR(loft_avg_pool1d(line, 2, WINDOW(.pad = -1)), ARGUMENT, "padding -1");
    EXPECT_ERROR(loft_conv1d(image, line, LOFT_NONE, NULL), SHAPE,
                 "[1, 1, 1, 1] is not a batch of sequences");
    EXPECT_ERROR(loft_conv_transpose1d(line, line, LOFT_NONE, WINDOW(.output_pad = 1)), ARGUMENT,
                 "output padding 1");
    EXPECT_ERROR(loft_conv_transpose2d(image, image, LOFT_NONE, WINDOW(.pad = 1)), SHAPE,
                 "leaves nothing");
    EXPECT_ERROR(loft_adaptive_avg_pool(line, LOFT_DIMS(0)), ARGUMENT, "size 0");
    EXPECT_ERROR(loft_adaptive_max_pool(line, LOFT_DIMS(2, 2)), SHAPE, "[1, 1, 4]");
}
END_TEST

/* Release 0.1.0's struct ended with `pad_w` and some padding, which its users need not clear. */
START_TEST(an_older_programs_window_sets_no_newer_option) {
    LOFT_SCOPE(scope);
    size_t used = offsetof(loft_window_options, pad_w) + sizeof(int);
    loft_window_options old;
    memset(&old, 0xFF, sizeof old);
    memset(&old, 0, used);
    old.size = (used + sizeof old.size - 1) / sizeof old.size * sizeof old.size;
    loft_tensor x = loft_reshape(VECTOR(1, 2, 3, 4, 5, 6), LOFT_DIMS(1, 1, 2, 3));
    EXPECT_VALUES(loft_avg_pool2d(x, 2, &old), 0, 3);
}
END_TEST

START_TEST(samples_read_only_their_own_pixels) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_reshape(VECTOR(1, INFINITY), LOFT_DIMS(1, 1, 1, 2));
    loft_tensor doubled = loft_upsample(loft_squeeze(x, 2), 2, NULL);
    EXPECT_VALUES(loft_slice(doubled, 2, 0, 2, 1), 0, 1, 1);
    loft_tensor grid = loft_reshape(VECTOR(-1, 0, 1e300, 0, 0, -INFINITY), LOFT_DIMS(1, 1, 3, 2));
    EXPECT_VALUES(loft_grid_sample(x, grid, NULL), 0, 0.5, 0, 0);
    ck_assert(isnan(loft_item(loft_sum(loft_grid_sample(x, loft_full_like(grid, NAN), NULL)))));
    EXPECT_ERROR(loft_grid_sample(x, loft_transpose(grid, 2, 3), NULL), SHAPE,
                 "[1, 1, 2, 3] is not");
    EXPECT_ERROR(loft_upsample(x, NAN, NULL), ARGUMENT, "factor");
    EXPECT_ERROR(loft_upsample(x, 0.5, NULL), ARGUMENT, "size 0");
    EXPECT_ERROR(
        loft_resize(x, LOFT_DIMS(2, 2), LOFT_OPTIONS(loft_resize_options, .align_corners = true)),
        ARGUMENT, "`bilinear`");
}
END_TEST

START_TEST(ignored_labels_count_for_nothing) {
    LOFT_SCOPE(scope);
    const loft_cross_entropy_options *ignoring =
        LOFT_OPTIONS(loft_cross_entropy_options, .has_ignored_label = true, .ignored_label = -100);
    loft_tensor logits = loft_watch(MATRIX(2, -INFINITY, 0, 0, 0));
    EXPECT_VALUES(loft_cross_entropy_with(logits, LABELS(-100, 1), ignoring), 1e-15, M_LN2);
    loft_tensor of_none = loft_cross_entropy_with(logits, LABELS(-100, -100), ignoring);
    ck_assert(isnan(loft_item(of_none)));
    EXPECT_VALUES(loft_grad(of_none, logits), 0, 0, 0, 0, 0);
    EXPECT_ERROR(loft_item(loft_cross_entropy_with(logits, LABELS(-1, 0), ignoring)), INDEX,
                 "the label -1");
    EXPECT_ERROR(loft_cross_entropy_with(logits, logits, ignoring), DTYPE, "only int64");
    EXPECT_ERROR(
        loft_cross_entropy_with(logits, LABELS(0, 1),
                                LOFT_OPTIONS(loft_cross_entropy_options, .ignored_label = 1)),
        ARGUMENT, "`has_ignored_label`");
    EXPECT_ERROR(
        loft_cross_entropy(randn(1, LOFT_DIMS(2, 3, 4)), loft_full(LOFT_I64, LOFT_DIMS(3, 2), 0)),
        SHAPE, "[2, 3, 4] and labels [3, 2]");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, nan_sorts_last_and_ties_keep_their_order);
    tcase_add_test(tests, the_least_int64_is_a_minimum);
    tcase_add_loop_test(tests, a_singular_matrix_is_refused_whatever_its_scale, 0, 2);
    tcase_add_test(tests, a_large_system_is_solved_and_an_empty_one_passes);
    tcase_add_test(tests, pieces_that_do_not_fit_are_refused);
    tcase_add_test(tests, a_window_refuses_what_it_would_ignore);
    tcase_add_test(tests, an_older_programs_window_sets_no_newer_option);
    tcase_add_test(tests, samples_read_only_their_own_pixels);
    tcase_add_test(tests, ignored_labels_count_for_nothing);
}

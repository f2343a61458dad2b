/* Making, reading and drawing tensors, and what ops refuse. */
#include "support/expect.h"

START_TEST(a_wrong_shape_names_both_shapes) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(2, 3)), y = randn(2, LOFT_DIMS(4, 5)),
                image = randn(3, LOFT_DIMS(1, 2, 3, 3));
    EXPECT_ERROR(loft_mul(x, y), SHAPE, "[2, 3] and [4, 5]");
    EXPECT_ERROR(loft_matmul(x, y), SHAPE, "[2, 3] and [4, 5]");
    EXPECT_ERROR(loft_linear(x, y, LOFT_NONE), SHAPE, "[2, 3] does not fit a weight [4, 5]");
    EXPECT_ERROR(loft_concat((loft_tensor[]){x, y}, 2, 0), SHAPE, "[2, 3] and [4, 5]");
    EXPECT_ERROR(loft_stack((loft_tensor[]){x, y}, 2, 0), SHAPE, "[2, 3] and [4, 5]");
    EXPECT_ERROR(loft_reshape(x, LOFT_DIMS(4, -1)), SHAPE, "[2, 3] cannot become [4, -1]");
    EXPECT_ERROR(loft_expand(x, LOFT_DIMS(4, 3)), SHAPE, "[2, 3] does not broadcast to [4, 3]");
    EXPECT_ERROR(loft_mse(COLUMN(1, 2), VECTOR(1, 2)), SHAPE, "[2, 1], but the target has [2]");
    EXPECT_ERROR(loft_cross_entropy(x, LABELS(0)), SHAPE, "[2, 3] and labels [1]");
    EXPECT_ERROR(loft_conv2d(image, randn(4, LOFT_DIMS(1, 3, 1, 1)), LOFT_NONE, NULL), SHAPE,
                 "[1, 2, 3, 3] does not fit a weight [1, 3, 1, 1]");
    EXPECT_ERROR(loft_max_pool2d(image, 4, NULL), SHAPE, "smaller than the 4 x 4");
    EXPECT_ERROR(loft_group_norm(x, 0, LOFT_NONE, LOFT_NONE, 0), ARGUMENT,
                 "0 groups do not divide");
    EXPECT_ERROR(loft_group_norm(x, 2, LOFT_NONE, LOFT_NONE, 0), ARGUMENT, "divide 3 channels");
    EXPECT_ERROR(loft_group_norm(x, 1, LOFT_NONE, LOFT_NONE, -1), ARGUMENT, "eps is -1");
    EXPECT_ERROR(loft_group_norm(loft_sum(x), 1, LOFT_NONE, LOFT_NONE, 0), SHAPE, "[N, C, ...]");
    EXPECT_ERROR(loft_batch_norm(loft_slice(x, 0, 0, 1, 1), LOFT_NONE, LOFT_NONE, 0), SHAPE,
                 "two values");
    EXPECT_ERROR(loft_sum_over(x, LOFT_DIMS(2), false), SHAPE, "no axis 2");
    EXPECT_ERROR(loft_permute(x, LOFT_DIMS(0, 0)), SHAPE, "twice");
    EXPECT_ERROR(loft_item(x), SHAPE, "[2, 3]");
}
END_TEST

START_TEST(wrong_types_indices_and_sizes_are_named) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(2, 3));
    EXPECT_ERROR(loft_add(x, loft_cast(x, LOFT_F32)), DTYPE, "float64 and float32");
    EXPECT_ERROR(loft_exp(LABELS(1)), DTYPE, "not int64");
    EXPECT_ERROR(loft_mul_scalar(LABELS(1), 0.5), DTYPE, "whole");
    EXPECT_ERROR(loft_cross_entropy(x, LABELS(0, 3)), INDEX, "the label 3 is outside [0, 3)");
    EXPECT_ERROR(loft_index_select(x, 0, LABELS(-1)), INDEX, "the index -1 is outside [0, 2)");
    EXPECT_ERROR(loft_one_hot(LABELS(4), 4, LOFT_F32), INDEX, "the index 4");
    EXPECT_ERROR(loft_full(LOFT_F32, LOFT_DIMS(1 << 30, 1 << 30, 1 << 30), 0), SHAPE, "2^40");
    EXPECT_ERROR(loft_expand(scalar(1), LOFT_DIMS(1 << 30, 1 << 30)), SHAPE, "2^40");
    EXPECT_ERROR(loft_full(LOFT_F32, LOFT_DIMS(-2), 0), SHAPE, "negative");
    EXPECT_ERROR(loft_full((loft_dtype)9, LOFT_SCALAR, 0), DTYPE, "9");
    EXPECT_ERROR(loft_from_data(LOFT_F32, LOFT_DIMS(2), NULL), ARGUMENT, "null");
}
END_TEST

START_TEST(empty_tensors_pass_through_ops) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(randn(1, LOFT_DIMS(2, 3))), none = randn(2, LOFT_DIMS(0, 3));
    loft_tensor total = loft_sum(loft_softmax(loft_linear(none, w, LOFT_NONE), 1));
    EXPECT_VALUES(total, 0, 0);
    EXPECT_VALUES(loft_grad(total, w), 0, 0, 0, 0, 0, 0, 0);
    EXPECT_CLOSE(loft_concat((loft_tensor[]){none, w}, 2, 0), w, 0);
    EXPECT_ERROR(loft_max(none), SHAPE, "empty");
}
END_TEST

START_TEST(a_tensor_prints_in_logical_order) {
    LOFT_SCOPE(scope);
    FILE *stream = tmpfile();
    loft_print(loft_transpose(loft_reshape(VECTOR(1, 2, 3, 4.5), LOFT_DIMS(2, 2)), 0, 1), stream);
    loft_print(loft_arange(2000), stream);
    ck_assert_str_eq(
        text_of(stream),
        "float64 [2, 2]\n[[1, 3],\n [2, 4.5]]\nint64 [2000]\n[0, 1, 2, ..., 1997, 1998, 1999]\n");
}
END_TEST

/* The limits are five standard errors of 40,000 draws. */
START_TEST(draws_have_their_laws) {
    LOFT_SCOPE(scope);
    loft_key key = loft_key_from(7);
    loft_dims many = LOFT_DIMS(40000);
    loft_tensor uniform = loft_uniform(key, LOFT_F64, many, -1, 3),
                normal = loft_normal(key, LOFT_F32, many, 0.5, 2);
    EXPECT_VALUES(loft_mean(uniform), 0.03, 1);
    EXPECT_VALUES(loft_var_over(uniform, LOFT_ALL_AXES, 1, false), 0.03, 16.0 / 12);
    EXPECT_VALUES(loft_mean(normal), 0.05, 0.5);
    EXPECT_VALUES(loft_var_over(normal, LOFT_ALL_AXES, 1, false), 0.04, 4);
    loft_tensor logits = loft_expand(loft_log(VECTOR(1, 0, 3, 6)), LOFT_DIMS(40000, 4));
    EXPECT_VALUES(loft_mean_over(loft_one_hot(loft_categorical(key, logits), 4, LOFT_F64),
                                 LOFT_DIMS(0), false),
                  0.013, 0.1, 0, 0.3, 0.6);
    EXPECT_CLOSE(loft_uniform(key, LOFT_F32, many, -1, 3), uniform, 1e-6);
    EXPECT_APART(loft_uniform(loft_key_fold(key, 0), LOFT_F64, many, -1, 3), uniform, 1);
}
END_TEST

START_TEST(every_permutation_is_as_likely) {
    LOFT_SCOPE(scope);
    loft_tensor counts = loft_full(LOFT_F64, LOFT_DIMS(3, 3), 0);
    for (uint64_t seed = 0; seed < 3000; seed++)
        counts =
            loft_add(counts, loft_one_hot(loft_permutation(loft_key_from(seed), 3), 3, LOFT_F64));
    EXPECT_VALUES(loft_sum_over(counts, LOFT_DIMS(0), false), 0, 3000, 3000, 3000);
    EXPECT_CLOSE(counts, loft_full_like(counts, 1000), 0.13);
}
END_TEST

START_TEST(a_batch_norm_gives_its_statistics) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_parameter(loft_reshape(VECTOR(1, -2, 3, 4), LOFT_DIMS(2, 2))), stats[2];
    loft_batch_norm_measuring(x, LOFT_NONE, LOFT_NONE, 0.5, stats);
    EXPECT_VALUES(stats[0], 1e-14, 2, 1);
    EXPECT_VALUES(stats[1], 1e-14, 1, 9);
    ck_assert(!loft_requires_grad(stats[0]) && !loft_requires_grad(stats[1]));
    EXPECT_ERROR(loft_batch_norm_measuring(x, LOFT_NONE, LOFT_NONE, 0.5, NULL), ARGUMENT, "null");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_wrong_shape_names_both_shapes);
    tcase_add_test(tests, wrong_types_indices_and_sizes_are_named);
    tcase_add_test(tests, empty_tensors_pass_through_ops);
    tcase_add_test(tests, a_tensor_prints_in_logical_order);
    tcase_add_test(tests, a_batch_norm_gives_its_statistics);
    tcase_add_test(tests, draws_have_their_laws);
    tcase_add_test(tests, every_permutation_is_as_likely);
}

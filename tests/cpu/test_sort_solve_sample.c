/* Sorting, linear systems, samples and uneven pools, against their references. */
#include "cpu/arrays.h"
#include "support/suite.h"

#include <math.h>

static const loft_dtype numbers[] = {LOFT_F32, LOFT_F64, LOFT_I64};

/* Lines are short and long, have ties or NaNs or already rise, and few or all places are kept. */
START_TEST(sorts_match_the_reference) {
    for (int seed = 0; seed < 120; seed++) {
        start_case(seed);
        int axis = (int)draw_whole(0, 1), lanes = (int)draw_whole(1, 2);
        bool is_long = seed % 10 == 2;
        int64_t shape[2], kept[2];
        shape[1 - axis] = kept[1 - axis] = draw_whole(1, is_long ? 1 : 3);
        shape[axis] = is_long ? 1000 : draw_whole(1, 70);
        kept[axis] = seed % 7 == 0 ? shape[axis] : is_long ? 30 : draw_whole(1, shape[axis]);
        lf_array *x = new_scattered(numbers[seed % 3], lanes, 2, shape);
        for (int64_t i = 0; seed % 2 == 0 && i < lanes * lf_array_count(x); i++)
            set_element(x, i, seed % 4 ? (double)i : round(4 * element(x, i)));
        if (seed % 4 == 1 && lf_is_float(x))
            sprinkle_non_finite(x, 10);
        lf_attrs attrs = {.along = {axis, draw_whole(0, 1)}};
        lf_array *places = new_scattered(LOFT_I64, lanes, 2, kept);
        check_against_reference(&(lf_launch){LF_KERNEL_SORT, lanes, &attrs, {x}, {places}}, 0);
    }
}
END_TEST

/* Each column has one large element, off the diagonal, so all kernels choose the same pivots. */
static lf_array *new_matrices(loft_dtype dtype, int lanes, int64_t count, int64_t M) {
    lf_array *a = new_array(dtype, lanes, 3, (int64_t[]){count, M, M}, NULL);
    for (int64_t row = 0; row < lanes * count * M; row++) {
        int64_t large = row * M + (row + row / M + 1) % M;
        set_element(a, large, element(a, large) + 2 + 2 * sqrt((double)M));
    }
    return a;
}

START_TEST(linear_systems_match_the_reference) {
    const int64_t sizes[] = {1, 2, 5, 16, 17, 50, 131};
    start_case(_i);
    int64_t M = sizes[_i / 2], N = draw_whole(1, 20), count = M < 50 ? draw_whole(1, 2) : 1;
    int lanes = M < 50 ? 2 : 1;
    lf_array *a = new_matrices(numbers[_i % 2], lanes, count, M);
    lf_array *factors = new_array(a->dtype, lanes, 3, a->shape, NULL);
    lf_array *pivots = new_array(LOFT_I64, lanes, 3, (int64_t[]){count, M, 1}, NULL);
    lf_launch lu = {LF_KERNEL_LU, lanes, NULL, {a}, {factors, pivots}};
    check_against_reference(&lu, 32);
    check_thread_independence(&lu);
    lf_array *b = new_array(a->dtype, 1, 3, (int64_t[]){2, M, N}, NULL);
    lf_array *x = new_array(a->dtype, lanes, 3, b->shape, NULL);
    for (int transposes = 0; transposes < 2; transposes++) {
        lf_attrs attrs = {.transposes = transposes};
        lf_launch solve = {LF_KERNEL_SOLVE, lanes, &attrs, {factors, pivots, b}, {x}};
        check_against_reference(&solve, 32);
        check_thread_independence(&solve);
    }
}
END_TEST

/* From -3 to 3. Along some axes they repeat, as they do in resizing. */
static lf_array *new_coordinates(loft_dtype dtype, int lanes, const int64_t *shape) {
    lf_array *coordinates = new_scattered(dtype, lanes, 3, shape);
    for (int64_t i = 0; i < lanes * lf_array_count(coordinates); i++)
        set_element(coordinates, i, element(coordinates, i) * (i % 3 ? 1 : 3));
    if (draw_whole(0, 3) == 0)
        sprinkle_non_finite(coordinates, 20);
    for (int axis = 0; axis < 3; axis++)
        coordinates->stride[axis] *= draw_whole(0, 2) > 0;
    return coordinates;
}

START_TEST(samples_match_the_reference) {
    for (int seed = 0; seed < 120; seed++) {
        start_case(seed);
        int lanes = (int)draw_whole(1, 2);
        int64_t N = draw_whole(1, 2), C = draw_whole(1, seed % 3 ? 4 : 35), H = draw_whole(1, 6);
        int64_t W = draw_whole(1, 6), P = draw_whole(1, 4), Q = seed < 4 ? 150 : draw_whole(1, 5);
        lf_attrs attrs = {.sample = {1,
                                     {(double)H / 2, (double)W / 2},
                                     -0.5,
                                     (lf_outside)draw_whole(0, 2),
                                     seed % 5 == 0}};
        for (int axis = 0; axis < 2 && !attrs.sample.nearest; axis++)
            attrs.sample.slope[axis] = draw_whole(0, 2) == 0;
        lf_array *x = new_image(numbers[seed % 2], lanes, N, C, H, W);
        lf_array *y = new_image(x->dtype, lanes, N, C, P, Q);
        const lf_array *rows = new_coordinates(x->dtype, 1, (int64_t[]){N, P, Q});
        const lf_array *columns = new_coordinates(x->dtype, lanes, rows->shape);
        check_against_reference(
            &(lf_launch){LF_KERNEL_SAMPLE, lanes, &attrs, {x, rows, columns}, {y}}, 32);
        const lf_array *g = new_image(x->dtype, 1, N, C, P, Q);
        check_against_reference(
            &(lf_launch){LF_KERNEL_UNSAMPLE, lanes, &attrs, {g, rows, columns}, {x}}, 256);
    }
}
END_TEST

/* A grid's gradient is such a sum. In the last case, two products overflow and then cancel. */
START_TEST(dot_products_of_few_channels_match_the_reference) {
    start_case(_i);
    int64_t C = 2 + _i / 2 % 2;
    lf_array *x = new_image(_i < 4 ? numbers[_i % 2] : LOFT_F32, 1, 2, C, 3, 7), *y = like(x);
    for (int c = 0; _i >= 4 && c < 2; c++) {
        set_element(x, (int64_t)c * 21, c ? 0x1p100 : -0x1p100);
        set_element(y, (int64_t)c * 21, 0x1p100);
    }
    lf_array *dots = new_image(x->dtype, 1, 2, 1, 3, 7);
    check_against_reference(
        &(lf_launch){LF_KERNEL_SUM, 1, &(lf_attrs){.sum = {0.5}}, {x, y}, {dots}}, 8);
}
END_TEST

/* Sets one axis of an adaptive window, or of one that rounds up. Returns the number of windows. */
static int64_t draw_window(lf_window *window, int axis, int64_t pixels) {
    if (window->adapts) {
        int64_t count = draw_whole(1, pixels > 9 ? 1 : 7);
        window->size[axis] = (int32_t)(pixels / count + 2);
        return count;
    }
    int size = window->size[axis] = (int)draw_whole(2, 4);
    int stride = window->stride[axis] = (int)draw_whole(1, 3);
    int64_t pad = window->pad[axis] = (int)draw_whole(0, size / 2);
    int64_t last = (pixels + 2 * pad - size + stride - 1) / stride;
    return last * stride < pixels + pad ? last + 1 : last;
}

START_TEST(uneven_pools_match_the_reference) {
    for (int seed = 0; seed < 60; seed++) {
        start_case(seed);
        lf_attrs attrs = {.window = {.adapts = seed % 3 == 0, .skips_pad = seed % 3 == 1}};
        bool is_large = seed % 15 == 0; /* so that the winners do not fit in bytes */
        int64_t C = draw_whole(1, 20), H = is_large ? 17 : draw_whole(4, 9), W = H + 1;
        int64_t P = draw_window(&attrs.window, 0, H), Q = draw_window(&attrs.window, 1, W);
        lf_array *x = new_image(numbers[seed % 2], 1, 2, C, H, W);
        lf_array *y = new_image(x->dtype, 1, 2, C, P, Q);
        lf_array *winners = new_image(is_large ? LOFT_I64 : LOFT_BOOL, 1, 2, C, P, Q);
        check_against_reference(&(lf_launch){LF_KERNEL_MAX_POOL, 1, &attrs, {x}, {y, winners}}, 0);
        check_against_reference(&(lf_launch){LF_KERNEL_POOL_PICK, 1, &attrs, {x, winners}, {y}}, 0);
        check_against_reference(&(lf_launch){LF_KERNEL_UNPOOL, 1, &attrs, {y, winners}, {x}}, 8);
        check_against_reference(&(lf_launch){LF_KERNEL_AVG_POOL, 1, &attrs, {x}, {y}}, 8);
        check_against_reference(&(lf_launch){LF_KERNEL_AVG_UNPOOL, 1, &attrs, {y}, {x}}, 8);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, sorts_match_the_reference);
    tcase_add_loop_test(tests, linear_systems_match_the_reference, 0, 14);
    tcase_add_test(tests, samples_match_the_reference);
    tcase_add_loop_test(tests, dot_products_of_few_channels_match_the_reference, 0, 5);
    tcase_add_test(tests, uneven_pools_match_the_reference);
}

/* Extremes, running sums, random draws, and kernels on int64 and bool, against their references. */
#include "cpu/arrays.h"
#include "support/rows.h"

#include <math.h>

static const loft_dtype numbers[] = {LOFT_F32, LOFT_F64, LOFT_I64};

static lf_array *in_any_order(loft_dtype dtype, int lanes, const int64_t *shape) {
    return draw_whole(0, 2) ? new_array(dtype, lanes, 3, shape, NULL)
                            : new_scattered(dtype, lanes, 3, shape);
}

/* One axis is longer than several vectors. */
static void draw_shape(int64_t *shape) {
    int longest = (int)draw_whole(0, 2);
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = draw_whole(1, axis == longest ? 70 : 5);
}

/* Floats have ties, or else some that are not finite. */
static lf_array *new_operand(int seed, int lanes, const int64_t *shape) {
    lf_array *x = in_any_order(numbers[seed % 3], lanes, shape);
    for (int64_t i = 0; seed % 4 == 0 && i < lanes * lf_array_count(x); i++)
        set_element(x, i, round(4 * element(x, i)));
    if (seed % 4 == 1 && lf_is_float(x))
        sprinkle_non_finite(x, 30);
    return x;
}

START_TEST(extremes_and_whole_sums_match_the_reference) {
    for (int seed = 0; seed < 300; seed++) {
        start_case(seed);
        int64_t shape[3], kept[3];
        draw_shape(shape);
        for (int axis = 0; axis < 3; axis++)
            kept[axis] = draw_whole(0, 1) ? shape[axis] : 1;
        int lanes = (int)draw_whole(1, 2);
        const lf_array *x = new_operand(seed, lanes, shape);
        lf_launch launch = {LF_KERNEL_MAX,
                            lanes,
                            &(lf_attrs){.sum = {1}},
                            {x},
                            {in_any_order(x->dtype, lanes, kept)}};
        check_against_reference(&launch, 0);
        launch.kernel = x->dtype == LOFT_I64 ? LF_KERNEL_SUM : LF_KERNEL_MIN;
        check_against_reference(&launch, 0);
    }
}
END_TEST

START_TEST(running_sums_and_places_of_maxima_match_the_reference) {
    for (int seed = 0; seed < 300; seed++) {
        start_case(seed);
        int64_t shape[3];
        draw_shape(shape);
        lf_attrs attrs = {.along = {(int)draw_whole(0, 2), draw_whole(0, 1)}};
        const lf_array *x = new_operand(seed, 1, shape);
        check_against_reference(
            &(lf_launch){LF_KERNEL_CUMSUM, 1, &attrs, {x}, {in_any_order(x->dtype, 1, shape)}}, 1);
        shape[attrs.along.axis] = 1;
        check_against_reference(
            &(lf_launch){LF_KERNEL_ARGMAX, 1, &attrs, {x}, {in_any_order(LOFT_I64, 1, shape)}}, 0);
    }
}
END_TEST

START_TEST(draws_match_the_reference) {
    const int64_t counts[] = {1, 33, 9001};
    for (int seed = 0; seed < 12; seed++) {
        start_case(seed);
        lf_law law = seed % 4 < 2 ? LF_UNIFORM : LF_NORMAL;
        lf_attrs attrs = {.random = {law, UINT64_MAX / 7 * seed, UINT64_MAX / 13 * seed, true}};
        lf_array *out = new_array(numbers[seed % 2], 2, 1, &counts[seed % 3], NULL);
        lf_launch launch = {LF_KERNEL_RANDOM, 2, &attrs, .out = {out}};
        check_against_reference(&launch, law == LF_NORMAL && out->dtype == LOFT_F32 ? 1 : 0);
        check_thread_independence(&launch);
    }
}
END_TEST

static const struct {
    const char *name;
    lf_map map;
    int inputs;
    bool takes_bool, gives_bool;
} whole_maps[] = {
    {"fill", LF_MAP_FILL, 0, true},
    {"affine", LF_MAP_AFFINE, 1},
    {"add", LF_MAP_ADD, 2},
    {"mul", LF_MAP_MUL, 2},
    {"minimum", LF_MAP_MINIMUM, 2, true},
    {"maximum", LF_MAP_MAXIMUM, 2, true},
    {"equal", LF_MAP_EQUAL, 2, true, true},
    {"not equal", LF_MAP_NOT_EQUAL, 2, true, true},
    {"less", LF_MAP_LESS, 2, true, true},
    {"less or equal", LF_MAP_LESS_EQUAL, 2, true, true},
    {"where", LF_MAP_WHERE, 3, true},
};

ROW_TEST(maps_of_whole_numbers_match_the_reference, whole_maps) {
    for (int seed = 0; seed < 20; seed++) {
        start_case(seed);
        int64_t shape[3];
        draw_shape(shape);
        loft_dtype dtype = row->takes_bool && seed % 2 ? LOFT_BOOL : LOFT_I64;
        lf_launch launch = {LF_KERNEL_MAP, 2, &(lf_attrs){.map = {row->map, -3, 5}}};
        for (int i = 0; i < row->inputs; i++)
            launch.in[i] = in_any_order(row->map == LF_MAP_WHERE && i == 0 ? LOFT_BOOL : dtype,
                                        (int)draw_whole(1, 2), shape);
        launch.out[0] = in_any_order(row->gives_bool ? LOFT_BOOL : dtype, 2, shape);
        check_against_reference(&launch, 0);
    }
}
END_TEST

/* The source is also transposed, with whole tiles and parts of them. */
START_TEST(casts_match_the_reference) {
    for (int seed = 0; seed < 32; seed++) {
        start_case(seed);
        const int64_t shape[] = {37, 70};
        lf_array *x =
            new_array((loft_dtype)(seed % 4), 1, 2, shape, seed < 16 ? NULL : (int[]){1, 0});
        for (int64_t i = 0; x->dtype != LOFT_BOOL && i < lf_array_count(x); i++)
            set_element(x, i, ldexp(element(x, i), (int)(i / 37)));
        lf_array *out = new_array((loft_dtype)(seed / 4 % 4), 1, 2, shape, NULL);
        check_against_reference(
            &(lf_launch){LF_KERNEL_MAP, 1, &(lf_attrs){.map = {LF_MAP_COPY}}, {x}, {out}}, 0);
    }
}
END_TEST

/* Most rows of indices count down, as a flip's do, and some just miss it. */
START_TEST(indexing_of_every_type_matches_the_reference) {
    for (int seed = 0; seed < 60; seed++) {
        start_case(seed);
        const int64_t shape[] = {3, draw_whole(1, 40)}, size = shape[1];
        loft_dtype dtype = (loft_dtype)(seed % 4);
        lf_array *x = new_array(dtype, 1, 2, shape, NULL),
                 *out = new_array(dtype, 1, 2, shape, NULL);
        lf_array *index = new_array(LOFT_I64, 1, 2, shape, NULL);
        for (int64_t i = 0; i < 3 * size; i++)
            set_element(index, i, (double)(draw_whole(0, 50) ? size - 1 - i % size : 0));
        index->stride[0] *= seed % 3 > 0;
        const lf_attrs attrs = {.along = {1}};
        check_against_reference(&(lf_launch){LF_KERNEL_GATHER, 1, &attrs, {x, index}, {out}}, 0);
        if (dtype != LOFT_BOOL)
            check_against_reference(
                &(lf_launch){LF_KERNEL_SCATTER_ADD, 1, &attrs, {x, index, x}, {out}}, 4);
    }
}
END_TEST

START_TEST(long_softmaxes_match_the_reference_on_any_threads) {
    start_case(_i);
    lf_array *x = new_array(numbers[_i], 1, 2, (int64_t[]){40, 1001}, NULL);
    lf_array *p = new_array(x->dtype, 1, 2, x->shape, NULL);
    lf_array *out = new_array(x->dtype, 1, 2, x->shape, NULL);
    for (int i = 0; i < 20; i++)
        set_element(x, draw_whole(0, 40039), i % 2 ? 9 : -INFINITY);
    const lf_array *v = new_array(x->dtype, 1, 2, x->shape, NULL);
    const lf_launch launches[] = {{LF_KERNEL_SOFTMAX, 1, NULL, {x}, {p, out}},
                                  {LF_KERNEL_CENTRE, 1, NULL, {p, v}, {out}},
                                  {LF_KERNEL_BALANCE, 1, NULL, {p, v}, {out}}};
    for (int i = 0; i < COUNT(launches); i++) {
        check_against_reference(&launches[i], 16);
        check_thread_independence(&launches[i]);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, extremes_and_whole_sums_match_the_reference);
    tcase_add_test(tests, running_sums_and_places_of_maxima_match_the_reference);
    tcase_add_test(tests, draws_match_the_reference);
    ADD_ROWS(tests, maps_of_whole_numbers_match_the_reference);
    tcase_add_test(tests, casts_match_the_reference);
    tcase_add_test(tests, indexing_of_every_type_matches_the_reference);
    tcase_add_loop_test(tests, long_softmaxes_match_the_reference_on_any_threads, 0, 2);
}

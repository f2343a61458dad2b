/* Elementwise functions, sums, pools, batch norm and cross-entropy, against their references. */
#include "cpu/arrays.h"
#include "support/suite.h"

#include <math.h>

static loft_dtype float_type(int seed) {
    return seed % 2 ? LOFT_F64 : LOFT_F32;
}

static int draw_shape(int64_t *shape) {
    int rank = (int)draw_whole(0, 4);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = draw_whole(1, rank <= 2 ? 70 : 9);
    return rank;
}

/* It can lack leading axes, have axes of size 1, and be shared by the lanes. */
static lf_array *new_broadcast(loft_dtype dtype, int lanes, int rank, const int64_t *shape) {
    int64_t own[LOFT_MAX_RANK];
    int missing = draw_whole(0, 3) ? 0 : (int)draw_whole(0, rank);
    for (int axis = missing; axis < rank; axis++)
        own[axis - missing] = draw_whole(0, 4) ? shape[axis] : 1;
    lanes = draw_whole(0, 1) ? lanes : 1;
    return draw_whole(0, 1) ? new_scattered(dtype, lanes, rank - missing, own)
                            : new_array(dtype, lanes, rank - missing, own, NULL);
}

static int inputs_of(lf_map map) {
    return map == LF_MAP_FILL ? 0 : map < LF_MAP_ADD ? 1 : map < LF_MAP_ADD_PRODUCT ? 2 : 3;
}

START_TEST(maps_match_the_reference) {
    lf_map map = _i;
    for (int seed = 0; seed < 40; seed++) {
        start_case(seed);
        int64_t shape[4];
        int rank = draw_shape(shape), lanes = (int)draw_whole(1, 3);
        bool is_mask = map == LF_MAP_ISFINITE || (map >= LF_MAP_EQUAL && map <= LF_MAP_LESS_EQUAL);
        loft_dtype dtype = float_type(seed), out = is_mask ? LOFT_BOOL : dtype;
        out = map == LF_MAP_COPY ? (loft_dtype)draw_whole(0, 3) : out;
        lf_attrs attrs = {.map = {map, map == LF_MAP_GELU ? seed / 2 % 4 : -0.5, 0.75}};
        if (map == LF_MAP_GELU_SLOPE || map == LF_MAP_TANH_GELU_SLOPE)
            attrs.map.a = 1 + seed / 4 % 2;
        lf_launch launch = {LF_KERNEL_MAP, lanes, &attrs};
        for (int i = 0; i < inputs_of(map); i++) {
            launch.in[i] = new_broadcast(map == LF_MAP_WHERE && i == 0 ? LOFT_BOOL : dtype, lanes,
                                         rank, shape);
            if (seed % 4 < 2)
                sprinkle_non_finite(launch.in[i], 7);
        }
        launch.out[0] = seed % 3 ? new_array(out, lanes, rank, shape, NULL)
                                 : new_scattered(out, lanes, rank, shape);
        check_against_reference(&launch, 4);
    }
}
END_TEST

START_TEST(exponentials_keep_their_relative_precision) {
    const lf_map maps[] = {LF_MAP_EXP, LF_MAP_TANH, LF_MAP_SIGMOID};
    start_case(_i);
    loft_dtype dtype = float_type(_i);
    lf_array *x = new_array(dtype, 1, 1, (int64_t[]){2000}, NULL),
             *y = new_array(dtype, 1, 1, x->shape, NULL);
    for (int i = 0; i < 2000; i++)
        set_element(x, i, element(x, i) * pow(10, i % 8 - 6) * 8);
    for (int i = 0; lf_cpu_instruction_set(i); i++) {
        run_with(lf_cpu_instruction_set(i),
                 &(lf_launch){LF_KERNEL_MAP, 1, &(lf_attrs){.map = {maps[_i / 2]}}, {x}, {y}});
        double worst = 0;
        for (int at = 0; at < 2000; at++) {
            double v = element(x, at), want = _i < 2   ? exp(v)
                                              : _i < 4 ? tanh(v)
                                                       : 1 / (1 + exp(-v));
            worst = fmax(worst, fabs(element(y, at) / want - 1));
        }
        ck_assert_double_lt(worst, dtype == LOFT_F32 ? 5e-7 : 1e-15);
    }
}
END_TEST

START_TEST(sums_match_the_reference) {
    for (int seed = 0; seed < 600; seed++) {
        start_case(seed);
        int64_t shape[4], kept[4];
        int rank = draw_shape(shape), lanes = (int)draw_whole(1, 3);
        for (int axis = 0; axis < rank; axis++)
            kept[axis] = draw_whole(0, 1) ? shape[axis] : 1;
        loft_dtype dtype = float_type(seed);
        const lf_array *x = seed % 3 ? new_array(dtype, lanes, rank, shape, NULL)
                                     : new_scattered(dtype, lanes, rank, shape);
        const lf_array *y = draw_whole(0, 1) ? new_broadcast(dtype, lanes, rank, shape) : NULL;
        if (y && seed % 5 == 0)
            sprinkle_non_finite(y, 50);
        check_against_reference(&(lf_launch){LF_KERNEL_SUM,
                                             lanes,
                                             &(lf_attrs){.sum = {0.5}},
                                             {x, y},
                                             {new_array(dtype, lanes, rank, kept, NULL)}},
                                64);
    }
}
END_TEST

/* The squares of the elements overflow, underflow or fit, and so does the offset's. */
START_TEST(lengths_match_the_reference) {
    for (int seed = 0; seed < 300; seed++) {
        start_case(seed);
        int64_t shape[4], kept[4];
        int rank = draw_shape(shape), lanes = (int)draw_whole(1, 3);
        for (int axis = 0; axis < rank; axis++)
            kept[axis] = draw_whole(0, 1) ? shape[axis] : 1;
        loft_dtype dtype = float_type(seed);
        const lf_array *x = seed % 3 ? new_array(dtype, lanes, rank, shape, NULL)
                                     : new_scattered(dtype, lanes, rank, shape);
        double size = pow(dtype == LOFT_F32 ? 1e30 : 1e160, (double)draw_whole(-1, 1));
        for (int64_t i = 0; i < lanes * lf_array_count(x); i++)
            set_element(x, i, element(x, i) * size);
        /* The comparison is absolute below 1, so the scale brings a small result up. */
        lf_attrs attrs = {
            .sum = {size < 1 ? fmin(1 / size / size, 1e308) : 0.5, seed % 5 ? 0 : 0.25}};
        check_against_reference(
            &(lf_launch){
                LF_KERNEL_LENGTH, lanes, &attrs, {x}, {new_array(dtype, lanes, rank, kept, NULL)}},
            16);
    }
}
END_TEST

START_TEST(large_maps_and_sums_do_not_depend_on_threads) {
    const int64_t kept[][3] = {{1, 1, 1}, {1, 1, 37}, {5, 1, 1}, {1, 801, 1}};
    start_case(_i);
    lf_array *x = new_array(LOFT_F32, 1, 3, (int64_t[]){5, 801, 37}, NULL);
    lf_launch sum = {LF_KERNEL_SUM,
                     1,
                     &(lf_attrs){.sum = {1}},
                     {x, x},
                     {new_array(LOFT_F32, 1, 3, kept[_i], NULL)}};
    check_against_reference(&sum, 8);
    check_thread_independence(&sum);
    lf_launch map = {LF_KERNEL_MAP,
                     1,
                     &(lf_attrs){.map = {LF_MAP_MUL, 1}},
                     {x, sum.out[0]},
                     {_i % 2 ? new_scattered(LOFT_F32, 1, 3, x->shape) : x}};
    check_against_reference(&map, 2);
    check_thread_independence(&map);
}
END_TEST

START_TEST(filters_are_copied_to_the_kernels_order_and_back) {
    const int64_t shape[] = {67, 61, 3, 3};
    const int *orders[] = {NULL, (const int[]){2, 3, 1, 0}};
    start_case(_i);
    lf_launch copy = {LF_KERNEL_MAP, 2, &(lf_attrs){.map = {LF_MAP_COPY}}};
    copy.in[0] = new_array(float_type(_i), 2, 4, shape, orders[_i / 2]);
    copy.out[0] = new_array(float_type(_i), 2, 4, shape, orders[1 - _i / 2]);
    check_against_reference(&copy, 0);
    check_thread_independence(&copy);
}
END_TEST

START_TEST(pools_match_the_reference) {
    for (int seed = 0; seed < 100; seed++) {
        start_case(seed);
        lf_attrs attrs = {.window.dilation = {1, 1}};
        int64_t in[2], out[2], N = draw_whole(1, 3), C = draw_whole(1, 35);
        for (int axis = 0; axis < 2; axis++) {
            int size = attrs.window.size[axis] = seed < 10 ? 1 : (int)draw_whole(1, 4);
            attrs.window.stride[axis] = seed < 6 ? 1 : (int)draw_whole(1, 3);
            attrs.window.pad[axis] = (int)draw_whole(0, size / 2);
            in[axis] = draw_whole(size, 9);
            out[axis] = (in[axis] + (int64_t)2 * attrs.window.pad[axis] - size) /
                            attrs.window.stride[axis] +
                        1;
        }
        lf_array *x = new_image(float_type(seed), 1, N, C, in[0], in[1]);
        lf_array *y = new_image(x->dtype, 1, N, C, out[0], out[1]),
                 *winners = new_image(LOFT_BOOL, 1, N, C, out[0], out[1]);
        sprinkle_non_finite(x, 20);
        check_against_reference(&(lf_launch){LF_KERNEL_MAX_POOL, 1, &attrs, {x}, {y, winners}}, 0);
        ((uint8_t *)winners->data)[0] = LF_NO_WINNER;
        check_against_reference(&(lf_launch){LF_KERNEL_POOL_PICK, 1, &attrs, {x, winners}, {y}}, 0);
        check_against_reference(&(lf_launch){LF_KERNEL_UNPOOL, 1, &attrs, {y, winners}, {x}}, 8);
        check_against_reference(&(lf_launch){LF_KERNEL_AVG_POOL, 1, &attrs, {x}, {y}}, 8);
        check_against_reference(&(lf_launch){LF_KERNEL_AVG_UNPOOL, 1, &attrs, {y}, {x}}, 8);
    }
}
END_TEST

START_TEST(gathers_match_the_reference) {
    for (int seed = 0; seed < 200; seed++) {
        start_case(seed);
        int64_t shape[3], taken[3], listed[3];
        int axis = (int)draw_whole(0, 2), lanes = (int)draw_whole(1, 2);
        for (int i = 0; i < 3; i++) {
            shape[i] = draw_whole(1, 5);
            taken[i] = draw_whole(1, i == axis ? 7 : shape[i]);
            listed[i] = i == axis || seed % 5 == 0 ? taken[i] : 1;
        }
        lf_array *index = new_array(LOFT_I64, 1, 3, listed, NULL);
        for (int64_t i = 0; i < lf_array_count(index); i++)
            set_element(index, i, (double)draw_whole(0, shape[axis] - 1));
        for (int i = 0; i < 3; i++) {
            index->stride[i] *= listed[i] > 1;
            index->shape[i] = taken[i];
        }
        const lf_array *x = (seed % 3 ? new_array(float_type(seed), lanes, 3, shape, NULL)
                                      : new_scattered(float_type(seed), lanes, 3, shape));
        check_against_reference(&(lf_launch){LF_KERNEL_GATHER,
                                             lanes,
                                             &(lf_attrs){.along = {axis}},
                                             {x, index},
                                             {new_array(x->dtype, lanes, 3, taken, NULL)}},
                                0);
    }
}
END_TEST

START_TEST(norms_match_the_reference) {
    for (int seed = 0; seed < 120; seed++) {
        start_case(seed);
        bool is_large = seed < 6;
        int R = seed % 3 + 1, S = seed % 7 ? R : 2;
        int64_t N = is_large ? 40 : draw_whole(2, 4), C = is_large ? 37 : draw_whole(1, 40);
        int64_t H = draw_whole(is_large ? 8 : 3, 9), W = draw_whole(is_large ? 8 : 3, 9);
        lf_attrs attrs = {.norm = {1e-3, {{R, S}, {R, S}}, draw_whole(0, 1)}};
        lf_array *x = new_image(float_type(seed), 1, N, C, H, W),
                 *y = new_image(x->dtype, 1, N, C, H / R, W / S);
        lf_array *winners =
            R * S > 1 || attrs.norm.relu ? new_image(LOFT_BOOL, 1, N, C, H / R, W / S) : NULL;
        lf_array *gamma = new_array(x->dtype, 1, 1, &C, NULL),
                 *stats = new_array(x->dtype, 1, 2, (int64_t[]){LF_STAT_COUNT, C}, NULL);
        check_both(&(lf_launch){LF_KERNEL_NORM_STATS, 1, &attrs, {x}, {stats}}, is_large);
        check_both(&(lf_launch){LF_KERNEL_NORM,
                                1,
                                &attrs,
                                {x, stats, gamma, like(gamma), sometimes(like(x))},
                                {y, winners}},
                   is_large);
        lf_array *gx = sometimes(like(x));
        const lf_array *addends[] = {NULL, gx, like(x), new_scattered(x->dtype, 1, 4, x->shape)};
        const lf_array *addend = gx ? addends[draw_whole(0, 3)] : NULL;
        check_both(&(lf_launch){LF_KERNEL_NORM_GRAD,
                                1,
                                &attrs,
                                {like(y), x, stats, gamma, winners, addend},
                                {gx, like(gamma), like(gamma)}},
                   is_large);
        check_both(
            &(lf_launch){LF_KERNEL_NORM_GRAD2,
                         1,
                         &attrs,
                         {sometimes(like(y)), x, stats, gamma, winners, addend, sometimes(like(x)),
                          sometimes(like(gamma)), sometimes(like(gamma))},
                         {gx, sometimes(y), like(gamma)}},
            is_large);
    }
}
END_TEST

START_TEST(the_variance_survives_a_large_mean) {
    start_case(0);
    lf_array *x = new_image(LOFT_F32, 1, 1000, 1, 2, 1),
             *stats = new_array(LOFT_F32, 1, 2, (int64_t[]){LF_STAT_COUNT, 1}, NULL);
    for (int i = 0; i < 2000; i++)
        set_element(x, i, 1e6 + i % 2);
    for (int i = 0; lf_cpu_instruction_set(i); i++) {
        run_with(lf_cpu_instruction_set(i),
                 &(lf_launch){LF_KERNEL_NORM_STATS, 1, &(lf_attrs){.norm.eps = 0}, {x}, {stats}});
        ck_assert_double_eq(element(stats, LF_STAT_MEAN), 1000000.5);
        ck_assert_double_eq_tol(element(stats, LF_STAT_DEVIATION), 0.5, 1e-6);
    }
}
END_TEST

START_TEST(softmax_and_its_derivatives_match_the_reference) {
    for (int seed = 0; seed < 80; seed++) {
        start_case(seed);
        int64_t shape[] = {2, draw_whole(1, 9), draw_whole(1, 40)}, totals[] = {2, shape[1], 1};
        lf_array *x = new_array(float_type(seed), 1, 3, shape, NULL), *p = like(x);
        for (int64_t n = 0; n < shape[1]; n++)
            set_element(x, n * shape[2], 30 * draw_real());
        if (seed % 8 < 2)
            sprinkle_non_finite(x, 20);
        lf_array *log_total = new_array(x->dtype, 1, 3, totals, NULL);
        check_against_reference(
            &(lf_launch){
                LF_KERNEL_SOFTMAX, 1, NULL, {x}, {p, sometimes(like(x)), sometimes(log_total)}},
            8);
        check_against_reference(&(lf_launch){LF_KERNEL_CENTRE, 1, NULL, {p, like(x)}, {like(x)}},
                                8);
        check_against_reference(&(lf_launch){LF_KERNEL_BALANCE, 1, NULL, {p, like(x)}, {like(x)}},
                                8);
    }
}
END_TEST

START_TEST(cross_entropy_matches_the_reference) {
    for (int seed = 0; seed < 40; seed++) {
        start_case(seed);
        int64_t shape[] = {draw_whole(1, 9), draw_whole(1, 40)};
        lf_array *logits = new_array(float_type(seed), 1, 2, shape, NULL),
                 *labels = new_array(LOFT_I64, 1, 1, shape, NULL);
        for (int64_t n = 0; n < shape[0]; n++) {
            set_element(labels, n, (double)draw_whole(0, shape[1] - 1));
            set_element(logits, n * shape[1], 300 * draw_real());
        }
        check_against_reference(
            &(lf_launch){LF_KERNEL_CROSS_ENTROPY,
                         1,
                         NULL,
                         {logits, labels},
                         {new_array(logits->dtype, 1, 1, shape, NULL), like(logits), like(logits)}},
            8);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, maps_match_the_reference, 0, LF_MAP_COUNT);
    tcase_add_loop_test(tests, exponentials_keep_their_relative_precision, 0, 6);
    tcase_add_test(tests, sums_match_the_reference);
    tcase_add_test(tests, lengths_match_the_reference);
    tcase_add_loop_test(tests, large_maps_and_sums_do_not_depend_on_threads, 0, 4);
    tcase_add_loop_test(tests, filters_are_copied_to_the_kernels_order_and_back, 0, 4);
    tcase_add_test(tests, pools_match_the_reference);
    tcase_add_test(tests, gathers_match_the_reference);
    tcase_add_test(tests, norms_match_the_reference);
    tcase_add_test(tests, the_variance_survives_a_large_mean);
    tcase_add_test(tests, softmax_and_its_derivatives_match_the_reference);
    tcase_add_test(tests, cross_entropy_matches_the_reference);
}

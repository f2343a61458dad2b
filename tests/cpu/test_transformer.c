/* A transformer's kernels, tuned or a GPU's, against their references. */
#include "cpu/arrays.h"
#include "support/expect.h"

static loft_dtype float_type(int seed) {
    return seed % 2 ? LOFT_F32 : LOFT_F64;
}

static int some_of(int lanes) {
    return draw_whole(0, 2) ? lanes : 1;
}

static void check(const lf_launch *launch, double epsilons) {
    if (tested_device().id)
        check_placement_independence(launch);
    check_against_reference(launch, epsilons);
}

typedef struct sizes {
    int64_t groups, sharers, L, S, D, E;
} sizes;

static lf_launch attention_of(int order, loft_dtype dtype, int lanes, sizes n, lf_attrs *attrs) {
    int64_t H = n.groups * n.sharers, mask_rows = draw_whole(0, 1) ? n.L : 1;
    const int64_t shapes[][3] = {{H, n.L, n.D},
                                 {n.groups, n.S, n.D},
                                 {n.groups, n.S, n.E},
                                 {H, mask_rows, n.S},
                                 {H, n.L, n.E}};
    attrs->attend =
        (lf_attend_attrs){.draws = {.key = 7, .stream = 3, .per_lane = draw_whole(0, 1)},
                          .scale = 0.3,
                          .dropout = draw_whole(0, 1) ? 0.4 : 0,
                          .causal = draw_whole(0, 1)};
    lf_launch launch = {LF_KERNEL_ATTEND + order, lanes, attrs};
    for (int i = 0; i <= (order > 0 ? LF_ATTEND_G : LF_ATTEND_M); i++) {
        if (i == LF_ATTEND_M && draw_whole(0, 1))
            continue;
        launch.in[i] = new_scattered(dtype, some_of(lanes), 3, shapes[i]);
        if (order == 2 && i < LF_ATTEND_G)
            launch.in[LF_ATTEND_DQ + i] =
                sometimes(new_scattered(dtype, some_of(lanes), 3, shapes[i]));
        if (order == 2 || (order == 1 && i < LF_ATTEND_G))
            launch.out[i] = sometimes(new_scattered(dtype, lanes, 3, shapes[i]));
    }
    if (order == 0)
        launch.out[0] = new_scattered(dtype, lanes, 3, shapes[LF_ATTEND_G]);
    if (draw_whole(0, 1))
        launch.in[LF_ATTEND_HIDDEN] =
            new_scattered(LOFT_BOOL, some_of(lanes), 3, shapes[LF_ATTEND_M]);
    return launch;
}

START_TEST(attention_matches_the_reference) {
    for (int seed = 0; seed < 16; seed++) {
        start_case(seed);
        bool is_wide = seed % 4 < 2;
        sizes n = {draw_whole(1, 2),
                   draw_whole(1, 2),
                   draw_whole(1, is_wide ? 9 : 80),
                   draw_whole(1, is_wide ? 20 : 110),
                   draw_whole(1, is_wide ? 110 : 4),
                   draw_whole(1, is_wide ? 110 : 4)};
        lf_attrs attrs;
        lf_launch launch = attention_of(_i, float_type(seed), seed % 3 ? 1 : 2, n, &attrs);
        check(&launch, 64);
    }
}
END_TEST

/* On a GPU these rows have teams of several warps. At this scale, most have a weight above 1/2. */
START_TEST(long_rows_and_sure_queries_match_the_reference) {
    for (int seed = 0; seed < 4; seed++) {
        start_case(seed);
        lf_attrs attrs;
        lf_launch launch =
            attention_of(_i, LOFT_F64, 1, (sizes){1, 1, 3, 300 << seed, 1, 2}, &attrs);
        attrs.attend.causal = false;
        set_element(launch.in[LF_ATTEND_K], 299, 40);
        set_element(launch.in[LF_ATTEND_K], 157, -40);
        check(&launch, 4000);
    }
}
END_TEST

START_TEST(rotations_match_the_reference) {
    for (int seed = 0; seed < 32; seed++) {
        start_case(seed);
        bool has_packs = seed % 4 < 2;
        int lanes = (int)draw_whole(1, 2);
        int64_t half = has_packs ? 4 * draw_whole(1, 3) : draw_whole(1, 9);
        int64_t shape[] = {2, 3, draw_whole(1, 9), 2 * half};
        const int *order = (int[]){0, 2, 1, 3};
        lf_launch launch = {LF_KERNEL_ROTARY, lanes, &(lf_attrs){.transposes = draw_whole(0, 1)}};
        launch.in[0] = has_packs ? new_array(float_type(seed), some_of(lanes), 4, shape, order)
                                 : new_scattered(float_type(seed), some_of(lanes), 4, shape);
        for (int table = 1; table <= 2; table++)
            launch.in[table] = new_array(float_type(seed), some_of(lanes), 2,
                                         (int64_t[]){shape[2], seed % 5 ? half : 1}, NULL);
        launch.out[0] = new_array(float_type(seed), lanes, 4, shape, order);
        check(&launch, 2);
    }
}
END_TEST

START_TEST(a_single_group_is_shared_out_alike_on_any_threads) {
    start_case(_i);
    lf_attrs attrs;
    lf_launch launch = attention_of(_i, LOFT_F32, 1, (sizes){1, 2, 200, 100, 20, 20}, &attrs);
    check_thread_independence(&launch);
}
END_TEST

static lf_array *in_lanes(const lf_array *shaped, int lanes) {
    return new_array(shaped->dtype, lanes, shaped->rank, shaped->shape, NULL);
}

static lf_launch row_norm_of(int order, const lf_array *x, int lanes, const lf_attrs *attrs) {
    const lf_array *gamma = new_array(x->dtype, some_of(lanes), 1, x->shape + 1, NULL);
    lf_array *for_x = in_lanes(x, lanes), *g = in_lanes(x, some_of(lanes));
    const lf_array *addend = sometimes(draw_whole(0, 1) ? for_x : like(x));
    if (order == 0)
        return (lf_launch){LF_KERNEL_ROW_NORM, lanes, attrs, {x, gamma, like(gamma)}, {for_x}};
    lf_launch launch = {LF_KERNEL_ROW_NORM + order, lanes, attrs, {g, x, gamma, addend}};
    launch.out[0] = sometimes(for_x);
    launch.out[1] = sometimes(in_lanes(order == 1 ? gamma : x, lanes));
    launch.out[2] = sometimes(in_lanes(gamma, lanes));
    for (int input = LF_ROW_U; order == 2 && input <= LF_ROW_Q; input++)
        launch.in[input] = sometimes(in_lanes(input == LF_ROW_U ? x : gamma, some_of(lanes)));
    return launch;
}

START_TEST(row_norms_match_the_reference) {
    const int64_t large[][2] = {{70, 300}, {70, 300}, {3, 1100}, {5, 2100}, {300, 33}, {300, 33}};
    for (int seed = 0; seed < 28; seed++) {
        start_case(seed);
        bool is_large = seed < COUNT(large);
        int lanes = seed % 3 == 2 ? 2 : 1;
        int64_t small[] = {draw_whole(1, 40), draw_whole(3, 40)};
        const lf_array *x =
            new_array(float_type(seed), some_of(lanes), 2, is_large ? large[seed] : small, NULL);
        lf_attrs attrs = {.row_norm = {1e-2, .centres = seed % 4 < 2}};
        lf_launch launch = row_norm_of(_i, x, lanes, &attrs);
        check(&launch, is_large ? 4000 : 400);
        if (seed < 2)
            check_thread_independence(&launch);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, attention_matches_the_reference, 0, 3);
    tcase_add_loop_test(tests, a_single_group_is_shared_out_alike_on_any_threads, 0, 3);
    tcase_add_loop_test(tests, long_rows_and_sure_queries_match_the_reference, 0, 3);
    tcase_add_test(tests, rotations_match_the_reference);
    tcase_add_loop_test(tests, row_norms_match_the_reference, 0, 3);
}

/* The tuned kernels of attention and the row norms, against their references. */
#include "cpu/arrays.h"
#include "support/suite.h"

static loft_dtype float_type(int seed) {
    return seed % 2 ? LOFT_F32 : LOFT_F64;
}

typedef struct sizes {
    int64_t groups, sharers, L, S, D, E;
} sizes;

static lf_launch attention_of(int order, loft_dtype dtype, sizes n, lf_attrs *attrs) {
    int64_t H = n.groups * n.sharers, mask_rows = draw_whole(0, 1) ? n.L : 1;
    const int64_t shapes[][3] = {{H, n.L, n.D},
                                 {n.groups, n.S, n.D},
                                 {n.groups, n.S, n.E},
                                 {H, mask_rows, n.S},
                                 {H, n.L, n.E}};
    attrs->attend = (lf_attend_attrs){.draws = {.key = 7, .stream = 3},
                                      .scale = 0.3,
                                      .dropout = draw_whole(0, 1) ? 0.4 : 0,
                                      .causal = draw_whole(0, 1)};
    lf_launch launch = {LF_KERNEL_ATTEND + order, 1, attrs};
    for (int i = 0; i <= (order > 0 ? LF_ATTEND_G : LF_ATTEND_M); i++) {
        if (i == LF_ATTEND_M && draw_whole(0, 1))
            continue;
        launch.in[i] = new_scattered(dtype, 1, 3, shapes[i]);
        if (order == 2 && i < LF_ATTEND_G)
            launch.in[LF_ATTEND_DQ + i] = sometimes(new_scattered(dtype, 1, 3, shapes[i]));
        if (order == 2 || (order == 1 && i < LF_ATTEND_G))
            launch.out[i] = sometimes(new_scattered(dtype, 1, 3, shapes[i]));
    }
    if (order == 0)
        launch.out[0] = new_scattered(dtype, 1, 3, shapes[LF_ATTEND_G]);
    if (draw_whole(0, 1))
        launch.in[LF_ATTEND_HIDDEN] = new_scattered(LOFT_BOOL, 1, 3, shapes[LF_ATTEND_M]);
    return launch;
}

START_TEST(attention_matches_the_reference) {
    for (int seed = 0; seed < 16; seed++) {
        start_case(seed);
        bool is_wide = seed % 4 < 2;
        sizes n = {draw_whole(1, 2),
                   draw_whole(1, 2),
                   draw_whole(1, is_wide ? 9 : 60),
                   draw_whole(1, is_wide ? 20 : 110),
                   draw_whole(1, is_wide ? 110 : 4),
                   draw_whole(1, is_wide ? 110 : 4)};
        lf_attrs attrs;
        lf_launch launch = attention_of(_i, float_type(seed), n, &attrs);
        check_against_reference(&launch, 64);
    }
}
END_TEST

START_TEST(a_single_group_is_shared_out_alike_on_any_threads) {
    start_case(_i);
    lf_attrs attrs;
    lf_launch launch = attention_of(_i, LOFT_F32, (sizes){1, 2, 200, 100, 20, 20}, &attrs);
    check_thread_independence(&launch);
}
END_TEST

START_TEST(row_norms_match_the_reference) {
    for (int seed = 0; seed < 24; seed++) {
        start_case(seed);
        bool is_large = seed < 2;
        int64_t shape[] = {is_large ? 70 : draw_whole(1, 40), is_large ? 300 : draw_whole(5, 40)};
        lf_array *x = new_array(float_type(seed), 1, 2, shape, NULL);
        lf_array *gamma = new_array(x->dtype, 1, 1, shape + 1, NULL);
        lf_attrs attrs = {.row_norm = {1e-2, .centres = seed % 4 < 2}};
        lf_launch launches[] = {
            {LF_KERNEL_ROW_NORM, 1, &attrs, {x, gamma, like(gamma)}, {like(x)}},
            {LF_KERNEL_ROW_NORM_GRAD,
             1,
             &attrs,
             {like(x), x, gamma, sometimes(like(x))},
             {sometimes(like(x)), sometimes(like(gamma)), sometimes(like(gamma))}},
            {LF_KERNEL_ROW_NORM_GRAD2,
             1,
             &attrs,
             {like(x), x, gamma, sometimes(like(x)), sometimes(like(x)), sometimes(like(gamma)),
              sometimes(like(gamma))},
             {sometimes(like(x)), sometimes(like(x)), sometimes(like(gamma))}}};
        check_both(&launches[_i], is_large);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, attention_matches_the_reference, 0, 3);
    tcase_add_loop_test(tests, a_single_group_is_shared_out_alike_on_any_threads, 0, 3);
    tcase_add_loop_test(tests, row_norms_match_the_reference, 0, 3);
}

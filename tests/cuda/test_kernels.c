/* The kernels that load packs, with LOFT_CUDA_CONV=own, on shapes that reach them: against the
 * references, and against the general kernels, which take the same arrays when they are not
 * aligned. */
#include "cpu/arrays.h"
#include "support/expect.h"

static void check(const lf_launch *launch, double epsilons) {
    check_placement_independence(launch);
    check_against_reference(launch, epsilons);
}

static int some_of(int lanes) {
    return draw_whole(0, 2) ? lanes : 1;
}

static int inputs_of(lf_map map) {
    return map == LF_MAP_FILL ? 0 : map < LF_MAP_ADD ? 1 : map < LF_MAP_ADD_PRODUCT ? 2 : 3;
}

/* Even seeds are dense, with any number of elements. The others broadcast rows of whole packs. */
START_TEST(maps_of_packs_match_the_reference) {
    for (int seed = 0; seed < 6 * LF_MAP_COUNT; seed++) {
        start_case(seed);
        lf_map map = seed / 6;
        if (map == LF_MAP_ISFINITE || map == LF_MAP_WHERE ||
            (map >= LF_MAP_EQUAL && map <= LF_MAP_LESS_EQUAL))
            continue;
        bool is_dense = seed % 2 == 0;
        int lanes = (int)draw_whole(1, 3);
        int64_t shape[] = {draw_whole(1, 23), is_dense ? draw_whole(1, 70) : 4 * draw_whole(1, 17)};
        lf_attrs attrs = {.map = {map, 2, 2.75}};
        lf_launch launch = {LF_KERNEL_MAP, lanes, &attrs};
        for (int i = 0; i < inputs_of(map); i++) {
            int64_t own[] = {is_dense || draw_whole(0, 1) ? shape[0] : 1,
                             is_dense || draw_whole(0, 1) ? shape[1] : 1};
            launch.in[i] = new_array(LOFT_F32, is_dense ? lanes : some_of(lanes), 2, own, NULL);
            sprinkle_non_finite(launch.in[i], 30);
        }
        bool is_in_place = seed % 6 == 0 && launch.in[0];
        launch.out[0] = is_in_place ? launch.in[0] : new_array(LOFT_F32, lanes, 2, shape, NULL);
        check(&launch, 4);
    }
}
END_TEST

static const struct {
    const char *name;
    int64_t shape[3], kept[3];
} sums[] = {{"a bias", {7, 333, 24}, {1, 1, 24}},       {"few channels", {1, 9001, 4}, {1, 1, 4}},
            {"a middle axis", {3, 50, 12}, {3, 1, 12}}, {"rows", {5, 3, 260}, {5, 3, 1}},
            {"short rows", {5, 30, 4}, {5, 30, 1}},     {"everything", {6, 100, 70}, {1, 1, 1}},
            {"two apart", {6, 5, 16}, {1, 5, 1}},       {"nothing", {2, 0, 8}, {2, 1, 8}}};

ROW_TEST(sums_of_packs_match_the_reference, sums) {
    for (int seed = 0; seed < 6; seed++) {
        start_case(seed);
        int lanes = 1 + seed % 2;
        const lf_array *x = new_array(LOFT_F32, lanes, 3, row->shape, NULL);
        const lf_array *y = seed / 2 == 1 ? new_array(LOFT_F32, 1, 3, row->shape, NULL) : NULL;
        check(&(lf_launch){seed / 2 == 2 ? LF_KERNEL_LENGTH : LF_KERNEL_SUM,
                           lanes,
                           &(lf_attrs){.sum = {0.5}},
                           {x, y},
                           {new_array(LOFT_F32, lanes, 3, row->kept, NULL)}},
              2);
    }
}
END_TEST

START_TEST(norms_of_packs_match_the_reference) {
    for (int seed = 0; seed < 36; seed++) {
        start_case(seed);
        int R = seed % 3 + 1, S = seed % 5 ? R : 2, lanes = 1 + seed % 2;
        int64_t N = seed < 3 ? 30 : draw_whole(2, 4), C = 4 * draw_whole(1, 10);
        int64_t H = draw_whole(seed < 3 ? 8 : 3, 9), W = draw_whole(seed < 3 ? 8 : 3, 9);
        lf_attrs attrs = {.norm = {1e-3, {{R, S}, {R, S}}, draw_whole(0, 1)}};
        lf_array *images[5], *pooled[2], *vectors[3];
        for (int i = 0; i < COUNT(images); i++)
            images[i] = new_image(LOFT_F32, i < 2 ? lanes : some_of(lanes), N, C, H, W);
        for (int i = 0; i < COUNT(pooled); i++)
            pooled[i] = new_image(LOFT_F32, lanes, N, C, H / R, W / S);
        for (int i = 0; i < COUNT(vectors); i++)
            vectors[i] = new_array(LOFT_F32, i < 2 ? lanes : some_of(lanes), 1, &C, NULL);
        lf_array *x = images[0], *gx = images[1], *gamma = vectors[2];
        lf_array *stats = new_array(LOFT_F32, lanes, 2, (int64_t[]){LF_STAT_COUNT, C}, NULL);
        lf_array *winners =
            R * S > 1 || attrs.norm.relu ? new_image(LOFT_BOOL, lanes, N, C, H / R, W / S) : NULL;
        const lf_array *addends[] = {NULL, gx, images[2], new_scattered(LOFT_F32, 1, 4, x->shape)};
        const lf_array *addend = addends[seed / 2 % 4];
        const lf_launch launches[] = {
            {LF_KERNEL_NORM_STATS, lanes, &attrs, {x}, {stats}},
            {LF_KERNEL_NORM,
             lanes,
             &attrs,
             {x, stats, gamma, like(gamma), sometimes(images[3])},
             {pooled[0], winners}},
            {LF_KERNEL_NORM_GRAD,
             lanes,
             &attrs,
             {pooled[1], x, stats, gamma, winners, addend},
             {gx, vectors[0], vectors[1]}},
            {LF_KERNEL_NORM_GRAD2,
             lanes,
             &attrs,
             {sometimes(pooled[1]), x, stats, gamma, winners, addend, sometimes(images[4]),
              sometimes(like(gamma)), sometimes(like(gamma))},
             {gx, sometimes(pooled[0]), vectors[0]}}};
        for (int i = 0; i < COUNT(launches); i++)
            check(&launches[i], 400);
    }
}
END_TEST

/* The first pixel, about which the sums run, is as far out as it can be. */
START_TEST(the_variance_survives_a_large_mean_and_an_outlier) {
    start_case(0);
    lf_array *x = new_image(LOFT_F32, 1, 5000, 4, 2, 1);
    for (int64_t i = 0; i < lf_array_count(x); i++)
        set_element(x, i, i < 4 ? 1e30 : i % 8 < 4 ? 1e6 + draw_real() : 1e30 * draw_real());
    set_element(x, 2, 1e6);
    lf_array *stats = new_array(LOFT_F32, 1, 2, (int64_t[]){LF_STAT_COUNT, 4}, NULL);
    run_with(reference_set(),
             &(lf_launch){LF_KERNEL_NORM_STATS, 1, &(lf_attrs){.norm.eps = 0}, {x}, {stats}});
    lf_array *found = like(stats);
    run_on_gpu(&(lf_launch){LF_KERNEL_NORM_STATS, 1, &(lf_attrs){.norm.eps = 0}, {x}, {found}}, 0);
    for (int c = 0; c < 4; c++) {
        double deviation = element(stats, LF_STAT_DEVIATION * 4 + c);
        ck_assert_double_eq_tol(element(found, LF_STAT_DEVIATION * 4 + c), deviation,
                                2e-7 * deviation);
        ck_assert_double_eq_tol(element(found, c) - element(stats, c),
                                element(stats, 4 + c) - element(found, 4 + c), 1e-7 * deviation);
    }
}
END_TEST

/* Each width has a larger team, up to a whole block, and the last block has room for more. */
START_TEST(softmaxes_of_long_rows_match_the_reference) {
    for (int seed = 0; seed < 12; seed++) {
        start_case(seed);
        int lanes = 1 + seed % 2;
        int64_t shape[] = {3, (3 << seed) - 1};
        lf_array *x = new_array(seed % 3 ? LOFT_F32 : LOFT_F64, lanes, 2, shape, NULL), *out[3];
        lf_array *labels = new_filled(LOFT_I64, 1, shape, (double[]){0, (double)shape[1] - 1, 1});
        set_element(x, 2 * shape[1] - 1, 20);
        set_element(x, 2 * shape[1], -INFINITY);
        for (int i = 0; i < COUNT(out); i++)
            out[i] = new_array(x->dtype, lanes, i < 2 ? 2 : 1, shape, NULL);
        const lf_launch launches[] = {
            {LF_KERNEL_SOFTMAX, lanes, NULL, {x}, {out[0], out[1]}},
            {LF_KERNEL_CENTRE, lanes, NULL, {out[0], like(x)}, {out[1]}},
            {LF_KERNEL_BALANCE, lanes, NULL, {out[0], like(x)}, {out[1]}},
            {LF_KERNEL_CROSS_ENTROPY, lanes, NULL, {x, labels}, {out[2], out[0], out[1]}}};
        for (int i = 0; i < COUNT(launches); i++)
            check(&launches[i], 4);
    }
}
END_TEST

#define WINDOW(R, S, stride, pad, dilation, groups)                                                \
    { {R, S}, {stride, stride}, {pad, pad}, {dilation, dilation}, groups }

static const struct {
    const char *name;
    int64_t N, C, K, H, W;
    lf_window window;
} convolutions[] = {{"wide tiles", 3, 36, 68, 8, 7, WINDOW(3, 3, 1, 1, 1, 1)},
                    {"a sum in parts", 9, 8, 12, 13, 12, WINDOW(3, 2, 1, 0, 1, 1)},
                    {"a stride", 4, 20, 8, 9, 12, WINDOW(3, 3, 2, 1, 1, 1)},
                    {"a stride past the taps", 2, 4, 4, 11, 2, WINDOW(2, 1, 3, 0, 1, 1)},
                    {"a stride and a dilation", 2, 8, 4, 17, 15, WINDOW(3, 4, 4, 3, 2, 1)},
                    {"groups", 2, 24, 12, 6, 6, WINDOW(3, 3, 1, 2, 2, 3)},
                    {"one pixel", 1, 16, 16, 3, 3, WINDOW(3, 3, 1, 0, 1, 1)},
                    {"a grey first layer", 4, 1, 40, 20, 19, WINDOW(3, 3, 1, 0, 1, 1)},
                    {"a colour first layer", 3, 3, 12, 14, 15, WINDOW(3, 3, 2, 2, 2, 1)}};

static const lf_array *addend_for(const lf_array *out, int kind, int lanes, int channel_axis) {
    const lf_array *kinds[] = {NULL, out, like(out),
                               new_array(LOFT_F32, some_of(lanes), 4 - channel_axis,
                                         (int64_t[]){out->shape[channel_axis], 1, 1, 1}, NULL)};
    return kinds[kind];
}

ROW_TEST(our_own_convolutions_match_the_reference, convolutions) {
    const lf_window *window = &row->window;
    int64_t out[] = {row->H, row->W},
            filter[] = {row->K, row->C / window->groups, window->size[0], window->size[1]};
    for (int i = 0; i < 2; i++)
        out[i] = (out[i] + (int64_t)2 * window->pad[i] -
                  (int64_t)window->dilation[i] * (window->size[i] - 1) - 1) /
                     window->stride[i] +
                 1;
    for (int seed = 0; seed < 12; seed++) {
        start_case(seed);
        int pass = seed % 3, lanes = 1 + seed % 2;
        lf_array *x =
            new_image(LOFT_F32, pass == 1 ? lanes : some_of(lanes), row->N, row->C, row->H, row->W);
        lf_array *y =
            new_image(LOFT_F32, pass == 0 ? lanes : some_of(lanes), row->N, row->K, out[0], out[1]);
        lf_array *w =
            new_array(LOFT_F32, pass == 2 ? lanes : some_of(lanes), 4, filter, (int[]){2, 3, 1, 0});
        const lf_array *result = pass == 0 ? y : pass == 1 ? x : w;
        check(&(lf_launch){LF_KERNEL_CONV + pass,
                           lanes,
                           &(lf_attrs){.window = *window},
                           {pass == 1 ? y : x, pass == 2 ? y : w,
                            addend_for(result, seed / 3, lanes, pass < 2)},
                           {result}},
              400);
    }
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, our_own_convolutions_match_the_reference);
    tcase_add_test(tests, maps_of_packs_match_the_reference);
    ADD_ROWS(tests, sums_of_packs_match_the_reference);
    tcase_add_test(tests, norms_of_packs_match_the_reference);
    tcase_add_test(tests, softmaxes_of_long_rows_match_the_reference);
    tcase_add_test(tests, the_variance_survives_a_large_mean_and_an_outlier);
}

/* The kernels that only the CPU has, against their references: stems, group norm and a norm's
 * average pool. */
#include "cpu/arrays.h"
#include "support/expect.h"

static lf_stem_attrs draw_stem(int64_t C) {
    lf_stem_attrs stem = {.pools = draw_whole(0, 1), .relu = draw_whole(0, 1)};
    for (int axis = 0; axis < 2; axis++) {
        stem.window.size[axis] = (int)draw_whole(1, C == 1 ? 5 : 3);
        stem.window.stride[axis] = (int)draw_whole(1, 2);
        stem.window.pad[axis] = (int)draw_whole(0, 2);
        stem.window.dilation[axis] = (int)draw_whole(1, 2);
    }
    return stem;
}

START_TEST(stems_match_the_reference) {
    for (int seed = 0; seed < 40; seed++) {
        start_case(seed);
        bool is_large = seed < 3;
        int64_t N = is_large ? 4 : draw_whole(1, 2), C = draw_whole(1, 3),
                K = is_large ? 37 : draw_whole(1, 100);
        lf_attrs attrs = {.stem = draw_stem(C)};
        const lf_window *window = &attrs.stem.window;
        int64_t shape[] = {N, C, draw_whole(11, 14), is_large ? 210 : draw_whole(11, 14)},
                padded[] = {N, C, 0, 0}, out[2];
        for (int axis = 0; axis < 2; axis++) {
            padded[2 + axis] = shape[2 + axis] + (int64_t)2 * window->pad[axis];
            int64_t reach = (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
            out[axis] = ((padded[2 + axis] - reach) / window->stride[axis] + 1) /
                        (attrs.stem.pools ? 2 : 1);
        }
        int64_t D = C * window->size[0] * window->size[1];
        lf_array *centred = new_array(LOFT_F32, 1, 4, padded, NULL),
                 *y = new_image(LOFT_F32, 1, N, K, out[0], out[1]);
        lf_array *weights = new_array(LOFT_F32, 1, 2, (int64_t[]){D + 1, K}, NULL);
        lf_array *winners = attrs.stem.pools || attrs.stem.relu
                                ? new_image(LOFT_BOOL, 1, N, K, out[0], out[1])
                                : NULL;
        check_both(&(lf_launch){LF_KERNEL_PATCH_MOMENTS,
                                1,
                                &attrs,
                                {new_scattered(LOFT_F32, 1, 4, shape)},
                                {centred, new_array(LOFT_F64, 1, 2, (int64_t[]){2, D}, NULL),
                                 new_array(LOFT_F64, 1, 2, (int64_t[]){D, D}, NULL)}},
                   is_large);
        check_both(&(lf_launch){LF_KERNEL_STEM, 1, &attrs, {centred, weights}, {y, winners}},
                   is_large);
        check_both(
            &(lf_launch){LF_KERNEL_STEM_PICK, 1, &attrs, {centred, like(weights), winners}, {y}},
            is_large);
        check_both(
            &(lf_launch){LF_KERNEL_STEM_WEIGHT, 1, &attrs, {centred, like(y), winners}, {weights}},
            is_large);
    }
}
END_TEST

START_TEST(group_norms_and_average_pools_match_the_reference) {
    for (int seed = 0; seed < 60; seed++) {
        start_case(seed);
        bool is_large = seed < 4;
        int side = seed % 3 + 1, groups = seed % 5 == 4 ? 0 : (int)draw_whole(1, 19);
        int64_t N = is_large ? 24 : draw_whole(1, 3), C = (groups ? groups : 7) * draw_whole(1, 3);
        int64_t P = is_large ? 6 : draw_whole(2, 4), Q = is_large ? 6 : draw_whole(2, 4);
        lf_attrs attrs = {.norm = {1e-3,
                                   {{side, side}, {side, side}},
                                   draw_whole(0, 1),
                                   side > 1 && draw_whole(0, 1),
                                   groups}};
        loft_dtype dtype = seed % 2 ? LOFT_F64 : LOFT_F32;
        lf_array *x = new_image(dtype, 1, N, C, P * side, Q * side),
                 *y = new_image(dtype, 1, N, C, P, Q);
        const int64_t *won = attrs.norm.averages ? x->shape : y->shape;
        bool has_winners = attrs.norm.relu || (side > 1 && !attrs.norm.averages);
        lf_array *winners = has_winners ? new_image(LOFT_BOOL, 1, N, C, won[2], won[3]) : NULL;
        int skipped = groups ? 0 : 1; /* batch norm's vectors have no axis of images */
        lf_array *gamma = new_array(dtype, 1, 2 - skipped, (int64_t[]){N, C} + skipped, NULL);
        lf_array *stats =
            new_array(dtype, 1, 3 - skipped, (int64_t[]){N, LF_STAT_COUNT, C} + skipped, NULL);
        check_both(&(lf_launch){LF_KERNEL_NORM_STATS, 1, &attrs, {x}, {stats}}, is_large);
        check_both(&(lf_launch){LF_KERNEL_NORM,
                                1,
                                &attrs,
                                {x, stats, gamma, like(gamma), sometimes(like(x))},
                                {y, winners}},
                   is_large);
        lf_array *gx = like(x);
        check_both(&(lf_launch){LF_KERNEL_NORM_GRAD,
                                1,
                                &attrs,
                                {like(y), x, stats, gamma, winners, sometimes(gx)},
                                {gx, like(gamma), like(gamma)}},
                   is_large);
        check_both(
            &(lf_launch){LF_KERNEL_NORM_GRAD2,
                         1,
                         &attrs,
                         {sometimes(like(y)), x, stats, gamma, winners, sometimes(gx),
                          sometimes(like(x)), sometimes(like(gamma)), sometimes(like(gamma))},
                         {gx, sometimes(y), like(gamma)}},
            is_large);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, stems_match_the_reference);
    tcase_add_test(tests, group_norms_and_average_pools_match_the_reference);
}

/* GEMM and the three convolution passes, against their references. */
#include "cpu/arrays.h"
#include "support/expect.h"

static const lf_array *draw_addend(const lf_array *out, int lanes, int vector_axis) {
    int64_t vector[] = {out->shape[vector_axis], 1, 1};
    switch (draw_whole(0, 3)) {
    case 0:
        return NULL;
    case 1:
        return out;
    case 2:
        return new_array(out->dtype, 1, out->rank - vector_axis, vector, NULL);
    default:
        return new_scattered(out->dtype, lanes, out->rank, out->shape);
    }
}

static const lf_array *new_operand(loft_dtype dtype, int lanes, int64_t batch, int64_t rows,
                                   int64_t columns) {
    int64_t shape[] = {draw_whole(0, 2) ? batch : 1, rows, columns};
    lanes = draw_whole(0, 2) ? lanes : 1;
    if (draw_whole(0, 3) == 0)
        return new_scattered(dtype, lanes, 3, shape);
    return new_array(dtype, lanes, 3, shape, draw_whole(0, 1) ? NULL : (int[]){0, 2, 1});
}

START_TEST(matmul_matches_the_reference) {
    for (int seed = 0; seed < 300; seed++) {
        start_case(seed);
        bool is_large = seed < 6;
        int64_t size[3], batch = is_large ? 1 : draw_whole(1, 2);
        for (int i = 0; i < 3; i++)
            size[i] = is_large           ? draw_whole(65, 150)
                      : draw_whole(0, 4) ? draw_whole(1, i ? 70 : 20)
                                         : 1;
        int lanes = is_large ? 1 : (int)draw_whole(1, 3);
        loft_dtype dtype = seed % 2 ? LOFT_F64 : LOFT_F32;
        lf_array *out = new_array(dtype, lanes, 3, (int64_t[]){batch, size[0], size[2]}, NULL);
        const lf_array *x = new_operand(dtype, lanes, batch, size[0], size[1]);
        const lf_array *y = new_operand(dtype, lanes, batch, size[1], size[2]);
        lf_launch launch = {
            LF_KERNEL_MATMUL, lanes, NULL, {x, y, draw_addend(out, lanes, 2)}, {out}};
        check_against_reference(&launch, 64);
        if (is_large)
            check_thread_independence(&launch);
    }
}
END_TEST

/* These are cut along the summed axis, into 2, 4 or 8 parts. */
START_TEST(deep_products_match_the_reference) {
    for (int seed = 0; seed < 12; seed++) {
        start_case(seed);
        int64_t M = draw_whole(10, 20), L = (768 << seed % 3) + draw_whole(0, 9);
        int64_t N = draw_whole(70, 80);
        loft_dtype dtype = seed % 2 ? LOFT_F64 : LOFT_F32;
        lf_array *out = new_array(dtype, 1, 3, (int64_t[]){1, M, N}, NULL);
        const lf_array *y = new_array(dtype, 1, 2, (int64_t[]){L, N}, NULL);
        lf_launch launch = {LF_KERNEL_MATMUL,
                            1,
                            NULL,
                            {new_operand(dtype, 1, 1, M, L), y, draw_addend(out, 1, 2)},
                            {out}};
        check_against_reference(&launch, 512);
        check_thread_independence(&launch);
    }
}
END_TEST

typedef struct problem {
    int64_t N, C, K, pixels[2];
    lf_window window;
} problem;

static void check_passes(problem p, loft_dtype dtype, bool on_threads) {
    int lanes = on_threads || draw_whole(0, 1) ? 1 : 2;
    lf_attrs attrs = {.window = p.window};
    int64_t out[2];
    for (int axis = 0; axis < 2; axis++)
        out[axis] = (p.pixels[axis] + (int64_t)2 * p.window.pad[axis] -
                     (int64_t)p.window.dilation[axis] * (p.window.size[axis] - 1) - 1) /
                        p.window.stride[axis] +
                    1;
    int64_t filter[] = {p.K, p.C / p.window.groups, p.window.size[0], p.window.size[1]};
    for (lf_kernel pass = LF_KERNEL_CONV; pass <= LF_KERNEL_CONV_WEIGHT; pass++) {
        int x_lanes = pass == LF_KERNEL_CONV_INPUT || draw_whole(0, 1) ? lanes : 1;
        int y_lanes = pass == LF_KERNEL_CONV || draw_whole(0, 1) ? lanes : 1;
        int w_lanes = pass == LF_KERNEL_CONV_WEIGHT || draw_whole(0, 1) ? lanes : 1;
        lf_array *x = new_image(dtype, x_lanes, p.N, p.C, p.pixels[0], p.pixels[1]);
        lf_array *y = new_image(dtype, y_lanes, p.N, p.K, out[0], out[1]);
        lf_array *w = new_array(dtype, w_lanes, 4, filter, (int[]){2, 3, 1, 0});
        const lf_array *result = pass == LF_KERNEL_CONV ? y : pass == LF_KERNEL_CONV_INPUT ? x : w;
        lf_launch launch = {
            pass,
            lanes,
            &attrs,
            {result == x ? y : x, result == w ? y : w, draw_addend(result, lanes, 1)},
            {result}};
        check_against_reference(&launch, on_threads ? 2000 : 200);
        if (on_threads)
            check_thread_independence(&launch);
    }
}

START_TEST(odd_convolutions_match_the_reference) {
    for (int seed = 0; seed < 120; seed++) {
        start_case(seed);
        int groups = seed % 4 ? 1 : (int)draw_whole(2, 18), most = groups > 3 ? 2 : 36 / groups;
        problem p = {draw_whole(1, 3), groups * draw_whole(1, seed % 3 ? most : 2),
                     groups * draw_whole(1, most), .window.groups = groups};
        for (int axis = 0; axis < 2; axis++) {
            p.window.size[axis] = (int)draw_whole(1, 4);
            p.window.stride[axis] = (int)draw_whole(1, 3);
            p.window.pad[axis] = (int)draw_whole(0, 3);
            p.window.dilation[axis] = (int)draw_whole(1, 2);
            p.pixels[axis] = draw_whole(p.window.dilation[axis] * (p.window.size[axis] - 1) + 1, 8);
        }
        check_passes(p, seed / 4 % 2 ? LOFT_F64 : LOFT_F32, false);
    }
}
END_TEST

#define SQUARE(size, stride, pad)                                                                  \
    { {size, size}, {stride, stride}, {pad, pad}, {1, 1}, 1 }

/* Large enough to be split among threads, and to take each special path. */
static const problem large_problems[] = {
    {9, 1, 64, {28, 28}, SQUARE(3, 1, 0)},   {3, 3, 32, {33, 30}, SQUARE(3, 1, 1)},
    {5, 32, 48, {13, 13}, SQUARE(3, 1, 0)},  {7, 16, 16, {14, 19}, SQUARE(3, 1, 1)},
    {2, 19, 21, {27, 23}, SQUARE(3, 1, 2)},  {5, 64, 64, {7, 7}, SQUARE(3, 2, 1)},
    {30, 16, 32, {14, 14}, SQUARE(1, 2, 0)}, {24, 32, 32, {5, 5}, SQUARE(3, 1, 1)},
    {5, 32, 32, {14, 14}, SQUARE(3, 2, 1)},
};

START_TEST(large_convolutions_match_the_reference) {
    start_case(_i);
    check_passes(large_problems[_i / 2], _i % 2 ? LOFT_F64 : LOFT_F32, true);
}
END_TEST

/* Enough images for Winograd's method to be chosen, at both sizes of tile, with every kind of edge.
 */
START_TEST(winograd_matches_the_reference) {
    for (int seed = 0; seed < 24; seed++) {
        start_case(seed);
        int64_t side = seed % 3 ? 11 : 4;
        problem p = {draw_whole(6, 12),
                     draw_whole(16, 24),
                     draw_whole(12, seed % 4 ? 20 : 70),
                     {draw_whole(3, side), draw_whole(3, side)},
                     SQUARE(3, 1, 0)};
        p.window.pad[0] = (int)draw_whole(0, 3);
        p.window.pad[1] = (int)draw_whole(0, 3);
        check_passes(p, LOFT_F32, seed % 2);
    }
}
END_TEST

static int64_t count_spoilt(const lf_array *image) {
    int64_t count = 0;
    for (int64_t i = 0; i < lf_array_count(image); i++)
        count += !isfinite(element(image, i));
    return count;
}

/* An infinity reaches 3 x 3 pixels directly, and no more than its 2 x 2 tiles by Winograd. */
START_TEST(a_switch_turns_winograd_off) {
    start_case(0);
    lf_array *x = new_image(LOFT_F32, 1, 4, 32, 16, 16), *y = new_image(LOFT_F32, 1, 4, 32, 16, 16);
    const lf_array *w = new_array(LOFT_F32, 1, 4, (int64_t[]){32, 32, 3, 3}, (int[]){2, 3, 1, 0});
    set_element(x, 7 * 16 + 7, INFINITY);
    lf_launch launch = {LF_KERNEL_CONV, 1, &(lf_attrs){.window = SQUARE(3, 1, 1)}, {x, w}, {y}};
    for (int i = 0; lf_cpu_instruction_set(i) != reference_set(); i++) {
        loft_set_switch(LOFT_SWITCH_NO_WINOGRAD, false);
        run_with(lf_cpu_instruction_set(i), &launch);
        ck_assert_int_gt(count_spoilt(y) / 32, 9);
        ck_assert_int_le(count_spoilt(y) / 32, 64);
        loft_set_switch(LOFT_SWITCH_NO_WINOGRAD, true);
        run_with(lf_cpu_instruction_set(i), &launch);
        ck_assert_int_eq(count_spoilt(y) / 32, 9);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, matmul_matches_the_reference);
    tcase_add_test(tests, deep_products_match_the_reference);
    tcase_add_test(tests, odd_convolutions_match_the_reference);
    tcase_add_test(tests, winograd_matches_the_reference);
    tcase_add_test(tests, a_switch_turns_winograd_off);
    tcase_add_loop_test(tests, large_convolutions_match_the_reference, 0,
                        2 * (int)(sizeof large_problems / sizeof *large_problems));
}

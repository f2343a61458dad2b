/* LF_KERNEL_PROGRAM, against arithmetic and its reference. */
#include "core/backend/program.h"
#include "cpu/arrays.h"
#include "support/expect.h"

enum {
    X,
    Y,
    RATE,
    TOTAL,
    PRODUCT,
    MASK,
    CHOICE,
    OPERANDS
};

/* x = max(rate x y, y) + x, in place, and total = sum(x). The first temporary serves twice. */
static const lf_instruction instructions[] = {
    {{LF_MAP_MUL, 1}, 2, PRODUCT, {X, RATE}}, {{LF_MAP_MUL, 1}, 2, PRODUCT, {PRODUCT, Y}},
    {{LF_MAP_LESS}, 2, MASK, {PRODUCT, Y}},   {{LF_MAP_WHERE}, 3, CHOICE, {MASK, Y, PRODUCT}},
    {{LF_MAP_ADD, 1, 1}, 2, X, {CHOICE, X}},  {{LF_MAP_COPY}, 1, TOTAL, {X}}};

typedef struct example {
    lf_array *arrays[TOTAL + 1];
    lf_operand operands[OPERANDS];
    lf_program program;
    lf_attrs attrs;
    lf_launch launch;
} example;

/* y is the same in every lane. */
static void make_example(example *e, loft_dtype dtype, int lanes, int64_t count) {
    for (int i = 0; i <= TOTAL; i++) {
        e->arrays[i] = new_array(dtype, i == Y ? 1 : lanes, i < RATE, &count, NULL);
        e->operands[i] = (lf_operand){e->arrays[i]->data, e->arrays[i]->lane_stride, i >= RATE};
    }
    e->operands[PRODUCT] = (lf_operand){.temporary = 0};
    e->operands[MASK] = (lf_operand){.temporary = 1};
    e->operands[CHOICE] = (lf_operand){.temporary = 0};
    e->program = (lf_program){count, e->operands, instructions, COUNT(instructions), 2};
    e->attrs.program = &e->program;
    e->launch =
        (lf_launch){LF_KERNEL_PROGRAM, lanes, &e->attrs, .out = {e->arrays[X], e->arrays[TOTAL]}};
}

static void set_all(const lf_array *array, const double values[3]) {
    for (int64_t i = 0; i < 3; i++)
        set_element(array, i, values[i]);
}

/* The second sum overflows float32 on the way. */
START_TEST(every_set_computes_it_by_hand) {
    const double xs[2][3] = {{1, -2, 3}, {0x1p127, 0x1p127, -0x1p127}},
                 ys[2][3] = {{4, 5, -6}, {0}};
    const double totals[] = {(8 + 1) + (5 - 2) + (-6 + 3), 0x1p127};
    for (int set = 0; lf_cpu_instruction_set(set); set++) {
        for (int i = 0; i < COUNT(totals); i++) {
            start_case(set);
            example e;
            make_example(&e, LOFT_F32, 1, 3);
            set_all(e.arrays[X], xs[i]);
            set_all(e.arrays[Y], ys[i]);
            set_element(e.arrays[RATE], 0, i == 0 ? 2 : 0);
            run_with(lf_cpu_instruction_set(set), &e.launch);
            ck_assert_double_eq(element(e.arrays[TOTAL], 0), totals[i]);
        }
    }
}
END_TEST

START_TEST(programs_match_the_reference) {
    const int64_t counts[] = {1, 2, 15, 40, 100, 257, 512, 1000, 8192, 20011};
    for (int seed = 0; seed < 4 * COUNT(counts); seed++) {
        start_case(seed);
        int64_t count = counts[seed / 4];
        int lanes = seed & 2 ? (count > 1000 ? 2 : 13) : 1;
        example e;
        make_example(&e, seed & 1 ? LOFT_F64 : LOFT_F32, lanes, count);
        check_against_reference(&e.launch, 32);
        if (count > 1000)
            check_thread_independence(&e.launch);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_set_computes_it_by_hand);
    tcase_add_test(tests, programs_match_the_reference);
}

/* Chains of programs on a GPU, against arithmetic. */
#include "core/backend/program.h"
#include "core/device/device.h"
#include "cpu/arrays.h"
#include "support/expect.h"

#include <math.h>
#include <string.h>

enum {
    X,
    Y,
    RATE,
    TOTAL,
    ARRAYS,
    PRODUCT = ARRAYS,
    OPERANDS
};

/* One tensor's program: x = x + factor rate |y|, in place, and total = sum(x). */
typedef struct member {
    lf_array *host[ARRAYS], *old_x, device[ARRAYS];
    lf_operand operands[OPERANDS];
    lf_instruction instructions[4];
    lf_program program;
} member;

/* Returns the number of launches. */
static int64_t run_chain(const lf_program *program, const lf_array *out, int lanes) {
    lf_backend *gpu = lf_backend_of(tested_device().id);
    int64_t before = gpu->usage(gpu).launches;
    lf_launch launch = {LF_KERNEL_PROGRAM, lanes, &(lf_attrs){.program = program}, .out = {out}};
    ck_assert_int_eq(gpu->run(gpu, &launch), LOFT_OK);
    return gpu->usage(gpu).launches - before;
}

static void make_member(member *l, loft_dtype dtype, int lanes, int64_t count, double factor,
                        int temporaries) {
    for (int i = 0; i < ARRAYS; i++) {
        l->host[i] = new_array(dtype, i == Y ? 1 : lanes, i < RATE, &count, NULL);
        l->device[i] = send_to_gpu(l->host[i], lanes, 0);
        l->operands[i] = (lf_operand){l->device[i].data, l->device[i].lane_stride, i >= RATE};
    }
    l->old_x = l->host[X];
    l->host[X] = new_array(dtype, lanes, 1, &count, NULL);
    l->operands[PRODUCT] = (lf_operand){.temporary = temporaries - 1};
    const lf_instruction instructions[] = {{{LF_MAP_ABS}, 1, PRODUCT, {Y}},
                                           {{LF_MAP_MUL, 1}, 2, PRODUCT, {PRODUCT, RATE}},
                                           {{LF_MAP_ADD, 1, factor}, 2, X, {X, PRODUCT}},
                                           {{LF_MAP_COPY}, 1, TOTAL, {X}}};
    memcpy(l->instructions, instructions, sizeof instructions);
    l->program =
        (lf_program){count, l->operands, l->instructions, COUNT(instructions), temporaries};
}

static void check_member(const member *l, int lanes) {
    for (int i = 0; i < ARRAYS; i++)
        bring_back(&l->device[i], l->host[i], lanes, 0);
    double tolerance = l->old_x->dtype == LOFT_F32 ? 3e-7 : 1e-13;
    for (int64_t lane = 0, count = l->program.count; lane < lanes; lane++) {
        double total = 0, worst = 0, step = l->instructions[2].map.b * element(l->host[RATE], lane);
        for (int64_t i = 0; i < count; i++) {
            double x = element(l->host[X], lane * count + i);
            double error =
                fabs(x - element(l->old_x, lane * count + i) - step * fabs(element(l->host[Y], i)));
            worst = error <= worst ? worst : error;
            total += x;
        }
        ck_assert_double_le(worst, tolerance);
        ck_assert_double_eq_tol(element(l->host[TOTAL], lane), total,
                                tolerance * (1 + fabs(total)));
    }
}

static const struct {
    const char *name;
    loft_dtype dtype;
    int lanes, tensors, most_elements, factors, temporaries, launches;
} chains[] = {{"small tensors", LOFT_F32, 1, 64, 1024, 1, 1, 1},
              {"two rates, in lanes", LOFT_F64, 3, 20, 70, 2, 2, 1},
              {"long sums", LOFT_F32, 2, 5, 9000, 5, 1, 2},
              {"more than fit", LOFT_F32, 1, 70, 9, 70, 1, 2},
              {"every temporary", LOFT_F64, 2, 3, 5000, 1, LF_MOST_TEMPORARIES, 2}};

ROW_TEST(a_chain_takes_few_launches, chains) {
    static member members[70];
    for (int seed = 0; seed < 2; seed++) {
        start_case(seed);
        setenv("LOFT_SIM_ORDER", seed ? "descending" : "ascending", 1);
        for (int i = 0; i < row->tensors; i++) {
            make_member(&members[i], row->dtype, row->lanes,
                        i == 1 ? 1 : draw_whole(1, row->most_elements),
                        1.0 / (1 + i % row->factors), row->temporaries);
            members[i].program.next = i + 1 < row->tensors ? &members[i + 1].program : NULL;
        }
        ck_assert_int_eq(run_chain(&members[0].program, &members[0].device[X], row->lanes),
                         row->launches);
        for (int i = 0; i < row->tensors; i++)
            check_member(&members[i], row->lanes);
    }
}
END_TEST

/* out = flag ? 0 : 3 (the sum of two terms) + 5 bias, where 3 and 5 are in the device's memory. */
START_TEST(operands_can_be_flags_and_periodic_and_summed) {
    enum {
        FLAG,
        BIAS,
        TERMS,
        OUT,
        NUMBERS,
        SUM = NUMBERS,
        ZERO
    };
    start_case(0);
    lf_array *host[] = {
        new_array(LOFT_BOOL, 2, 0, NULL, NULL), new_array(LOFT_F32, 2, 1, (int64_t[]){7}, NULL),
        new_array(LOFT_F32, 1, 2, (int64_t[]){2, 1500}, NULL),
        new_array(LOFT_F32, 2, 1, (int64_t[]){1500}, NULL),
        new_filled(LOFT_F64, 1, (int64_t[]){8}, (double[]){3, 0, 1, 5, 0, 0, 0, 0})};
    set_element(host[FLAG], 0, 1);
    set_element(host[FLAG], 1, 0);
    lf_array device[COUNT(host)];
    for (int i = 0; i < COUNT(host); i++)
        device[i] = send_to_gpu(host[i], 2, 0);
    const lf_operand operands[] = {{device[FLAG].data, 1, true, .is_bool = true},
                                   {device[BIAS].data, 7, .repeat = 3, .period = 7},
                                   {device[TERMS].data, .terms = 2},
                                   {device[OUT].data, 1500},
                                   {.temporary = 0},
                                   {.temporary = 1}};
    const lf_instruction instructions[] = {{{LF_MAP_AFFINE, 9}, 1, SUM, {TERMS}},
                                           {{LF_MAP_ADD, 9, 9}, 2, OUT, {SUM, BIAS}},
                                           {{LF_MAP_FILL, 9}, 0, ZERO},
                                           {{LF_MAP_WHERE}, 3, OUT, {FLAG, ZERO, OUT}}};
    run_chain(&(lf_program){1500, operands, instructions, 4, 2, .numbers = device[NUMBERS].data},
              &device[OUT], 2);
    for (int i = 0; i < COUNT(host); i++)
        bring_back(&device[i], host[i], 2, 0);
    for (int i = 0; i < 1500; i += 13) {
        double sum = element(host[TERMS], i) + element(host[TERMS], 1500 + i);
        ck_assert_double_eq(element(host[OUT], i), 0);
        ck_assert_double_eq_tol(element(host[OUT], 1500 + i),
                                3 * sum + 5 * element(host[BIAS], 7 + i / 3 % 7), 2e-6);
    }
}
END_TEST

START_TEST(a_function_has_the_bits_of_its_map) {
    for (int seed = 0; seed < 2 * LF_MAP_COUNT; seed++) {
        start_case(seed);
        lf_map map = seed / 2;
        int inputs = map == LF_MAP_FILL         ? 0
                     : map < LF_MAP_ADD         ? 1
                     : map < LF_MAP_ADD_PRODUCT ? 2
                                                : 3;
        lf_instruction instruction = {{map, 2, 0.3}, inputs, 3, {0, 1, 2}};
        lf_launch launch = {LF_KERNEL_MAP, 1, &(lf_attrs){.map = instruction.map}};
        lf_array *host[4], device[4];
        lf_operand operands[4];
        for (int i = 0; i < 4; i++) {
            host[i] = new_array(seed % 2 ? LOFT_F64 : LOFT_F32, 1, 1, (int64_t[]){40}, NULL);
            device[i] = send_to_gpu(host[i], 1, 0);
            operands[i] = (lf_operand){device[i].data};
            launch.in[i] = i < inputs ? host[i] : NULL;
        }
        run_chain(&(lf_program){40, operands, &instruction, 1}, &device[3], 1);
        for (int i = 0; i < 4; i++)
            bring_back(&device[i], host[i], 1, 0);
        launch.out[0] = like(host[3]);
        run_on_gpu(&launch, 0);
        size_t bytes = (size_t)(40 * lf_dtype_size(host[3]->dtype));
        ck_assert_msg(!memcmp(host[3]->data, launch.out[0]->data, bytes), "function %d", map);
    }
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_chain_takes_few_launches);
    tcase_add_test(tests, operands_can_be_flags_and_periodic_and_summed);
    tcase_add_test(tests, a_function_has_the_bits_of_its_map);
}

/* Products that are too large for the reference. Each is checked on a vector v, as Freivalds (1977)
 * does: (x y + addend) v = x (y v) + addend v. */
#include "cpu/arrays.h"
#include "support/rows.h"

#include <float.h>
#include <math.h>

enum {
    LONGEST = 1200
};

typedef enum lying {
    BY_ROWS,
    BY_COLUMNS,
    WITH_GAPS
} lying;

/* The sizes are no multiples of a tile's or a block's. */
static const struct product {
    const char *name;
    int64_t M, L, N;
    lying x, y;
    int addend_rank, lanes;
} products[] = {
    {"a layer with its bias", 131, 259, 1030, BY_ROWS, BY_ROWS, 1, 1},
    {"an input's gradient", 523, 517, 131, BY_ROWS, BY_COLUMNS, 2, 1},
    {"a weight's gradient", 1063, 263, 129, BY_COLUMNS, BY_ROWS, 2, 1},
    {"scattered, in lanes", 323, 325, 327, WITH_GAPS, WITH_GAPS, 0, 2},
};

static lf_array *new_matrix(loft_dtype dtype, int lanes, int64_t rows, int64_t columns, lying how) {
    int64_t step = how == WITH_GAPS ? 2 : 1;
    lf_array *matrix = new_array(dtype, lanes, 2, (int64_t[]){rows, columns * step},
                                 how == BY_COLUMNS ? (int[]){1, 0} : NULL);
    matrix->shape[1] = columns;
    matrix->stride[1] *= step;
    return matrix;
}

/* Adds one lane of a matrix times v to `sums`. A vector stands for each row. */
static void add_product(double *sums, int64_t rows, const lf_array *matrix, int lane,
                        const double *v) {
    int last = matrix->rank - 1;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < matrix->shape[last]; j++)
            sums[i] +=
                v[j] * lf_load_float(matrix->dtype, matrix->data,
                                     lane * matrix->lane_stride + i * last * matrix->stride[0] +
                                         j * matrix->stride[last]);
}

static void check_lane(const struct product *p, const lf_launch *launch, int lane) {
    double v[LONGEST] = {0}, y_v[LONGEST] = {0}, want[LONGEST] = {0}, got[LONGEST] = {0};
    double worst = 0;
    for (int64_t j = 0; j < p->N; j++)
        v[j] = 1.5 + draw_real();
    add_product(y_v, p->L, launch->in[1], lane, v);
    add_product(want, p->M, launch->in[0], lane, y_v);
    if (launch->in[2])
        add_product(want, p->M, launch->in[2], lane, v);
    add_product(got, p->M, launch->out[0], lane, v);
    for (int64_t i = 0; i < p->M; i++)
        worst += fabs(got[i] - want[i]) / (double)p->M;
    ck_assert_double_lt(worst,
                        5000 * (launch->out[0]->dtype == LOFT_F32 ? FLT_EPSILON : DBL_EPSILON));
}

ROW_TEST(large_products_are_right_on_a_vector, products) {
    for (loft_dtype dtype = LOFT_F32; dtype <= LOFT_F64; dtype++) {
        start_case((int)dtype);
        const int64_t shape[] = {row->M, row->N}, *addend = shape + 2 - row->addend_rank;
        lf_launch launch = {
            LF_KERNEL_MATMUL,
            row->lanes,
            NULL,
            {new_matrix(dtype, row->lanes, row->M, row->L, row->x),
             new_matrix(dtype, row->lanes, row->L, row->N, row->y),
             row->addend_rank ? new_array(dtype, 1, row->addend_rank, addend, NULL) : NULL}};
        for (int i = 0; lf_cpu_instruction_set(i) != reference_set(); i++) {
            launch.out[0] = new_array(dtype, row->lanes, 2, shape, NULL);
            run_with(lf_cpu_instruction_set(i), &launch);
            for (int lane = 0; lane < row->lanes; lane++)
                check_lane(row, &launch, lane);
        }
        if (dtype == LOFT_F32 && row->lanes == 1)
            check_thread_independence(&launch);
    }
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, large_products_are_right_on_a_vector);
}

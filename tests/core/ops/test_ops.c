/* Every row of op_rows.h: against PyTorch, against finite differences, and in lanes. */
#include "core/op_functions.h"
#include "support/answers.h"

static bool is_float(loft_tensor x) {
    return loft_dtype_of(x) <= LOFT_F64;
}

/* Tests are added before loft may run, so the rows that give no floats are listed. */
static bool gives_floats(const op_row *r) {
    static const char *const others[] = {"equal",   "not_equal",     "less",     "less_equal",
                                         "greater", "greater_equal", "isfinite", "cast",
                                         "argmax",  "argmin",        "one_hot"};
    for (int i = 0; i < COUNT(others); i++)
        if (strcmp(r->name, others[i]) == 0)
            return false;
    return true;
}

static bool is_kink(const op_row *r) {
    return strncmp(r->name, "kink_", strlen("kink_")) == 0;
}

/* The same elements, lying in memory with the axes reversed. */
static loft_tensor reversed_in_memory(loft_tensor x) {
    loft_dims order = {loft_shape(x).count};
    for (int axis = 0; axis < order.count; axis++)
        order.at[axis] = order.count - 1 - axis;
    loft_tensor turned = loft_permute(x, order);
    double elements[256];
    loft_read(turned, loft_dtype_of(x), elements, loft_numel(x));
    return loft_permute(loft_from_data(loft_dtype_of(x), loft_shape(turned), elements), order);
}

static void compare_with_pytorch(const op_row *r, loft_dtype dtype, bool reversed) {
    LOFT_SCOPE(scope);
    loft_params answers = answers_for("op", r->name);
    loft_tensor in[3] = {{0}};
    int count = read_inputs(answers, in);
    for (int i = 0; i < count; i++) {
        in[i] = reversed ? reversed_in_memory(in[i]) : in[i];
        in[i] = is_float(in[i]) ? loft_watch(loft_cast(in[i], dtype)) : in[i];
    }
    double tolerance = dtype == LOFT_F32 ? 2e-5 : 1e-12;
    loft_tensor out = r->f(in, count, NULL), want = loft_params_get(answers, "out");
    expect_close_at(out, want, tolerance, r->name, __FILE__, __LINE__);
    ck_assert_int_eq(loft_dtype_of(out), is_float(want) ? dtype : loft_dtype_of(want));
    ck_assert_int_eq(gives_floats(r), is_float(want));
    ck_assert_int_eq(gives_floats(r), loft_params_find(answers, "grad0") >= 0);
    for (char name[] = "grad0"; name[4] < '0' + count; name[4]++) {
        if (loft_params_find(answers, name) < 0)
            continue;
        loft_tensor grad, seed = loft_cast(loft_params_get(answers, "seed"), dtype);
        loft_grad_with(out, &in[name[4] - '0'], 1, &grad,
                       LOFT_OPTIONS(loft_grad_options, .seed = seed));
        expect_close_at(grad, loft_params_get(answers, name), tolerance, r->name, __FILE__,
                        __LINE__);
    }
}

ROW_TEST(values_and_gradients_are_pytorchs, rows) {
    compare_with_pytorch(row, LOFT_F64, false);
    compare_with_pytorch(row, LOFT_F32, true);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    compare_with_pytorch(row, LOFT_F64, true);
}
END_TEST

/* The sine makes the output's gradient depend on the inputs, so that the derivative of a linear
 * op's derivative is checked too. */
static loft_tensor curved(const loft_tensor *in, int count, void *user) {
    return loft_sin(((const op_row *)user)->f(in, count, NULL));
}

/* Detaching drops a term of the derivative on purpose. */
static bool has_finite_differences(const op_row *r) {
    return gives_floats(r) && strcmp(r->name, "kink_detach") != 0;
}

/* Each element moves by another amount, which also breaks ties. */
static loft_tensor off_the_kink(loft_tensor x, uint64_t seed) {
    return loft_add(x, loft_uniform(loft_key_from(seed), LOFT_F64, loft_shape(x), 0.1, 0.4));
}

ROW_TEST(two_derivatives_match_finite_differences, rows) {
    LOFT_SCOPE(scope);
    loft_tensor in[3] = {{0}};
    int count = read_inputs(answers_for("op", row->name), in);
    for (int i = 0; i < count && is_kink(row); i++)
        in[i] = off_the_kink(in[i], (uint64_t)i);
    loft_check_grad(curved, in, count, (void *)row, NULL);
    EXPECT_OK();
}
END_TEST

typedef struct laned_row {
    const op_row *row;
    loft_tensor in[3];
    int count;
} laned_row;

/* The first input differs between tasks, and the others are shared. */
static loft_tensor row_as_task(loft_task *task, void *user) {
    laned_row l = *(const laned_row *)user;
    l.in[0] = loft_task_input(task, 0);
    loft_tensor out = l.row->f(l.in, l.count, NULL);
    if (loft_requires_grad(out))
        loft_backward(loft_sum(loft_square(grad_of(loft_sum(loft_sin(out)), l.in[0]))));
    return out;
}

ROW_TEST(lanes_give_what_single_tasks_do, rows) {
    LOFT_SCOPE(scope);
    loft_params answers = answers_for("op", row->name);
    loft_tensor in[3] = {{0}}, results[2][4];
    laned_row l = {row, .count = read_inputs(answers, in)};
    in[0] = loft_stack((loft_tensor[]){in[0], loft_flip(in[0], 0), loft_flip(in[0], -1)}, 3, 0);
    bool has_slope = gives_floats(row) && !is_kink(row) && strcmp(row->name, "sign") != 0;
    for (int run = 0; run < 2; run++) {
        for (int i = 0; i < l.count; i++)
            l.in[i] = has_slope && is_float(in[i]) ? loft_parameter(in[i]) : in[i];
        results[run][0] =
            loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = row_as_task, .user = &l, .inputs = l.in,
                                        .input_count = 1, .lanes = 1 + 2 * run));
        for (int i = 0; i < l.count; i++)
            results[run][i + 1] = loft_requires_grad(l.in[i]) ? loft_stored_grad(l.in[i]) : l.in[i];
    }
    for (int i = 0; i <= l.count; i++)
        expect_close_at(results[1][i], results[0][i], 1e-11, l.row->name, __FILE__, __LINE__);
}
END_TEST

static const struct {
    const char *name;
    const char *path;
} headers[] = {{"ops.h", SOURCE_DIR "/include/loft/ops.h"},
               {"losses.h", SOURCE_DIR "/include/loft/losses.h"},
               {"transformer.h", SOURCE_DIR "/include/loft/transformer.h"}};

ROW_TEST(every_public_op_and_loss_has_a_row, headers) {
    const char *header = text_of(fopen(row->path, "re"));
    int found = 0;
    for (const char *at = header; (at = strstr(at, "\nloft_tensor loft_")); at++, found++) {
        char call[64];
        const char *name = strchr(at, ' ') + 1;
        snprintf(call, sizeof call, "%.*s(", (int)strcspn(name, "("), name);
        bool is_tested = false;
        for (int i = 0; i < COUNT(rows); i++)
            is_tested |= strstr(rows[i].text, call) != NULL;
        ck_assert_msg(is_tested, "%s) has no row", call);
    }
    ck_assert_int_gt(found, 5);
}
END_TEST

/* LOFT_TEST_OPS keeps only the rows whose names contain it. */
static bool is_chosen(const op_row *r) {
    const char *part = getenv("LOFT_TEST_OPS");
    return !part || strstr(r->name, part);
}

void add_tests(TCase *tests) {
    ADD_ROWS_WHERE(tests, values_and_gradients_are_pytorchs, is_chosen(row));
    ADD_ROWS_WHERE(tests, two_derivatives_match_finite_differences,
                   is_chosen(row) && has_finite_differences(row));
    ADD_ROWS_WHERE(tests, lanes_give_what_single_tasks_do, is_chosen(row));
    ADD_ROWS(tests, every_public_op_and_loss_has_a_row);
}

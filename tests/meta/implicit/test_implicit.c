/* Implicit gradients of quadratics, whose answers are arithmetic, and of ridge regression. */
#include "support/expect.h"

/* The inner loss w'Aw/2 - t'w with a diagonal A, and the outer loss `slope` times the sum of w. */
typedef struct quadratic {
    loft_tensor diagonal, t;
    double slope;
    loft_solver_report report;
} quadratic;

static loft_tensor bowl(loft_params weights, void *user) {
    const quadratic *q = user;
    loft_tensor w = loft_params_get(weights, "w");
    return loft_sum(loft_mul(w, loft_sub(loft_mul_scalar(loft_mul(q->diagonal, w), 0.5), q->t)));
}

static loft_tensor total(loft_params weights, void *user) {
    return loft_mul_scalar(loft_sum(loft_params_get(weights, "w")), ((quadratic *)user)->slope);
}

static loft_tensor solve(quadratic *q, loft_implicit problem) {
    q->t = loft_watch(loft_full_like(q->diagonal, 1));
    problem.size = sizeof problem;
    problem.weights = table_of_one("w", loft_div(q->t, q->diagonal));
    problem.inner_loss = problem.inner_loss ? problem.inner_loss : bowl;
    problem.outer_loss = problem.outer_loss ? problem.outer_loss : total;
    problem.user = q;
    return loft_implicit_loss(&problem, &q->report);
}

static loft_tensor slope_for_t(quadratic *q, loft_implicit problem) {
    loft_tensor loss = solve(q, problem);
    return loft_grad(loss, q->t);
}

#define SLOPE(q, ...) slope_for_t(q, (loft_implicit){__VA_ARGS__})

static const struct {
    const char *name;
    bool lenient;
} leniencies[] = {{"strict", false}, {"lenient", true}};

ROW_TEST(conjugate_gradient, leniencies) {
    LOFT_SCOPE(scope);
    quadratic q = {VECTOR(1, 2), .slope = 1};
    EXPECT_VALUES(solve(&q, (loft_implicit){0}), 0, 1.5);
    EXPECT_VALUES(SLOPE(&q, .iterations = 1, .lenient = row->lenient), 1e-15, 2.0 / 3, 2.0 / 3);
    EXPECT_VALUES(q.report.residual, 1e-15, 1.0 / 3);
    EXPECT_VALUES(SLOPE(&q, .iterations = 2, .lenient = row->lenient), 1e-15, 1, 0.5);
    EXPECT_VALUES(SLOPE(&q, .iterations = 10, .lenient = row->lenient), 1e-15, 1, 0.5);
    EXPECT_VALUES(q.report.residual, 1e-15, 0);
    ck_assert(loft_item(q.report.negative_curvature) == 0 && loft_item(q.report.diverged) == 0);
    EXPECT_VALUES(SLOPE(&q, .tolerance = 0.5, .lenient = row->lenient), 1e-15, 2.0 / 3, 2.0 / 3);
    EXPECT_VALUES(SLOPE(&q, .damping = 2, .lenient = row->lenient), 1e-15, 1.0 / 3, 0.25);
}
END_TEST

ROW_TEST(neumann_series, leniencies) {
    LOFT_SCOPE(scope);
    quadratic q = {VECTOR(1, 2), .slope = 1};
    EXPECT_VALUES(
        SLOPE(&q, .solver = LOFT_NEUMANN, .rate = 0.25, .iterations = 3, .lenient = row->lenient),
        1e-15, 0.578125, 0.4375);
    EXPECT_VALUES(q.report.residual, 1e-15, hypot(1 - 0.578125, 1 - 2 * 0.4375) / sqrt(2));
    EXPECT_VALUES(SLOPE(&q, .solver = LOFT_NEUMANN, .rate = 0.25, .iterations = 200, .damping = 2,
                        .lenient = row->lenient),
                  1e-14, 1.0 / 3, 0.25);
}
END_TEST

START_TEST(failures_are_errors_or_reports) {
    LOFT_SCOPE(scope);
    quadratic q = {VECTOR(1, 2), .slope = 1};
    EXPECT_ERROR(SLOPE(&q, .solver = LOFT_NEUMANN, .rate = 1.05), SOLVER,
                 "the Neumann series diverged in iteration 2: lower its rate");
    EXPECT_VALUES(SLOPE(&q, .solver = LOFT_NEUMANN, .rate = 1.05, .lenient = true), 1e-15, 1.05,
                  1.05);
    ck_assert(loft_item(q.report.diverged) == 1 && loft_item(q.report.negative_curvature) == 0);

    q.diagonal = VECTOR(-1, 2);
    EXPECT_ERROR(SLOPE(&q, 0), SOLVER, "negative or zero curvature in iteration 2");
    EXPECT_ERROR(SLOPE(&q, .solver = LOFT_NEUMANN, .rate = 0.25), SOLVER, "curvature");
    EXPECT_VALUES(SLOPE(&q, .damping = 2), 1e-15, 1, 0.25);
    EXPECT_VALUES(SLOPE(&q, .lenient = true), 1e-15, 2, 2);
    ck_assert(loft_item(q.report.diverged) == 0 && loft_item(q.report.negative_curvature) == 1);
    q.diagonal = VECTOR(-3, 2);
    EXPECT_VALUES(SLOPE(&q, .lenient = true), 0, 1, 1);

    q.diagonal = VECTOR(NAN, 2);
    EXPECT_ERROR(SLOPE(&q, 0), SOLVER, "not finite");
    q = (quadratic){VECTOR(1, 2), .slope = NAN};
    EXPECT_ERROR(SLOPE(&q, 0), SOLVER, "not finite");
    q.slope = INFINITY;
    EXPECT_ERROR(SLOPE(&q, 0), SOLVER, "not finite");
}
END_TEST

ROW_TEST(zero_and_tiny_gradients_stay_finite_in_float32, leniencies) {
    LOFT_SCOPE(scope);
    quadratic q = {loft_cast(VECTOR(1, 2), LOFT_F32), .slope = 1e-18};
    EXPECT_VALUES(loft_mul_scalar(SLOPE(&q, .iterations = 50, .lenient = row->lenient), 1e18), 1e-6,
                  1, 0.5);
    q.slope = 0;
    EXPECT_VALUES(SLOPE(&q, .lenient = row->lenient), 0, 0, 0);
    EXPECT_VALUES(q.report.residual, 0, 0);
}
END_TEST

static loft_tensor solve_task(loft_task *task, void *lenient) {
    quadratic q = {loft_task_input(task, 0), .slope = 1};
    loft_tensor slope = SLOPE(&q, .lenient = *(bool *)lenient);
    loft_tensor flag = loft_flatten(loft_cast(q.report.negative_curvature, LOFT_F64), 0);
    return loft_concat((loft_tensor[]){slope, flag}, 2, 0);
}

START_TEST(lanes_stop_one_by_one) {
    LOFT_SCOPE(scope);
    loft_tensor diagonals = loft_reshape(VECTOR(1, 2, -1, 2, 4, 4), LOFT_DIMS(3, 2));
    bool lenient = true;
    const loft_batch *batch = LOFT_OPTIONS(loft_batch, .run = solve_task, .user = &lenient,
                                           .inputs = &diagonals, .input_count = 1, .lanes = 3);
    EXPECT_VALUES(loft_run_tasks(batch), 1e-15, 1, 0.5, 0, 2, 2, 1, 0.25, 0.25, 0);
    lenient = false;
    EXPECT_ERROR(loft_run_tasks(batch), SCOPE, "must be lenient");
}
END_TEST

typedef struct ridge {
    loft_module model;
    loft_tensor x, y, log_decay;
} ridge;

static loft_tensor predict(const ridge *r, loft_params weights, loft_tensor x) {
    return loft_forward_with(r->model, &x, 1,
                             LOFT_OPTIONS(loft_forward_options, .params = weights));
}

static loft_tensor penalised(loft_params weights, void *user) {
    const ridge *r = user;
    return loft_add(loft_mse(predict(r, weights, r->x), r->y),
                    loft_mul(loft_exp(r->log_decay), loft_params_dot(weights, weights)));
}

/* It also depends on the hyperparameters directly. */
static loft_tensor validation(loft_params weights, void *user) {
    const ridge *r = user;
    return loft_add(loft_mse(predict(r, weights, loft_sin(r->x)), r->y), loft_sin(r->log_decay));
}

static loft_params train(ridge *r) {
    LOFT_INNER_WITH(inner, r->model, loft_sgd(LOFT_NO_PARAMS, 0.2), .mode = LOFT_ADAPT_ONLY);
    for (int i = 0; i < 200; i++)
        loft_inner_step(inner, penalised(loft_inner_params(inner), r));
    return loft_params_yield(loft_inner_params(inner));
}

static const struct {
    const char *name;
    loft_solver solver;
} solvers[] = {{"conjugate gradient", LOFT_CONJUGATE_GRADIENT}, {"Neumann series", LOFT_NEUMANN}};

ROW_TEST(ridge_regression_matches_finite_differences, solvers) {
    LOFT_SCOPE(scope);
    ridge r = {seeded(loft_nn_linear(3, 2, NULL), 1), loft_parameter(randn(1, LOFT_DIMS(8, 3))),
               randn(2, LOFT_DIMS(8, 2)), loft_parameter(scalar(-1))};
    loft_backward(loft_implicit_loss(LOFT_OPTIONS(loft_implicit, .weights = train(&r),
                                                  .inner_loss = penalised, .outer_loss = validation,
                                                  .user = &r, .solver = row->solver, .rate = 0.2,
                                                  .iterations = 300),
                                     NULL));
    loft_tensor way = randn(3, LOFT_DIMS(8, 3));
    double ends[2];
    for (int i = 0; i < 2; i++) {
        double h = i ? 1e-5 : -1e-5;
        ridge moved = {r.model, loft_add(r.x, loft_mul_scalar(way, h)), r.y, scalar(-1 + h)};
        ends[i] = loft_item(validation(train(&moved), &moved));
    }
    EXPECT_VALUES(
        loft_add(loft_sum(loft_mul(loft_stored_grad(r.x), way)), loft_stored_grad(r.log_decay)),
        1e-8, (ends[1] - ends[0]) / 2e-5);
}
END_TEST

START_TEST(memory_does_not_grow_with_the_iterations) {
    LOFT_SCOPE(scope);
    quadratic q = {loft_exp(randn(1, LOFT_DIMS(100))), .slope = 1};
    int64_t peaks[2];
    for (int i = 0; i < 2; i++) {
        LOFT_SCOPE(attempt);
        loft_memory_reset_peak();
        SLOPE(&q, .iterations = i ? 40 : 4);
        peaks[i] = loft_memory_snapshot().live.peak_bytes;
    }
    ck_assert_int_eq(peaks[1], peaks[0]);
}
END_TEST

static loft_tensor constant(loft_params weights, void *user) {
    (void)weights;
    return loft_sum(((quadratic *)user)->t);
}

START_TEST(bad_input_is_named) {
    LOFT_SCOPE(scope);
    quadratic q = {VECTOR(1, 2), .slope = 1};
    EXPECT_ERROR(loft_implicit_loss(NULL, NULL), ARGUMENT, "an inner and an outer loss");
    EXPECT_ERROR(SLOPE(&q, .solver = LOFT_NEUMANN), ARGUMENT, "rate above 0");
    EXPECT_ERROR(SLOPE(&q, .damping = -1), ARGUMENT, "damping");
    EXPECT_ERROR(SLOPE(&q, .iterations = -1), ARGUMENT, "negative");
    EXPECT_ERROR(SLOPE(&q, .inner_loss = constant), GRADIENT, "the inner loss does not depend");
    EXPECT_ERROR(SLOPE(&q, .outer_loss = constant), GRADIENT, "the outer loss does not depend");
    loft_tensor loss = solve(&q, (loft_implicit){0});
    EXPECT_ERROR(grad_of(loss, q.t), GRADIENT, "cannot be differentiated again");
}
END_TEST

static const struct {
    const char *name;
    double slope;
} extremes[] = {{"tiny", 1e-24}, {"huge", 1e24}};

ROW_TEST(a_float32_gradient_can_be_tiny_or_huge, extremes) {
    LOFT_SCOPE(scope);
    quadratic q = {loft_cast(VECTOR(4, 2), LOFT_F32), .slope = row->slope};
    EXPECT_VALUES(loft_div_scalar(loft_cast(SLOPE(&q, .iterations = 2), LOFT_F64), q.slope), 1e-6,
                  0.25, 0.5);
    q.slope = 1e-42;
    EXPECT_VALUES(SLOPE(&q, .iterations = 2), 2e-42, 0, 0);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, conjugate_gradient);
    ADD_ROWS(tests, neumann_series);
    tcase_add_test(tests, failures_are_errors_or_reports);
    ADD_ROWS(tests, zero_and_tiny_gradients_stay_finite_in_float32);
    tcase_add_test(tests, lanes_stop_one_by_one);
    ADD_ROWS(tests, ridge_regression_matches_finite_differences);
    tcase_add_test(tests, memory_does_not_grow_with_the_iterations);
    tcase_add_test(tests, bad_input_is_named);
    ADD_ROWS(tests, a_float32_gradient_can_be_tiny_or_huge);
}

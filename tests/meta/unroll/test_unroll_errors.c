/* What a checkpointed unroll refuses, and that it then changes nothing. */
#include "meta/cases.h"

#define UNROLL(inner, ...) loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, __VA_ARGS__))

typedef enum fault {
    NO_FAULT,
    /* Found by the backward pass. */
    DRIFTS,
    DIFFERS_ONCE_BY_A_BIT,
    SKIPS_AN_UPDATE,
    RETURNS_ANOTHER_LOSS,
    READS_ANOTHER_TENSOR,
    /* Found at once. */
    ASSIGNS,
    STORES_A_GRADIENT,
    SETS_THE_OPTIMIZER,
    WRITES_STATE_BACK,
    STEPS_ANOTHER_CONTEXT,
    TRUNCATES,
    NESTS,
    FAILS
} fault;

typedef struct faulty {
    fault fault;
    base base;
    loft_inner other;
    loft_tensor target, twin;
    int64_t calls, calls_of_fourth;
} faulty;

static loft_tensor step(loft_inner inner, int64_t index, void *user) {
    faulty *f = user;
    f->calls++;
    f->calls_of_fourth += index == 4;
    fault now = index == 4 ? f->fault : NO_FAULT;
    bool again = f->calls_of_fourth > 1;
    loft_tensor target = now == READS_ANOTHER_TENSOR && again ? f->twin : f->target;
    loft_tensor loss =
        miss(loft_sub(fast(inner), target), f->fault == DRIFTS ? 1e-3 * (double)f->calls : 0);
    if (now == DIFFERS_ONCE_BY_A_BIT && f->calls_of_fourth == 2)
        loft_inner_replace(inner, loft_params_scale(loft_inner_params(inner), scalar(1 + 1e-15)));
    if (now == ASSIGNS)
        loft_assign(f->base.lr, scalar(1));
    if (now == STORES_A_GRADIENT)
        loft_backward(loft_square(f->base.lr));
    if (now == SETS_THE_OPTIMIZER)
        loft_optim_set(f->base.optim, NULL, "eps", 1);
    if (now == WRITES_STATE_BACK)
        loft_inner_write_back(inner, LOFT_WRITE_STATE);
    if (now == STEPS_ANOTHER_CONTEXT)
        take_steps(f->other, 1);
    if (now == TRUNCATES)
        loft_inner_truncate(inner);
    if (now == NESTS)
        UNROLL(inner, step, &(faulty){.target = target}, 2, 1);
    if (now == FAILS)
        loft_fail(LOFT_ERROR_SCOPE, "step", "a step that is run again has failed");
    if (now != SKIPS_AN_UPDATE || !again)
        loft_inner_step(inner, miss(loft_sub(fast(inner), target), 0));
    return now == RETURNS_ANOTHER_LOSS && again ? loft_neg(loss) : loss;
}

static faulty make_faulty(fault kind) {
    return (faulty){kind, make_base("adam", 0), .target = loft_parameter(scalar(1)),
                    .twin = loft_parameter(scalar(1))};
}

static const struct {
    const char *name;
    fault fault;
} late_faults[] = {{"drifts", DRIFTS},
                   {"differs once by a bit", DIFFERS_ONCE_BY_A_BIT},
                   {"skips an update", SKIPS_AN_UPDATE},
                   {"returns another loss", RETURNS_ANOTHER_LOSS},
                   {"reads another tensor", READS_ANOTHER_TENSOR}};

ROW_TEST(a_step_that_does_not_repeat_itself_is_reported, late_faults) {
    for (int64_t states = 1; states <= 12; states++) {
        LOFT_SCOPE(scope);
        faulty f = make_faulty(row->fault);
        LOFT_INNER(inner, f.base.params, f.base.optim);
        loft_tensor sum = UNROLL(inner, step, &f, 10, states), last = fast(inner);
        EXPECT_OK();
        EXPECT_ERROR(loft_backward(sum), GRADIENT, "did not repeat itself");
        ck_assert(!loft_stored_grad(f.base.w).id && loft_inner_steps(inner) == 10);
        EXPECT_CLOSE(fast(inner), last, 0);
    }
}
END_TEST

/* Only the last lane has a weight on the noise. */
static loft_tensor noisy_step(loft_inner inner, int64_t index, void *user) {
    faulty *f = user;
    double noise = index == 3 ? (double)f->calls++ : 0;
    loft_inner_step(inner, miss(loft_add(fast(inner), loft_mul_scalar(f->target, noise)), 1));
    return LOFT_NONE;
}

static loft_tensor noisy_task(loft_task *task, void *user) {
    const base *b = user;
    faulty f = {.target = loft_task_input(task, 0)};
    LOFT_INNER(inner, b->params, b->optim);
    UNROLL(inner, noisy_step, &f, 8, 8);
    loft_backward(miss(fast(inner), 2));
    return LOFT_NONE;
}

START_TEST(so_is_one_in_a_single_lane) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = noisy_task, .user = &b,
                                             .inputs = (loft_tensor[]){VECTOR(0, 0, 1)},
                                             .input_count = 1, .lanes = 3)),
                 GRADIENT, "step 3 of the unroll");
}
END_TEST

static const struct {
    const char *name;
    fault fault;
} early_faults[] = {{"assigns", ASSIGNS},
                    {"stores a gradient", STORES_A_GRADIENT},
                    {"sets the optimizer", SETS_THE_OPTIMIZER},
                    {"writes state back", WRITES_STATE_BACK},
                    {"steps another context", STEPS_ANOTHER_CONTEXT},
                    {"truncates", TRUNCATES},
                    {"nests", NESTS},
                    {"fails", FAILS}};

ROW_TEST(a_step_cannot_change_what_is_outside_it, early_faults) {
    LOFT_SCOPE(scope);
    faulty f = make_faulty(row->fault);
    f.other = loft_inner_open_params(f.base.params, f.base.optim, NULL);
    LOFT_INNER(inner, f.base.params, f.base.optim);
    EXPECT_ERROR(UNROLL(inner, step, &f, 10, 3), SCOPE,
                 row->fault == NESTS ? "cannot run or differentiate another"
                                     : "a step that is run again");
    ck_assert(loft_inner_steps(inner) == 0 && loft_params_count(loft_inner_state(inner)) == 0);
    f.fault = NO_FAULT;
    UNROLL(inner, step, &f, 10, 3);
    take_steps(f.other, 10);
    EXPECT_CLOSE(loft_grad(fast(inner), f.base.lr), loft_grad(fast(f.other), f.base.lr), 1e-12);
}
END_TEST

START_TEST(a_pass_needs_the_context_and_the_handles_and_makes_no_graph) {
    LOFT_SCOPE(scope);
    faulty f = make_faulty(NO_FAULT);
    loft_tensor sum;
    {
        LOFT_INNER(inner, f.base.params, f.base.optim);
        sum = loft_yield(UNROLL(inner, step, &f, 5, 2));
        EXPECT_ERROR(grad_of(sum, f.base.w), GRADIENT, "run the unroll without a budget");
        EXPECT_ERROR(loft_grad(sum, f.twin), GRADIENT, "does not depend");
        loft_release(f.target);
        EXPECT_ERROR(loft_grad(sum, f.base.w), HANDLE, "stale");
    }
    EXPECT_ERROR(loft_backward(sum), SCOPE, "has closed");
}
END_TEST

static loft_tensor late_support(loft_inner inner, int64_t index, void *x) {
    (void)index;
    loft_inner_step(inner, loft_sum(loft_inner_forward(inner, *(loft_tensor *)x)));
    return loft_sum(loft_inner_forward(inner, *(loft_tensor *)x));
}

START_TEST(bad_options_are_named) {
    LOFT_SCOPE(scope);
    faulty f = make_faulty(NO_FAULT);
    LOFT_INNER_WITH(inner, f.base.params, f.base.optim, .keep_past = true);
    EXPECT_ERROR(loft_inner_unroll(inner, NULL), ARGUMENT, "no step function");
    EXPECT_ERROR(UNROLL(inner, step, .user_size = 8), ARGUMENT, "`user` is null");
    EXPECT_ERROR(UNROLL(inner, step, &f, -1), ARGUMENT, "-1 steps");
    EXPECT_ERROR(UNROLL(inner, step, &f, INT64_MAX), ARGUMENT, "outside 0 to");
    EXPECT_ERROR(UNROLL(inner, step, &f, 3, -1), ARGUMENT, "at least 1 state");
    EXPECT_ERROR(UNROLL(inner, step, &f, 3, 2), ARGUMENT, "keep_past");
    LOFT_INNER_WITH(support, small_convnet(), loft_sgd(LOFT_NO_PARAMS, 0.1),
                    .norm = LOFT_NORM_SUPPORT);
    EXPECT_ERROR(UNROLL(support, late_support, (loft_tensor[]){SMALL_IMAGES(1)}, 3, 2), ARGUMENT,
                 "before the update");
}
END_TEST

static loft_tensor project_and_step(loft_inner inner, int64_t index, void *user) {
    (void)index, (void)user;
    loft_inner_replace(inner, loft_params_scale(loft_inner_params(inner), scalar(0.5)));
    take_steps(inner, 1);
    return LOFT_NONE;
}

/* Each step takes w to 0.4 w + 0.2. */
START_TEST(first_weights_that_a_step_has_replaced_are_not_given_out) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 1);
    LOFT_INNER(inner, b.params, b.optim);
    UNROLL(inner, project_and_step, NULL, 3, 2);
    EXPECT_VALUES(loft_grad(fast(inner), b.w), 1e-15, 0.4 * 0.4 * 0.4);
    EXPECT_ERROR(loft_inner_params_at(inner, 0), INDEX, "replace them before it");
    loft_inner_truncate(inner);
    take_steps(inner, 1);
    UNROLL(inner, project_and_step, NULL, 3, 2);
    EXPECT_VALUES(loft_params_flatten(loft_inner_params_at(inner, 3)), 1e-15, 0.376);
}
END_TEST

static loft_tensor halve(loft_tensor grad_input, loft_tensor grad_output, void *user) {
    (void)grad_output, (void)user;
    return grad_input.id ? loft_mul_scalar(grad_input, 0.5) : LOFT_NONE;
}

static loft_tensor step_on_images(loft_inner inner, int64_t index, void *user) {
    (void)user;
    loft_inner_step(inner, miss(loft_inner_forward(inner, SMALL_IMAGES((uint64_t)index)), 1));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    bool starts_with_hook;
} hook_changes[] = {{"one comes", false}, {"one goes", true}};

ROW_TEST(hooks_cannot_come_or_go_before_the_backward_pass, hook_changes) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet(), head = loft_module_child(model, "6");
    loft_hook hook = row->starts_with_hook ? loft_on_backward(head, halve, NULL) : (loft_hook){0};
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.01));
    UNROLL(inner, step_on_images, NULL, 3, 2);
    loft_tensor loss = loft_params_norm(loft_inner_params(inner));
    loft_params before = loft_params_grad(loss, loft_module_params(model));
    for (int round = 0; round < 2; round++) {
        loft_release(hook);
        hook = hook.id ? (loft_hook){0} : loft_on_backward(head, halve, NULL);
        loft_params now = loft_params_grad(loss, loft_module_params(model));
        if (round == 0)
            EXPECT_ERROR(now, SCOPE, "the hooks of the linear have changed");
        else
            EXPECT_TABLES(now, before, 0);
    }
}
END_TEST

typedef enum change {
    CASTS,
    INITIALISES,
    ADDS_A_PARAMETER,
    SETS_THE_DRAWS
} change;

typedef struct meddler {
    loft_module model;
    change change;
} meddler;

static loft_tensor change_the_model(loft_inner inner, int64_t index, void *user) {
    (void)inner, (void)index;
    const meddler *m = user;
    if (m->change == CASTS)
        loft_module_cast(m->model, LOFT_F32);
    else if (m->change == INITIALISES)
        loft_module_init(m->model, loft_key_from(2));
    else if (m->change == ADDS_A_PARAMETER)
        loft_module_add_param(m->model, "new", scalar(1));
    else
        loft_module_set_draws(m->model, 0);
    return LOFT_NONE;
}

static const struct {
    const char *name;
    change change;
} model_changes[] = {{"casts", CASTS},
                     {"initialises", INITIALISES},
                     {"adds a parameter", ADDS_A_PARAMETER},
                     {"sets the draws", SETS_THE_DRAWS}};

ROW_TEST(a_step_cannot_remake_a_model_from_outside, model_changes) {
    LOFT_SCOPE(scope);
    meddler m = {small_convnet(), row->change};
    LOFT_INNER(inner, m.model, loft_sgd(LOFT_NO_PARAMS, 0.01));
    EXPECT_ERROR(UNROLL(inner, change_the_model, &m, 3, 2), SCOPE, "cannot change a module");
}
END_TEST

/* Only the second element depends on the count of calls. */
static loft_tensor drift(loft_inner inner, int64_t index, void *calls) {
    (void)index;
    *(double *)calls += 1;
    loft_tensor factor = loft_cast(VECTOR(1, 1 + 1e-3 * *(double *)calls), LOFT_F32);
    loft_inner_replace(inner, table_of_one("w", loft_mul(fast(inner), factor)));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    double steady, drifting;
} hiding_places[] = {{"beside an infinity", -INFINITY, 1},
                     {"beside a NaN", NAN, 1},
                     {"too small to square", 0, 1e-30}};

ROW_TEST(no_difference_hides_from_the_check, hiding_places) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(loft_cast(VECTOR(row->steady, row->drifting), LOFT_F32));
    LOFT_INNER(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1));
    UNROLL(inner, drift, &(double){0}, 5, 2);
    EXPECT_ERROR(loft_grad(loft_select(fast(inner), 0, 1), w), GRADIENT, "did not repeat");
}
END_TEST

static loft_tensor penalise_once(loft_inner inner, int64_t index, void *a) {
    loft_tensor loss = loft_mul(*(loft_tensor *)a, fast(inner));
    loft_tensor penalty = index == 1 ? grad_of(loss, *(loft_tensor *)a) : LOFT_NONE;
    loft_inner_step(inner, loss);
    return penalty;
}

START_TEST(a_gradient_within_a_step_cannot_lead_through_earlier_ones) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 1);
    loft_tensor a = loft_parameter(scalar(1));
    LOFT_INNER(inner, b.params, b.optim);
    EXPECT_ERROR(UNROLL(inner, penalise_once, &a, 4, 2), GRADIENT, "back through earlier steps");
    EXPECT_VALUES(UNROLL(inner, penalise_once, &a, 4), 1e-12, 1 - 0.2);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, no_difference_hides_from_the_check);
    tcase_add_test(tests, a_gradient_within_a_step_cannot_lead_through_earlier_ones);
    ADD_ROWS(tests, a_step_that_does_not_repeat_itself_is_reported);
    tcase_add_test(tests, so_is_one_in_a_single_lane);
    ADD_ROWS(tests, a_step_cannot_change_what_is_outside_it);
    tcase_add_test(tests, a_pass_needs_the_context_and_the_handles_and_makes_no_graph);
    tcase_add_test(tests, bad_options_are_named);
    tcase_add_test(tests, first_weights_that_a_step_has_replaced_are_not_given_out);
    ADD_ROWS(tests, hooks_cannot_come_or_go_before_the_backward_pass);
    ADD_ROWS(tests, a_step_cannot_remake_a_model_from_outside);
}

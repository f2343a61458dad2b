/* Checkpointed unrolls: the gradient of the plain loop, at the binomial cost. */
#include "meta/cases.h"

#define UNROLL(inner, ...) loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, __VA_ARGS__))

static loft_tensor base_step(loft_inner inner, int64_t index, void *calls) {
    (void)index;
    ++*(int64_t *)calls;
    loft_inner_step(inner, miss(fast(inner), 1));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    int64_t states;
} budgets[] = {{"no budget", 0},
               {"2 states", 2},
               {"10 states", 10},
               {"99 states", 99},
               {"more states than steps", 1000}};

ROW_TEST(a_long_unroll, budgets) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_assign(b.lr, scalar(0.01));
    LOFT_INNER(inner, b.params, b.optim);
    ck_assert(!UNROLL(inner, base_step, &(int64_t){0}, 100, row->states).id);
    ck_assert_int_eq(loft_inner_steps(inner), 100);
    loft_tensor loss = miss(fast(inner), 2);
    EXPECT_VALUES(loft_grad(loss, b.w), 1e-10, -0.3004150050);
    loft_backward(loss);
    EXPECT_VALUES(fast(inner), 1e-10, 0.8673804441);
    EXPECT_VALUES(loft_stored_grad(b.w), 1e-10, -0.3004150050);
    EXPECT_VALUES(loft_stored_grad(b.lr), 1e-12, -2 * (1 + pow(0.98, 100)) * 200 * pow(0.98, 99));
}
END_TEST

/* The runs of steps other than the one with which each is differentiated. */
static int64_t recomputed(int64_t steps, int64_t states) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    int64_t calls = 0;
    UNROLL(inner, base_step, &calls, steps, states);
    loft_backward(miss(fast(inner), 2));
    return calls - steps;
}

START_TEST(the_recomputed_steps_are_the_fewest_possible) {
    ck_assert_int_eq(recomputed(100, 10), 222);
    ck_assert_int_eq(recomputed(1000, 10), 3636);
    ck_assert_int_eq(recomputed(1000, 44), 1954);
    enum {
        STEPS = 24,
        STATES = 5
    };
    int64_t best[STATES + 1][STEPS + 1] = {{0}}; /* by trying every split */
    for (int64_t s = 1; s <= STATES; s++) {
        for (int64_t t = 1; t <= STEPS; t++) {
            best[s][t] = t * (t - 1) / 2;
            for (int64_t m = 1; s > 1 && m < t; m++)
                if (m + best[s][m] + best[s - 1][t - m] < best[s][t])
                    best[s][t] = m + best[s][m] + best[s - 1][t - m];
            ck_assert_int_eq(recomputed(t, s), best[s][t]);
        }
    }
}
END_TEST

/* A problem in which the steps read one of everything. */
typedef struct world {
    loft_module model, weigher; /* both with batch norm and dropout */
    loft_optim optim;
    loft_tensor images, labels, rates, decay;
    loft_params learned;
    loft_inner_options options;
    int64_t states;
} world;

enum {
    STEPS = 9
};

static world make_world(const char *rule, loft_inner_options options) {
    world w = {small_convnet(),
               seeded(LOFT_SEQUENTIAL(loft_nn_flatten(), loft_nn_dropout(0.3),
                                      loft_nn_linear(36, 1, NULL), loft_nn_batch_norm(1, NULL)),
                      2),
               .images = loft_parameter(randn(3, LOFT_DIMS(2, 3, 1, 6, 6))),
               .labels = loft_arange(3),
               .rates = loft_parameter(loft_add_scalar(randn(4, LOFT_DIMS(STEPS)), -5)),
               .decay = loft_parameter(scalar(0.01)),
               .options = options};
    w.options.size = sizeof options;
    /* The true gradient of 0.bias is zero, and Adam would blow up its rounding. */
    w.optim = loft_optim_new(rule, loft_params_select(loft_module_params(w.model), "!0.bias"), 0.1);
    if (strcmp(rule, "rprop") != 0)
        loft_optim_set_tensor(w.optim, NULL, "weight_decay", w.decay);
    if (!strcmp(rule, "sgd"))
        loft_optim_set(w.optim, NULL, "momentum", 0.9);
    loft_optim_set_schedule(w.optim, LOFT_OPTIONS(loft_schedule, .warmup_steps = 4));
    w.learned = loft_params_merge(
        loft_params_merge(loft_module_params(w.model),
                          loft_params_rename(loft_module_params(w.weigher), "", "weigher.")),
        loft_params_from((const char *[]){"images", "rates", "decay"},
                         (loft_tensor[]){w.images, w.rates, w.decay}, 3));
    return w;
}

typedef struct sweep {
    const world *world;
    loft_tensor images, rates; /* with graphs of their own */
} sweep;

static loft_tensor rich_step(loft_inner inner, int64_t index, void *user) {
    const sweep *s = user;
    const world *w = s->world;
    loft_tensor x = loft_select(s->images, 0, index % 2);
    if (index % 3 == 0)
        loft_inner_set_tensor(inner, NULL, "lr", loft_select(s->rates, 0, index));
    loft_tensor each = loft_cross_entropy_each(loft_inner_forward(inner, x), w->labels);
    loft_tensor weights = loft_sigmoid(loft_flatten(loft_forward(w->weigher, x), 0));
    loft_params offset =
        loft_params_add_scaled(loft_inner_params(inner), -1, loft_inner_params_at(inner, 0));
    loft_inner_step(inner,
                    loft_add(loft_mean(loft_mul(weights, each)), loft_params_dot(offset, offset)));
    if (index % 4 != 1)
        return LOFT_NONE;
    loft_norm_mode norm = w->options.norm ? LOFT_NORM_FROZEN : LOFT_NORM_RUNNING;
    loft_tensor logits =
        loft_inner_forward_with(inner, &x, 1, LOFT_OPTIONS(loft_forward_options, .norm = norm));
    return loft_cross_entropy(logits, w->labels);
}

static loft_tensor as_double(const char *name, loft_tensor x, void *user) {
    (void)name, (void)user;
    return loft_cast(x, LOFT_F64);
}

static loft_tensor flat(loft_params table) {
    return loft_params_flatten(loft_params_map(table, as_double, NULL));
}

/* Stores the gradients, and returns all that the context ends with. With no states, it is a loop
 * that knows nothing of unrolls. */
static loft_tensor run_world(const world *w, loft_tensor images) {
    LOFT_GUARD(loft_inner, inner) = loft_inner_open(w->model, w->optim, &w->options);
    sweep s = {w, images, loft_exp(w->rates)};
    loft_tensor sum = w->states ? UNROLL(inner, rich_step, &s, STEPS, w->states) : scalar(0);
    for (int64_t index = 0; index < STEPS && !w->states; index++) {
        loft_tensor loss = rich_step(inner, index, &s);
        sum = loss.id ? loft_add(sum, loss) : sum;
    }
    rich_step(inner, 1, &s);
    loft_tensor x = loft_select(images, 0, 0);
    loft_backward(loft_add(sum, loft_cross_entropy(loft_inner_forward(inner, x), w->labels)));
    loft_tensor parts[] = {loft_flatten(sum, 0),
                           flat(loft_inner_params(inner)),
                           flat(loft_inner_buffers(inner)),
                           flat(loft_inner_state(inner)),
                           flat(loft_module_buffers(w->weigher)),
                           loft_flatten(loft_forward(w->weigher, x), 0)};
    return loft_yield(loft_concat(parts, COUNT(parts), 0));
}

static void expect_same_as_plain(const char *rule, loft_inner_options options, int64_t states) {
    LOFT_SCOPE(scope);
    world plain = make_world(rule, options), budgeted = make_world(rule, options);
    budgeted.states = states;
    EXPECT_CLOSE(run_world(&budgeted, budgeted.images), run_world(&plain, plain.images), 0);
    EXPECT_TABLES(loft_params_stored_grads(budgeted.learned),
                  loft_params_stored_grads(plain.learned), 1e-12);
}

static const struct {
    const char *name;
    int64_t states;
} rules[] = {{"sgd", 1},     {"adam", 2},  {"amsgrad", 3}, {"adamw", 4},
             {"adamax", 1},  {"nadam", 2}, {"adagrad", 3}, {"adadelta", 4},
             {"rmsprop", 1}, {"radam", 2}, {"asgd", 3},    {"rprop", 4}};

ROW_TEST(every_optimizer_with_dropout_batch_norm_and_another_model, rules) {
    expect_same_as_plain(row->name, (loft_inner_options){0}, row->states);
}
END_TEST

static const struct {
    const char *name;
    loft_inner_options options;
} contexts[] = {{"first order", {.mode = LOFT_FIRST_ORDER}},
                {"a detached start", {.start = LOFT_START_DETACHED}},
                {"the head alone, clipped", {.adapt = "6.*", .clip_norm = 0.1}},
                {"the support set's statistics", {.norm = LOFT_NORM_SUPPORT}}};

ROW_TEST(every_kind_of_context, contexts) {
    expect_same_as_plain("sgd", row->options, 3);
}
END_TEST

static loft_tensor world_task(loft_task *task, void *user) {
    return run_world(user, loft_task_input(task, 0));
}

static const struct {
    const char *name;
    int lanes;
} lane_counts[] = {{"no lanes", 1}, {"2 lanes", 2}};

ROW_TEST(in_a_task_batch_with_and_without_lanes, lane_counts) {
    LOFT_SCOPE(scope);
    loft_tensor results[2];
    loft_params grads[2];
    for (int i = 0; i < 2; i++) {
        world w = make_world("adam", (loft_inner_options){0});
        w.states = i ? 2 : 0;
        loft_tensor stacked =
            loft_stack((loft_tensor[]){w.images, loft_sin(w.images), loft_cos(w.images)}, 3, 0);
        results[i] = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = world_task, .user = &w,
                                                 .inputs = &stacked, .input_count = 1,
                                                 .lanes = row->lanes, .key = loft_key_from(1)));
        grads[i] = loft_params_stored_grads(w.learned);
    }
    EXPECT_CLOSE(results[1], results[0], 0);
    EXPECT_TABLES(grads[1], grads[0], 1e-12);
}
END_TEST

static loft_tensor double_it(loft_tensor grad, void *calls) {
    ++*(int *)calls;
    return loft_mul_scalar(grad, 2);
}

START_TEST(a_later_pass_sees_models_as_they_were_and_runs_hooks_once) {
    LOFT_SCOPE(scope);
    loft_params grads[2];
    for (int64_t i = 0; i < 2; i++) {
        world w = make_world("sgd", (loft_inner_options){0});
        LOFT_INNER(inner, w.model, w.optim);
        sweep s = {&w, w.images, loft_exp(w.rates)};
        int calls = 0;
        loft_on_grad(s.rates, double_it, &calls);
        loft_tensor sum = UNROLL(inner, rich_step, &s, STEPS, 3 * i);
        loft_forward(w.weigher, SMALL_IMAGES(9));
        loft_params_assign(w.learned, loft_params_scale(w.learned, scalar(0.5)));
        loft_module_set_training(w.model, false);
        loft_module_set_training(w.weigher, false);
        loft_inner_truncate(inner);
        grads[i] = loft_params_yield(loft_params_grad(sum, w.learned));
        ck_assert_int_eq(calls, 1);
    }
    EXPECT_TABLES(grads[1], grads[0], 1e-12);
}
END_TEST

static loft_tensor draw_target(loft_task *task, void *rate) {
    return loft_mul(loft_normal(loft_task_key(task), LOFT_F64, LOFT_SCALAR, 0, 1),
                    *(loft_tensor *)rate);
}

static loft_tensor launching_step(loft_inner inner, int64_t index, void *rate) {
    (void)index;
    loft_tensor targets =
        loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = draw_target, .user = rate, .count = 4));
    loft_inner_step(inner, loft_mean(loft_pow_scalar(loft_sub(fast(inner), targets), 4)));
    return targets;
}

/* w' = w - 4 lr mean((w - t)^3). A replay with other targets would fail. */
START_TEST(a_step_can_launch_tasks_with_default_keys) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 1);
    LOFT_INNER(inner, b.params, b.optim);
    loft_tensor targets = UNROLL(inner, launching_step, &b.lr, 1, 1);
    loft_tensor slope = loft_add_scalar(
        loft_mul_scalar(loft_mean(loft_square(loft_add_scalar(targets, -1))), -1.2), 1);
    EXPECT_CLOSE(loft_grad(fast(inner), b.w), slope, 1e-14);
    loft_tensor start = fast(inner);
    UNROLL(inner, launching_step, &b.lr, 6, 2);
    loft_assign(b.lr, scalar(7));
    ck_assert(loft_item(loft_grad(fast(inner), start)) > 0);
}
END_TEST

START_TEST(unrolls_and_plain_steps_chain) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_assign(b.lr, scalar(0.01));
    LOFT_INNER(inner, b.params, b.optim);
    for (int64_t steps = 0; steps < 13; steps++) {
        int64_t calls = 0; /* gone by the backward pass */
        UNROLL(inner, base_step, &calls, steps, 2, .user_size = sizeof calls);
        ck_assert_int_eq(calls, 0);
    }
    EXPECT_VALUES(loft_grad(take_steps(inner, 22), b.w), 1e-10, -0.3004150050);
}
END_TEST

typedef struct training {
    loft_tensor x, y;
} training;

static loft_tensor train_step(loft_inner inner, int64_t index, void *user) {
    const training *t = user;
    loft_tensor loss =
        loft_cross_entropy(loft_inner_forward(inner, loft_select(t->x, 0, index % 2)), t->y);
    loft_inner_step(inner, loss);
    return loss;
}

typedef enum network {
    MLP_WITH_ADAM,
    MLP_ON_A_LARGE_BATCH,
    CONVNET_WITH_ADAM
} network;

/* What the unroll and its gradient add to the live bytes, at most. */
static int64_t peak_of(network net, loft_inner_mode mode, loft_unroll unroll) {
    LOFT_SCOPE(scope);
    int64_t rows = net == MLP_ON_A_LARGE_BATCH ? 200 : 3;
    loft_module model = net == CONVNET_WITH_ADAM
                            ? small_convnet()
                            : seeded(loft_model_mlp((int64_t[]){20, 30, 3}, 3, NULL), 1);
    training t = {
        randn(1, net == CONVNET_WITH_ADAM ? LOFT_DIMS(2, rows, 1, 6, 6) : LOFT_DIMS(2, rows, 20)),
        loft_full(LOFT_I64, LOFT_DIMS(rows), 1)};
    loft_optim optim = loft_optim_new(net == MLP_ON_A_LARGE_BATCH ? "sgd" : "adam",
                                      loft_module_params(model), 0.01);
    LOFT_INNER_WITH(inner, model, optim, .mode = mode);
    unroll.size = sizeof unroll;
    unroll.step = train_step;
    unroll.user = &t;
    loft_memory_reset_peak();
    int64_t before = loft_live_bytes();
    loft_tensor sum = loft_inner_unroll(inner, &unroll);
    if (mode != LOFT_ADAPT_ONLY)
        loft_backward(sum);
    return loft_memory_snapshot().live.peak_bytes - before;
}

#define PEAK(net, ...) peak_of(net, LOFT_SECOND_ORDER, (loft_unroll){__VA_ARGS__})

START_TEST(memory_does_not_grow_with_the_steps) {
    int64_t peak = PEAK(MLP_WITH_ADAM, .steps = 20, .states = 4);
    ck_assert_int_eq(PEAK(MLP_WITH_ADAM, .steps = 120, .states = 4), peak);
    ck_assert_int_gt(PEAK(MLP_WITH_ADAM, .steps = 120), 10 * peak);
    ck_assert_int_eq(
        peak_of(MLP_WITH_ADAM, LOFT_ADAPT_ONLY, (loft_unroll){.steps = 50, .states = 4}),
        peak_of(MLP_WITH_ADAM, LOFT_ADAPT_ONLY, (loft_unroll){.steps = 5}));
}
END_TEST

static const struct {
    const char *name;
    network net;
} networks[] = {{"an MLP with Adam", MLP_WITH_ADAM},
                {"an MLP on a large batch", MLP_ON_A_LARGE_BATCH},
                {"a convnet with Adam", CONVNET_WITH_ADAM}};

ROW_TEST(a_budget_of_bytes_holds_and_a_small_one_says_what_is_needed, networks) {
    PEAK(row->net, .steps = 30, .bytes = 100);
    long long needed, state;
    const char *rest = strstr(pending_message(), "needs ");
    ck_assert(rest);
    needed = strtoll(rest + strlen("needs "), NULL, 10);
    state = strtoll(strstr(rest, "first ") + strlen("first "), NULL, 10);
    EXPECT_ERROR(0, MEMORY, "a budget of 100 bytes is too small");
    EXPECT_ERROR(PEAK(row->net, .steps = 30, .bytes = needed - 1), MEMORY, "too small");
    EXPECT_ERROR(PEAK(row->net, .steps = 1, .bytes = needed - 1), MEMORY, "too small");
    ck_assert_int_le(PEAK(row->net, .steps = 1, .bytes = needed), needed);
    ck_assert_int_le(PEAK(row->net, .steps = 10, .bytes = needed), needed);
    int64_t peak = PEAK(row->net, .steps = 30, .bytes = needed + 5 * state);
    ck_assert_int_le(peak, needed + 5 * state);
    ck_assert_int_eq(peak, PEAK(row->net, .steps = 30, .states = 6));
    ck_assert_int_eq(peak, PEAK(row->net, .steps = 30, .states = 6, .bytes = 100 * needed));
}
END_TEST

static loft_tensor follow_a_teacher(loft_inner inner, int64_t index, void *teacher) {
    (void)index;
    loft_tensor target = loft_mean(loft_forward(*(loft_module *)teacher, randn(1, LOFT_DIMS(20))));
    loft_inner_step(inner, miss(loft_mul(fast(inner), target), 1));
    return LOFT_NONE;
}

START_TEST(a_count_of_draws_beyond_a_doubles_digits_is_replayed) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_module teacher = loft_nn_dropout(0.5);
    loft_tensor slopes[2];
    for (int budget = 0; budget < 2; budget++) {
        loft_module_set_draws(teacher, (INT64_C(1) << 60) + 1);
        LOFT_INNER(inner, b.params, b.optim);
        loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, follow_a_teacher, &teacher, 6,
                                              .states = budget ? 2 : 0));
        slopes[budget] = loft_yield(loft_grad(fast(inner), b.lr));
        ck_assert_int_eq(loft_module_draws(teacher), (INT64_C(1) << 60) + 7);
    }
    EXPECT_CLOSE(slopes[1], slopes[0], 1e-13);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_long_unroll);
    tcase_add_test(tests, the_recomputed_steps_are_the_fewest_possible);
    ADD_ROWS(tests, every_optimizer_with_dropout_batch_norm_and_another_model);
    ADD_ROWS(tests, every_kind_of_context);
    ADD_ROWS(tests, in_a_task_batch_with_and_without_lanes);
    tcase_add_test(tests, a_later_pass_sees_models_as_they_were_and_runs_hooks_once);
    tcase_add_test(tests, a_step_can_launch_tasks_with_default_keys);
    tcase_add_test(tests, unrolls_and_plain_steps_chain);
    tcase_add_test(tests, memory_does_not_grow_with_the_steps);
    ADD_ROWS(tests, a_budget_of_bytes_holds_and_a_small_one_says_what_is_needed);
    tcase_add_test(tests, a_count_of_draws_beyond_a_doubles_digits_is_replayed);
}

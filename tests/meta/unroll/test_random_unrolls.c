/* Random unrolls: under a budget each gives the plain loop's result or is refused by name, and
 * truncation keeps its memory flat. */
#include "meta/cases.h"

enum {
    PROGRAMS = 300,
    MOST_STEPS = 7,
    WINDOWS = 6,
    SIZE = 3
};

/* What a step can do. A budget must refuse none but the last three. */
typedef enum action {
    UPDATE,
    RATE_FROM_LOSS,
    RATE_FROM_WEIGHTS,
    RATE_FROM_SCHEDULE,
    RATE_AS_NUMBER,
    UPDATE_WITH_HOOK,
    UPDATE_WITH_PENALTY,
    TEACHER_FOLLOWS,
    TEACHER_FROM_OUTSIDE,
    PROJECT,
    ADD_LOSS,
    HOOK_A_WEIGHT,
    GRADIENT_FOR_OUTSIDE,
    GRADIENT_FOR_TEACHER,
    ACTIONS
} action;

typedef struct program {
    const char *rule;
    loft_inner_mode mode;
    bool has_infinity, is_refusable;
    int64_t steps, states;
    action actions[MOST_STEPS][3];
    loft_tensor gain, schedule, x;
    int live_hooks;
} program;

static int draw(loft_key *key, int count) {
    *key = loft_key_fold(*key, 1);
    return (int)((key->state >> 20) % (uint64_t)count);
}

static program draw_program(int seed) {
    loft_key key = loft_key_from((uint64_t)seed);
    program p = {(const char *[]){"sgd", "adam", "rmsprop"}[draw(&key, 3)]};
    p.mode = draw(&key, 4) ? LOFT_SECOND_ORDER : LOFT_FIRST_ORDER;
    p.has_infinity = draw(&key, 3) == 0;
    p.is_refusable = draw(&key, 3) == 0;
    p.steps = 1 + draw(&key, MOST_STEPS);
    p.states = 1 + draw(&key, 4);
    for (int step = 0; step < MOST_STEPS; step++) {
        for (int i = 0; i < 3; i++)
            p.actions[step][i] = (action)draw(&key, p.is_refusable ? ACTIONS : HOOK_A_WEIGHT);
        if (draw(&key, 4))
            p.actions[step][draw(&key, 3)] = UPDATE;
    }
    return p;
}

static loft_tensor weight(loft_inner inner, const char *name) {
    return loft_params_get(loft_inner_params(inner), name);
}

static loft_tensor loss_of(loft_inner inner, loft_tensor w, loft_tensor x) {
    loft_tensor logits =
        loft_add(weight(inner, "logits"), loft_unsqueeze(loft_tanh(loft_mul(w, x)), 0));
    loft_tensor lag = loft_sub(w, weight(inner, "teacher"));
    return loft_add(loft_cross_entropy(logits, LABELS(1)), loft_mul_scalar(miss(lag, 0), 0.1));
}

static loft_tensor squash(loft_tensor grad, void *user) {
    (void)user;
    return loft_tanh(grad);
}

static void count_out(void *count) {
    *(int *)count -= 1;
}

static loft_tensor hooked(program *p, loft_tensor x) {
    p->live_hooks++;
    loft_attach_grad_hook(x, squash, &p->live_hooks, count_out);
    return x;
}

static loft_tensor slope(loft_tensor y, loft_tensor x) {
    loft_tensor grad;
    loft_grad_with(y, &x, 1, &grad,
                   LOFT_OPTIONS(loft_grad_options, .create_graph = true, .allow_unused = true));
    return miss(grad, 0);
}

static void set_rate(loft_inner inner, const program *p, loft_tensor x) {
    loft_inner_set_tensor(inner, NULL, "lr", loft_mul(p->gain, loft_sigmoid(x)));
}

/* Returns a loss for the unroll's sum, or LOFT_NONE. */
static loft_tensor act(loft_inner inner, program *p, int64_t index, action what) {
    loft_tensor w = weight(inner, "w"), teacher = weight(inner, "teacher"), x = loft_watch(p->x);
    loft_tensor loss = loss_of(inner, what == UPDATE_WITH_HOOK ? hooked(p, loft_watch(w)) : w, x);
    switch (what) {
    case UPDATE:
    case UPDATE_WITH_HOOK:
        loft_inner_step(inner, loss);
        break;
    case UPDATE_WITH_PENALTY:
        loft_inner_step(inner, loft_add(loss, slope(loss, x)));
        break;
    case RATE_FROM_LOSS:
        set_rate(inner, p, loss);
        break;
    case RATE_FROM_WEIGHTS:
        set_rate(inner, p, loft_sum(w));
        break;
    case RATE_FROM_SCHEDULE:
        set_rate(inner, p, loft_select(p->schedule, 0, index));
        break;
    case RATE_AS_NUMBER:
        loft_inner_set(inner, "w", "lr", 0.05);
        break;
    case TEACHER_FOLLOWS:
        loft_inner_replace(inner,
                           table_of_one("teacher", loft_mul_scalar(loft_add(teacher, w), 0.5)));
        break;
    case TEACHER_FROM_OUTSIDE:
        loft_inner_replace(inner, table_of_one("teacher", loft_sin(p->x)));
        break;
    case PROJECT:
        loft_inner_replace(inner, table_of_one("w", loft_tanh(w)));
        break;
    case HOOK_A_WEIGHT:
        hooked(p, w);
        break;
    case GRADIENT_FOR_OUTSIDE:
        return slope(loss, p->x);
    case GRADIENT_FOR_TEACHER:
        return loft_requires_grad(teacher) ? slope(loss, teacher) : loss;
    case ADD_LOSS:
    case ACTIONS:
        return loss;
    }
    return LOFT_NONE;
}

static loft_tensor step(loft_inner inner, int64_t index, void *user) {
    program *p = user;
    loft_tensor sum = scalar(0);
    for (int i = 0; i < 3; i++) {
        loft_tensor loss = act(inner, p, index, p->actions[index][i]);
        sum = loss.id ? loft_add(sum, loss) : sum;
    }
    return sum;
}

/* Returns the window's objective and its gradients, in one vector. */
static loft_tensor run_window(loft_inner inner, program *p, loft_tensor start, int64_t states) {
    LOFT_SCOPE(window);
    loft_tensor sum = loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = step, .user = p,
                                                            .steps = p->steps, .states = states));
    loft_tensor parts[5] = {loft_add(sum, loss_of(inner, weight(inner, "w"), p->x))};
    loft_grad_with(parts[0], (loft_tensor[]){start, p->gain, p->schedule, p->x}, 4, parts + 1,
                   LOFT_OPTIONS(loft_grad_options, .allow_unused = true));
    for (int i = 0; i < COUNT(parts); i++)
        parts[i] = loft_reshape(loft_detach(parts[i]), LOFT_DIMS(-1));
    loft_inner_truncate(inner);
    return loft_yield(loft_concat(parts, COUNT(parts), 0));
}

static loft_tensor run(program *p, int64_t states) {
    LOFT_SCOPE(scope);
    p->gain = loft_parameter(scalar(0.1));
    p->schedule = loft_parameter(randn(1, LOFT_DIMS(MOST_STEPS)));
    p->x = loft_parameter(randn(2, LOFT_DIMS(SIZE)));
    loft_tensor start[] = {
        loft_parameter(randn(3, LOFT_DIMS(SIZE))), loft_parameter(randn(4, LOFT_DIMS(SIZE))),
        loft_parameter(loft_unsqueeze(VECTOR(0, 1, p->has_infinity ? -INFINITY : 2), 0))};
    loft_optim optim = loft_optim_new(p->rule, LOFT_NO_PARAMS, 0.1);
    loft_optim_set(optim, NULL, strcmp(p->rule, "adam") ? "momentum" : "beta1", 0.5);
    loft_tensor results[WINDOWS];
    int64_t nodes[WINDOWS];
    LOFT_INNER_WITH(inner, loft_params_from((const char *[]){"w", "teacher", "logits"}, start, 3),
                    optim, .adapt = "!teacher", .mode = p->mode);
    for (int i = 0; i < WINDOWS; i++) {
        results[i] = run_window(inner, p, start[0], states);
        nodes[i] = loft_graph_nodes();
    }
    if (loft_error_status())
        return LOFT_NONE;
    ck_assert_int_eq(nodes[WINDOWS - 1], nodes[1]);
    return loft_keep(loft_stack(results, WINDOWS, 0));
}

START_TEST(a_budget_changes_no_result) {
    int refused = 0, risky_and_equal = 0;
    for (int seed = 0; seed < PROGRAMS; seed++) {
        LOFT_SCOPE(scope);
        program p = draw_program(seed);
        loft_tensor plain = run(&p, 0);
        ck_assert_msg(plain.id, "program %d: %s", seed, pending_message());
        loft_tensor budgeted = run(&p, p.states);
        if (budgeted.id) {
            double off = distance(budgeted, plain);
            ck_assert_msg(off < 1e-9, "program %d is off by %g", seed, off);
            risky_and_equal += p.is_refusable;
        } else {
            const char *why = pending_message();
            ck_assert_msg(p.is_refusable &&
                              (strstr(why, "under a budget") || strstr(why, "is run again")),
                          "program %d: %s", seed, why);
            loft_clear_error();
            refused++;
        }
        ck_assert_int_eq(p.live_hooks, 0);
        loft_release(plain);
        loft_release(budgeted);
    }
    ck_assert_int_gt(refused, 10);
    ck_assert_int_gt(risky_and_equal, 10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_budget_changes_no_result);
}

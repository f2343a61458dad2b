/* Every optimizer's rule, swept in float32: a weight that starts at 0, as a function of the
 * gradients of its steps. The answers follow the pseudocode of torch.optim. */
#include "precision/sweep.h"

enum {
    STEPS = 3
};

#define LR 0.1

/* What the answers remember. `setting` is the one that the row gives or learns. */
typedef struct memory {
    jet setting, w, m, v, other;
    int t;
} memory;

typedef struct rule_row {
    const char *name, *rule;
    jet (*direction)(memory *s, jet g); /* the step is -LR times this */
    const char *setting;
    double value; /* NAN if it is learned, and so the input after the gradients */
    const char *turned_on;
} rule_row;

static jet blend(jet rate, jet before, jet x) {
    return plus(times(rate, before), times(gap(constant(1), rate), x));
}

/* 1 - rate^t. */
static jet correction(jet rate, int t) {
    return scaled(-1, expm1_of(scaled(t, log_of(rate))));
}

static jet over_root(jet x, jet square, double eps) {
    return over(x, plus(sqrt_of(square), constant(eps)));
}

static jet sgd(memory *s, jet g) {
    s->m = plus(times(s->setting, s->m), g);
    return s->m;
}

static jet corrected_mean(memory *s, jet g, jet beta1) {
    s->m = blend(beta1, s->m, g);
    return over(s->m, correction(beta1, s->t));
}

static jet corrected_square(memory *s, jet g, jet beta2) {
    s->v = blend(beta2, s->v, squared(g));
    return over(s->v, correction(beta2, s->t));
}

static jet adam(memory *s, jet g) {
    return over_root(corrected_mean(s, g, constant(0.9)), corrected_square(s, g, s->setting), 1e-8);
}

static jet adam_by_beta1(memory *s, jet g) {
    return over_root(corrected_mean(s, g, s->setting), corrected_square(s, g, constant(0.999)),
                     1e-8);
}

static jet adam_by_eps(memory *s, jet g) {
    jet root = sqrt_of(corrected_square(s, g, constant(0.999)));
    return over(corrected_mean(s, g, constant(0.9)), plus(root, s->setting));
}

static jet adam_by_eps_root(memory *s, jet g) {
    jet square = plus(corrected_square(s, g, constant(0.999)), s->setting);
    return over_root(corrected_mean(s, g, constant(0.9)), square, 1e-8);
}

static jet adamw(memory *s, jet g) {
    return plus(adam(s, g), scaled(0.01, s->w));
}

static jet amsgrad(memory *s, jet g) {
    corrected_square(s, g, s->setting);
    s->other = larger(s->other, s->v);
    jet square = over(s->other, correction(s->setting, s->t));
    return over_root(corrected_mean(s, g, constant(0.9)), square, 1e-8);
}

static jet adamax(memory *s, jet g) {
    s->v = larger(times(s->setting, s->v), plus(abs_of(g), constant(1e-8)));
    return over(corrected_mean(s, g, constant(0.9)), s->v);
}

static long double nadam_momentum(int t) {
    return 0.9 * (1 - 0.5 * powl(0.96, t * 0.004));
}

static jet nadam(memory *s, jet g) {
    long double mu = nadam_momentum(s->t), next = nadam_momentum(s->t + 1), product = 1;
    for (int t = 1; t <= s->t; t++)
        product *= nadam_momentum(t);
    s->m = blend(constant(0.9), s->m, g);
    jet both = plus(scaled((1 - mu) / (1 - product), g), scaled(next / (1 - product * next), s->m));
    return over_root(both, corrected_square(s, g, s->setting), 1e-8);
}

static long double radam_variance(long double rho) {
    return (rho - 4) * (rho - 2) / rho;
}

static jet radam(memory *s, jet g) {
    long double beta2 = value_of(s->setting), fading = powl(beta2, s->t);
    long double limit = 2 / (1 - beta2) - 1, rho = limit - 2 * s->t * fading / (1 - fading);
    jet mean = corrected_mean(s, g, constant(0.9));
    corrected_square(s, g, s->setting);
    if (rho <= 5)
        return mean;
    long double gain = sqrtl((1 - fading) * radam_variance(rho) / radam_variance(limit));
    return scaled(gain, over_root(mean, s->v, 1e-8));
}

static jet adagrad(memory *s, jet g) {
    s->v = plus(s->v, squared(g));
    return over_root(g, plus(s->v, s->setting), 1e-10);
}

static jet adadelta(memory *s, jet g) {
    s->v = blend(s->setting, s->v, squared(g));
    jet pace = sqrt_of(plus(s->other, constant(1e-6)));
    jet delta = times(pace, over_root(g, plus(s->v, constant(1e-6)), 0));
    s->other = blend(s->setting, s->other, squared(delta));
    return delta;
}

static jet rmsprop(memory *s, jet g) {
    s->v = blend(s->setting, s->v, squared(g));
    return over_root(g, s->v, 1e-8);
}

static jet centered_rmsprop(memory *s, jet g) {
    s->v = blend(s->setting, s->v, squared(g));
    s->m = blend(s->setting, s->m, g);
    return over_root(g, minus(s->v, squared(s->m)), 1e-8);
}

static jet asgd(memory *s, jet g) {
    long double lambd = value_of(s->setting), slowing = powl(1 + lambd * LR * (s->t - 1), -0.75);
    return scaled(slowing, plus(g, scaled(lambd, s->w)));
}

/* m is the last gradient, and v the step's size over LR. */
static jet rprop(memory *s, jet g) {
    long double agreement = value_of(g) * value_of(s->m);
    s->v = s->t == 1 ? constant(1) : s->v;
    s->v = agreement > 0 ? times(s->setting, s->v) : agreement < 0 ? scaled(0.5, s->v) : s->v;
    s->m = agreement < 0 ? constant(0) : g;
    return scaled((value_of(s->m) > 0) - (value_of(s->m) < 0), s->v);
}

static const rule_row rules[] = {
    {"sgd", "sgd", sgd, "momentum", 0.9},
    {"adam", "adam", adam, "beta2", 0.999},
    {"adam, beta2 near 1", "adam", adam, "beta2", 1 - 1e-12},
    {"adam, beta1 near 1", "adam", adam_by_beta1, "beta1", 1 - 1e-6},
    {"adam, no eps", "adam", adam_by_eps, "eps", 0},
    {"adam, eps_root", "adam", adam_by_eps_root, "eps_root", 1e-8},
    {"adam, learned beta1", "adam", adam_by_beta1, "beta1", NAN},
    {"adam, learned beta2", "adam", adam, "beta2", NAN},
    {"adam, learned eps_root", "adam", adam_by_eps_root, "eps_root", NAN},
    {"adamw", "adamw", adamw, "beta2", 0.999},
    {"amsgrad", "amsgrad", amsgrad, "beta2", 0.9},
    {"adamax", "adamax", adamax, "beta2", 0.9},
    {"nadam", "nadam", nadam, "beta2", 0.999},
    {"nadam, learned beta2", "nadam", nadam, "beta2", NAN},
    {"radam", "radam", radam, "beta2", 0.999},
    {"adagrad", "adagrad", adagrad, "initial_accumulator_value", 0},
    {"adagrad from a sum", "adagrad", adagrad, "initial_accumulator_value", 0.1},
    {"adadelta", "adadelta", adadelta, "rho", 0.9},
    {"adadelta, learned rho", "adadelta", adadelta, "rho", NAN},
    {"rmsprop", "rmsprop", rmsprop, "alpha", 0.99},
    {"rmsprop, learned alpha", "rmsprop", rmsprop, "alpha", NAN},
    {"centered rmsprop", "rmsprop", centered_rmsprop, "alpha", 0.9, "centered"},
    {"asgd", "asgd", asgd, "lambd", 0.01},
    {"rprop", "rprop", rprop, "eta_plus", 1.2}};

/* RAdam divides by the root only from the sixth step on, so it meets each gradient thrice. */
static int steps_of(const rule_row *r) {
    return r->direction == radam ? 3 * STEPS : STEPS;
}

static loft_tensor run_steps(const loft_tensor *x, const void *user) {
    const rule_row *r = user;
    LOFT_INNER(inner, table_of_one("w", loft_watch(loft_scalar(LOFT_F32, 0))),
               loft_optim_new(r->rule, LOFT_NO_PARAMS, LR));
    if (isnan(r->value))
        loft_inner_set_tensor(inner, NULL, r->setting, x[STEPS]);
    else
        loft_inner_set(inner, NULL, r->setting, r->value);
    if (r->turned_on)
        loft_inner_set(inner, NULL, r->turned_on, 1);
    for (int step = 0; step < steps_of(r); step++)
        loft_inner_step_from(inner, table_of_one("w", x[step % STEPS]));
    return loft_yield(loft_params_at(loft_inner_params(inner), 0));
}

static jet answer_steps(const jet *x, const void *user) {
    const rule_row *r = user;
    memory s = {isnan(r->value) ? x[STEPS] : constant(r->value)};
    for (s.t = 1; s.t <= steps_of(r); s.t++)
        s.w = minus(s.w, scaled(LR, r->direction(&s, x[(s.t - 1) % STEPS])));
    return s.w;
}

ROW_TEST(float32_keeps_its_digits, rules) {
    bool is_learned = isnan(row->value);
    sweep(&(problem){row->name, is_learned ? "xxxb" : "xxx", run_steps, answer_steps, row,
                     .is_wide = is_learned, .has_roots = !is_learned});
}
END_TEST

/* The error for an unknown rule lists the known ones. */
START_TEST(every_rule_is_swept) {
    LOFT_SCOPE(scope);
    loft_optim_new("", LOFT_NO_PARAMS, LR);
    char known[256], *rest;
    snprintf(known, sizeof known, "%s", strrchr(pending_message(), ':') + 1);
    loft_clear_error();
    int found = 0;
    for (char *name = strtok_r(known, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        bool is_swept = false;
        for (int i = 0; i < COUNT(rules); i++)
            is_swept |= !strcmp(rules[i].rule, name);
        ck_assert_msg(is_swept, "%s has no row", name);
        found++;
    }
    ck_assert_int_ge(found, 12);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, float32_keeps_its_digits);
    tcase_add_test(tests, every_rule_is_swept);
}

/* The rules of torch.optim, each written once for ordinary and differentiable steps. w is the
 * weight, g its gradient, and t the number of the step. */
#include "nn/optim/optim.h"

#include <string.h>

#define SETTING(name) lf_setting_of(u, name)

static bool is_on(const loft_update *u, const char *name) {
    return !is_zero(SETTING(name));
}

static lf_term step_number(const loft_update *u) {
    return number((double)u->state->step);
}

static lf_term one_minus(lf_term x) {
    return lf_minus(number(1), x);
}

/* Multiplies a term out, so that several uses share the work. */
static lf_term settled(lf_term x) {
    return is_number(x) ? x : tensor(lf_symbol_of(x, x.x));
}

static lf_term with_decay(const loft_update *u, lf_term g, lf_term w) {
    return lf_plus(g, lf_times(SETTING("weight_decay"), w));
}

/* Decays the weight itself if `decoupled`, and else adds the decay to the gradient. */
static void decay(const loft_update *u, lf_term *w, lf_term *g, bool decoupled) {
    if (decoupled)
        *w = lf_times(*w, one_minus(lf_times(SETTING("lr"), SETTING("weight_decay"))));
    else
        *g = with_decay(u, *g, *w);
}

static lf_term squared(const loft_update *u, lf_term x) {
    return u->is_wide ? lf_times(x, x) : lf_square(x);
}

/* From `before` toward x, keeping the share that the setting `rate` gives. */
static lf_term blend(const loft_update *u, lf_term before, const char *rate, lf_term x) {
    lf_term kept = lf_times(SETTING(rate), before);
    return lf_plus(kept, lf_times(one_minus(SETTING(rate)), x));
}

/* These move the state `name` toward x, and toward its square. */
static lf_term average(loft_update *u, const char *name, const char *rate, lf_term x) {
    return lf_remember(u, name, blend(u, lf_recall(u, name, number(0)), rate, x));
}

static lf_term average_square(loft_update *u, const char *name, const char *rate, lf_term x) {
    lf_term before = lf_recall_square(u, name, number(0));
    return lf_remember(u, name, blend(u, before, rate, squared(u, x)));
}

static lf_term bias_correction(const loft_update *u, const char *rate) {
    return lf_one_minus_power_of(SETTING(rate), (double)u->state->step);
}

static lf_term denominator(const loft_update *u, lf_term square) {
    return lf_plus(lf_root(lf_plus(square, SETTING("eps_root"))), SETTING("eps"));
}

static lf_term descend(lf_term w, lf_term rate, lf_term direction) {
    return lf_minus(w, lf_times(rate, direction));
}

static lf_term sgd(loft_update *u, lf_term w, lf_term g) {
    g = with_decay(u, g, w);
    lf_term momentum = SETTING("momentum"), buffer = g;
    if (is_zero(momentum))
        return descend(w, SETTING("lr"), g);
    if (lf_remembers(u, "momentum_buffer")) {
        lf_term kept = lf_times(momentum, lf_recall(u, "momentum_buffer", number(0)));
        buffer = lf_plus(kept, lf_times(one_minus(SETTING("dampening")), g));
    }
    buffer = lf_remember(u, "momentum_buffer", buffer);
    return descend(w, SETTING("lr"),
                   is_on(u, "nesterov") ? lf_plus(g, lf_times(momentum, buffer)) : buffer);
}

static lf_term adam_step(loft_update *u, lf_term w, lf_term g, bool decoupled) {
    decay(u, &w, &g, decoupled);
    lf_term m = average(u, "exp_avg", "beta1", g), v = average_square(u, "exp_avg_sq", "beta2", g);
    if (is_on(u, "amsgrad"))
        v = lf_remember(u, "max_exp_avg_sq",
                        lf_larger(lf_recall_square(u, "max_exp_avg_sq", number(0)), v));
    lf_term rate = lf_over(SETTING("lr"), bias_correction(u, "beta1"));
    if (is_on(u, "early_eps"))
        rate = lf_times(rate, lf_root(bias_correction(u, "beta2")));
    else
        v = lf_over(v, bias_correction(u, "beta2"));
    return descend(w, rate, lf_over(m, denominator(u, v)));
}

static lf_term adam(loft_update *u, lf_term w, lf_term g) {
    return adam_step(u, w, g, false);
}

static lf_term adamw(loft_update *u, lf_term w, lf_term g) {
    return adam_step(u, w, g, true);
}

static lf_term adamax(loft_update *u, lf_term w, lf_term g) {
    g = settled(with_decay(u, g, w));
    lf_term m = average(u, "exp_avg", "beta1", g);
    lf_term faded = lf_times(SETTING("beta2"), lf_recall(u, "exp_inf", number(0)));
    lf_term peak = lf_remember(u, "exp_inf", lf_larger(faded, lf_plus(lf_abs(g), SETTING("eps"))));
    lf_term direction = lf_over(m, peak);
    return descend(w, lf_over(SETTING("lr"), bias_correction(u, "beta1")), direction);
}

static lf_term nadam_momentum(const loft_update *u, int steps_ahead) {
    lf_term t = number((double)(u->state->step + steps_ahead));
    lf_term fading = lf_power(number(0.96), lf_times(t, SETTING("momentum_decay")));
    return settled(lf_times(SETTING("beta1"), one_minus(lf_times(number(0.5), fading))));
}

static lf_term nadam(loft_update *u, lf_term w, lf_term g) {
    decay(u, &w, &g, is_on(u, "decoupled_weight_decay"));
    lf_term mu = nadam_momentum(u, 0), next_mu = nadam_momentum(u, 1);
    lf_term product =
        lf_remember(u, "mu_product", lf_times(lf_recall(u, "mu_product", number(1)), mu));
    lf_term m = average(u, "exp_avg", "beta1", g), v = average_square(u, "exp_avg_sq", "beta2", g);
    lf_term now = lf_times(lf_over(one_minus(mu), one_minus(product)), g);
    lf_term both =
        lf_plus(now, lf_times(lf_over(next_mu, one_minus(lf_times(product, next_mu))), m));
    return descend(w, SETTING("lr"),
                   lf_over(both, denominator(u, lf_over(v, bias_correction(u, "beta2")))));
}

/* (rho - 4) (rho - 2) / rho. It counts only above 5, and is kept positive below. */
static lf_term radam_variance(lf_term rho) {
    rho = lf_larger(rho, number(5));
    return lf_plus(lf_plus(rho, number(-6)), lf_over(number(8), rho));
}

static lf_term radam(loft_update *u, lf_term w, lf_term g) {
    decay(u, &w, &g, is_on(u, "decoupled_weight_decay"));
    lf_term m = average(u, "exp_avg", "beta1", g), v = average_square(u, "exp_avg_sq", "beta2", g);
    lf_term correction = settled(bias_correction(u, "beta2"));
    lf_term limit = lf_plus(lf_over(number(2), one_minus(SETTING("beta2"))), number(-1));
    lf_term lag =
        lf_times(number(2.0 * (double)u->state->step), lf_over(one_minus(correction), correction));
    lf_term rho = lf_minus(limit, lag);
    lf_term gain =
        lf_root(lf_times(correction, lf_over(radam_variance(rho), radam_variance(limit))));
    lf_term direction =
        lf_if_greater(rho, number(5), lf_times(gain, lf_over(m, denominator(u, v))), m);
    return descend(w, lf_over(SETTING("lr"), bias_correction(u, "beta1")), direction);
}

static lf_term adagrad(loft_update *u, lf_term w, lf_term g) {
    g = with_decay(u, g, w);
    lf_term before = lf_recall_square(u, "sum", SETTING("initial_accumulator_value"));
    lf_term direction =
        lf_over(g, denominator(u, lf_remember(u, "sum", lf_plus(before, squared(u, g)))));
    lf_term slowing =
        lf_plus(number(1), lf_times(number((double)u->state->step - 1), SETTING("lr_decay")));
    return descend(w, lf_over(SETTING("lr"), slowing), direction);
}

static lf_term adadelta(loft_update *u, lf_term w, lf_term g) {
    g = with_decay(u, g, w);
    lf_term spread = lf_root(lf_plus(average_square(u, "square_avg", "rho", g), SETTING("eps")));
    lf_term pace = lf_root(lf_plus(lf_recall_square(u, "acc_delta", number(0)), SETTING("eps")));
    lf_term delta = settled(lf_times(pace, lf_over(g, spread)));
    average_square(u, "acc_delta", "rho", delta);
    return descend(w, SETTING("lr"), delta);
}

/* square_avg - grad_avg^2, a difference that loses its digits under a steady gradient. So it is
 * taken only from a state that has no variance yet. */
static lf_term recall_variance(const loft_update *u, lf_term mean) {
    if (lf_remembers(u, "variance"))
        return lf_recall_square(u, "variance", number(0));
    lf_term square = lf_recall(u, "square_avg", number(0));
    return lf_larger(lf_minus(square, lf_times(mean, mean)), number(0));
}

/* The same difference after this step is alpha (variance + (1 - alpha) (g - grad_avg)^2). */
static lf_term advance_variance(loft_update *u, lf_term g) {
    lf_term mean = lf_recall(u, "grad_avg", number(0)), before = recall_variance(u, mean);
    lf_term surprise = lf_times(SETTING("alpha"), squared(u, lf_minus(g, mean)));
    average(u, "grad_avg", "alpha", g);
    return lf_remember(u, "variance", blend(u, before, "alpha", surprise));
}

static lf_term rmsprop(loft_update *u, lf_term w, lf_term g) {
    g = with_decay(u, g, w);
    bool is_centered = is_on(u, "centered");
    if (!is_centered)
        lf_forget(u, "variance");
    lf_term variance = is_centered ? advance_variance(u, g) : number(0);
    lf_term square = average_square(u, "square_avg", "alpha", g);
    lf_term direction = lf_over(g, denominator(u, is_centered ? variance : square));
    if (is_on(u, "momentum")) {
        lf_term kept = lf_times(SETTING("momentum"), lf_recall(u, "momentum_buffer", number(0)));
        direction = lf_remember(u, "momentum_buffer", lf_plus(kept, direction));
    }
    return descend(w, SETTING("lr"), direction);
}

static lf_term asgd(loft_update *u, lf_term w, lf_term g) {
    lf_term lr = SETTING("lr"), lambd = SETTING("lambd"), t = step_number(u);
    lf_term eta = lf_recall(u, "eta", lr), mu = lf_recall(u, "mu", number(1));
    w = settled(descend(w, eta, lf_plus(with_decay(u, g, w), lf_times(lambd, w))));
    lf_term kept = lf_times(one_minus(mu), lf_recall(u, "ax", number(0)));
    lf_remember(u, "ax", lf_plus(kept, lf_times(mu, w)));
    lf_term age = lf_plus(number(1), lf_times(lambd, lf_times(lr, t)));
    lf_remember(u, "eta", lf_over(lr, lf_power(age, SETTING("alpha"))));
    lf_remember(u, "mu", lf_over(number(1), lf_larger(number(1), lf_minus(t, SETTING("t0")))));
    return w;
}

static lf_term rprop(loft_update *u, lf_term w, lf_term g) {
    lf_term zero = number(0), previous = lf_recall(u, "prev", zero);
    lf_term before = tensor(lf_symbol_of(previous, g.x));
    lf_term agreement = settled(lf_times(lf_sign(g), before)); /* g times it could underflow */
    lf_term unless_agreed = lf_if_greater(zero, agreement, SETTING("eta_minus"), number(1));
    lf_term factor = lf_if_greater(agreement, zero, SETTING("eta_plus"), unless_agreed);
    lf_term size = lf_times(lf_recall(u, "step_size", SETTING("lr")), factor);
    size = lf_remember(u, "step_size",
                       lf_smaller(lf_larger(size, SETTING("step_min")), SETTING("step_max")));
    g = lf_remember(u, "prev", lf_if_greater(zero, agreement, zero, g));
    return descend(w, size, lf_sign(g));
}

/* clang-format off */
#define WIDENS .widens = true
#define EPS_ROOT {"eps_root", WIDENS}
#define BETAS                                                                                      \
    {"beta1", 0.9, LF_BELOW_ONE, WIDENS}, {"beta2", 0.999, LF_BELOW_ONE, WIDENS}, {"eps", 1e-8}
#define ADAM(weight_decay, amsgrad)                                                                \
    {BETAS, EPS_ROOT, {"weight_decay", weight_decay}, {"amsgrad", amsgrad, LF_SWITCH},             \
     {"early_eps", 0, LF_SWITCH}},                                                                 \
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}, 2
#define DECOUPLED {"decoupled_weight_decay", 0, LF_SWITCH}

static const lf_rule rules[] = {
    {"sgd", sgd,
     {{"momentum"}, {"dampening", 0, LF_ANY_NUMBER}, {"weight_decay"}, {"nesterov", 0, LF_SWITCH}},
     {"momentum_buffer"}},
    {"adam", adam, ADAM(0, 0)},
    {"amsgrad", adam, ADAM(0, 1)},
    {"adamw", adamw, ADAM(0.01, 0)},
    {"adamax", adamax, {BETAS, {"weight_decay"}}, {"exp_avg", "exp_inf"}, 2},
    {"nadam", nadam, {BETAS, EPS_ROOT, {"weight_decay"}, {"momentum_decay", 0.004}, DECOUPLED},
     {"mu_product", "exp_avg", "exp_avg_sq"}, 3},
    {"radam", radam, {BETAS, EPS_ROOT, {"weight_decay"}, DECOUPLED},
     {"exp_avg", "exp_avg_sq"}, 2},
    {"adagrad", adagrad,
     {{"lr_decay"}, {"eps", 1e-10}, EPS_ROOT, {"weight_decay"},
      {"initial_accumulator_value", WIDENS}},
     {"sum"}, 1},
    {"adadelta", adadelta,
     {{"rho", 0.9, LF_UP_TO_ONE, WIDENS}, {"eps", 1e-6, WIDENS}, {"weight_decay"}},
     {"square_avg", "acc_delta"}, 2},
    {"rmsprop", rmsprop,
     {{"alpha", 0.99, LF_UP_TO_ONE, WIDENS}, {"eps", 1e-8}, EPS_ROOT, {"weight_decay"}, {"momentum"},
      {"centered", 0, LF_SWITCH}},
     {"square_avg", "momentum_buffer", "grad_avg", "variance"}, 1},
    {"asgd", asgd, {{"lambd", 1e-4}, {"alpha", 0.75}, {"t0", 1e6}, {"weight_decay"}},
     {"eta", "mu", "ax"}, 3},
    {"rprop", rprop,
     {{"eta_minus", 0.5, LF_BELOW_ONE}, {"eta_plus", 1.2}, {"step_min", 1e-6}, {"step_max", 50}},
     {"prev", "step_size"}, 2},
};
/* clang-format on */

const lf_rule *lf_find_rule(const char *name) {
    lf_text known = {""};
    for (const lf_rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++)
        if (name && !strcmp(rule->name, name))
            return rule;
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        lf_text_append(&known, rules[i].name);
    LF_FAIL(ARGUMENT, "\"%s\" is not one of the rules: %s", name ? name : "", known.text);
    return NULL;
}

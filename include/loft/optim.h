/* Optimizers. One rule serves ordinary steps, here, and differentiable ones, in a context.
 *
 * The rules have torch.optim's formulas, and these settings and defaults. All also have lr,
 * maximize, and refuse_nonfinite, which makes a step with a NaN or infinite gradient fail and
 * change nothing, and cannot run in lanes. Those in brackets are switches: 0 or 1, never a tensor.
 *
 *   sgd       momentum, dampening, weight_decay, [nesterov]
 *   adam      beta1 .9, beta2 .999, eps 1e-8, eps_root, weight_decay, [amsgrad], [early_eps]
 *   amsgrad   adam with amsgrad 1
 *   adamw     as adam, but weight_decay is .01 and decoupled
 *   adamax    beta1 .9, beta2 .999, eps 1e-8, weight_decay
 *   nadam     beta1 .9, beta2 .999, eps 1e-8, eps_root, weight_decay, momentum_decay .004,
 *             [decoupled_weight_decay]
 *   radam     beta1 .9, beta2 .999, eps 1e-8, eps_root, weight_decay, [decoupled_weight_decay]
 *   adagrad   lr_decay, eps 1e-10, eps_root, weight_decay, initial_accumulator_value
 *   adadelta  rho .9, eps 1e-6, weight_decay
 *   rmsprop   alpha .99, eps 1e-8, eps_root, weight_decay, momentum, [centered]
 *   asgd      lambd 1e-4, alpha .75, t0 1e6, weight_decay
 *   rprop     eta_minus .5, eta_plus 1.2, step_min 1e-6, step_max 50
 *
 * With early_eps, Adam adds eps before the bias correction, as higher and TensorFlow do.
 *
 * Where a gradient is 0, a step that divides by sqrt(v) + eps has the slope lr / eps: finite, but
 * it can swamp a meta-gradient. eps_root is added under the root, and bounds the slope by
 * lr / sqrt(eps_root). With a tensor for that or for a rate of averaging, the rule runs in float64:
 * see docs/precision.md. */
#ifndef LOFT_OPTIM_H
#define LOFT_OPTIM_H

#include "loft/params.h"

LOFT_BEGIN_API_

/* An optimizer for a table of parameters. With LOFT_NO_PARAMS it serves only in contexts, where
 * it adapts every entry. Fails for an unknown rule, listing the known ones. */
loft_optim loft_optim_new(const char *rule, loft_params params, double lr);
loft_optim loft_sgd(loft_params params, double lr);
loft_optim loft_adam(loft_params params, double lr);

/* Another handle to the same optimizer, which no scope owns. */
loft_optim loft_optim_keep(loft_optim optim);

/* Sets a setting for the parameters that match `pattern`: a group. Fails for an unknown name,
 * listing the valid ones, and for a number outside the setting's range. */
loft_status loft_optim_set(loft_optim optim, const char *pattern, const char *name, double value);

/* The same with a tensor that broadcasts to each of those parameters. It must be a parameter,
 * which is then read at every step, or a constant; give one with a graph to a context instead. */
loft_status loft_optim_set_tensor(loft_optim optim, const char *pattern, const char *name,
                                  loft_tensor value);

/* Updates the parameters that have a stored gradient, and clears those gradients: all or none.
 * Fails if there is no gradient at all, or in a task for an optimizer from outside. */
loft_status loft_optim_step(loft_optim optim);

/* The same from a table of gradients for some or all of the parameters, such as clipped ones. It
 * too clears the stored gradients of all. */
loft_status loft_optim_step_from(loft_optim optim, loft_params grads);

/* The state, named as "0.weight.exp_avg" and "0.weight.step", for the parameters that have taken
 * a step. Works while an error is pending. */
loft_params loft_optim_state(loft_optim optim);

/* The number of steps taken, which the schedule goes by; -1 on failure. Works while an error is
 * pending. */
int64_t loft_optim_steps(loft_optim optim);

/* Replaces the whole state and that number: all or none. Fails, with its name, for an entry that
 * is not the rule's, does not fit its parameter, or is missing though the rule has it under any
 * settings. */
loft_status loft_optim_load(loft_optim optim, loft_params state, int64_t steps);

typedef enum loft_decay {
    LOFT_DECAY_NONE,
    LOFT_DECAY_STEP,  /* multiply by `factor`, above 0, every `period` steps */
    LOFT_DECAY_COSINE /* half a cosine from 1 to `factor` over `period` steps, then level */
} loft_decay;

/* A multiplier of every lr, by the number of steps taken: (t + 1) / warmup_steps during the
 * warm-up, and then the decay. A context carries on from its optimizer's count. */
typedef struct loft_schedule {
    size_t size;
    int64_t warmup_steps;
    loft_decay decay;
    int64_t period;
    double factor;
} loft_schedule;

loft_status loft_optim_set_schedule(loft_optim optim, const loft_schedule *schedule);

/* Writing a rule */

#define LOFT_MAX_SETTINGS 8
#define LOFT_MAX_STATE 6

/* One parameter's update; valid only during the rule's function. */
typedef struct loft_update loft_update;

typedef struct loft_setting {
    const char *name;
    double initial;
} loft_setting;

/* The strings, `user` and any handle in it must outlive the optimizer. */
typedef struct loft_rule {
    size_t size;
    const char *name;
    /* Returns the new weight, computed with ops. It can run a module and use its parameters. */
    loft_tensor (*update)(loft_update *update, loft_tensor weight, loft_tensor grad, void *user);
    void *user;
    loft_setting settings[LOFT_MAX_SETTINGS]; /* besides lr, maximize and refuse_nonfinite */
    const char *state[LOFT_MAX_STATE];
} loft_rule;

loft_optim loft_optim_custom(const loft_rule *rule, loft_params params, double lr);

/* A setting, as a tensor of the weight's type. */
loft_tensor loft_update_setting(loft_update *update, const char *name);

/* A state entry: zeros like the weight until it has been set. It can be set to any shape. */
loft_tensor loft_update_state(loft_update *update, const char *name);
loft_status loft_update_set_state(loft_update *update, const char *name, loft_tensor value);

/* The parameter's name, and the number of this step for it, from 1. */
const char *loft_update_name(loft_update *update);
int64_t loft_update_step(loft_update *update);

LOFT_END_API_

#endif

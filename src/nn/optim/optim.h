/* Optimizers inside the library: what ordinary steps and a context's steps share. */
#ifndef LF_OPTIM_H
#define LF_OPTIM_H

#include "core/graph/table.h"
#include "core/graph/transaction.h"
#include "loft/optim.h"
#include "nn/optim/term.h"

extern const lf_type lf_optimizer_type;

/* Every rule has the first three settings, and its own after them. */
enum {
    LF_LR,
    LF_MAXIMIZE,
    LF_REFUSE_NONFINITE,
    LF_COMMON_SETTINGS,
    LF_MAX_SETTINGS = LF_COMMON_SETTINGS + LOFT_MAX_SETTINGS
};

typedef enum lf_range {
    LF_NOT_NEGATIVE,
    LF_BELOW_ONE, /* [0, 1) */
    LF_UP_TO_ONE, /* [0, 1] */
    LF_SWITCH,
    LF_ANY_NUMBER
} lf_range;

typedef struct lf_setting {
    const char *name;
    double initial;
    lf_range range;
    /* As a tensor, it makes the rule run in float64. It enters a sum of squares, which then has no
     * root to stand for it; or its derivative is a difference of terms of the size 1 / (1 - it). */
    bool widens;
} lf_setting;

typedef struct lf_rule {
    const char *name;
    lf_term (*update)(loft_update *update, lf_term weight, lf_term grad);
    lf_setting settings[LOFT_MAX_SETTINGS];
    const char *state[LOFT_MAX_STATE];
    int always; /* how many of them, from the first, every step sets */
} lf_rule;

/* Null with an error that lists the rules. */
const lf_rule *lf_find_rule(const char *name);

/* A number or a tensor that lasts from step to step. */
typedef struct lf_number_or_tensor {
    bool is_set;
    double number;
    lf_ref ref;   /* empty for a number */
    bool is_root; /* the tensor stands for its square */
} lf_number_or_tensor;

static inline void lf_number_or_tensor_store(lf_number_or_tensor *place,
                                             lf_number_or_tensor value) {
    lf_ref_store(&place->ref, value.ref);
    *place = value;
}

/* What a rule remembers about one weight. Zero is the state before the first step. */
typedef struct lf_rule_state {
    int64_t step;
    lf_number_or_tensor slots[LOFT_MAX_STATE];
} lf_rule_state;

/* Copies a state, or clears it if `from` is null. */
void lf_rule_state_store(lf_rule_state *to, const lf_rule_state *from);

/* Replaces an optimizer's own state, which has no graph and counts in the memory report. */
void lf_stage_rule_state(lf_transaction *writes, lf_rule_state *live, const lf_rule_state *next);

/* The settings that the user has given; see groups.h. Zero is none. */
typedef struct lf_groups {
    LF_LIST(struct lf_group) patterns; /* in the order given */
    LF_LIST(struct lf_own_settings) named;
    lf_dict places; /* into `named` */
} lf_groups;

typedef struct lf_optimizer {
    lf_object object;
    lf_origin origin;
    lf_rule rule;
    loft_rule custom;      /* zero unless the rule is the user's */
    lf_table *params;      /* null if it serves only in contexts */
    lf_dict places;        /* of the parameters, by address */
    lf_rule_state *states; /* one for each of them */
    lf_groups groups;
    loft_schedule schedule;
    int64_t steps;
} lf_optimizer;

static inline lf_optimizer *lf_use_optimizer(loft_optim optim) {
    return lf_status() ? NULL : lf_find_object(optim.id, &lf_optimizer_type);
}

/* The same, for an optimizer that is about to change. */
static inline lf_optimizer *lf_own_optimizer(loft_optim optim) {
    lf_optimizer *optimizer = lf_use_optimizer(optim);
    return optimizer && lf_may_change(optimizer->origin, "an optimizer") ? optimizer : NULL;
}

/* The number of a setting, or -1 with an error that lists the names. */
int lf_find_setting(const lf_rule *rule, const char *name);

/* The same, but it also fails for a value that the setting cannot take. */
int lf_check_setting(const lf_rule *rule, const char *name, lf_number_or_tensor value);

/* Fails unless a setting's tensor, if it is one, broadcasts to the weight. */
bool lf_check_setting_fits(const char *setting, lf_number_or_tensor value, const lf_entry *weight);

/* The LF_MAX_SETTINGS settings of the weight with this name, borrowed. */
void lf_resolve_settings(const lf_optimizer *optimizer, const char *weight,
                         lf_number_or_tensor *settings);

/* The multiplier of lr after this many steps. */
double lf_schedule_factor(const loft_schedule *schedule, int64_t steps);

struct loft_update {
    const lf_optimizer *optimizer;
    const char *name;
    const lf_number_or_tensor *settings;
    double lr_factor;
    lf_rule_state *state; /* it is changed in place, so give a copy */
    loft_tensor weight;
    bool is_wide; /* lf_update_weight sets it: the rule runs in float64, with plain squares */
    lf_formula *formula;                  /* of a stock rule, unless it runs as ordinary ops */
    lf_symbol remembered[LOFT_MAX_STATE]; /* lines of it, which go into the state at the end */
};

/* The weight after one step with this gradient, with a graph if the scope records. It releases the
 * gradient, whose buffer it can reuse. */
loft_tensor lf_update_weight(loft_update *update, loft_tensor grad);

/* For rules. State that has not been set is `initial`. lf_remember returns what it stored,
 * which a stock rule must not recall in the same step. */
lf_term lf_setting_of(const loft_update *update, const char *name);
lf_term lf_recall(const loft_update *update, const char *name, lf_term initial);
/* The same for a sum of squares, which comes back as a square even if it was loaded as plain. */
lf_term lf_recall_square(const loft_update *update, const char *name, lf_term initial);
lf_term lf_remember(loft_update *update, const char *name, lf_term value);
bool lf_remembers(const loft_update *update, const char *name);
void lf_forget(loft_update *update, const char *name);

/* Adds "NAME.step" and the state's entries to a table, unless the weight has taken no step. */
void lf_list_state(lf_table *table, const lf_rule *rule, const char *name,
                   const lf_rule_state *state);

/* Makes the roots in `state` functions of the squares that `table` has just listed, so that later
 * steps can be differentiated with respect to those. */
void lf_follow_listing(lf_rule_state *state, const lf_table *table, const lf_rule *rule,
                       const char *weight);

#endif

#include "common/flags.h"
#include "common/output.h"
#include "oracle/oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUPPORT_X,
    SUPPORT_Y,
    SUPPORT_WEIGHT,
    QUERY_X,
    QUERY_Y,
    INPUTS
};

static const char *const input_names[] = {"support/x", "support/y", "support/weight", "query/x",
                                          "query/y"};

typedef struct problem {
    const char *path;
    loft_dtype dtype;
    int64_t lanes, states;
    loft_params file;
    loft_params learned; /* all that gets a gradient, by its name under expect/grad/ */
    loft_module net;
    loft_optim optim;
    loft_tensor (*loss_each)(loft_tensor, loft_tensor);
    int64_t steps;
    bool first_order;
    double clip_norm;
} problem;

typedef struct text {
    char at[1 << 14];
} text;

static text metadata(const problem *p, const char *key) {
    text value;
    loft_safetensors_metadata(p->path, key, value.at, sizeof value.at);
    return value;
}

static int64_t metadata_count(const problem *p, const char *key) {
    double count = read_number(metadata(p, key).at);
    if (count >= 0 && count <= 1e6)
        return (int64_t)count;
    REFUSE_CASE("%s is outside 0 to a million", key);
    return 0;
}

static bool has_any(loft_params table, const char *prefix) {
    for (int i = 0; i < loft_params_count(table); i++)
        if (!strncmp(loft_params_name(table, i), prefix, strlen(prefix)))
            return true;
    return false;
}

static loft_params starting_with(loft_params table, const char *prefix) {
    char pattern[256];
    snprintf(pattern, sizeof pattern, "%.250s*", prefix);
    return loft_params_select(table, pattern);
}

static loft_params under(loft_params table, const char *prefix) {
    return loft_params_rename(starting_with(table, prefix), prefix, "");
}

static loft_tensor to_type(const char *name, loft_tensor x, void *dtype) {
    (void)name;
    return loft_dtype_of(x) == LOFT_I64 ? x : loft_cast(x, *(loft_dtype *)dtype);
}

static loft_tensor learn(problem *p, const char *prefix, const char *name, loft_tensor value) {
    char full_name[256];
    snprintf(full_name, sizeof full_name, "%s%s", prefix, name);
    loft_tensor parameter = loft_parameter(loft_cast(value, p->dtype));
    p->learned =
        loft_params_merge(p->learned, loft_params_from((const char *[]){full_name}, &parameter, 1));
    return parameter;
}

static loft_tensor inner_loss(const problem *p, loft_tensor prediction, loft_tensor y,
                              loft_tensor weight) {
    return loft_mean(loft_mul(weight, p->loss_each(prediction, y)));
}

typedef struct adaptation {
    const problem *problem;
    loft_task *task;
} adaptation;

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    (void)index;
    const adaptation *a = user;
    loft_tensor prediction = loft_inner_forward(inner, loft_task_input(a->task, SUPPORT_X));
    loft_inner_step(inner, inner_loss(a->problem, prediction, loft_task_input(a->task, SUPPORT_Y),
                                      loft_task_input(a->task, SUPPORT_WEIGHT)));
    return LOFT_NONE;
}

/* Returns the loss, and then all the adapted weights. */
static loft_tensor run_task(loft_task *task, void *user) {
    const problem *p = user;
    LOFT_INNER_WITH(inner, p->net, p->optim, .clip_norm = p->clip_norm,
                    .mode = p->first_order ? LOFT_FIRST_ORDER : LOFT_SECOND_ORDER);
    adaptation a = {p, task};
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = &a,
                                          .steps = p->steps, .states = p->states));
    loft_tensor loss = loft_mean(p->loss_each(
        loft_inner_forward(inner, loft_task_input(task, QUERY_X)), loft_task_input(task, QUERY_Y)));
    loft_tensor parts[] = {loft_flatten(loss, 0), loft_params_flatten(loft_inner_params(inner))};
    loft_backward(loss);
    return loft_yield(loft_concat(parts, 2, 0));
}

static void choose_loss(problem *p) {
    text name = metadata(p, "loss");
    p->loss_each = !strcmp(name.at, "mse")          ? loft_mse_each
                   : !strcmp(name.at, "bce_logits") ? loft_bce_with_logits_each
                                                    : loft_cross_entropy_each;
    if (p->loss_each == loft_cross_entropy_each && strcmp(name.at, "cross_entropy") != 0)
        REFUSE_CASE("\"%s\" is not a loss", name.at);
}

static double default_rate(const char *rule) {
    if (!strcmp(rule, "adadelta"))
        return 1;
    if (!strcmp(rule, "adamax") || !strcmp(rule, "nadam"))
        return 2e-3;
    return !strcmp(rule, "sgd") || strstr(rule, "adam") || !strcmp(rule, "amsgrad") ? 1e-3 : 1e-2;
}

static void apply_settings(const problem *p, const char *pattern, const spec *s) {
    for (int i = 0; i < s->count; i++)
        loft_optim_set(p->optim, pattern, s->keys[i], s->values[i]);
}

/* The settings that are learned become tensors only after the warm steps. */
static void set_up_optimizer(problem *p, const loft_tensor *inputs) {
    text line = metadata(p, "optimizer"), groups = metadata(p, "groups"),
         names = metadata(p, "learn");
    spec optimizer = read_spec(line.at);
    p->optim = loft_optim_new(optimizer.kind,
                              starting_with(loft_module_params(p->net), metadata(p, "adapt").at),
                              default_rate(optimizer.kind));
    apply_settings(p, NULL, &optimizer);
    char *rest;
    for (char *part = strtok_r(groups.at, ";", &rest); part; part = strtok_r(NULL, ";", &rest)) {
        spec group = read_spec(part);
        apply_settings(p, group.kind, &group);
    }
    for (int64_t left = metadata_count(p, "warm_steps"); left > 0; left--) {
        LOFT_SCOPE(warm_step);
        loft_backward(inner_loss(p, loft_forward(p->net, loft_select(inputs[SUPPORT_X], 0, 0)),
                                 loft_select(inputs[SUPPORT_Y], 0, 0),
                                 loft_select(inputs[SUPPORT_WEIGHT], 0, 0)));
        loft_optim_step(p->optim);
        loft_params_clear_grads(p->learned);
    }
    for (char *name = strtok_r(names.at, " ", &rest); name; name = strtok_r(NULL, " ", &rest))
        loft_optim_set_tensor(
            p->optim, NULL, name,
            learn(p, "hyper/", name, loft_scalar(LOFT_F64, spec_number(&optimizer, name))));
    loft_params rates = has_any(p->file, "rate/") ? under(p->file, "rate/") : LOFT_NO_PARAMS;
    for (int i = 0; rates.id && i < loft_params_count(rates); i++) {
        const char *name = loft_params_name(rates, i);
        loft_optim_set_tensor(p->optim, name, "lr",
                              learn(p, "rate/", name, loft_params_at(rates, i)));
    }
}

static loft_tensor gradient_or_zeros(const char *name, loft_tensor parameter, void *user) {
    (void)name, (void)user;
    loft_tensor grad = loft_stored_grad(parameter);
    return grad.id ? grad : loft_full_like(parameter, 0);
}

/* Returns the results under their names in expect/. */
static loft_params solve(problem *p) {
    text layers = metadata(p, "net");
    p->net = make_net(layers.at);
    loft_module_cast(p->net, p->dtype);
    loft_module_load(p->net, under(p->file, "param/"), NULL, NULL);
    p->learned = loft_params_rename(loft_module_params(p->net), "", "param/");
    choose_loss(p);
    p->steps = metadata_count(p, "steps");
    p->first_order = metadata_count(p, "first_order");
    p->clip_norm = read_number(metadata(p, "clip_norm").at);
    loft_tensor inputs[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        inputs[i] = to_type(NULL, loft_params_get(p->file, input_names[i]), &p->dtype);
        if ((i == SUPPORT_X || i == SUPPORT_WEIGHT) && loft_dtype_of(inputs[i]) == p->dtype)
            inputs[i] = learn(p, "", input_names[i], inputs[i]);
    }
    set_up_optimizer(p, inputs);

    loft_tensor rows = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = run_task, .user = p,
                                                   .inputs = inputs, .input_count = INPUTS,
                                                   .average = true, .lanes = (int)p->lanes));
    loft_tensor loss = loft_mean(loft_select(rows, 1, 0));
    loft_params adapted = loft_params_unflatten(
        loft_slice(loft_select(rows, 0, 0), 0, 1, INT64_MAX, 1), loft_module_params(p->net));
    loft_params results = loft_params_merge(loft_params_from((const char *[]){"loss"}, &loss, 1),
                                            loft_params_rename(adapted, "", "adapted/"));
    return loft_params_merge(
        results,
        loft_params_rename(loft_params_map(p->learned, gradient_or_zeros, NULL), "", "grad/"));
}

typedef struct verdict {
    double error, allowed;
    char group[64];
} verdict;

static loft_tensor error_of(const char *name, loft_tensor want, void *results) {
    loft_tensor got = loft_cast(loft_params_get(*(loft_params *)results, name), LOFT_F64);
    return loft_sub(loft_reshape(got, loft_shape(want)), want);
}

/* Keeps the group that is nearest to its limit, or furthest past it. A `limit` of 0 is the group's
 * own. */
static void judge(verdict *worst, const problem *p, loft_params results, loft_params expected,
                  const char *group, double limit) {
    bool is_hyper = !strncmp(group, "grad/hyper/", 11), is_single = p->dtype == LOFT_F32;
    loft_params want =
        loft_params_map(loft_params_select(expected, group), to_type, &(loft_dtype){LOFT_F64});
    verdict v = {loft_item(loft_params_norm(loft_params_map(want, error_of, &results))) /
                     fmax(loft_item(loft_params_norm(want)), is_hyper ? 1e-2 : 1e-6),
                 is_hyper ? (is_single ? 1e-2 : 1e-5) : (is_single ? 2e-3 : 1e-8)};
    v.allowed = limit > 0 ? limit : v.allowed;
    snprintf(v.group, sizeof v.group, "%s", group);
    if (!isnan(worst->error) && !(v.error / v.allowed < worst->error / worst->allowed))
        *worst = v;
}

static verdict judge_all(const problem *p, loft_params results, loft_params expected,
                         double limit) {
    verdict worst = {0, 1};
    const char *always[] = {"loss", "adapted/*", "grad/param/*"};
    for (int i = 0; i < 3; i++)
        judge(&worst, p, results, expected, always[i], limit);
    for (int i = 0; i < loft_params_count(expected); i++) {
        const char *name = loft_params_name(expected, i);
        if (!strncmp(name, "grad/", 5) && strncmp(name, "grad/param/", 11) != 0)
            judge(&worst, p, results, expected, name, limit);
    }
    return worst;
}

static verdict judge_by_stored_run(problem p, loft_params results) {
    p.states = 0;
    return judge_all(&p, results, solve(&p), p.dtype == LOFT_F32 ? 1e-4 : 1e-12);
}

static bool run_case(problem p) {
    LOFT_SCOPE(one_case);
    p.file = loft_safetensors_load(p.path);
    loft_params results = solve(&p);
    verdict worst = judge_all(&p, results, under(p.file, "expect/"), 0);
    verdict gap = p.states ? judge_by_stored_run(p, results) : (verdict){0, 1};
    const loft_error *error = loft_last_error();
    bool passed = !error && worst.error <= worst.allowed && gap.error <= gap.allowed;
    if (error)
        printf("FAIL  %s: cannot run: %s: %s", p.path, error->function, error->message);
    else
        printf("%s  %s: worst error %.1e (allowed %.0e) in %s", passed ? "ok  " : "FAIL", p.path,
               worst.error, worst.allowed, worst.group);
    if (!error && p.states)
        printf("; %.1e (allowed %.0e) from the stored run", gap.error, gap.allowed);
    printf("\n");
    loft_clear_error();
    return passed;
}

int main(int argc, char **argv) {
    int dtype = LOFT_F64;
    int64_t lanes = 1, states = 0;
    const char *device = "cpu";
    const flag flags[] = {
        {"--device", "NAME", "cpu, the default, cuda or cuda:N", .text = &device},
        {"--dtype", "TYPE", "default f64", .choice = &dtype,
         .choices = (const char *[]){"f32", "f64", NULL}},
        {"--lanes", "N", "runs up to N tasks as lanes", .whole = &lanes, .least = 1, .most = 1024},
        {"--states", "N", "checkpoints with N states, and compares with the stored run too",
         .whole = &states, .least = 1, .most = 1e6},
        {0}};
    int count = read_flags(&(command){"loft-oracle", "FILE...",
                                      "Compares loft's meta-gradients with those in case files.",
                                      flags},
                           argc, argv),
        passed = 0;
    if (count == 0)
        refuse_usage("it needs at least one case file: see --help");
    if (loft_set_default_device(loft_device_open(device)))
        return exit_status();
    loft_set_error_handler(NULL, NULL);
    for (int i = 0; i < count; i++)
        passed += run_case((problem){argv[i], (loft_dtype)dtype, lanes, states});
    printf("%d of %d cases match\n", passed, count);
    return passed == count ? exit_status() : EXIT_FAILURE;
}

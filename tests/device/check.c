/* loft-device-check DEVICE: compares every op, and its first two derivatives, with the CPU's, and
 * checks that the device repeats them bit for bit. It needs no Check. */
#include "core/op_functions.h"
#include "loft/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct problem {
    const op_row *row;
    loft_tensor in[3];
    int count;
} problem;

static loft_device device;
static int checked, failed;

static bool is_float(loft_tensor x) {
    return loft_dtype_of(x) <= LOFT_F64;
}

static loft_tensor joined(loft_tensor all, loft_tensor more) {
    more = loft_cast(loft_reshape(more, LOFT_DIMS(loft_numel(more))), LOFT_F64);
    return all.id ? loft_concat((loft_tensor[]){all, more}, 2, 0) : more;
}

/* The value and two orders of gradients, as one vector. Only the first input differs between tasks.
 * The last pass does not record, or it would run composites in place of the fused kernels. */
static loft_tensor differentiate(loft_task *task, void *user) {
    problem p = *(const problem *)user;
    loft_tensor floats[3], grads[3];
    int count = 0;
    p.in[0] = loft_task_input(task, 0);
    for (int i = 0; i < p.count; i++)
        if (is_float(p.in[i]))
            floats[count++] = p.in[i] = loft_watch(p.in[i]);
    loft_tensor out = p.row->f(p.in, p.count, NULL), all = joined(LOFT_NONE, out);
    for (int order = 0; order < 2 && loft_requires_grad(out) && !loft_error_status(); order++) {
        loft_grad_with(
            loft_mean(loft_sin(out)), floats, count, grads,
            LOFT_OPTIONS(loft_grad_options, .create_graph = order == 0, .allow_unused = true));
        out = LOFT_NONE;
        for (int i = 0; i < count; i++)
            out = grads[i].id ? joined(out, grads[i]) : out;
        all = joined(all, out);
    }
    return loft_yield(all);
}

static loft_tensor result_on(loft_device where, problem p, int lanes) {
    LOFT_SCOPE(scope);
    loft_set_default_device(where);
    for (int i = 0; i < p.count; i++)
        p.in[i] = loft_to(p.in[i], where);
    loft_tensor stacked = loft_stack((loft_tensor[]){p.in[0], loft_flip(p.in[0], -1)}, 2, 0);
    loft_tensor result =
        loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = differentiate, .user = &p,
                                    .inputs = &stacked, .input_count = 1, .lanes = lanes));
    loft_set_default_device(LOFT_CPU_DEVICE);
    return loft_yield(loft_to(result, LOFT_CPU_DEVICE));
}

/* The largest difference, over the largest finite magnitude. Two NaNs are equal. */
static double difference(loft_tensor got, loft_tensor want) {
    int64_t count = loft_error_status() ? 0 : loft_numel(want);
    double *x = calloc((size_t)(2 * count + 1), sizeof *x), *y = x + count, worst = 0, scale = 1e-3;
    if (!x || loft_error_status() || loft_read(got, LOFT_F64, x, count) ||
        loft_read(want, LOFT_F64, y, count))
        worst = INFINITY;
    for (int64_t i = 0; i < count && isfinite(worst); i++) {
        if (x[i] != y[i] && !(isnan(x[i]) && isnan(y[i])))
            worst = isfinite(x[i] - y[i]) ? fmax(worst, fabs(x[i] - y[i])) : INFINITY;
        scale = isfinite(y[i]) ? fmax(scale, fabs(y[i])) : scale;
    }
    free(x);
    return worst / scale;
}

static void check(problem p, const char *size) {
    for (int variant = 0; variant < 4; variant++) {
        LOFT_SCOPE(scope);
        loft_dtype dtype = variant % 2 ? LOFT_F32 : LOFT_F64;
        int lanes = 1 + variant / 2;
        problem typed = p;
        for (int i = 0; i < p.count; i++)
            typed.in[i] = is_float(p.in[i]) ? loft_cast(p.in[i], dtype) : p.in[i];
        loft_tensor got = result_on(device, typed, lanes);
        double error = difference(got, result_on(LOFT_CPU_DEVICE, typed, lanes));
        bool repeats = difference(result_on(device, typed, lanes), got) == 0;
        checked++;
        if (error <= (dtype == LOFT_F32 ? 1e-4 : 1e-11) && repeats)
            continue;
        printf("FAILED %s, %s, %s, %d lanes: off by %g%s\n", p.row->name, size,
               dtype == LOFT_F32 ? "f32" : "f64", lanes, error,
               repeats ? "" : ", and not repeated");
        failed++;
        loft_clear_error();
    }
}

static void check_small(const op_row *r, loft_params answers) {
    LOFT_SCOPE(scope);
    problem p = {r};
    for (char name[128]; snprintf(name, sizeof name, "op/%s/in%d", r->name, p.count) &&
                         loft_params_find(answers, name) >= 0;)
        p.in[p.count++] = loft_params_get(answers, name);
    check(p, "small");
}

/* Empty, with more rows than a grid has in y or z, or large enough for other library kernels. */
static const struct {
    const char *row;
    loft_dims shapes[3];
} extremes[] = {
    {"add", {{2, {0, 3}}, {1, {3}}}},
    {"linear", {{2, {4, 0}}, {2, {3, 0}}, {1, {3}}}},
    {"mul", {{2, {70001, 3}}, {1, {3}}}},
    {"softmax", {{2, {70001, 3}}}},
    {"var_over", {{3, {2, 300, 301}}}},
    {"max_over", {{2, {3, 70001}}}},
    {"matmul", {{3, {70001, 2, 3}}, {3, {70001, 3, 2}}}},
    {"matmul", {{2, {130, 70}}, {3, {5, 70, 90}}}},
    {"linear", {{2, {257, 300}}, {2, {129, 300}}, {1, {129}}}},
    {"batch_norm", {{4, {25, 33, 26, 26}}, {1, {33}}, {1, {33}}}},
    {"conv2d", {{4, {25, 1, 28, 28}}, {4, {64, 1, 3, 3}}, {1, {64}}}},
    {"conv2d", {{4, {5, 64, 13, 13}}, {4, {64, 64, 3, 3}}, {1, {64}}}},
    {"max_pool2d", {{4, {25, 33, 26, 26}}}},
    {"softmax", {{2, {5, 5003}}}},
    {"layer_norm", {{2, {301, 768}}, {1, {768}}, {1, {768}}}},
    {"rms_norm", {{2, {33, 4100}}, {1, {4100}}}},
    {"rotary", {{4, {2, 3, 50, 64}}, {2, {50, 32}}, {2, {50, 32}}}},
    {"attend", {{3, {70001, 2, 2}}, {3, {70001, 3, 2}}, {3, {70001, 3, 2}}}},
    {"attend_grouped_causal", {{3, {4, 601, 64}}, {3, {2, 601, 64}}, {3, {2, 601, 48}}}},
    {"attend_learned_mask", {{3, {2, 150, 8}}, {3, {2, 1101, 8}}, {1, {1101}}}},
};

static void check_extremes(const op_row *r, bool only_empty) {
    for (size_t e = 0; e < sizeof extremes / sizeof *extremes; e++) {
        if (strcmp(extremes[e].row, r->name) != 0)
            continue;
        LOFT_SCOPE(scope);
        problem p = {r};
        for (const loft_dims *shape = extremes[e].shapes; p.count < 3 && shape->count > 0;
             shape++, p.count++)
            p.in[p.count] = loft_normal(loft_key_from((uint64_t)p.count), LOFT_F64, *shape, 0, 0.3);
        if (!only_empty || loft_numel(p.in[0]) == 0)
            check(p, "extreme");
    }
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4 || (argc == 4 && strcmp(argv[3], "--large") != 0)) {
        fputs("usage: loft-device-check DEVICE tests/oracle/answers.safetensors [--large]\n",
              stderr);
        return 2;
    }
    LOFT_SCOPE(program);
    device = loft_device_open(argv[1]);
    loft_params answers = loft_safetensors_load(argv[2]);
    if (loft_error_status())
        return EXIT_FAILURE;
    for (const op_row *r = rows; r < rows + sizeof rows / sizeof *rows; r++) {
        check_small(r, answers);
        check_extremes(r, argc == 3);
    }
    printf("%d comparisons with the CPU, %d failed\n", checked, failed);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#include "precision/sweep.h"

#include <float.h>

enum {
    MOST_INPUTS = 8,
    DRAWS = 300,
    UNITS = 8 /* of FLT_EPSILON */
};

/* Beyond these sizes, numbers on the way can be subnormal or infinite. */
static const long double least_size_of_order[] = {1e-35L, 1e-35L, 1e-25L};
#define MOST_SIZE 1e35L

static double uniform(unsigned short *state, double low, double high) {
    return low + (high - low) * erand48(state);
}

static double either_sign(unsigned short *state, double x) {
    return erand48(state) < 0.5 ? -x : x;
}

typedef enum layout {
    APART,
    OF_ONE_SCALE,
    CROWDED,
    IN_THE_TAILS,
    NEAR_ONE,
    LAYOUTS
} layout;

static double draw_wide(unsigned short *state, layout how, double scale) {
    switch (how) {
    case APART:
        return either_sign(state, pow(10, uniform(state, -30, 30)));
    case OF_ONE_SCALE:
        return scale * uniform(state, -1, 1);
    case CROWDED:
        return scale * (1 + uniform(state, -1, 1) * pow(10, uniform(state, -7, -3)));
    case IN_THE_TAILS:
        return uniform(state, -1, 1) * uniform(state, 0, 100);
    default:
        return uniform(state, -3, 3);
    }
}

static double draw_share(unsigned short *state) {
    double shares[] = {0, 1, pow(10, uniform(state, -30, 0)), 1 - pow(10, uniform(state, -7, 0))};
    double pick = uniform(state, 0, COUNT(shares) + 1);
    return pick < COUNT(shares) ? shares[(int)pick] : erand48(state);
}

static double draw_input(unsigned short *state, char law, layout how, double scale) {
    double wide = draw_wide(state, how, scale);
    bool is_infinite = erand48(state) < 0.1;
    switch (law) {
    case 'x':
        return wide;
    case 'X':
        return is_infinite ? copysign(INFINITY, wide) : wide;
    case 'p':
        return fabs(wide);
    case 'P':
        return is_infinite ? INFINITY : fabs(wide);
    case 'l':
        return is_infinite ? -INFINITY : wide;
    case 'u':
        return draw_share(state);
    case 'b':
        return 1 - pow(10, uniform(state, -7, -0.3));
    default:
        ck_assert_int_eq(law, 'o');
        return either_sign(state, pow(4, uniform(state, -1, 1)));
    }
}

typedef struct trial {
    const problem *problem;
    int count;
    double at[MOST_INPUTS];
    loft_tensor x[MOST_INPUTS];
    int compared[3]; /* by order, over all draws */
} trial;

/* With derivatives by the inputs i and j. */
static jet answer_for(const trial *t, int i, int j) {
    jet x[MOST_INPUTS];
    for (int k = 0; k < t->count; k++) {
        x[k] = constant(t->at[k]);
        x[k].part[BY_FIRST] = x[k].size[BY_FIRST] = k == i;
        x[k].part[BY_SECOND] = x[k].size[BY_SECOND] = k == j;
    }
    return t->problem->answer(x, t->problem->user);
}

/* The value, its slope in the input i, or that slope's in the input j; -1 stands for none. False if
 * the answer does not fit. */
static bool compare(trial *t, loft_tensor result, int i, int j) {
    int order = (i >= 0) + (j >= 0), part = (1 << order) - 1;
    jet answer = answer_for(t, i, j);
    long double want = answer.part[part], size = answer.size[part];
    for (int k = 0; k < t->count && order == 2 && t->problem->has_roots; k++)
        size = fmaxl(size, answer_for(t, i, k).size[part]);
    if (!(size <= MOST_SIZE) || isnan(want))
        return false;
    if (t->problem->is_wide && order > 0)
        size = fabsl(want) + size * FLT_EPSILON;
    double got = loft_item(result);
    long double units = fabsl(got - want) / (FLT_EPSILON * fmaxl(size, least_size_of_order[order]));
    t->compared[order]++;
    if (units <= UNITS)
        return true;
    char inputs[MOST_INPUTS * 24] = "";
    for (int k = 0; k < t->count; k++)
        snprintf(inputs + strlen(inputs), sizeof inputs - strlen(inputs), " %.9g", t->at[k]);
    ck_abort_msg("order %d by (%d, %d) is %.9g, not %.9Lg: off by %.3Lg units at%s. %s", order, i,
                 j, got, want, units, inputs, pending_message());
    return false;
}

static void differentiate(const trial *t, loft_tensor y, loft_tensor *slopes, bool create_graph) {
    for (int i = 0; i < t->count; i++)
        slopes[i] = loft_scalar(LOFT_F32, 0);
    if (loft_requires_grad(y))
        loft_grad_with(
            y, t->x, t->count, slopes,
            LOFT_OPTIONS(loft_grad_options, .create_graph = create_graph, .allow_unused = true));
}

static void try_draw(trial *t) {
    LOFT_SCOPE(scope);
    for (int i = 0; i < t->count; i++)
        t->x[i] = loft_watch(loft_scalar(LOFT_F32, t->at[i]));
    loft_tensor y = loft_select(loft_flatten(t->problem->run(t->x, t->problem->user), 0), 0, 0);
    if (!compare(t, y, -1, -1))
        return;
    loft_tensor slopes[MOST_INPUTS], curvatures[MOST_INPUTS];
    differentiate(t, y, slopes, true);
    bool all_fit = true;
    for (int i = 0; i < t->count; i++)
        all_fit &= compare(t, slopes[i], i, -1);
    for (int i = 0; i < t->count && t->problem->has_roots; i++)
        all_fit &= fabs(t->at[i]) > 1e-15;
    for (int i = 0; i < t->count && all_fit; i++) {
        differentiate(t, slopes[i], curvatures, false);
        for (int j = 0; j < t->count; j++)
            compare(t, curvatures[j], i, j);
    }
}

void sweep(const problem *p) {
    trial t = {p, (int)strlen(p->inputs)};
    ck_assert_int_le(t.count, MOST_INPUTS);
    unsigned short state[] = {1, 2, 3};
    for (int draw = 0; draw < DRAWS; draw++) {
        double scale = either_sign(state, pow(10, uniform(state, -30, 30)));
        for (int i = 0; i < t.count; i++)
            t.at[i] = (float)draw_input(state, p->inputs[i], draw % LAYOUTS, scale);
        try_draw(&t);
    }
    ck_assert_int_gt(t.compared[0], DRAWS / 3);
    ck_assert_int_gt(t.compared[1], t.count * DRAWS / 3);
    ck_assert_int_gt(t.compared[2], t.count * t.count * DRAWS / 3);
}

loft_tensor packed(const loft_tensor *x, loft_dims shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++)
        count *= shape.at[axis];
    return loft_reshape(loft_stack(x, (int)count, 0), shape);
}

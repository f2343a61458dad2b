#include "meta/implicit/solver.h"

#include "core/autodiff/pass.h"
#include "core/graph/table.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/scope.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

/* The system is scaled so that |b| = 1, which keeps squares of small gradients in range. */
typedef struct solving {
    const loft_implicit *problem;
    loft_params slopes;
    double precision;
    loft_params x, residual, direction;
    loft_tensor square;                            /* of the residual's norm */
    loft_tensor active, moved, negative, diverged; /* masks */
} solving;

/* The solver decides with bool tensors, never on the host, so that each lane stops on its own. */

static loft_tensor both(loft_tensor x, loft_tensor y) {
    return loft_minimum(x, y);
}

static loft_tensor either(loft_tensor x, loft_tensor y) {
    return loft_maximum(x, y);
}

static loft_tensor unless(loft_tensor x, loft_tensor y) {
    return loft_greater(x, y);
}

/* False, on the device of `like`. */
static loft_tensor never(loft_tensor like) {
    loft_tensor zero = lf_scalar_like(like, 0);
    return loft_not_equal(zero, zero);
}

static loft_tensor negation(loft_tensor mask) {
    return loft_equal(mask, never(mask));
}

static loft_tensor exceeds(loft_tensor x, double limit) {
    return loft_greater(x, lf_scalar_like(x, limit));
}

typedef struct operand {
    loft_tensor mask, factor;
    loft_params table;
} operand;

static loft_tensor add_entry(const char *name, loft_tensor x, void *user) {
    const operand *y = user;
    return lf_add_product(1, x, 1, loft_params_get(y->table, name), y->factor);
}

/* x + factor y. */
static loft_params add(loft_params x, loft_tensor factor, loft_params y) {
    return loft_params_map(x, add_entry, &(operand){.factor = factor, .table = y});
}

static loft_tensor choose_entry(const char *name, loft_tensor x, void *user) {
    const operand *y = user;
    return loft_where(y->mask, x, loft_params_get(y->table, name));
}

static loft_params choose(loft_tensor mask, loft_params x, loft_params y) {
    return loft_params_map(x, choose_entry, &(operand){.mask = mask, .table = y});
}

/* (H + damping I) v, in one pass from all the slopes. */
static loft_params product(const solving *s, loft_params v) {
    const lf_table *weights = lf_use_table(s->problem->weights), *slopes = lf_use_table(s->slopes),
                   *seeds = lf_use_table(v);
    if (!weights || !slopes || !seeds)
        return LOFT_NO_PARAMS;
    int count = weights->count;
    lf_cotangent *roots = LF_SCOPED_ARRAY(lf_cotangent, count);
    lf_ref *targets = LF_SCOPED_ARRAY(lf_ref, count);
    loft_tensor *rows = LF_SCOPED_ARRAY(loft_tensor, count);
    if (!roots || !targets || !rows)
        return LOFT_NO_PARAMS;
    for (int i = 0; i < count; i++) {
        lf_ref slope = slopes->entries[i].ref;
        roots[i] = (lf_cotangent){slope.node, slope.output, seeds->entries[i].ref.value};
        targets[i] = weights->entries[i].ref;
    }
    lf_pass_to_targets(&(lf_pass){roots, (size_t)count}, targets, count, rows);
    lf_table *result = lf_table_new();
    for (int i = 0; i < count; i++) {
        loft_tensor seed = lf_share(seeds->entries[i].ref);
        lf_table_take(result, weights->entries[i].name,
                      rows[i].id ? lf_add(lf_dying(rows[i]), 1, seed, s->problem->damping)
                                 : lf_affine(seed, s->problem->damping, 0));
    }

    return lf_table_wrap(result);
}

/* Moves along the direction where that is sound, and elsewhere stops and notes why. */
static void advance(solving *s, loft_params bent, loft_tensor length, loft_tensor is_negative,
                    double most_growth) {
    loft_params residual = add(s->residual, loft_neg(length), bent);
    loft_tensor square = loft_params_dot(residual, residual), is_sound = loft_isfinite(square);
    if (isfinite(most_growth))
        is_sound = unless(is_sound, loft_greater(square, loft_mul_scalar(s->square, most_growth)));
    s->negative = either(s->negative, both(s->active, is_negative));
    s->active = unless(s->active, is_negative);
    s->diverged = either(s->diverged, unless(s->active, is_sound));
    s->active = both(s->active, is_sound);
    s->moved = either(s->moved, s->active);
    s->x = choose(s->active, add(s->x, length, s->direction), s->x);
    s->residual = choose(s->active, residual, s->residual);
    s->square = loft_where(s->active, square, s->square);
}

static void conjugate_step(solving *s) {
    loft_params bent = product(s, s->direction);
    loft_tensor curvature = loft_params_dot(s->direction, bent), before = s->square;
    advance(s, bent, loft_div(before, curvature),
            loft_less_equal(curvature, lf_scalar_like(curvature, 0)), INFINITY);
    s->direction = add(s->residual, lf_div_or_zero(s->square, before), s->direction);
}

/* The next term is the residual. For a symmetric H, terms that have grown once grow for ever. */
static void neumann_step(solving *s) {
    loft_params bent = product(s, s->direction);
    loft_tensor curvature = loft_params_dot(s->direction, bent);
    double rate = s->problem->rate, rounding = 100 * s->precision;
    advance(s, bent, lf_scalar_like(curvature, rate),
            loft_less(curvature, loft_mul_scalar(s->square, -rounding / rate)), 1 + rounding);
    s->direction = s->residual;
}

/* Takes one step in a frame, so that memory does not grow with their number. */
static loft_status iterate(solving *s) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    solving next = *s;
    (s->problem->solver == LOFT_NEUMANN ? neumann_step : conjugate_step)(&next);
    double tolerance = fmax(s->problem->tolerance, s->precision);
    next.active = both(next.active, exceeds(next.square, tolerance * tolerance));
    uint64_t *old[] = {&s->x.id,      &s->residual.id, &s->direction.id, &s->square.id,
                       &s->active.id, &s->moved.id,    &s->negative.id,  &s->diverged.id};
    uint64_t new[] = {next.x.id,      next.residual.id, next.direction.id, next.square.id,
                      next.active.id, next.moved.id,    next.negative.id,  next.diverged.id};
    for (size_t i = 0; i < sizeof new / sizeof *new; i++) {
        loft_release_id(*old[i]);
        *old[i] = lf_hand_out(&frame, new[i]);
    }
    return lf_status();
}

static void refuse_failure(const solving *s, int64_t iterations) {
    bool is_neumann = s->problem->solver == LOFT_NEUMANN;
    const char *name = is_neumann ? "the Neumann series" : "conjugate gradient";
    if (loft_item(s->negative) == 1)
        LF_FAIL(SOLVER,
                "%s met negative or zero curvature in iteration %" PRId64
                ": the weights are not at a strict minimum, so train on or add damping",
                name, iterations);
    else if (loft_item(s->diverged) == 1)
        LF_FAIL(SOLVER, "%s diverged in iteration %" PRId64 ": %s", name, iterations,
                is_neumann && iterations > 0 ? "lower its rate" : "a derivative is not finite");
}

loft_params lf_solve(const loft_implicit *problem, loft_params slopes, loft_params b,
                     loft_solver_report *report) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    lf_set_recording(false);
    loft_tensor norm = loft_params_norm(b), zero = lf_scalar_like(norm, 0);
    loft_tensor inverse = loft_div(lf_scalar_like(norm, 1), norm);
    inverse = loft_where(loft_isfinite(inverse), inverse, zero); /* a subnormal b counts as 0 */
    solving s = {problem, slopes, lf_dtypes[loft_dtype_of(norm)].epsilon};
    s.x = loft_params_scale(b, zero);
    s.residual = loft_params_scale(b, inverse);
    s.direction = loft_params_detach(s.residual);
    s.square = loft_params_dot(s.residual, s.residual);
    s.active = exceeds(s.square, 0);
    s.moved = never(norm);
    s.negative = never(norm);
    s.diverged = negation(loft_isfinite(loft_add(norm, s.square)));
    int64_t done = 0;
    for (; done < problem->iterations && !lf_status(); done++) {
        if (!problem->lenient && loft_item(s.active) != 1)
            break;
        iterate(&s);
    }
    if (!problem->lenient && !lf_status())
        refuse_failure(&s, done);
    *report = (loft_solver_report){LF_RESULT(frame, loft_sqrt(s.square)),
                                   LF_RESULT(frame, s.negative), LF_RESULT(frame, s.diverged)};
    return LF_TABLE_RESULT(frame, choose(s.moved, loft_params_scale(s.x, norm), b));
}

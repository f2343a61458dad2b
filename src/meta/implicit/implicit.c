/* At a minimum w of the inner loss f, the outer loss L has the hypergradient dL - x . d(df/dw),
 * where H x = dL/dw. That is the gradient of L - x . df/dw, with w and x held fixed. */
#include "core/autodiff/walk.h"
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"
#include "core/ops/apply.h"
#include "meta/implicit/solver.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include <inttypes.h>
#include <math.h>

enum {
    DEFAULT_ITERATIONS = 10
};

static bool first_shape(lf_op_call *call) {
    call->out[0] = lf_desc_of(call->in[0]);
    return true;
}

static void first_view(const lf_op_call *call, lf_array *array) {
    (void)call, (void)array;
}

static loft_tensor implicit_vjp(lf_vjp *vjp, int input) {
    if (lf_is_recording())
        LF_FAIL(GRADIENT, "an implicit gradient cannot be differentiated again");
    return input == 0 ? vjp->g : loft_neg(vjp->g);
}

/* The value of its first input, with the gradient of the first less the second. */
static const lf_op implicit_op = {"implicit loss", 2, .shape = first_shape, .view = first_view,
                                  .vjp = implicit_vjp};

static bool read_problem(loft_implicit *given, const loft_implicit *problem) {
    if (!lf_read_options(given, sizeof *given, problem, __func__))
        return false;
    if (!given->inner_loss || !given->outer_loss)
        LF_FAIL(ARGUMENT, "it needs an inner and an outer loss");
    else if ((unsigned)given->solver > LOFT_NEUMANN)
        LF_FAIL(ARGUMENT, "%d is not a loft_solver", (int)given->solver);
    else if (given->iterations < 0)
        LF_FAIL(ARGUMENT, "%" PRId64 " iterations is negative", given->iterations);
    else if (!(given->damping >= 0 && given->tolerance >= 0) || !isfinite(given->damping))
        LF_FAIL(ARGUMENT, "the damping or the tolerance is negative or not finite");
    else if (given->solver == LOFT_NEUMANN && !(given->rate > 0 && isfinite(given->rate)))
        LF_FAIL(ARGUMENT, "the Neumann series needs a finite rate above 0, not %g", given->rate);
    else if (!given->lenient && lf_in_lanes())
        LF_FAIL(SCOPE, "a solver in lanes must be lenient, since one lane cannot fail alone");
    else if (loft_params_count(given->weights) == 0)
        LF_FAIL(ARGUMENT, "the table of weights is empty");
    given->iterations = given->iterations ? given->iterations : DEFAULT_ITERATIONS;
    return !lf_status();
}

static loft_tensor as_leaf(const char *name, loft_tensor x, void *user) {
    (void)name, (void)user;
    return loft_watch(loft_detach(x));
}

static loft_tensor call_objective(loft_objective_fn *objective, const loft_implicit *problem) {
    LF_CALLBACK(frame);
    loft_params own = lf_table_share(lf_use_table(problem->weights));
    return own.id ? LF_RESULT(frame, objective(own, problem->user)) : LOFT_NONE;
}

static bool depends_on_any(loft_tensor loss, const lf_table *weights) {
    lf_ref root = lf_resolve(loss);
    lf_walk walk = {.oldest = weights->entries[0].ref.node->origin.seq};
    bool found = false;
    if (lf_walk_behind(&walk, &root, 1))
        for (int i = 0; i < weights->count; i++)
            found |= lf_walk_place(&walk, weights->entries[i].ref.node) >= 0;
    lf_walk_free(&walk);
    return found;
}

/* Evaluates an objective into `loss`, and returns its gradient for the weights. */
static loft_params slopes_of(loft_tensor *loss, const loft_implicit *problem, bool is_inner) {
    *loss = call_objective(is_inner ? problem->inner_loss : problem->outer_loss, problem);
    const lf_table *weights = lf_use_table(problem->weights);
    if (weights && (!loss->id || !depends_on_any(*loss, weights)))
        LF_FAIL(GRADIENT, "the %s loss does not depend on the weights that it is given",
                is_inner ? "inner" : "outer");
    return loft_params_grad_with(
        *loss, problem->weights,
        LOFT_OPTIONS(loft_grad_options, .create_graph = is_inner, .allow_unused = true));
}

loft_tensor loft_implicit_loss(const loft_implicit *problem, loft_solver_report *report) {
    if (report)
        *report = (loft_solver_report){0};
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_implicit given;
    if (!lf_check_scope(lf_parent_of(&frame)) || !read_problem(&given, problem))
        return LOFT_NONE;
    lf_set_recording(true);
    given.weights = loft_params_map(given.weights, as_leaf, NULL);
    loft_tensor inner, outer;
    loft_params slopes = slopes_of(&inner, &given, true);
    loft_solver_report found = {0};
    loft_params x = lf_solve(&given, slopes, slopes_of(&outer, &given, false), &found);
    lf_set_recording(!frame.outer.no_grad);
    loft_tensor correction = loft_cast(loft_params_dot(slopes, x), loft_dtype_of(outer));
    loft_tensor loss =
        LF_APPLY(&implicit_op, LF_NO_ATTRS, loft_reshape(outer, LOFT_SCALAR), correction);
    if (report)
        *report = (loft_solver_report){LF_RESULT(frame, found.residual),
                                       LF_RESULT(frame, found.negative_curvature),
                                       LF_RESULT(frame, found.diverged)};
    return LF_RESULT(frame, loss);
}

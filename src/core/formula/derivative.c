/* A formula's node. Its derivative is another formula, which goes through its lines from the last
 * to the first. A pass that records computes that with ordinary ops, and so has every further
 * order.
 *
 * The rules have the order of operations of the ordinary ops' own, which keeps them in range. */
#include "core/formula/results.h"
#include "core/graph/handle.h"
#include "core/ops/apply.h"

#include "loft/ops.h"
#include "loft/tensor.h"

typedef struct line_state {
    lf_symbol value; /* none until it is first needed */
    lf_symbol grad;  /* summed so far; none is zero */
    bool is_wanted;  /* it depends on a line whose gradient is asked for */
    bool is_whole;   /* its gradient has the later lines' part already */
    bool is_reached; /* a line that has a gradient depends on it */
} line_state;

typedef struct derivation {
    const lf_line *lines;
    int count;
    lf_formula *formula; /* the derivative's */
    const lf_vjp *vjp;   /* null in a rehearsal, which only finds what is read */
    line_state of[LF_MOST_LINES];
} derivation;

static void begin(derivation *d, const lf_line *lines, int count, lf_formula *formula,
                  const lf_vjp *vjp) {
    d->lines = lines;
    d->count = count;
    d->formula = formula;
    d->vjp = vjp;
    memset(d->of, 0, (size_t)count * sizeof *d->of);
}

/* Any line of the rehearsal's formula, where nothing is computed. */
static lf_symbol stand_in(const derivation *d) {
    return (lf_symbol){d->formula, .line = 0};
}

static lf_symbol saved(const derivation *d, const lf_line *line) {
    if (!d->vjp)
        return stand_in(d);
    return lf_input(d->formula, line->input >= 0 ? lf_saved_input(d->vjp, line->input)
                                                 : lf_saved_output(d->vjp, line->output));
}

/* `like` is any symbol of the derivative, for the constants. */
static lf_symbol value_of(derivation *d, int number, lf_symbol like) {
    const lf_line *line = &d->lines[number];
    lf_symbol *value = &d->of[number].value, operands[3] = {{0}};
    if (lf_is_symbol(*value))
        return *value;
    if (line->input >= 0 || line->output >= 0) {
        *value = saved(d, line);
    } else if (line->map.function == LF_MAP_FILL) {
        *value = lf_constant(line->map.a, like);
    } else {
        for (int i = 0; i < line->operand_count; i++)
            operands[i] = value_of(d, line->operands[i], like);
        *value = lf_evaluate(line->map, operands);
    }
    return *value;
}

/* One line's turn to pass its gradient g to one of its operands. */
typedef struct turn {
    derivation *d;
    int line, operand;
    lf_symbol g, *sum;
} turn;

static lf_symbol operand(const turn *t, int which) {
    return value_of(t->d, t->d->lines[t->line].operands[which], t->g);
}

static lf_symbol result(const turn *t) {
    return value_of(t->d, t->line, t->g);
}

static void add_scaled(const turn *t, double scale, lf_symbol x) {
    if (lf_is_symbol(*t->sum))
        *t->sum = LF_EVALUATE(ADD, 1, scale, *t->sum, x);
    else
        *t->sum = scale == 1 ? x : LF_EVALUATE(AFFINE, scale, 0, x);
}

static void add_product(const turn *t, double scale, lf_symbol x, lf_symbol y) {
    *t->sum = lf_is_symbol(*t->sum) ? LF_EVALUATE(ADD_PRODUCT, 1, scale, *t->sum, x, y)
                                    : LF_EVALUATE(MUL, scale, 0, x, y);
}

static void add_quotient_grad(const turn *t, lf_map_attrs divide) {
    lf_symbol top = t->operand == 0 ? t->g : LF_EVALUATE(MUL, -1, 0, t->g, result(t));
    add_scaled(t, 1, lf_evaluate(divide, (lf_symbol[3]){top, operand(t, 1)}));
}

static void add_hypot_grad(const turn *t, double factor) {
    lf_symbol side = operand(t, t->operand), length = result(t);
    add_product(t, factor * factor, LF_EVALUATE(DIV_OR_ZERO, 0, 0, side, length), t->g);
}

/* Equal operands share the gradient. */
static void add_extreme_grad(const turn *t, bool is_maximum) {
    lf_symbol own = operand(t, t->operand), other = operand(t, 1 - t->operand);
    lf_symbol loses = LF_EVALUATE(LESS, 0, 0, is_maximum ? own : other, is_maximum ? other : own);
    lf_symbol ties = LF_EVALUATE(EQUAL, 0, 0, own, other), half = LF_EVALUATE(AFFINE, 0.5, 0, t->g);
    lf_symbol share = LF_EVALUATE(WHERE, 0, 0, ties, half, t->g);
    add_scaled(t, 1, LF_EVALUATE(WHERE, 0, 0, loses, lf_constant(0, t->g), share));
}

static void add_choice_grad(const turn *t) {
    lf_symbol mask = operand(t, 0), zero = lf_constant(0, t->g);
    bool is_first = t->operand == 1;
    add_scaled(t, 1,
               LF_EVALUATE(WHERE, 0, 0, mask, is_first ? t->g : zero, is_first ? zero : t->g));
}

static void pass_to_operand(const turn *t) {
    lf_map_attrs map = t->d->lines[t->line].map;
    double factor = t->operand == 0 ? map.a : map.b;
    switch (map.function) {
    case LF_MAP_AFFINE:
    case LF_MAP_ADD:
        add_scaled(t, factor, t->g);
        break;
    case LF_MAP_MUL:
        add_product(t, map.a, t->g, operand(t, 1 - t->operand));
        break;
    case LF_MAP_ADD_PRODUCT:
        if (t->operand == 0)
            add_scaled(t, factor, t->g);
        else
            add_product(t, factor, t->g, operand(t, 3 - t->operand));
        break;
    case LF_MAP_POWER:
        if (map.a != 0)
            add_product(t, map.a, t->g, LF_EVALUATE(POWER, map.a - 1, 0, operand(t, 0)));
        break;
    case LF_MAP_SQRT:
        add_scaled(t, 1,
                   LF_EVALUATE(DIV_OR_ZERO, 0, 0, t->g, LF_EVALUATE(AFFINE, 2, 0, result(t))));
        break;
    case LF_MAP_ABS:
        add_product(t, 1, t->g, LF_EVALUATE(SIGN, 0, 0, operand(t, 0)));
        break;
    case LF_MAP_SIGN:
        break;
    case LF_MAP_HYPOT:
        add_hypot_grad(t, factor);
        break;
    case LF_MAP_DIV:
    case LF_MAP_DIV_OR_ZERO:
        add_quotient_grad(t, map);
        break;
    case LF_MAP_MINIMUM:
    case LF_MAP_MAXIMUM:
        add_extreme_grad(t, map.function == LF_MAP_MAXIMUM);
        break;
    case LF_MAP_WHERE:
        add_choice_grad(t);
        break;
    default:
        LF_UNREACHABLE(); /* no other line has an operand that is wanted */
    }
}

/* How many of a line's operands gradients pass to. A mask is never wanted, so it can be among them.
 */
static int differentiable_operands(const lf_line *line) {
    return line->kind == LF_LINE_FUNCTION && !lf_makes_mask(line->map.function)
               ? line->operand_count
               : 0;
}

static void spread_wants(derivation *d) {
    for (int line = 0; line < d->count; line++)
        for (int i = 0; i < differentiable_operands(&d->lines[line]); i++)
            d->of[line].is_wanted |= d->of[d->lines[line].operands[i]].is_wanted;
}

static void go_back(derivation *d) {
    for (int line = d->count - 1; line >= 0; line--) {
        const line_state *own = &d->of[line];
        for (int i = 0; own->is_reached && i < differentiable_operands(&d->lines[line]); i++) {
            line_state *to = &d->of[d->lines[line].operands[i]];
            to->is_reached = true;
            if (to->is_wanted && !to->is_whole && lf_is_symbol(own->grad))
                pass_to_operand(&(turn){d, line, i, own->grad, &to->grad});
        }
    }
}

static void seed(derivation *d, int line, lf_symbol grad) {
    d->of[line].grad = grad;
    d->of[line].is_reached = true;
}

/* For each line. */
typedef struct line_roles {
    bool varies[LF_MOST_LINES];   /* it depends on an input that gradients can reach */
    bool is_saved[LF_MOST_LINES]; /* it is an input or an output, and the derivative reads it */
} line_roles;

static void rehearse(const lf_formula *formula, const lf_plan *plan, line_roles *roles) {
    lf_formula rehearsal;
    derivation d;
    rehearsal.name = formula->name;
    rehearsal.line_count = 0;
    begin(&d, formula->lines, formula->line_count, &rehearsal, NULL);
    for (int i = 0; i < formula->input_count; i++)
        d.of[formula->inputs[i].line].is_wanted = formula->inputs[i].ref.node != NULL;
    spread_wants(&d);
    for (int i = 0; i < plan->output_count; i++)
        seed(&d, plan->output_lines[i], stand_in(&d));
    go_back(&d);
    for (int line = 0; line < d.count; line++) {
        bool can_be_saved = d.lines[line].input >= 0 || d.lines[line].output >= 0;
        roles->varies[line] = d.of[line].is_wanted && d.of[line].is_reached;
        roles->is_saved[line] = can_be_saved && lf_is_symbol(d.of[line].value);
    }
}

static void run_without_node(const lf_formula *formula, const lf_plan *plan, loft_tensor *outputs) {
    lf_value *values[LF_MOST_FORMULA_RESULTS];
    if (!lf_compute(formula, plan, NULL, values))
        return;
    for (int i = 0; i < plan->output_count; i++)
        outputs[i] = lf_wrap_value(values[i]);
}

/* The node's attributes are its lines. */
static void begin_turn(derivation *d, lf_formula *room, const lf_vjp *vjp) {
    const lf_node *node = vjp->node;
    lf_formula *formula =
        lf_is_recording() ? NULL : lf_formula_start(room, "formula_grad", lf_output_desc(node, 0));
    begin(d, node->attrs.bytes, (int)(node->attrs.size / sizeof(lf_line)), formula, vjp);
    for (int line = 0; line < d->count; line++) {
        int output = d->lines[line].output;
        d->of[line].is_whole = output >= 0 && vjp->whole_outputs >> output & 1;
    }
}

/* The tape sums any gradient down to its input's shape, but a formula can sum one in its pass. */
static lf_symbol grad_of_input(const derivation *d, int line) {
    lf_symbol grad = d->of[line].grad;
    bool is_scalar = lf_dims_count(lf_input_desc(d->vjp, d->lines[line].input)->shape) == 1;
    return grad.formula && is_scalar && lf_dims_count(d->formula->desc.shape) > 1 ? lf_total(grad)
                                                                                  : grad;
}

static void formula_vjp(lf_vjp *vjp) {
    lf_formula room;
    derivation d;
    begin_turn(&d, &room, vjp);
    for (int line = 0; line < d.count; line++) {
        const lf_line *own = &d.lines[line];
        d.of[line].is_wanted = own->input >= 0 && lf_wants(vjp, own->input);
        if (own->output >= 0 && vjp->grad_out[own->output].id)
            seed(&d, line, lf_spare_input(d.formula, vjp->grad_out[own->output]));
    }
    spread_wants(&d);
    go_back(&d);
    lf_symbol grads[LF_MOST_FORMULA_INPUTS] = {{0}};
    for (int line = 0; line < d.count; line++) {
        int input = d.lines[line].input;
        if (input >= 0 && !d.of[line].is_reached)
            lf_deny_path(vjp, input);
        else if (input >= 0 && lf_wants(vjp, input))
            grads[input] = grad_of_input(&d, line);
    }
    lf_finish_with(run_without_node, d.formula, grads, vjp->node->input_count, vjp->grad_in);
    for (int i = 0; i < vjp->node->input_count; i++) {
        const loft_dims *shape = vjp->grad_in[i].id ? &lf_input_desc(vjp, i)->shape : NULL;
        if (shape && shape->count > 0 && loft_shape(vjp->grad_in[i]).count == 0)
            vjp->grad_in[i] = loft_reshape(vjp->grad_in[i], *shape);
    }
}

static loft_tensor formula_sibling_vjp(const lf_vjp *vjp, int output) {
    lf_formula room;
    derivation d;
    begin_turn(&d, &room, vjp);
    int target = 0;
    for (int line = 0; line < d.count; line++) {
        int own = d.lines[line].output;
        target = own == output ? line : target;
        if (own >= 0 && own < output && vjp->grad_out[own].id)
            seed(&d, line, lf_input(d.formula, vjp->grad_out[own]));
    }
    d.of[target].is_wanted = true;
    spread_wants(&d);
    go_back(&d);
    loft_tensor grad;
    lf_finish_with(run_without_node, d.formula, &d.of[target].grad, 1, &grad);
    return grad;
}

static const lf_op formula_op = {"formula", .vjp_all = formula_vjp,
                                 .sibling_vjp = formula_sibling_vjp};

/* Null if no output varies, or with the error recorded. */
static lf_node *record(const lf_formula *formula, const lf_plan *plan, const line_roles *roles,
                       lf_value *const *outputs) {
    lf_output described[LF_MOST_FORMULA_RESULTS];
    bool varies = false;
    for (int i = 0; i < plan->output_count; i++) {
        int line = plan->output_lines[i];
        varies |= roles->varies[line];
        described[i].desc = formula->desc;
        described[i].saved = roles->is_saved[line] ? outputs[i] : NULL;
    }
    if (!varies)
        return NULL;
    lf_ref inputs[LF_MOST_FORMULA_INPUTS];
    for (int i = 0; i < formula->input_count; i++) {
        const lf_formula_input *input = &formula->inputs[i];
        inputs[i] = roles->varies[input->line] ? lf_edge_to(input->ref) : (lf_ref){0};
        inputs[i].value = roles->is_saved[input->line] ? input->ref.value : NULL;
    }
    lf_op_attrs lines = {formula->lines, (size_t)formula->line_count * sizeof(lf_line)};
    return lf_record(&(lf_node_spec){&formula_op, lines, .input_count = formula->input_count,
                                     .output_count = plan->output_count, .inputs = inputs,
                                     .outputs = described});
}

static void run_with_node(const lf_formula *formula, const lf_plan *plan, loft_tensor *outputs) {
    line_roles roles;
    rehearse(formula, plan, &roles);
    lf_value *values[LF_MOST_FORMULA_RESULTS];
    if (!lf_compute(formula, plan, roles.is_saved, values))
        return;
    lf_node *node = record(formula, plan, &roles, values);
    for (int i = 0; i < plan->output_count; i++) {
        lf_node *own = roles.varies[plan->output_lines[i]] ? node : NULL;
        outputs[i] = lf_wrap((lf_ref){values[i], lf_node_retain(own), i});
    }
    lf_node_release(node);
}

void lf_formula_finish(lf_formula *formula, const lf_symbol *results, int count, loft_tensor *out) {
    lf_finish_with(lf_is_recording() ? run_with_node : run_without_node, formula, results, count,
                   out);
}

/* Writing a formula down. */
#include "core/formula/formula.h"

#include "core/base/switches.h"
#include "core/device/device.h"
#include "core/graph/handle.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

lf_formula *lf_formula_start(lf_formula *room, const char *name, const lf_tensor_desc *desc) {
    if (!lf_is_float_type(desc->dtype) || lf_dims_count(desc->shape) == 0 ||
        lf_is_on(LOFT_SWITCH_NO_FUSION) || lf_is_on(LOFT_SWITCH_CHECK_NAN))
        return NULL;
    room->name = name;
    room->desc = *desc;
    room->line_count = 0;
    room->input_count = 0;
    return room;
}

static lf_symbol symbol_of(lf_formula *formula, int line) {
    return (lf_symbol){formula, .line = line};
}

static lf_symbol add_line(lf_formula *formula, lf_line line) {
    if (formula->line_count == LF_MOST_LINES)
        LF_FAIL(ARGUMENT, "%s has more than %d functions", formula->name, LF_MOST_LINES);
    if (lf_status())
        return LF_NO_SYMBOL;
    line.output = -1;
    formula->lines[formula->line_count] = line;
    return symbol_of(formula, formula->line_count++);
}

static bool check_input(const lf_formula *formula, const lf_array *x) {
    if (x->device != formula->desc.device)
        return lf_refuse_devices(formula->desc.device, x->device);
    if (x->rank > 0 && !lf_has_shape(x, &formula->desc.shape) &&
        !lf_broadcasts_to(lf_shape_of(x), formula->desc.shape))
        return LF_REFUSE(SHAPE, "the shape %s does not broadcast to %s", LF_SHAPE_TEXT(x),
                         lf_dims_text(formula->desc.shape).text);
    if (x->dtype != formula->desc.dtype)
        return LF_REFUSE(DTYPE, "the operands are %s and %s: cast one of them",
                         lf_dtype_name(formula->desc.dtype), lf_dtype_name(x->dtype));
    if (formula->input_count == LF_MOST_FORMULA_INPUTS)
        return LF_REFUSE(ARGUMENT, "%s has more than %d inputs", formula->name,
                         LF_MOST_FORMULA_INPUTS);
    return true;
}

lf_symbol lf_input(lf_formula *formula, loft_tensor x) {
    if (!formula || lf_status())
        return lf_plain(x);
    lf_ref ref = lf_resolve(x);
    if (ref.value && ref.value->array.dtype == LOFT_BOOL)
        return lf_input(formula, loft_cast(x, formula->desc.dtype));
    for (int i = 0; i < formula->input_count; i++) {
        const lf_ref *known = &formula->inputs[i].ref;
        if (known->value == ref.value && known->node == ref.node && known->output == ref.output)
            return symbol_of(formula, formula->inputs[i].line);
    }
    if (!ref.value || !check_input(formula, &ref.value->array))
        return LF_NO_SYMBOL;
    lf_symbol input =
        add_line(formula, (lf_line){.kind = LF_LINE_INPUT, .input = (int16_t)formula->input_count});
    if (input.formula)
        formula->inputs[formula->input_count++] = (lf_formula_input){x, ref, (int)input.line};
    return input;
}

lf_symbol lf_spare_input(lf_formula *formula, loft_tensor x) {
    int next = formula ? formula->input_count : 0;
    lf_symbol input = lf_input(formula, x);
    if (formula && formula->input_count > next)
        formula->inputs[next].is_spare = true;
    return input;
}

/* These are the functions that formulas have. derivative.c has a rule for each. */
loft_tensor lf_apply_function(lf_map_attrs map, loft_tensor x, loft_tensor y, loft_tensor z) {
    double a = map.a, b = map.b;
    /* clang-format off */
    switch (map.function) {
    case LF_MAP_AFFINE:      return lf_affine(x, a, b);
    case LF_MAP_POWER:       return loft_pow_scalar(x, a);
    case LF_MAP_SQRT:        return lf_safe_sqrt(x);
    case LF_MAP_ABS:         return loft_abs(x);
    case LF_MAP_SIGN:        return loft_sign(x);
    case LF_MAP_ADD:         return lf_add(x, a, y, b);
    case LF_MAP_MUL:         return lf_mul(a, x, y);
    case LF_MAP_HYPOT:       return lf_hypot(a, x, b, y);
    case LF_MAP_DIV:         return loft_div(x, y);
    case LF_MAP_DIV_OR_ZERO: return lf_div_or_zero(x, y);
    case LF_MAP_MINIMUM:     return loft_minimum(x, y);
    case LF_MAP_MAXIMUM:     return loft_maximum(x, y);
    case LF_MAP_DIFFERS:     return lf_differs(x, y);
    case LF_MAP_EQUAL:       return loft_equal(x, y);
    case LF_MAP_LESS:        return loft_less(x, y);
    case LF_MAP_ADD_PRODUCT: return lf_add_product(a, x, b, y, z);
    case LF_MAP_WHERE:       return loft_where(loft_cast(x, LOFT_BOOL), y, z);
    default:                 LF_UNREACHABLE();
    }
    /* clang-format on */
}

lf_symbol lf_evaluate(lf_map_attrs map, const lf_symbol *operands) {
    lf_formula *formula = NULL;
    lf_line line = {map, LF_LINE_FUNCTION, .input = -1};
    for (; line.operand_count < 3 && lf_is_symbol(operands[line.operand_count]);
         line.operand_count++)
        formula = formula ? formula : operands[line.operand_count].formula;
    if (lf_status())
        return LF_NO_SYMBOL;
    if (!formula)
        return lf_plain(
            lf_apply_function(map, operands[0].tensor, operands[1].tensor, operands[2].tensor));
    for (int i = 0; i < line.operand_count; i++) {
        lf_symbol x = operands[i].formula ? operands[i] : lf_input(formula, operands[i].tensor);
        line.operands[i] = (uint8_t)x.line;
    }
    return add_line(formula, line);
}

lf_symbol lf_constant(double value, lf_symbol like) {
    if (!like.formula)
        return lf_plain(lf_scalar_like(like.tensor, value));
    return add_line(like.formula, (lf_line){{LF_MAP_FILL, value}, LF_LINE_FUNCTION, .input = -1});
}

lf_symbol lf_total(lf_symbol x) {
    if (!x.formula)
        return lf_plain(loft_sum(x.tensor));
    return add_line(x.formula, (lf_line){{LF_MAP_COPY}, LF_LINE_SUM, 1, {(uint8_t)x.line}, -1});
}

#include "core/formula/results.h"

#include "core/graph/handle.h"

/* Finds which lines the results need and for how long, and numbers the outputs from the last line
 * to the first. */
static void plan_lines(lf_formula *formula, const lf_symbol *results, int count, lf_plan *plan) {
    assert(formula->line_count >= 0 && formula->line_count <= LF_MOST_LINES);
    for (int i = 0; i < formula->line_count; i++)
        plan->last_use[i] = LF_UNUSED;
    for (int i = 0; i < count; i++)
        if (results[i].formula)
            plan->last_use[results[i].line] = LF_IS_RESULT;
    plan->output_count = 0;
    plan->computed_count = 0;
    for (int i = formula->line_count - 1; i >= 0; i--) {
        lf_line *line = &formula->lines[i];
        if (plan->last_use[i] == LF_UNUSED || line->kind == LF_LINE_INPUT)
            continue;
        plan->computed_count++;
        if (plan->last_use[i] == LF_IS_RESULT) {
            line->output = (int16_t)plan->output_count;
            plan->output_lines[plan->output_count++] = i;
        }
        for (int j = 0; j < line->operand_count; j++)
            if (plan->last_use[line->operands[j]] == LF_UNUSED)
                plan->last_use[line->operands[j]] = (int16_t)i;
    }
}

/* The one line that is computed, if an ordinary op of the inputs does as well. On a GPU it does
 * not, since formulas share their launch. */
static const lf_line *only_op(const lf_formula *formula, const lf_plan *plan) {
    const lf_line *line = plan->computed_count == 1 && formula->desc.device == 0
                              ? &formula->lines[plan->output_lines[0]]
                              : NULL;
    return line && line->kind == LF_LINE_FUNCTION && line->operand_count > 0 &&
                   !lf_makes_mask(line->map.function)
               ? line
               : NULL;
}

static loft_tensor apply_to_inputs(const lf_formula *formula, const lf_plan *plan,
                                   const lf_line *line) {
    loft_tensor in[3] = {{0}};
    for (int i = 0; i < line->operand_count; i++) {
        const lf_formula_input *input = &formula->inputs[formula->lines[line->operands[i]].input];
        bool dies = input->is_spare && plan->last_use[input->line] != LF_IS_RESULT;
        in[i] =
            dies && line->map.function != LF_MAP_WHERE ? lf_dying(input->handle) : input->handle;
    }
    return lf_apply_function(line->map, in[0], in[1], in[2]);
}

void lf_finish_with(lf_one_pass *run_in_one_pass, lf_formula *formula, const lf_symbol *results,
                    int count, loft_tensor *out) {
    assert(count <= LF_MOST_FORMULA_RESULTS);
    loft_tensor outputs[LF_MOST_FORMULA_RESULTS];
    if (formula && !lf_status()) {
        lf_plan plan;
        plan_lines(formula, results, count, &plan);
        const lf_line *line = only_op(formula, &plan);
        if (line)
            outputs[0] = apply_to_inputs(formula, &plan, line);
        else if (plan.output_count > 0)
            run_in_one_pass(formula, &plan, outputs);
    }
    for (int i = 0; i < count; i++) {
        const lf_formula *own = results[i].formula;
        const lf_line *line = own ? &own->lines[results[i].line] : NULL;
        if (lf_status())
            out[i] = LOFT_NONE;
        else if (!line)
            out[i] = results[i].tensor;
        else
            out[i] = line->input >= 0 ? own->inputs[line->input].handle : outputs[line->output];
    }
}

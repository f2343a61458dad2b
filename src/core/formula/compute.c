/* A formula becomes a program whose operands are numbered as its lines are. */
#include "core/formula/compute.h"

#include "core/backend/program.h"
#include "core/device/launch.h"

_Static_assert((int)LF_MOST_LINES <= (int)LF_MOST_TEMPORARIES, "any line can be a temporary");

typedef struct translation {
    const lf_formula *formula;
    const lf_plan *plan;
    int lanes;
    lf_program program;
    lf_operand operands[LF_MOST_LINES];
    lf_instruction instructions[LF_MOST_LINES];
    int free_temporaries[LF_MOST_LINES], free_count;
    lf_value *copies[LF_MOST_FORMULA_INPUTS]; /* owned; of inputs that do not lie as rows */
    lf_value *spares[LF_MOST_FORMULA_INPUTS]; /* borrowed; an output can take these */
} translation;

static void bind(translation *t, int line, const lf_value *value, bool is_single) {
    const lf_array *array = &value->array;
    t->operands[line] = (lf_operand){array->data, array->lane_stride, is_single};
    t->program.bytes += lf_array_count(array) * lf_dtype_size(array->dtype);
}

static bool is_row(const lf_array *array, const lf_tensor_desc *desc) {
    return lf_has_shape(array, &desc->shape) && lf_lies_in(array, desc);
}

static bool bind_input(translation *t, int number, bool is_saved) {
    const lf_formula_input *input = &t->formula->inputs[number];
    const lf_tensor_desc *desc = &t->formula->desc;
    lf_value *value = input->ref.value;
    bool is_single = lf_array_count(&value->array) == 1;
    if (!is_single && !is_row(&value->array, desc)) {
        lf_value *copy = lf_value_new(desc, value->lanes);
        t->copies[number] = copy;
        if (!copy || !lf_run_copy("copy", &value->array, &copy->array, copy->lanes))
            return false;
        value = copy;
    }
    bind(t, input->line, value, is_single);
    bool is_spare = t->copies[number] || (input->is_spare && !is_saved);
    if (is_spare && lf_value_is_reusable(value, desc, t->lanes))
        t->spares[number] = value;
    return true;
}

/* The buffer of an input that nothing reads after this line, or else a new one. */
static lf_value *value_for(translation *t, int line) {
    const lf_formula *formula = t->formula;
    if (formula->lines[line].kind == LF_LINE_SUM) {
        lf_tensor_desc scalar = lf_desc_in(LF_DENSE, formula->desc.dtype, LOFT_SCALAR);
        scalar.device = formula->desc.device;
        return lf_value_new(&scalar, t->lanes);
    }
    for (int i = 0; i < formula->input_count; i++) {
        lf_value *spare = t->spares[i];
        if (spare && t->plan->last_use[formula->inputs[i].line] <= line) {
            t->spares[i] = NULL;
            return lf_value_retain(spare);
        }
    }
    return lf_value_new(&formula->desc, t->lanes);
}

static void free_last_used(translation *t, int line) {
    const lf_line *own = &t->formula->lines[line];
    for (int i = 0; i < own->operand_count; i++) {
        int operand = own->operands[i];
        bool is_repeat = memchr(own->operands, operand, (size_t)i);
        if (!is_repeat && !t->operands[operand].data && t->plan->last_use[operand] == line)
            t->free_temporaries[t->free_count++] = t->operands[operand].temporary;
    }
}

static bool translate_line(translation *t, int line, lf_value **outputs) {
    const lf_line *own = &t->formula->lines[line];
    free_last_used(t, line);
    if (own->output >= 0) {
        outputs[own->output] = value_for(t, line);
        if (!outputs[own->output])
            return false;
        bind(t, line, outputs[own->output], own->kind == LF_LINE_SUM);
    } else if (t->free_count > 0) {
        t->operands[line] = (lf_operand){.temporary = t->free_temporaries[--t->free_count]};
    } else {
        t->operands[line] = (lf_operand){.temporary = t->program.temporary_count++};
    }
    t->instructions[t->program.instruction_count++] =
        (lf_instruction){own->map,
                         own->operand_count,
                         (uint8_t)line,
                         {own->operands[0], own->operands[1], own->operands[2]}};
    return true;
}

static bool translate(translation *t, const bool *is_saved, lf_value **outputs) {
    const lf_formula *formula = t->formula;
    for (int i = 0; i < formula->input_count; i++) {
        int line = formula->inputs[i].line;
        if (t->plan->last_use[line] != LF_UNUSED && !bind_input(t, i, is_saved && is_saved[line]))
            return false;
    }
    for (int line = 0; line < formula->line_count; line++)
        if (t->plan->last_use[line] != LF_UNUSED && formula->lines[line].kind != LF_LINE_INPUT &&
            !translate_line(t, line, outputs))
            return false;
    return true;
}

/* It is too large to be zeroed for every step of every weight. */
static void start(translation *t, const lf_formula *formula, const lf_plan *plan) {
    t->formula = formula;
    t->plan = plan;
    t->lanes = 1;
    t->program = (lf_program){lf_dims_count(formula->desc.shape), t->operands, t->instructions};
    t->free_count = 0;
    for (int i = 0; i < formula->input_count; i++) {
        int lanes = formula->inputs[i].ref.value->lanes;
        t->lanes = lanes > t->lanes ? lanes : t->lanes;
        t->copies[i] = NULL;
        t->spares[i] = NULL;
    }
}

bool lf_compute(const lf_formula *formula, const lf_plan *plan, const bool *is_saved,
                lf_value **outputs) {
    translation t;
    start(&t, formula, plan);
    for (int i = 0; i < plan->output_count; i++)
        outputs[i] = NULL;
    bool has_run = translate(&t, is_saved, outputs) &&
                   lf_run(formula->name, &(lf_launch){LF_KERNEL_PROGRAM, t.lanes,
                                                      &(lf_attrs){.program = &t.program},
                                                      .out = {&outputs[0]->array}});
    for (int i = 0; i < formula->input_count; i++)
        lf_value_release(t.copies[i]);
    for (int i = 0; !has_run && i < plan->output_count; i++)
        lf_value_release(outputs[i]);
    return has_run;
}

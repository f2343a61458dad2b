/* A program, element by element. */
#include "core/backend/program.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

typedef struct machine {
    const lf_program *program;
    loft_dtype dtype;
    int64_t lane, element;
    double temporaries[LF_MOST_TEMPORARIES];
} machine;

static int64_t offset_of(const machine *m, const lf_operand *operand) {
    return m->lane * operand->lane_stride + (operand->is_single ? 0 : m->element);
}

static double load(const machine *m, int number) {
    const lf_operand *operand = &m->program->operands[number];
    return operand->data ? lf_load_float(m->dtype, operand->data, offset_of(m, operand))
                         : m->temporaries[operand->temporary];
}

static void store(machine *m, int number, double value) {
    const lf_operand *operand = &m->program->operands[number];
    if (operand->data)
        lf_set(&(lf_array){operand->data, m->dtype}, offset_of(m, operand), value);
    else
        m->temporaries[operand->temporary] = m->dtype == LOFT_F32 ? (float)value : value;
}

static void run_lane(machine *m) {
    const lf_program *program = m->program;
    long double sums[UINT8_MAX + 1] = {0};
    for (m->element = 0; m->element < program->count; m->element++) {
        for (int i = 0; i < program->instruction_count; i++) {
            const lf_instruction *next = &program->instructions[i];
            double in[3] = {0};
            for (int j = 0; j < next->input_count; j++)
                in[j] = load(m, next->in[j]);
            if (lf_is_sum(program, next))
                sums[next->out] += in[0];
            store(m, next->out,
                  lf_is_sum(program, next)
                      ? (double)sums[next->out]
                      : lf_reference_function(&next->map, in[0], in[1], in[2]));
        }
    }
}

loft_status lf_reference_program(const lf_launch *launch) {
    machine m = {launch->attrs->program, launch->out[0]->dtype};
    for (m.lane = 0; m.lane < launch->lanes; m.lane++)
        run_lane(&m);
    return LOFT_OK;
}

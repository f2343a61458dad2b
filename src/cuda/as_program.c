/* Which maps and sums are gathered. A map has the same bits either way. A sum has not, so its shape
 * alone decides. */
#include "cuda/gather.h"

enum {
    MOST_ELEMENTS = 1 << 17, /* of a map; a larger one takes longer than its launch */
    MOST_TERMS = 64          /* of a sum, which one thread adds */
};

/* The loops are those of a dense result, with rows of loops[0].count. */
static bool read_operand(lf_operand *operand, const lf_array *array, const loop *loops, int i) {
    int64_t columns = loops[0].count, rows = loops[1].count;
    bool moves_in_row = loops[0].stride[i] != 0, moves_by_row = loops[1].stride[i] != 0;
    *operand = (lf_operand){array->data, array->lane_stride, !moves_in_row && !moves_by_row};
    if (rows > 1 && moves_in_row != moves_by_row) {
        operand->repeat = (int32_t)(moves_in_row ? 1 : columns);
        operand->period = (int32_t)(moves_in_row ? columns : rows);
    }
    return loops[0].stride[i] <= 1 &&
           (!moves_by_row || loops[1].stride[i] == (moves_in_row ? columns : 1));
}

/* The guard of an update has any size, and becomes a part of the optimizer's program. */
static bool read_map(lf_short_program *room, const lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *arrays[] = {launch->out[0], launch->in[0], launch->in[1], launch->in[2]};
    int64_t count = lf_array_count(arrays[0]);
    bool is_guard = arrays[1] && arrays[1]->data == gpu->backend.fault;
    loop loops[LOFT_MAX_RANK + 2];
    if ((is_guard ? count > INT32_MAX : count * launch->lanes > MOST_ELEMENTS) ||
        lf_plan_loops(loops, arrays, 1) > 2)
        return false;
    room->program.count = count;
    room->instruction = (lf_instruction){launch->attrs->map, .in = {1, 2, 3}};
    for (int i = 0; i < MOST_OPERANDS && arrays[i]; i++) {
        bool is_flag = is_guard && i == 1;
        if ((arrays[i]->dtype != arrays[0]->dtype && !is_flag) ||
            !read_operand(&room->operands[i], arrays[i], loops, i))
            return false;
        room->operands[i].is_bool = is_flag;
        room->instruction.input_count = i;
    }
    room->operands[0].is_single = false; /* which would make it a sum */
    return true;
}

/* A sum of the rows of a dense matrix. */
static bool read_sum(lf_short_program *room, const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    int64_t count = lf_array_count(out), terms = lf_array_count(x) / count;
    loop loops[LOFT_MAX_RANK + 2];
    int depth = lf_plan_loops(loops, (const lf_array *[MOST_OPERANDS]){x, out}, 1);
    const loop *columns = &loops[0], *rows = &loops[count > 1];
    if (launch->in[1] || terms < 1 || terms > MOST_TERMS || depth != (count > 1) + (terms > 1) ||
        (count > 1 && (columns->stride[0] != 1 || columns->stride[1] != 1)) ||
        (terms > 1 && (rows->stride[0] != count || rows->stride[1] != 0)))
        return false;
    room->program.count = count;
    room->operands[0] = (lf_operand){out->data, out->lane_stride};
    room->operands[1] = (lf_operand){x->data, x->lane_stride, .terms = (int32_t)terms};
    room->instruction = (lf_instruction){{LF_MAP_AFFINE, launch->attrs->sum.scale}, 1, .in = {1}};
    return true;
}

bool lf_as_program(lf_short_program *room, const lf_gpu *gpu, const lf_launch *launch) {
    if ((launch->kernel != LF_KERNEL_MAP && launch->kernel != LF_KERNEL_SUM) ||
        !lf_is_float_type(launch->out[0]->dtype))
        return false;
    room->program = (lf_program){0, room->operands, &room->instruction, 1};
    return launch->kernel == LF_KERNEL_MAP ? read_map(room, gpu, launch) : read_sum(room, launch);
}

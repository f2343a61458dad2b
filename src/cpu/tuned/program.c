/* Programs. All instructions run on one block before any runs on the next, so temporaries stay in
 * the first-level cache. A block is a part of one lane's row, or the rows of several lanes. */
#include "core/backend/program.h"
#include "core/backend/scalar.h"
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

enum {
    ROOM = 16384 / sizeof(real), /* for all temporaries */
    LARGEST_BLOCK = 2048 / sizeof(real),
    SPAN = STREAM_CHUNK / 2,    /* a chunk is this much of a row, or one block of several rows */
    UNSHARED = 4 * STREAM_CHUNK /* elements times instructions */
};

_Static_assert(ROOM / LF_MOST_TEMPORARIES >= VEC_SIZE, "a block has a vector at least");

/* It holds the sum of any block. */
typedef BY_TYPE(double, long double) wide;

typedef struct execution {
    const lf_program *program;
    int64_t lanes, block_size, block_lanes, spans, sum_count;
    wide *partial_sums; /* [lanes, spans, sum_count] */
} execution;

typedef struct block {
    int64_t lane, column, rows, columns;
    real *temporaries;
} block;

INLINE void place(const execution *e, const block *b, int number, patch *p, int i) {
    const lf_operand *operand = &e->program->operands[number];
    p->repeats[i] = operand->is_single;
    p->row_step[i] = operand->data ? operand->lane_stride : b->columns;
    p->at[i] = operand->data ? (real *)operand->data + b->lane * operand->lane_stride +
                                   (operand->is_single ? 0 : b->column)
                             : b->temporaries + operand->temporary * e->block_size;
}

static wide sum_of_row(const real *row, int64_t count) {
    enum {
        CHAINS = 4,
        STRIDE = CHAINS * VEC_SIZE
    };
    vec sums[CHAINS] = {{0}};
    int64_t at = 0;
    for (; at + STRIDE <= count; at += STRIDE) {
        UNROLLED for (int64_t i = 0; i < CHAINS; i++) sums[i] += vec_load(row + at + i * VEC_SIZE);
    }
    for (; at < count; at += VEC_SIZE)
        sums[0] += load_some(row + at, (int)smaller(count - at, VEC_SIZE));
    real parts[VEC_SIZE];
    vec_store(parts, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    UNROLLED for (int half = VEC_SIZE / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) parts[i] += parts[i + half];
    }
    if (isfinite(parts[0]))
        return parts[0];
    wide total = 0;
    for (int64_t i = 0; i < count; i++)
        total += row[i];
    return total;
}

static wide *partial_sum(const execution *e, int64_t lane, int64_t span, int64_t sum) {
    return &e->partial_sums[(lane * e->spans + span) * e->sum_count + sum];
}

static void run_block(const execution *e, const block *b) {
    const lf_program *program = e->program;
    for (int i = 0, sum = 0; i < program->instruction_count; i++) {
        const lf_instruction *next = &program->instructions[i];
        patch p = {.rows = b->rows, .columns = b->columns};
        place(e, b, next->out, &p, 0);
        for (int j = 0; j < next->input_count; j++)
            place(e, b, next->in[j], &p, j + 1);
        if (!lf_is_sum(program, next)) {
            TUNED(map_patch)(&next->map, &p);
            continue;
        }
        for (int64_t row = 0; row < b->rows; row++) {
            const real *terms = p.at[1] + row * p.row_step[1];
            *partial_sum(e, b->lane + row, b->column / SPAN, sum) +=
                p.repeats[1] ? (wide)*terms * (wide)b->columns : sum_of_row(terms, b->columns);
        }
        sum++;
    }
}

static void run_chunk(void *context, int64_t chunk) {
    const execution *e = context;
    _Alignas(64) real temporaries[ROOM];
    block b = {chunk / e->spans * e->block_lanes, chunk % e->spans * SPAN};
    b.rows = smaller(e->block_lanes, e->lanes - b.lane);
    b.temporaries = temporaries;
    for (int64_t end = smaller(b.column + SPAN, e->program->count); b.column < end;
         b.column += b.columns) {
        b.columns = smaller(e->block_size, end - b.column);
        run_block(e, &b);
    }
}

static void write_sum(const execution *e, int64_t sum, const lf_operand *out) {
    for (int64_t lane = 0; lane < e->lanes; lane++) {
        wide total = 0;
        for (int64_t span = 0; span < e->spans; span++)
            total += *partial_sum(e, lane, span, sum);
        ((real *)out->data)[lane * out->lane_stride] = (real)total;
    }
}

static void run_all_chunks(execution *e) {
    const lf_program *program = e->program;
    int64_t chunks = divide_up(e->lanes, e->block_lanes) * e->spans;
    if (e->lanes * program->count * program->instruction_count > UNSHARED)
        lf_parallel_for(chunks, run_chunk, e);
    else
        for (int64_t chunk = 0; chunk < chunks; chunk++)
            run_chunk(e, chunk);
    for (int i = 0, sum = 0; i < program->instruction_count; i++)
        if (lf_is_sum(program, &program->instructions[i]))
            write_sum(e, sum++, &program->operands[program->instructions[i].out]);
}

loft_status TUNED(program)(const lf_launch *launch) {
    const lf_program *program = launch->attrs->program;
    execution e = {program, launch->lanes, LARGEST_BLOCK};
    for (int i = 0; i < program->instruction_count; i++) {
        if (LF_REAL_BITS == 32 && lf_has_wide_factor(&program->instructions[i].map))
            return LF_DECLINED;
        e.sum_count += lf_is_sum(program, &program->instructions[i]);
    }
    while (e.block_size * program->temporary_count > ROOM)
        e.block_size /= 2;
    e.block_lanes = larger(1, e.block_size / program->count);
    e.spans = divide_up(program->count, SPAN);
    size_t bytes = (size_t)(e.lanes * e.spans * e.sum_count) * sizeof(wide);
    if (bytes > 0) {
        e.partial_sums = lf_scratch_take(bytes);
        if (!e.partial_sums)
            return LOFT_ERROR_MEMORY;
        memset(e.partial_sums, 0, bytes);
    }
    run_all_chunks(&e);
    lf_scratch_give(e.partial_sums, bytes);
    return LOFT_OK;
}

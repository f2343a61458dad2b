#include "cuda/gather.h"

#include "cuda/iteration.h"

#include <stdlib.h>
#include <string.h>

enum {
    OPERANDS = UINT8_MAX + 1, /* of any program, which has no more instructions either */
    MOST_JOINED = 64,         /* operands of programs that become one */
    MOST_JOBS = 128,
    MOST_TOUCHES = 2048
};

/* A program that waits. One that has become a part of another has no instructions. */
typedef struct job {
    lf_program program;
    loft_dtype dtype;
    int lanes, level, operand_count;
    lf_operand operands[OPERANDS];
    bool is_set[OPERANDS];
    lf_instruction instructions[OPERANDS];
    lf_kept_launch map; /* what it was, if it is a map and nothing more */
    bool is_map;
} job;

/* The memory of one operand. */
typedef struct touch {
    uintptr_t start, end;
    job *job;
    int64_t lane_stride;
    bool writes, is_by_index; /* element i of the program touches its element i alone */
} touch;

typedef struct lf_gathering {
    int job_count, touch_count, held_count;
    job jobs[MOST_JOBS];
    touch touches[MOST_TOUCHES];
    void *held[MOST_TOUCHES]; /* blocks that the core has released */
} gathering;

/* The number in `to` of an operand that it does not have yet. What the job has set is read through
 * the operand that set it last. */
static int add_operand(job *to, const lf_operand *operand, bool is_set) {
    for (int i = to->operand_count - 1; !is_set && operand->data && i >= 0; i--)
        if (to->is_set[i] && to->operands[i].data == operand->data)
            return i;
    to->operands[to->operand_count] = *operand;
    to->is_set[to->operand_count] = is_set;
    return to->operand_count++;
}

static void append(job *to, const lf_program *program) {
    int numbers[OPERANDS];
    memset(numbers, -1, sizeof numbers);
    for (int i = 0; i < program->instruction_count; i++) {
        lf_instruction next = program->instructions[i];
        for (uint8_t *in = next.in; in < next.in + next.input_count; in++) {
            if (numbers[*in] < 0)
                numbers[*in] = add_operand(to, &program->operands[*in], false);
            *in = (uint8_t)numbers[*in];
        }
        numbers[next.out] = add_operand(to, &program->operands[next.out], true);
        next.out = (uint8_t)numbers[next.out];
        to->instructions[to->program.instruction_count++] = next;
    }
    if (program->temporary_count > to->program.temporary_count)
        to->program.temporary_count = program->temporary_count;
}

static touch touch_of(job *j, int number) {
    const lf_operand *operand = &j->operands[number];
    int64_t count = j->program.count, size = operand->is_bool ? 1 : lf_dtype_size(j->dtype);
    int64_t length = operand->is_single    ? 1
                     : operand->period > 0 ? operand->period
                     : operand->terms > 0  ? operand->terms * count
                                           : count;
    bool is_sum = operand->is_single && j->is_set[number];
    uintptr_t start = (uintptr_t)operand->data;
    return (touch){start,
                   start + (uintptr_t)(((j->lanes - 1) * operand->lane_stride + length) * size),
                   j,
                   j->lanes > 1 ? operand->lane_stride : 0,
                   j->is_set[number],
                   length == count && !is_sum && operand->terms == 0};
}

static bool conflict(const touch *a, const touch *b) {
    return a->start < b->end && b->start < a->end && (a->writes || b->writes);
}

static bool can_join(const touch *a, const touch *b) {
    return a->is_by_index && b->is_by_index && a->start == b->start &&
           a->lane_stride == b->lane_stride && a->job->lanes == b->job->lanes &&
           a->job->dtype == b->job->dtype && a->job->program.count == b->job->program.count;
}

/* Sets the level of the newest job, whose touches start at `first`, and marks those that it depends
 * on. It can join all of them that have its level. */
static void find_level(const gathering *g, job *newest, int first, bool *depends) {
    for (const touch *own = g->touches + first; own < g->touches + g->touch_count; own++) {
        for (const touch *other = g->touches; other < g->touches + first; other++) {
            if (!conflict(own, other))
                continue;
            int level = other->job->level + !can_join(own, other);
            newest->level = level > newest->level ? level : newest->level;
            depends[other->job - g->jobs] = true;
        }
    }
}

static void join(gathering *g, job *to, job *from) {
    append(to, &from->program);
    to->is_map = false;
    from->program.instruction_count = 0;
    for (touch *t = g->touches; t < g->touches + g->touch_count; t++)
        t->job = t->job == from ? to : t->job;
}

static void place(gathering *g, job *newest, int first_touch) {
    bool joins[MOST_JOBS] = {false};
    find_level(g, newest, first_touch, joins);
    int operands = newest->operand_count;
    for (int i = 0; &g->jobs[i] < newest; i++) {
        joins[i] &= g->jobs[i].level == newest->level;
        operands += joins[i] ? g->jobs[i].operand_count : 0;
    }
    if (operands > MOST_JOINED) {
        newest->level += operands > newest->operand_count;
        return;
    }
    job *whole = NULL;
    for (int i = 0; &g->jobs[i] < newest; i++) {
        if (joins[i] && whole)
            join(g, whole, &g->jobs[i]);
        else if (joins[i])
            whole = &g->jobs[i];
    }
    if (whole) {
        join(g, whole, newest);
        g->job_count--;
    }
}

static void add(lf_gpu *gpu, const lf_launch *launch, const lf_program *program) {
    gathering *g = gpu->gathering ? gpu->gathering : calloc(1, sizeof *g);
    gpu->gathering = g;
    if (!g) {
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
        return;
    }
    if (g->job_count == MOST_JOBS || g->touch_count + OPERANDS > MOST_TOUCHES)
        lf_gather_flush(gpu);
    job *j = &g->jobs[g->job_count++];
    j->program = (lf_program){program->count, j->operands, j->instructions};
    j->dtype = launch->out[0]->dtype;
    j->lanes = launch->lanes;
    j->level = 0;
    j->operand_count = 0;
    j->is_map = launch->kernel == LF_KERNEL_MAP;
    if (j->is_map)
        lf_keep_launch(&j->map, launch);
    append(j, program);
    int first_touch = g->touch_count;
    for (int i = 0; i < j->operand_count; i++)
        if (j->operands[i].data)
            g->touches[g->touch_count++] = touch_of(j, i);
    place(g, j, first_touch);
}

/* Issues a job, with the later ones that can share its launch. */
static void issue_chain(lf_gpu *gpu, job *first, job *end) {
    job *last = first;
    for (job *j = first + 1; j < end; j++) {
        if (j->program.instruction_count == 0 || j->level != first->level ||
            j->dtype != first->dtype || j->lanes != first->lanes)
            continue;
        last->program.next = &j->program;
        last = j;
        j->level = -1;
    }
    bool is_alone = last == first && first->is_map;
    if (is_alone && !lf_is_number_changing(gpu, first->instructions->map.function))
        lf_issue(gpu, &first->map.launch);
    else
        lf_issue(gpu, &(lf_launch){LF_KERNEL_PROGRAM, first->lanes,
                                   &(lf_attrs){.program = &first->program},
                                   .out = {&(lf_array){.dtype = first->dtype}}});
}

void lf_gather_flush(lf_gpu *gpu) {
    gathering *g = gpu->gathering;
    if (!g || g->job_count == 0)
        return;
    job *end = g->jobs + g->job_count;
    bool was_late = lf_gpu_begin_late_work(gpu);
    for (int level = 0, highest = 0; level <= highest; level++) {
        for (job *j = g->jobs; j < end; j++) {
            highest = j->level > highest ? j->level : highest;
            if (j->level == level && j->program.instruction_count > 0)
                issue_chain(gpu, j, end);
        }
    }
    lf_gpu_end_late_work(gpu, was_late);
    g->job_count = 0;
    g->touch_count = 0;
    while (g->held_count > 0)
        lf_gpu_give(gpu, g->held[--g->held_count]);
}

static bool gather_map_or_sum(lf_gpu *gpu, const lf_launch *launch) {
    lf_short_program room;
    if (!lf_as_program(&room, gpu, launch))
        return false;
    add(gpu, launch, &room.program);
    return true;
}

/* cuBLAS adds only to its result, so the addend is first copied there. */
static void gather_addend(lf_gpu *gpu, lf_launch *product) {
    const lf_array *addend = product->in[2], *out = product->out[0];
    lf_attrs copy = {.map = {LF_MAP_COPY}};
    if (addend && addend->data != out->data &&
        gather_map_or_sum(gpu, &(lf_launch){LF_KERNEL_MAP, product->lanes, &copy, {addend}, {out}}))
        product->in[2] = out;
}

void lf_gather(lf_gpu *gpu, const lf_launch *launch) {
    const lf_program *program = launch->kernel == LF_KERNEL_PROGRAM ? launch->attrs->program : NULL;
    if (program && !program->next && !program->numbers) {
        add(gpu, launch, program);
    } else if (!gather_map_or_sum(gpu, launch)) {
        lf_launch rest = *launch;
        if (launch->kernel == LF_KERNEL_MATMUL)
            gather_addend(gpu, &rest);
        lf_gather_flush(gpu);
        lf_issue(gpu, &rest);
    }
}

void lf_gather_release(lf_gpu *gpu, void *memory, size_t bytes) {
    gathering *g = gpu->gathering;
    touch block = {(uintptr_t)memory, (uintptr_t)memory + bytes, .writes = true};
    for (int i = 0; g && i < g->touch_count; i++) {
        if (conflict(&block, &g->touches[i])) {
            g->held[g->held_count++] = memory;
            return;
        }
    }
    lf_gpu_give(gpu, memory);
}

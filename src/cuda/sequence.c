/* The launches of a sequence: what tells them apart, and copies of them that can wait. */
#include "core/backend/scalar.h"
#include "cuda/iteration.h"

#include <stdlib.h>
#include <string.h>

bool lf_is_number_changing(const lf_gpu *gpu, lf_map function) {
    return gpu->iteration &&
           (function == LF_MAP_FILL || function == LF_MAP_AFFINE || function == LF_MAP_ADD ||
            function == LF_MAP_MUL || function == LF_MAP_ADD_PRODUCT || function == LF_MAP_HYPOT ||
            function == LF_MAP_ONE_MINUS_POWER);
}

/* Stale padding could only make a launch seem new. */
#if __has_builtin(__builtin_clear_padding)
#define KEEP(member) (to->member = launch->attrs->member, __builtin_clear_padding(&to->member))
#else
#define KEEP(member) (to->member = launch->attrs->member)
#endif

/* The member that the kernel reads. Every kernel is listed, so that the compiler asks about a new
 * one. */
static void keep_attrs(lf_attrs *to, const lf_launch *launch) {
    memset(to, 0, sizeof *to);
    if (!launch->attrs)
        return;
    /* clang-format off */
    switch (launch->kernel) {
    case LF_KERNEL_MAP:
        KEEP(map);
        break;
    case LF_KERNEL_SUM: case LF_KERNEL_LENGTH:
        KEEP(sum);
        break;
    case LF_KERNEL_ARGMAX: case LF_KERNEL_SORT: case LF_KERNEL_CUMSUM: case LF_KERNEL_GATHER:
    case LF_KERNEL_SCATTER_ADD:
        KEEP(along);
        break;
    case LF_KERNEL_RANDOM:
        KEEP(random);
        break;
    case LF_KERNEL_SOLVE: case LF_KERNEL_ROTARY:
        KEEP(transposes);
        break;
    case LF_KERNEL_CONV: case LF_KERNEL_CONV_INPUT: case LF_KERNEL_CONV_WEIGHT:
    case LF_KERNEL_MAX_POOL: case LF_KERNEL_POOL_PICK: case LF_KERNEL_UNPOOL:
    case LF_KERNEL_AVG_POOL: case LF_KERNEL_AVG_UNPOOL:
        KEEP(window);
        break;
    case LF_KERNEL_SAMPLE: case LF_KERNEL_UNSAMPLE:
        KEEP(sample);
        break;
    case LF_KERNEL_NORM_STATS: case LF_KERNEL_NORM: case LF_KERNEL_NORM_GRAD:
    case LF_KERNEL_NORM_GRAD2:
        KEEP(norm);
        break;
    case LF_KERNEL_PATCH_MOMENTS: case LF_KERNEL_STEM: case LF_KERNEL_STEM_PICK:
    case LF_KERNEL_STEM_WEIGHT:
        KEEP(stem);
        break;
    case LF_KERNEL_ROW_NORM: case LF_KERNEL_ROW_NORM_GRAD: case LF_KERNEL_ROW_NORM_GRAD2:
        KEEP(row_norm);
        break;
    case LF_KERNEL_ATTEND: case LF_KERNEL_ATTEND_GRAD: case LF_KERNEL_ATTEND_GRAD2:
        KEEP(attend);
        break;
    case LF_KERNEL_MAX: case LF_KERNEL_MIN: case LF_KERNEL_MATMUL: case LF_KERNEL_LU:
    case LF_KERNEL_SOFTMAX: case LF_KERNEL_CENTRE: case LF_KERNEL_BALANCE:
    case LF_KERNEL_CROSS_ENTROPY: case LF_KERNEL_PROGRAM: case LF_KERNEL_COUNT:
        break;
    }
    /* clang-format on */
}

/* Null for a kernel that draws nothing. */
static uint64_t *key_in(lf_attrs *attrs, lf_kernel kernel) {
    bool attends = kernel == LF_KERNEL_ATTEND || kernel == LF_KERNEL_ATTEND_GRAD ||
                   kernel == LF_KERNEL_ATTEND_GRAD2;
    return attends                      ? &attrs->attend.draws.key
           : kernel == LF_KERNEL_RANDOM ? &attrs->random.key
                                        : NULL;
}

void lf_keep_launch(lf_kept_launch *kept, const lf_launch *launch) {
    kept->launch = (lf_launch){launch->kernel, launch->lanes, &kept->attrs};
    keep_attrs(&kept->attrs, launch);
    lf_array *next = kept->arrays;
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        kept->launch.in[i] = launch->in[i] ? memcpy(next++, launch->in[i], sizeof *next) : NULL;
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        kept->launch.out[i] = launch->out[i] ? memcpy(next++, launch->out[i], sizeof *next) : NULL;
}

void lf_add_words(lf_words *words, const void *bytes, size_t size) {
    size_t count = (size + sizeof *words->at - 1) / sizeof *words->at;
    if (words->count + count > words->room) {
        size_t room = 2 * (words->count + count);
        uint64_t *grown = realloc(words->at, room * sizeof *grown);
        words->is_incomplete |= !grown;
        words->at = grown ? grown : words->at;
        words->room = grown ? room : words->room;
    }
    if (words->is_incomplete || count == 0)
        return;
    words->at[words->count + count - 1] = 0;
    memcpy(words->at + words->count, bytes, size);
    words->count += count;
}

#define ADD(words, ...)                                                                            \
    lf_add_words(words, (int64_t[]){__VA_ARGS__}, sizeof(int64_t[]){__VA_ARGS__})

static void describe_array(lf_words *description, int place, const lf_array *array) {
    if (!array)
        return;
    ADD(description, place, (intptr_t)array->data, array->dtype, array->rank, array->lane_stride);
    lf_add_words(description, array->shape, (size_t)array->rank * sizeof *array->shape);
    lf_add_words(description, array->stride, (size_t)array->rank * sizeof *array->stride);
}

/* A gathered program numbers its operands as they come, so its last result is the last. */
static int count_operands(const lf_program *program) {
    return program->instructions[program->instruction_count - 1].out + 1;
}

static void describe_program(const lf_gpu *gpu, lf_words *description, const lf_program *program) {
    ADD(description, program->count, program->instruction_count, program->temporary_count,
        program->next != NULL);
    for (int i = 0; i < program->instruction_count; i++) {
        const lf_instruction *own = &program->instructions[i];
        ADD(description, own->map.function, lf_has_wide_factor(&own->map), own->input_count,
            own->out | own->in[0] << 8 | own->in[1] << 16 | (int64_t)own->in[2] << 24);
        if (!lf_is_number_changing(gpu, own->map.function))
            lf_add_words(description, (double[]){own->map.a, own->map.b}, 2 * sizeof(double));
    }
    for (int i = 0; i < count_operands(program); i++) {
        const lf_operand *own = &program->operands[i];
        ADD(description, (intptr_t)own->data, own->lane_stride, own->is_single | own->is_bool << 1,
            own->temporary, own->repeat, own->period, own->terms);
    }
}

void lf_describe_launch(const lf_gpu *gpu, lf_words *description, const lf_launch *launch) {
    lf_attrs attrs;
    keep_attrs(&attrs, launch);
    uint64_t *key = key_in(&attrs, launch->kernel);
    if (key)
        *key = 0;
    ADD(description, launch->kernel, launch->lanes);
    lf_add_words(description, &attrs, sizeof attrs);
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        describe_array(description, i, launch->in[i]);
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        describe_array(description, LF_MAX_INPUTS + i, launch->out[i]);
    ADD(description, -1); /* where a further array would have its place */
    if (launch->kernel == LF_KERNEL_PROGRAM)
        for (const lf_program *each = launch->attrs->program; each; each = each->next)
            describe_program(gpu, description, each);
}

static size_t operand_bytes(const lf_program *program) {
    return (size_t)count_operands(program) * sizeof(lf_operand);
}

static size_t instruction_bytes(const lf_program *program) {
    return (size_t)program->instruction_count * sizeof(lf_instruction);
}

static void keep_programs(lf_delayed *work, size_t count, const lf_program *chain,
                          lf_words *numbers) {
    char *room = (char *)(work->programs + count);
    for (lf_program *kept = work->programs; chain; chain = chain->next, kept++) {
        *kept = *chain;
        kept->next = chain->next ? kept + 1 : NULL;
        kept->operands = memcpy(room, chain->operands, operand_bytes(chain));
        room += operand_bytes(chain);
        kept->instructions = memcpy(room, chain->instructions, instruction_bytes(chain));
        room += instruction_bytes(chain);
        for (int i = 0; i < chain->instruction_count; i++) {
            const lf_map_attrs *map = &chain->instructions[i].map;
            lf_add_words(numbers, (double[]){map->a, map->b}, 2 * sizeof(double));
        }
    }
    work->kept.attrs.program = work->programs;
}

static lf_delayed *new_delayed(const lf_words *numbers, size_t program_bytes) {
    lf_delayed *work = malloc(sizeof *work + program_bytes);
    if (work) {
        work->next = NULL;
        work->first_number = numbers->count;
        work->upload_to = NULL;
    }
    return work;
}

static lf_delayed *unless_incomplete(lf_delayed *work, const lf_words *numbers) {
    if (!numbers->is_incomplete)
        return work;
    free(work);
    return NULL;
}

lf_delayed *lf_delay_launch(lf_words *numbers, const lf_launch *launch) {
    const lf_program *chain = launch->kernel == LF_KERNEL_PROGRAM ? launch->attrs->program : NULL;
    size_t count = 0, bytes = 0;
    for (const lf_program *each = chain; each; each = each->next, count++)
        bytes += sizeof *each + operand_bytes(each) + instruction_bytes(each);
    lf_delayed *work = new_delayed(numbers, bytes);
    if (!work)
        return NULL;
    lf_keep_launch(&work->kept, launch);
    const uint64_t *key = key_in(&work->kept.attrs, launch->kernel);
    if (key)
        lf_add_words(numbers, key, sizeof *key);
    if (chain)
        keep_programs(work, count, chain, numbers);
    return unless_incomplete(work, numbers);
}

lf_delayed *lf_delay_upload(lf_words *numbers, void *device, const void *host, size_t bytes) {
    lf_delayed *work = new_delayed(numbers, 0);
    if (!work)
        return NULL;
    work->upload_to = device;
    work->upload_bytes = bytes;
    lf_add_words(numbers, host, bytes);
    return unless_incomplete(work, numbers);
}

static void point_to_numbers(lf_program *programs, const uint64_t *own) {
    for (lf_program *each = programs; each; each = each->next ? each + 1 : NULL) {
        each->numbers = (const double *)own;
        own = own ? own + (ptrdiff_t)2 * each->instruction_count : NULL;
    }
}

void lf_run_delayed(lf_gpu *gpu, lf_delayed *work, const lf_words *numbers, const uint64_t *table) {
    const uint64_t *own = table ? table + work->first_number : NULL;
    if (work->upload_to && table) {
        lf_gpu_launched(gpu,
                        cudaMemcpyAsync(work->upload_to, own, work->upload_bytes,
                                        cudaMemcpyDeviceToDevice, gpu->stream),
                        "an upload");
    } else if (work->upload_to) {
        lf_gpu_upload(gpu, work->upload_to, numbers->at + work->first_number, work->upload_bytes);
    } else {
        if (work->kept.launch.kernel == LF_KERNEL_PROGRAM)
            point_to_numbers(work->programs, own);
        gpu->key = key_in(&work->kept.attrs, work->kept.launch.kernel) ? own : NULL;
        lf_gpu_dispatch(gpu, &work->kept.launch);
        gpu->key = NULL;
    }
}

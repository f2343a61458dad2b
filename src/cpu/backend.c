/* The CPU back end: chooses an instruction set, and takes each launch to a kernel. */
#include "core/base/pool.h"
#include "cpu/cpu.h"
#include "cpu/reference/kernels.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lf_cpu_kernel *const reference_kernels[LF_KERNEL_COUNT] = {
    [LF_KERNEL_MAP] = lf_reference_map,
    [LF_KERNEL_SUM] = lf_reference_sum,
    [LF_KERNEL_LENGTH] = lf_reference_length,
    [LF_KERNEL_MAX] = lf_reference_extreme,
    [LF_KERNEL_MIN] = lf_reference_extreme,
    [LF_KERNEL_ARGMAX] = lf_reference_argmax,
    [LF_KERNEL_SORT] = lf_reference_sort,
    [LF_KERNEL_CUMSUM] = lf_reference_cumsum,
    [LF_KERNEL_GATHER] = lf_reference_gather,
    [LF_KERNEL_SCATTER_ADD] = lf_reference_scatter_add,
    [LF_KERNEL_RANDOM] = lf_reference_random,
    [LF_KERNEL_MATMUL] = lf_reference_matmul,
    [LF_KERNEL_LU] = lf_reference_lu,
    [LF_KERNEL_SOLVE] = lf_reference_solve,
    [LF_KERNEL_CONV] = lf_reference_conv,
    [LF_KERNEL_CONV_INPUT] = lf_reference_conv_input,
    [LF_KERNEL_CONV_WEIGHT] = lf_reference_conv_weight,
    [LF_KERNEL_MAX_POOL] = lf_reference_max_pool,
    [LF_KERNEL_POOL_PICK] = lf_reference_pool_pick,
    [LF_KERNEL_UNPOOL] = lf_reference_unpool,
    [LF_KERNEL_AVG_POOL] = lf_reference_avg_pool,
    [LF_KERNEL_AVG_UNPOOL] = lf_reference_avg_unpool,
    [LF_KERNEL_SAMPLE] = lf_reference_sample,
    [LF_KERNEL_UNSAMPLE] = lf_reference_sample,
    [LF_KERNEL_NORM_STATS] = lf_reference_norm_stats,
    [LF_KERNEL_NORM] = lf_reference_norm,
    [LF_KERNEL_NORM_GRAD] = lf_reference_norm_grad,
    [LF_KERNEL_NORM_GRAD2] = lf_reference_norm_grad2,
    [LF_KERNEL_PATCH_MOMENTS] = lf_reference_patch_moments,
    [LF_KERNEL_STEM] = lf_reference_stem,
    [LF_KERNEL_STEM_PICK] = lf_reference_stem_pick,
    [LF_KERNEL_STEM_WEIGHT] = lf_reference_stem_weight,
    [LF_KERNEL_SOFTMAX] = lf_reference_softmax,
    [LF_KERNEL_CENTRE] = lf_reference_centre,
    [LF_KERNEL_BALANCE] = lf_reference_balance,
    [LF_KERNEL_CROSS_ENTROPY] = lf_reference_cross_entropy,
    [LF_KERNEL_ROW_NORM] = lf_reference_row_norm,
    [LF_KERNEL_ROW_NORM_GRAD] = lf_reference_row_norm_grad,
    [LF_KERNEL_ROW_NORM_GRAD2] = lf_reference_row_norm_grad2,
    [LF_KERNEL_ROTARY] = lf_reference_rotary,
    [LF_KERNEL_ATTEND] = lf_reference_attend,
    [LF_KERNEL_ATTEND_GRAD] = lf_reference_attend,
    [LF_KERNEL_ATTEND_GRAD2] = lf_reference_attend,
    [LF_KERNEL_PROGRAM] = lf_reference_program,
};

/* The variants of tuned/table.c. */
extern const lf_cpu_kernels lf_baseline_f32_kernels, lf_baseline_f64_kernels, lf_avx2_f32_kernels,
    lf_avx2_f64_kernels, lf_avx512_f32_kernels, lf_avx512_f64_kernels;

/* A CPU that can run one of these can run all that follow it. */
static const lf_instruction_set sets[] = {
#if defined(LF_HAS_AVX)
    {"avx512", &lf_avx512_f32_kernels, &lf_avx512_f64_kernels},
    {"avx2", &lf_avx2_f32_kernels, &lf_avx2_f64_kernels},
#endif
#if defined(__x86_64__)
    {"sse2", &lf_baseline_f32_kernels, &lf_baseline_f64_kernels},
#elif defined(__aarch64__)
    {"neon", &lf_baseline_f32_kernels, &lf_baseline_f64_kernels},
#else
    {"baseline", &lf_baseline_f32_kernels, &lf_baseline_f64_kernels},
#endif
    {"reference", NULL, NULL},
};

static int best_set(void) {
#if defined(LF_HAS_AVX)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 2;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
        return 1;
#endif
    return 0;
}

const lf_instruction_set *lf_cpu_instruction_set(int index) {
    int best = best_set(), count = (int)(sizeof sets / sizeof *sets) - best;
    return index >= 0 && index < count ? &sets[best + index] : NULL;
}

static const lf_instruction_set *choose_set(void) {
    const char *wanted = getenv("LOFT_CPU");
    const lf_instruction_set *set = lf_cpu_instruction_set(0);
    for (int next = 1; set && wanted && *wanted && strcmp(set->name, wanted) != 0; next++)
        set = lf_cpu_instruction_set(next);
    return set;
}

const lf_instruction_set *lf_cpu_chosen_set(void) {
    static const lf_instruction_set *_Atomic chosen;
    const lf_instruction_set *set = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (!set) {
        set = choose_set();
        atomic_store_explicit(&chosen, set, memory_order_relaxed);
    }
    return set;
}

static bool takes_wholes(lf_kernel kernel) {
    return kernel == LF_KERNEL_MAP || kernel == LF_KERNEL_SUM || kernel == LF_KERNEL_MAX ||
           kernel == LF_KERNEL_ARGMAX || kernel == LF_KERNEL_CUMSUM || kernel == LF_KERNEL_GATHER ||
           kernel == LF_KERNEL_SCATTER_ADD || kernel == LF_KERNEL_SORT;
}

/* The float type of the first output decides, or else that of the first input that is there. The
 * float64 variant also has the kernels for int64 and bool, and makes all random draws. */
static lf_cpu_kernel *find_tuned(const lf_instruction_set *set, const lf_launch *launch) {
    const lf_array *typed = launch->out[0];
    if (!typed || !lf_is_float(typed))
        typed = launch->in[0] ? launch->in[0] : launch->in[1];
    bool is_float = typed && lf_is_float(typed);
    if (!set->f32 || !(is_float || takes_wholes(launch->kernel)))
        return NULL;
    bool is_single = is_float && typed->dtype == LOFT_F32 && launch->kernel != LF_KERNEL_RANDOM;
    return (is_single ? set->f32 : set->f64)->run[launch->kernel];
}

static bool loops_over_lanes(lf_kernel kernel) {
    return kernel == LF_KERNEL_MAP || kernel == LF_KERNEL_SUM || kernel == LF_KERNEL_LENGTH ||
           kernel == LF_KERNEL_MATMUL || kernel == LF_KERNEL_ROTARY;
}

static loft_status run_lane(lf_cpu_kernel *tuned, const lf_launch *launch) {
    if (lf_is_group_norm(launch))
        return lf_run_by_image(tuned, reference_kernels[launch->kernel], launch);
    loft_status status = tuned ? tuned(launch) : LF_DECLINED;
    return status == LF_DECLINED ? reference_kernels[launch->kernel](launch) : status;
}

/* Points `arrays` at copies, which can move from lane to lane. Returns the number copied. */
static int copy_arrays(const lf_array **arrays, int count, lf_array *copies) {
    int copied = 0;
    for (int i = 0; i < count; i++) {
        if (!arrays[i])
            continue;
        copies[copied] = *arrays[i];
        arrays[i] = &copies[copied++];
    }
    return copied;
}

static bool is_attention(lf_kernel kernel) {
    return kernel >= LF_KERNEL_ATTEND && kernel <= LF_KERNEL_ATTEND_GRAD2;
}

static loft_status run_lane_by_lane(lf_cpu_kernel *tuned, const lf_launch *launch) {
    lf_launch lane = *launch;
    lane.lanes = 1;
    lf_attrs attrs;
    lf_random_attrs *draws = launch->kernel == LF_KERNEL_RANDOM ? &attrs.random
                             : is_attention(launch->kernel)     ? &attrs.attend.draws
                                                                : NULL;
    if (draws) {
        attrs = *launch->attrs;
        lane.attrs = &attrs;
    }
    lf_array arrays[LF_MAX_INPUTS + LF_MAX_OUTPUTS];
    int count = copy_arrays(lane.in, LF_MAX_INPUTS, arrays);
    count += copy_arrays(lane.out, LF_MAX_OUTPUTS, arrays + count);
    for (int done = 1;; done++) {
        loft_status status = run_lane(tuned, &lane);
        if (status != LOFT_OK || done == launch->lanes)
            return status;
        for (lf_array *array = arrays; array < arrays + count; array++)
            if (array->data)
                array->data =
                    (char *)array->data + array->lane_stride * lf_dtype_size(array->dtype);
        if (draws && draws->per_lane)
            draws->stream++;
    }
}

loft_status lf_cpu_run_with(const lf_instruction_set *set, const lf_launch *launch) {
    lf_cpu_kernel *tuned = find_tuned(set, launch);
    if (launch->lanes == 1 || launch->kernel == LF_KERNEL_PROGRAM)
        return run_lane(tuned, launch);
    if (!tuned || !loops_over_lanes(launch->kernel))
        return run_lane_by_lane(tuned, launch);
    loft_status status = tuned(launch);
    return status == LF_DECLINED ? run_lane_by_lane(NULL, launch) : status;
}

static loft_status run(lf_backend *self, const lf_launch *launch) {
    (void)self;
    const lf_instruction_set *set = lf_cpu_chosen_set();
    return set ? lf_cpu_run_with(set, launch) : LOFT_ERROR_ARGUMENT;
}

static const char *explain(void) {
    static _Thread_local char text[128];
    snprintf(text, sizeof text,
             "LOFT_CPU is \"%.40s\", which is not an instruction set of this CPU",
             getenv("LOFT_CPU"));
    return text;
}

static void *allocate(lf_backend *self, size_t bytes) {
    (void)self;
    return lf_pool_take(bytes);
}

static void release(lf_backend *self, void *memory, size_t bytes) {
    (void)self;
    lf_pool_give(memory, bytes);
}

static loft_status copy_bytes(lf_backend *self, void *to, const void *from, size_t bytes) {
    (void)self;
    if (bytes)
        memcpy(to, from, bytes);
    return LOFT_OK;
}

lf_backend lf_cpu_backend = {"cpu", 0, explain, allocate, release, copy_bytes, copy_bytes, run};

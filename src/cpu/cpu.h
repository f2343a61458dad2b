/* The CPU back end's kernels. core/backend/backend.h specifies what each computes.
 *
 * A reference kernel is plain C for every case. A tuned kernel can decline a launch, which then
 * goes to the reference. Both see one lane at a time, except the tuned MAP, SUM, LENGTH, MATMUL
 * and ROTARY, which take or decline all lanes at once, and both kernels of PROGRAM. */
#ifndef LF_CPU_H
#define LF_CPU_H

#include "core/backend/rows.h"

/* Returned by a tuned kernel that has left its inputs as they were. */
#define LF_DECLINED LOFT_ERROR_ARGUMENT

typedef loft_status lf_cpu_kernel(const lf_launch *launch);

/* One instruction set's kernels for one float type, by lf_kernel; null where there is none. */
typedef struct lf_cpu_kernels {
    lf_cpu_kernel *run[LF_KERNEL_COUNT];
} lf_cpu_kernels;

typedef struct lf_instruction_set {
    const char *name;
    const lf_cpu_kernels *f32, *f64; /* null in the set named "reference" */
} lf_instruction_set;

/* The sets that this CPU can run, best first and "reference" last; null past the end. */
const lf_instruction_set *lf_cpu_instruction_set(int index);

/* Runs all lanes of a launch with one set's kernels. */
loft_status lf_cpu_run_with(const lf_instruction_set *set, const lf_launch *launch);

/* The set in use: the one that LOFT_CPU names, or else the best. Null if LOFT_CPU names one that
 * this CPU cannot run; the back end's `run` then returns LOFT_ERROR_ARGUMENT. */
const lf_instruction_set *lf_cpu_chosen_set(void);

/* The norms' kernels see a group norm one image at a time. `tuned` can be null. */
bool lf_is_group_norm(const lf_launch *launch);
loft_status lf_run_by_image(lf_cpu_kernel *tuned, lf_cpu_kernel *reference,
                            const lf_launch *launch);

/* How many channels share their statistics. */
static inline int64_t lf_group_size(const lf_launch *launch, int64_t channels) {
    return launch->attrs->norm.groups ? channels / launch->attrs->norm.groups : 1;
}

/* The offset of a matrix of an array [..., rows, columns], counted in logical order. */
static inline int64_t lf_matrix_offset(const lf_array *array, int64_t matrix) {
    int64_t offset = 0;
    for (int axis = array->rank - 3; axis >= 0 && matrix > 0; axis--) {
        offset += matrix % array->shape[axis] * array->stride[axis];
        matrix /= array->shape[axis];
    }
    return offset;
}

static inline bool lf_is_float(const lf_array *array) {
    return lf_dtypes[array->dtype].dtype_class == LF_FLOAT_CLASS;
}

#endif

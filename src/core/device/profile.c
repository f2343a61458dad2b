/* Calls, time, arithmetic and memory traffic for each op. */
#include "core/device/profile.h"

#include "core/backend/program.h"
#include "core/base/error.h"
#include "core/base/locks.h"
#include "core/base/switches.h"

#include "loft/debug.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct row {
    const char *op;
    int64_t calls;
    double seconds, flops, bytes;
} row;

enum {
    MOST_OPS = 128
};

static row rows[MOST_OPS];
static int row_count;

double lf_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double count_of(const lf_array *array) {
    return (double)lf_array_count(array);
}

/* Of products alone, by the direct method. */
static double flops_of(const lf_launch *launch) {
    const lf_array *const *in = launch->in, *out = launch->out[0];
    if (!out || count_of(out) == 0)
        return 0;
    if (launch->kernel == LF_KERNEL_MATMUL)
        return 2 * count_of(out) * (double)in[0]->shape[in[0]->rank - 1];
    if (launch->kernel == LF_KERNEL_CONV)
        return 2 * count_of(out) * count_of(in[1]) / (double)out->shape[1];
    if (launch->kernel == LF_KERNEL_CONV_INPUT)
        return 2 * count_of(in[0]) * count_of(in[1]) / fmax(1, (double)in[0]->shape[1]);
    if (launch->kernel == LF_KERNEL_CONV_WEIGHT)
        return 2 * count_of(in[1]) * count_of(out) / (double)out->shape[0];
    return 0;
}

static double bytes_of(const lf_array *const *arrays, int count) {
    double bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += arrays[i] ? count_of(arrays[i]) * (double)lf_dtype_size(arrays[i]->dtype) : 0;
    return bytes;
}

void lf_profile(const char *op, const lf_launch *launch, double seconds) {
    double bytes = bytes_of(launch->in, LF_MAX_INPUTS) + bytes_of(launch->out, LF_MAX_OUTPUTS);
    if (launch->kernel == LF_KERNEL_PROGRAM)
        bytes = (double)launch->attrs->program->bytes;
    lf_lock(LF_LOCK_PROFILE);
    row *found = rows;
    while (found < rows + row_count && strcmp(found->op, op) != 0)
        found++;
    if (found == rows + row_count && row_count < MOST_OPS)
        rows[row_count++] = (row){.op = op};
    if (found < rows + row_count) {
        found->calls++;
        found->seconds += seconds;
        found->flops += launch->lanes * flops_of(launch);
        found->bytes += launch->lanes * bytes;
    }
    lf_unlock(LF_LOCK_PROFILE);
}

static int longer_first(const void *x, const void *y) {
    double a = ((const row *)x)->seconds, b = ((const row *)y)->seconds;
    return (a < b) - (a > b);
}

loft_status loft_profile_print(FILE *stream) {
    LF_ENTER();
    if (!lf_check_stream(stream))
        return lf_status();
    lf_lock(LF_LOCK_PROFILE);
    qsort(rows, (size_t)row_count, sizeof *rows, longer_first);
    double total = 0;
    for (int i = 0; i < row_count; i++)
        total += rows[i].seconds;
    fprintf(stream, "%-14s %10s %11s %6s %8s %11s %7s\n", "op", "calls", "ms", "share", "GFLOP/s",
            "MB", "GB/s");
    for (const row *r = rows; r < rows + row_count; r++)
        fprintf(stream, "%-14s %10" PRId64 " %11.3f %5.1f%% %8.1f %11.1f %7.1f\n", r->op, r->calls,
                1e3 * r->seconds, 100 * r->seconds / total, 1e-9 * r->flops / r->seconds,
                1e-6 * r->bytes, 1e-9 * r->bytes / r->seconds);
    row_count = 0;
    lf_unlock(LF_LOCK_PROFILE);
    return lf_finish_stream(stream);
}

__attribute__((destructor)) static void print_profile_at_exit(void) {
    if (lf_is_on(LOFT_SWITCH_PROFILE))
        loft_profile_print(stderr);
}

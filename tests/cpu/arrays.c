#include "cpu/arrays.h"

#include "core/backend/philox.h"
#include "core/device/device.h"
#include "cpu/reference/elements.h"
#include "support/expect.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

typedef struct owned_array {
    lf_array array;
    void *memory;
    struct owned_array *next;
} owned_array;

static owned_array *owned;
static int case_seed;
static uint64_t draws;

void start_case(int seed) {
    while (owned) {
        owned_array *next = owned->next;
        free(owned->memory);
        free(owned);
        owned = next;
    }
    case_seed = seed;
    draws = 0;
}

static uint64_t draw_bits(void) {
    return lf_philox((uint64_t)case_seed, 0, draws++).low;
}

int64_t draw_whole(int64_t low, int64_t high) {
    return low + (int64_t)(draw_bits() % (uint64_t)(high - low + 1));
}

double draw_real(void) {
    return 2 * lf_uniform_f64(draw_bits()) - 1;
}

/* Check's assertions cost a system call even when they hold, so loops test first. */
static void *allocate(size_t bytes) {
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory)
        ck_abort_msg("no memory for %zu bytes", bytes);
    return memory;
}

/* The number of elements from the first to the last, gaps included. */
static int64_t span_of(const lf_array *array, int lanes) {
    int64_t span = 1 + (lanes - 1) * array->lane_stride;
    for (int axis = 0; axis < array->rank; axis++)
        span += (array->shape[axis] - 1) * array->stride[axis];
    return lf_array_count(array) > 0 ? span : 0;
}

static size_t bytes_of(const lf_array *array, int lanes) {
    return (size_t)(span_of(array, lanes) * lf_dtype_size(array->dtype));
}

static lf_array *with_memory(lf_array array, int lanes) {
    array.data = allocate(bytes_of(&array, lanes));
    for (int64_t i = 0, span = span_of(&array, lanes); i < span; i++)
        if (lf_is_float(&array))
            lf_set(&array, i, draw_real());
        else
            lf_set_whole(&array, i, array.dtype == LOFT_I64 ? draw_whole(-9, 9) : draw_whole(0, 1));
    owned_array *entry = allocate(sizeof *entry);
    *entry = (owned_array){array, array.data, owned};
    owned = entry;
    return &entry->array;
}

static lf_array lay_out(loft_dtype dtype, int lanes, int rank, const int64_t *shape,
                        const int *order, bool gaps) {
    lf_array array = {.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        stride += gaps && draw_whole(0, 3) == 0;
        array.shape[axis] = shape[axis];
        array.stride[axis] = stride;
        stride *= shape[axis];
    }
    array.lane_stride = lanes > 1 ? stride + (gaps ? draw_whole(0, 1) : 0) : 0;
    return array;
}

lf_array *new_array(loft_dtype dtype, int lanes, int rank, const int64_t *shape, const int *order) {
    return with_memory(lay_out(dtype, lanes, rank, shape, order, false), lanes);
}

lf_array *new_image(loft_dtype dtype, int lanes, int64_t N, int64_t C, int64_t H, int64_t W) {
    return new_array(dtype, lanes, 4, (int64_t[]){N, C, H, W}, (int[]){0, 2, 3, 1});
}

lf_array *new_scattered(loft_dtype dtype, int lanes, int rank, const int64_t *shape) {
    int order[LOFT_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int other = (int)draw_whole(0, i);
        order[i] = order[other];
        order[other] = i;
    }
    return with_memory(lay_out(dtype, lanes, rank, shape, order, draw_whole(0, 1)), lanes);
}

lf_array *new_filled(loft_dtype dtype, int rank, const int64_t *shape, const double *values) {
    lf_array *array = new_array(dtype, 1, rank, shape, NULL);
    for (int64_t i = 0; i < lf_array_count(array); i++)
        lf_set(array, i, values[i]);
    return array;
}

static int64_t offset_of(const lf_array *array, int64_t index) {
    int64_t offset = 0;
    for (int axis = array->rank - 1; axis >= 0; index /= array->shape[axis--])
        offset += index % array->shape[axis] * array->stride[axis];
    return offset + index * array->lane_stride;
}

double element(const lf_array *array, int64_t index) {
    return lf_get(array, offset_of(array, index));
}

void set_element(const lf_array *array, int64_t index, double value) {
    lf_set(array, offset_of(array, index), value);
}

void sprinkle_non_finite(const lf_array *array, int one_in) {
    const double values[] = {NAN, INFINITY, -INFINITY};
    for (int64_t i = 0; i < lf_array_count(array); i++)
        if (draw_whole(1, one_in) == 1)
            set_element(array, i, values[draw_whole(0, 2)]);
}

const lf_instruction_set *reference_set(void) {
    int last = 0;
    while (lf_cpu_instruction_set(last + 1))
        last++;
    return lf_cpu_instruction_set(last);
}

void run_with(const lf_instruction_set *set, const lf_launch *launch) {
    loft_status status = lf_cpu_run_with(set, launch);
    if (status != LOFT_OK)
        ck_abort_msg("seed %d, %s: kernel %d returned %d", case_seed, set->name, launch->kernel,
                     status);
}

/* Copies of a launch's outputs, gaps included. */
typedef struct snapshot {
    lf_array out[LF_MAX_OUTPUTS];
    size_t bytes[LF_MAX_OUTPUTS];
} snapshot;

static snapshot take_snapshot(const lf_launch *launch) {
    snapshot taken = {0};
    for (int i = 0; i < LF_MAX_OUTPUTS; i++) {
        if (!launch->out[i])
            continue;
        taken.out[i] = *launch->out[i];
        taken.bytes[i] = bytes_of(launch->out[i], launch->lanes);
        taken.out[i].data = memcpy(allocate(taken.bytes[i]), launch->out[i]->data, taken.bytes[i]);
    }
    return taken;
}

static void restore(const lf_launch *launch, const snapshot *taken) {
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        if (taken->bytes[i])
            memcpy(launch->out[i]->data, taken->out[i].data, taken->bytes[i]);
}

static void drop(snapshot *taken) {
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        free(taken->out[i].data);
}

static bool agree(const lf_array *got, const lf_array *expected, int64_t at, double epsilons) {
    if (!lf_is_float(got))
        return lf_get_whole(got, at) == lf_get_whole(expected, at);
    double x = lf_get(got, at), y = lf_get(expected, at);
    if (!isfinite(x) || !isfinite(y))
        return x == y || (isnan(x) && isnan(y));
    double epsilon = got->dtype == LOFT_F32 ? FLT_EPSILON : DBL_EPSILON;
    return fabs(x - y) <= epsilons * epsilon * (1 + fabs(y));
}

static void compare(const char *set, const lf_launch *launch, const snapshot *expected,
                    double epsilons) {
    for (int i = 0; i < LF_MAX_OUTPUTS; i++) {
        const lf_array *got = launch->out[i];
        for (int64_t at = 0, span = got ? span_of(got, launch->lanes) : 0; at < span; at++)
            if (!agree(got, &expected->out[i], at, epsilons))
                ck_abort_msg("seed %d, %s, kernel %d, type %d: output %d has %.17g at offset %lld, "
                             "not %.17g",
                             case_seed, set, launch->kernel, got->dtype, i, lf_get(got, at),
                             (long long)at, lf_get(&expected->out[i], at));
    }
}

static void require(lf_backend *gpu, loft_status status) {
    if (status != LOFT_OK)
        ck_abort_msg("seed %d: %s", case_seed, gpu->explain());
}

lf_array send_to_gpu(const lf_array *array, int lanes, int shift) {
    lf_backend *gpu = lf_backend_of(tested_device().id);
    size_t bytes = bytes_of(array, lanes), before = (size_t)(shift * lf_dtype_size(array->dtype));
    lf_array copy = *array;
    copy.data = (char *)gpu->allocate(gpu, before + bytes) + before;
    require(gpu, gpu->upload(gpu, copy.data, array->data, bytes));
    return copy;
}

void bring_back(const lf_array *copy, const lf_array *original, int lanes, int shift) {
    lf_backend *gpu = lf_backend_of(tested_device().id);
    size_t bytes = bytes_of(copy, lanes), before = (size_t)(shift * lf_dtype_size(copy->dtype));
    if (original && bytes > 0)
        require(gpu, gpu->download(gpu, original->data, copy->data, bytes));
    gpu->release(gpu, (char *)copy->data - before, before + bytes);
}

/* An array that is both an input and an output is copied once. */
void run_on_gpu(const lf_launch *launch, int shift) {
    enum {
        ARRAYS = LF_MAX_OUTPUTS + LF_MAX_INPUTS
    };
    lf_backend *gpu = lf_backend_of(tested_device().id);
    lf_launch moved = *launch;
    const lf_array *host[ARRAYS];
    lf_array copies[ARRAYS] = {0};
    for (int i = 0; i < ARRAYS; i++) {
        const lf_array **place = i < LF_MAX_OUTPUTS ? &moved.out[i] : &moved.in[i - LF_MAX_OUTPUTS];
        int first = 0;
        for (host[i] = *place; host[first] != host[i];)
            first++;
        *place = host[i] ? &copies[first] : NULL;
        if (host[i] && first == i)
            copies[i] = send_to_gpu(host[i], launch->lanes, shift);
    }
    require(gpu, gpu->run(gpu, &moved));
    for (int i = 0; i < ARRAYS; i++)
        if (copies[i].data)
            bring_back(&copies[i], i < LF_MAX_OUTPUTS ? host[i] : NULL, launch->lanes, shift);
}

void check_against_reference(const lf_launch *launch, double epsilons) {
    snapshot before = take_snapshot(launch);
    run_with(reference_set(), launch);
    snapshot expected = take_snapshot(launch);
    int gpu = tested_device().id;
    if (gpu) {
        restore(launch, &before);
        run_on_gpu(launch, 0);
        compare("cuda", launch, &expected, epsilons);
    }
    for (int i = 0; !gpu && lf_cpu_instruction_set(i) != reference_set(); i++) {
        restore(launch, &before);
        run_with(lf_cpu_instruction_set(i), launch);
        compare(lf_cpu_instruction_set(i)->name, launch, &expected, epsilons);
    }
    restore(launch, &expected);
    drop(&before);
    drop(&expected);
}

static void rerun_on_threads(const lf_instruction_set *set, const lf_launch *launch,
                             const snapshot *before, int threads) {
    ck_assert_int_eq(loft_set_threads(threads), LOFT_OK);
    restore(launch, before);
    run_with(set, launch);
}

static bool has_same_bits(const lf_launch *launch, const snapshot *taken) {
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        if (taken->bytes[i] &&
            memcmp(launch->out[i]->data, taken->out[i].data, taken->bytes[i]) != 0)
            return false;
    return true;
}

void check_thread_independence(const lf_launch *launch) {
    snapshot before = take_snapshot(launch);
    for (int i = 0; !tested_device().id && lf_cpu_instruction_set(i) != reference_set(); i++) {
        const lf_instruction_set *set = lf_cpu_instruction_set(i);
        rerun_on_threads(set, launch, &before, 1);
        snapshot alone = take_snapshot(launch);
        for (int threads = 2; threads <= 7; threads += 5) {
            rerun_on_threads(set, launch, &before, threads);
            ck_assert_msg(has_same_bits(launch, &alone),
                          "seed %d, %s: kernel %d gives other bits on %d threads", case_seed,
                          set->name, launch->kernel, threads);
        }
        drop(&alone);
    }
    ck_assert_int_eq(loft_set_threads(0), LOFT_OK);
    drop(&before);
}

void check_placement_independence(const lf_launch *launch) {
    snapshot before = take_snapshot(launch);
    run_on_gpu(launch, 0);
    snapshot aligned = take_snapshot(launch);
    restore(launch, &before);
    setenv("LOFT_SIM_ORDER", "descending", 1);
    run_on_gpu(launch, 1);
    unsetenv("LOFT_SIM_ORDER");
    compare("not aligned", launch, &aligned, 0);
    restore(launch, &before);
    drop(&aligned);
    drop(&before);
}

lf_array *sometimes(lf_array *array) {
    return draw_whole(0, 2) ? array : NULL;
}

lf_array *like(const lf_array *array) {
    const int64_t *shape = array->shape;
    return array->rank == 4 ? new_image(array->dtype, 1, shape[0], shape[1], shape[2], shape[3])
                            : new_array(array->dtype, 1, array->rank, shape, NULL);
}

void check_both(const lf_launch *launch, bool is_large) {
    check_against_reference(launch, is_large ? 4000 : 400);
    if (is_large)
        check_thread_independence(launch);
}

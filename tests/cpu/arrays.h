/* Seeded arrays for the kernels' tests, and comparisons of tuned kernels with the references. */
#ifndef TESTS_CPU_ARRAYS_H
#define TESTS_CPU_ARRAYS_H

#include "cpu/cpu.h"

/* Frees all arrays and restarts the draws. Failures name the seed. */
void start_case(int seed);

/* Uniform on [low, high], and on [-1, 1). */
int64_t draw_whole(int64_t low, int64_t high);
double draw_real(void);

/* Arrays live until the next start_case. Floats are drawn from [-1, 1), int64 from [-9, 9].
 * With `lanes` of 1 the lane stride is 0. Each has just the memory it needs, so that
 * AddressSanitizer sees any overrun. `order` lists the axes from the outermost in memory; null is
 * the logical order. */
lf_array *new_array(loft_dtype dtype, int lanes, int rank, const int64_t *shape, const int *order);
lf_array *new_image(loft_dtype dtype, int lanes, int64_t N, int64_t C, int64_t H, int64_t W);
/* In a drawn order, sometimes with gaps. */
lf_array *new_scattered(loft_dtype dtype, int lanes, int rank, const int64_t *shape);
/* One lane of the same shape and type: an image if it has four axes. */
lf_array *like(const lf_array *array);
/* The array, or one time in three null. */
lf_array *sometimes(lf_array *array);
/* One lane in logical order, holding `values`. */
lf_array *new_filled(loft_dtype dtype, int rank, const int64_t *shape, const double *values);

/* Element `index` in logical order, lane after lane. */
double element(const lf_array *array, int64_t index);
void set_element(const lf_array *array, int64_t index, double value);

/* Replaces about one element in `one_in` by NaN or an infinity. */
void sprinkle_non_finite(const lf_array *array, int one_in);

const lf_instruction_set *reference_set(void);

/* Runs a launch that must succeed. */
void run_with(const lf_instruction_set *set, const lf_launch *launch);

/* A copy on the tested GPU, which starts `shift` elements into its block. `bring_back` frees it,
 * after it has overwritten the original if that is not null. */
lf_array send_to_gpu(const lf_array *array, int lanes, int shift);
void bring_back(const lf_array *copy, const lf_array *original, int lanes, int shift);

/* The same launch, on copies with that shift. */
void run_on_gpu(const lf_launch *launch, int shift);

/* Every set, or else the tested device if that is a GPU, must write what the reference writes, and
 * nothing between the outputs' elements. Floats can differ by `epsilons` times the type's epsilon
 * times (1 + |expected|). Each set starts from the same contents of the outputs, so they can be
 * inputs too. Leaves the reference's result. */
void check_against_reference(const lf_launch *launch, double epsilons);

/* Every tuned set must give the same bits on 1, 2 and 7 threads. */
void check_thread_independence(const lf_launch *launch);

/* The tested GPU must give the very same numbers on arrays that are not aligned, and with the
 * stand-in's threads in the other order. Leaves the outputs as they were. */
void check_placement_independence(const lf_launch *launch);

/* check_against_reference for kernels with long sums, and for a large launch on threads too. */
void check_both(const lf_launch *launch, bool is_large);

#endif

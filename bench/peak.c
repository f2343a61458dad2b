#include "bench.h"
#include "common/clock.h"

#include <math.h>

enum {
    CHAINS = 12, /* enough to cover the latency of two units */
    ROUNDS = 1 << 23
};

static volatile float one = 1, sink;

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx512f"))) static int run_avx512(void) {
    __m512 factor = _mm512_set1_ps(one), sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = _mm512_set1_ps(one);
    for (int round = 0; round < ROUNDS; round++) {
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] =
                    _mm512_fmadd_ps(factor, factor, sums[i]);
    }
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i][0];
    return 16;
}

__attribute__((target("avx2,fma"))) static int run_avx2(void) {
    __m256 factor = _mm256_set1_ps(one), sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = _mm256_set1_ps(one);
    for (int round = 0; round < ROUNDS; round++) {
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] =
                    _mm256_fmadd_ps(factor, factor, sums[i]);
    }
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i][0];
    return 8;
}
#endif

/* Returns the floats in a vector; 0 if there is no loop for this CPU. */
static int run_widest(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        return run_avx512();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return run_avx2();
#endif
    sink = one;
    return 0;
}

double measure_peak(void) {
    double best = 0;
    for (int attempt = 0; attempt < 10; attempt++) {
        double started = seconds_now(), flops = 2.0 * run_widest() * CHAINS * ROUNDS;
        best = fmax(best, flops / (seconds_now() - started) / 1e9);
    }
    return best;
}

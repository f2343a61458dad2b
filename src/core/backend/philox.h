/* Counter-based random numbers: every back end computes element i of a draw from (key, stream, i)
 * alone. The generator is Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). */
#ifndef LF_PHILOX_H
#define LF_PHILOX_H

#include "core/backend/scalar.h"

#include <stdint.h>

typedef struct lf_random_bits {
    uint64_t low, high;
} lf_random_bits;

LF_ANYWHERE lf_random_bits lf_philox(uint64_t key, uint64_t stream, uint64_t index) {
    uint32_t c0 = (uint32_t)index, c1 = (uint32_t)(index >> 32);
    uint32_t c2 = (uint32_t)stream, c3 = (uint32_t)(stream >> 32);
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xD2511F53) * c0, second = UINT64_C(0xCD9E8D57) * c2;
        c0 = (uint32_t)(second >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)second;
        c2 = (uint32_t)(first >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)first;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    lf_random_bits bits = {c0 | (uint64_t)c1 << 32, c2 | (uint64_t)c3 << 32};
    return bits;
}

/* Uniform on [0, 1). The float is the double truncated, so that it never rounds up to 1. */
LF_ANYWHERE double lf_uniform_f64(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

LF_ANYWHERE float lf_uniform_f32(uint64_t bits) {
    return (float)(bits >> 40) * 0x1p-24F;
}

/* Standard normal, by Box and Muller's method. A float draw is this value rounded. */
LF_ANYWHERE double lf_normal(lf_random_bits bits) {
    const double full_turn = 6.283185307179586;
    return sqrt(-2 * log(1 - lf_uniform_f64(bits.low))) *
           cos(full_turn * lf_uniform_f64(bits.high));
}

/* Element `index` of a uniform draw is lf_uniform_*(lf_philox(key, stream, index).low), and of a
 * normal draw lf_normal(lf_philox(key, stream, index)). */

#endif

/* Both GELUs in float32, by the formulas of lf_gelu and lf_tanh_gelu. Most cards are slow at the
 * functions of a double. So only their arguments are doubles, whose rounding they would magnify. */
#ifndef LF_CUDA_GELU_CUH
#define LF_CUDA_GELU_CUH

#include "core/backend/scalar.h"

/* exp(x), for an x that is finite. */
__device__ inline float narrow_exp(double x) {
    float high = (float)x, rough = expf(high);
    return fmaf(rough, (float)(x - high), rough);
}

/* A NaN stays. */
__device__ inline float at_most(float x, float most) {
    return x > most ? most : x;
}

/* Each derivative is found at -t, where t = |x|. Beyond the limit the density has underflowed. */
__device__ inline float gelu(float x, int order) {
    if (order > 2)
        return (float)lf_gelu(x, order);
    float t = at_most(fabsf(x), 15);
    double root = t * M_SQRT1_2;
    float density = narrow_exp(-root * root) * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    if (order == 2)
        return fmaf(-t, t, 2) * density;
    float high = (float)root, lost = (float)(root - high) * (float)M_SQRT2;
    float tail = fmaf(-lost, density, erfcf(high) / 2);
    if (order == 0)
        return fmaf(-t, tail, x < 0 ? 0 : x);
    float below = fmaf(-t, density, tail);
    return x < 0 ? below : 1 - below;
}

/* major and minor are sigmoid(z) and sigmoid(-z), at t. */
__device__ inline float tanh_gelu(float x, int order) {
    float t = at_most(fabsf(x), 11);
    double cubic = LF_TANH_GELU_CUBIC * t * t;
    float small = narrow_exp(-t * (LF_TANH_GELU_LINEAR + cubic));
    float major = 1 / (1 + small), minor = small * major;
    if (order == 0)
        return fmaf(-t, minor, x < 0 ? 0 : x);
    float rise = (float)fma(3.0, cubic, LF_TANH_GELU_LINEAR);
    if (order == 1) {
        float rest = fmaf(-t * major, rise, 1);
        return x < 0 ? minor * rest : fmaf(-minor, rest, 1);
    }
    float lean = t * fmaf(-small, major, major);
    return major * minor * fmaf(-lean * rise, rise, fmaf(6, (float)cubic, 2 * rise));
}

__device__ inline double gelu(double x, int order) {
    return lf_gelu(x, order);
}

__device__ inline double tanh_gelu(double x, int order) {
    return lf_tanh_gelu(x, order);
}

#endif

#include "cpu/tuned/exp.h"

#include <math.h>

/* Writes the softmax of a row to p, and returns the logarithm of its denominator. */
static real softmax_row(real *p, const real *logits, int64_t C, real top) {
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        store_some(p + c, vec_exp(load_some(logits + c, count) - top), count);
    }
    double total = 0;
    for (int64_t c = 0; c < C; c++)
        total += p[c];
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        store_some(p + c, load_some(p + c, count) / (real)total, count);
    }
    return (real)log(total);
}

loft_status TUNED(cross_entropy)(const lf_launch *launch) {
    int64_t N = launch->in[0]->shape[0], C = launch->in[0]->shape[1];
    const int64_t *labels = launch->in[1]->data;
    real *loss = launch->out[0]->data, *p = launch->out[1]->data, *miss = launch->out[2]->data;
    for (int64_t n = 0; n < N; n++)
        if (labels[n] < 0 || labels[n] >= C)
            return LF_DECLINED;
    for (int64_t n = 0; n < N; n++, p += C, miss += C) {
        const real *logits = (const real *)launch->in[0]->data + n * C;
        real top = logits[0];
        for (int64_t c = 1; c < C; c++)
            top = logits[c] > top ? logits[c] : top;
        loss[n] = softmax_row(p, logits, C, top) - (logits[labels[n]] - top);
        memcpy(miss, p, (size_t)C * sizeof *p);
        miss[labels[n]] -= 1;
    }
    return LOFT_OK;
}

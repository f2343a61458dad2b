/* Attention works on one strip of the queries at a time, of all heads and lanes. A strip's scores
 * are whole rows, so their softmax is the ordinary one. cuBLAS makes the products, and one kernel
 * all that lies between them. core/backend/backend.h has the formulas and their letters. */
#ifndef LF_CUDA_ATTENTION_H
#define LF_CUDA_ATTENTION_H

#include "core/backend/rows.h"
#include "cuda/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The matrices of scores. The result has the first, and its gradient the first two. */
enum {
    LF_SCORES_P, /* s Q K', which becomes P * W */
    LF_SCORES_A, /* G V', which becomes R */
    LF_SCORES_C, /* s dQ K' + s Q dK', which becomes P * C * W */
    LF_SCORES_B, /* G dV', which becomes dR */
    LF_SCORE_MATRICES
};

typedef struct lf_strip {
    const lf_launch *launch;
    lf_attend_sizes n;
    int64_t first, rows; /* of the queries */
    int64_t keys;        /* how many the last of them can see */
    /* Each is [lanes groups, sharers rows, keys], so heads that share their keys are one matrix. */
    lf_array scores[LF_SCORE_MATRICES];
} lf_strip;

/* The strip's part of an array [..., H, L or 1, columns]. */
lf_array lf_strip_of(const lf_strip *strip, const lf_array *array);

/* The strip's scores as [..., H, rows, keys], in lanes. */
lf_array lf_scores_by_head(const lf_strip *strip, int which);

/* attention_rows.cu. Changes the scores that the derivative of this order has, as said above. */
void lf_weigh_scores(lf_gpu *gpu, const lf_strip *strip, int order);

#ifdef __cplusplus
}
#endif

#endif

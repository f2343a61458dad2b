/* The scans over an image that the fused norm and its two derivatives are made of.
 *
 * A scan goes strip by strip: a row of pooling windows, or some pixels if there is no pool. Within
 * a strip, which stays in the L1 cache, it takes one vector of channels at a time, so that their
 * coefficients and sums are registers. MEAN is the rounded mean, and the constant terms make up for
 * its remainder. */
#ifndef LF_TUNED_NORM_SCAN_H
#define LF_TUNED_NORM_SCAN_H

#include "cpu/tuned/streams.h"

enum {
    STRIP_PIXELS = 48
};

/* With d = x - MEAN, and g = unpool(gy), the scans are: */
typedef enum scan_kind {
    MEASURE,   /* the sums of x - MEAN and its square, where MEAN is any pixel */
    NORMALISE, /* y = pool(OF_D d + PLUS + residual) */
    CORRELATE, /* the sums of g and g d, and with u those of u, u d and u g */
    COMBINE    /* image = OF_G g + OF_U u + OF_D d + PLUS + addend
                  y = pick(PICK_U u + PICK_D d + PICK_PLUS) */
} scan_kind;

enum {
    MEAN,
    OF_D,
    PLUS,
    OF_G,
    OF_U,
    PICK_U,
    PICK_D,
    PICK_PLUS,
    COEFFICIENTS
};
enum {
    SUM_G,
    SUM_GD,
    SUM_U,
    SUM_UD,
    SUM_UG,
    SUMS
};

typedef struct scan {
    scan_kind kind;
    int64_t M, C, H, W, R, S, P, Q;
    int64_t strips, parts, padded_c;
    int64_t fold;  /* pixels that a scan takes as one, so that few channels still fill vectors */
    int64_t ahead; /* from a strip to the next */
    bool relu, averages;
    const real *x, *gy, *u, *addend; /* the residual is an addend too */
    real *image, *y;
    uint8_t *winners;
    real *coefficients; /* [COEFFICIENTS][padded_c] */
    double *sums;       /* [parts][SUMS][padded_c]; the first part ends with the total */
    size_t bytes;
} scan;

void TUNED(run_scan)(const scan *w, scan_kind kind);

#endif

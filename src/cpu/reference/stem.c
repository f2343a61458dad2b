/* A stem's kernels, one pixel of the convolution at a time. */
#include "cpu/patches.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

loft_status lf_reference_patch_moments(const lf_launch *launch) {
    const lf_array *centred = launch->out[0];
    lf_patches patches = lf_patches_of(centred, &launch->attrs->stem.window);
    float pivots[LF_MOST_TAPS];
    for (int64_t c = 0; c < centred->shape[1]; c++)
        pivots[c] = lf_pivot_of(launch->in[0], c);
    lf_patch_sums sums = {{0}};
    for (int64_t n = 0; n < patches.N; n++) {
        lf_centre_image(launch, pivots, n);
        for (int64_t pixel = 0; pixel < patches.P * patches.Q; pixel++) {
            int64_t patch = lf_patch_at(&patches, n, pixel / patches.Q, pixel % patches.Q);
            for (int64_t i = 0; i < patches.D; i++) {
                double element = lf_get(centred, patch + patches.taps[i]);
                sums[i][LF_WITH_ONE] += element;
                for (int64_t j = 0; j <= i; j++)
                    sums[i][j] += element * lf_get(centred, patch + patches.taps[j]);
            }
        }
    }
    lf_finish_moments(launch, pivots, sums);
    return LOFT_OK;
}

typedef struct stem {
    const lf_array *centred, *y; /* y stands for gy too */
    lf_patches patches;
    int64_t K, side; /* of the pool */
} stem;

static stem stem_of(const lf_launch *launch, const lf_array *y) {
    const lf_stem_attrs *attrs = &launch->attrs->stem;
    return (stem){launch->in[0], y, lf_patches_of(launch->in[0], &attrs->window), y->shape[1],
                  attrs->pools ? 2 : 1};
}

/* Element d of the patch at one position in the window of y's element `offset`. */
static double element_of(const stem *s, int64_t offset, int64_t position, int64_t d) {
    if (d == s->patches.D)
        return 1;
    int64_t pixel = offset / s->K, height = s->y->shape[2], width = s->y->shape[3];
    int64_t row = pixel / width % height * s->side + position / s->side;
    int64_t column = pixel % width * s->side + position % s->side;
    return lf_get(s->centred, lf_patch_at(&s->patches, pixel / width / height, row, column) +
                                  s->patches.taps[d]);
}

static double convolve(const stem *s, const lf_array *weights, int64_t offset, int64_t position) {
    double sum = 0;
    for (int64_t d = 0; d <= s->patches.D; d++)
        sum += element_of(s, offset, position, d) * lf_get(weights, d * s->K + offset % s->K);
    return (float)sum;
}

static int64_t winner_of(const lf_launch *launch, int64_t offset) {
    return launch->in[2] ? lf_get_whole(launch->in[2], offset) : 0;
}

loft_status lf_reference_stem(const lf_launch *launch) {
    stem s = stem_of(launch, launch->out[0]);
    for (int64_t offset = 0; offset < lf_array_count(s.y); offset++) {
        double best = convolve(&s, launch->in[1], offset, 0);
        int64_t winner = 0;
        for (int64_t position = 1; position < s.side * s.side; position++) {
            double value = convolve(&s, launch->in[1], offset, position);
            if (lf_beats(value, best)) {
                best = value;
                winner = position;
            }
        }
        bool cut = launch->attrs->stem.relu && best <= 0;
        lf_set(s.y, offset, cut ? 0 : best);
        if (launch->out[1])
            ((uint8_t *)launch->out[1]->data)[offset] = cut ? LF_NO_WINNER : (uint8_t)winner;
    }
    return LOFT_OK;
}

loft_status lf_reference_stem_pick(const lf_launch *launch) {
    stem s = stem_of(launch, launch->out[0]);
    for (int64_t offset = 0; offset < lf_array_count(s.y); offset++) {
        int64_t winner = winner_of(launch, offset);
        lf_set(s.y, offset,
               winner == LF_NO_WINNER ? 0 : convolve(&s, launch->in[1], offset, winner));
    }
    return LOFT_OK;
}

loft_status lf_reference_stem_weight(const lf_launch *launch) {
    stem s = stem_of(launch, launch->in[1]);
    for (int64_t weight = 0; weight < lf_array_count(launch->out[0]); weight++) {
        double sum = 0;
        for (int64_t offset = weight % s.K; offset < lf_array_count(s.y); offset += s.K) {
            int64_t winner = winner_of(launch, offset);
            if (winner != LF_NO_WINNER)
                sum += element_of(&s, offset, winner, weight / s.K) * lf_get(s.y, offset);
        }
        lf_set(launch->out[0], weight, sum);
    }
    return LOFT_OK;
}

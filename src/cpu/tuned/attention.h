/* Attention works on one strip of a head's queries at a time. A strip's scores are whole rows, so
 * their softmax is the ordinary one, and they stay in the cache while all their products are made.
 * core/backend/backend.h has the formulas and their letters. */
#ifndef LF_TUNED_ATTENTION_H
#define LF_TUNED_ATTENTION_H

#include "cpu/tuned/tile.h"

enum {
    STRIP_ROWS = 8 * TILE_HEIGHT,
    SCORE_MATRICES = 5
};

/* Element (i, j) is at[i row + j column]. */
typedef struct matrix {
    real *at;
    int64_t row, column;
} matrix;

/* The matrices have rows of adjacent elements, in the workspace. Each is null unless the kernel
 * reads or writes it. */
typedef struct strip {
    const lf_launch *launch;
    lf_attend_sizes n;
    int64_t head, first, rows; /* of the queries */
    int64_t keys;              /* how many of them the last query can see */
    /* By input, but for the masks: the strip's rows, with the scale in Q and dQ, or the group's. */
    matrix in[LF_ATTEND_INPUTS];
    matrix turned[LF_ATTEND_INPUTS]; /* the transposes of the group's */
    /* By output, but for the mask. A strip writes its own rows, and adds to the group's. */
    matrix out[LF_MAX_OUTPUTS];
    matrix scores[SCORE_MATRICES];
} strip;

/* Also adds to the mask's gradient, in the launch's own array. */
void TUNED(attend_strip)(const strip *s);

/* One matrix of an array, from a row on. One whose only row is shared repeats it. */
INLINE int64_t offset_of_rows(const lf_array *array, int64_t index, int64_t first, int64_t *step) {
    *step = array->shape[array->rank - 2] > 1 ? array->stride[array->rank - 2] : 0;
    return lf_matrix_offset(array, index) + first * *step;
}

INLINE matrix matrix_of(const lf_array *array, int64_t index, int64_t first) {
    matrix m = {.column = array->stride[array->rank - 1]};
    m.at = (real *)array->data + offset_of_rows(array, index, first, &m.row);
    return m;
}

/* to = scale from, or with `adds` to += scale from. The two have any strides. */
void TUNED(move_matrix)(matrix to, matrix from, int64_t rows, int64_t columns, real scale,
                        bool adds);

#endif

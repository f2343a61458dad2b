#include "cpu/tuned/norm_scan.h"

#include "core/base/threads.h"

/* One vector of channels in one strip. Offsets include the first channel. */
typedef struct strip {
    int64_t in, out, windows;
    int count; /* of channels */
    vec k[COEFFICIENTS], sum[SUMS];
} strip;

/* A strip is read in several strided passes, which the hardware does not foresee. */
INLINE vec load_pixel(const scan *w, const strip *t, const real *image, int64_t at) {
    __builtin_prefetch(image + at + w->ahead, 0, 2);
    return load_some(image + at, t->count);
}

INLINE vec load_gradient(const scan *w, const strip *t) {
    return w->gy ? load_some(w->gy + t->out, t->count) : (vec){0};
}

INLINE void visit_pixel(const scan *w, scan_kind kind, strip *t, int64_t at, vec g, vec_mask won,
                        vec *picked) {
    vec d = load_pixel(w, t, w->x, at) - t->k[MEAN];
    vec u = w->u ? load_pixel(w, t, w->u, at) : (vec){0};
    g = vec_only(won, g);
    if (kind == CORRELATE) {
        t->sum[SUM_GD] = vec_fma(g, d, t->sum[SUM_GD]);
        if (w->u) {
            t->sum[SUM_U] += u;
            t->sum[SUM_UD] = vec_fma(u, d, t->sum[SUM_UD]);
            t->sum[SUM_UG] = vec_fma(u, g, t->sum[SUM_UG]);
        }
        return;
    }
    if (w->image) {
        __builtin_prefetch(w->image + at + w->ahead, 1, 2);
        vec result = vec_fma(t->k[OF_G], g, vec_fma(t->k[OF_D], d, t->k[PLUS]));
        result = w->u ? vec_fma(t->k[OF_U], u, result) : result;
        store_some(w->image + at, w->addend ? result + load_pixel(w, t, w->addend, at) : result,
                   t->count);
    }
    if (w->y)
        *picked +=
            vec_only(won, vec_fma(t->k[PICK_U], u, vec_fma(t->k[PICK_D], d, t->k[PICK_PLUS])));
}

/* In an average pool each pixel has a share of the window's gradient, unless its ReLU cut it. */
INLINE void differentiate_average(const scan *w, scan_kind kind, strip *t, int64_t R, int64_t S) {
    real share = 1 / (real)(R * S);
    vec g = share * load_gradient(w, t), picked = {0};
    for (int64_t r = 0; r < R; r++) {
        for (int64_t s = 0; s < S; s++) {
            int64_t at = t->in + (r * w->W + s) * w->C;
            vec_mask passes =
                w->winners ? load_bytes(w->winners + at, t->count) == 0 : whole_splat(-1);
            if (kind == CORRELATE)
                t->sum[SUM_G] += vec_only(passes, g);
            visit_pixel(w, kind, t, at, g, passes, &picked);
        }
    }
    if (kind == COMBINE && w->y)
        store_some(w->y + t->out, share * picked, t->count);
}

INLINE void differentiate_window(const scan *w, scan_kind kind, strip *t, int64_t R, int64_t S) {
    vec g = load_gradient(w, t), picked = {0};
    vec_mask winner = w->winners ? load_bytes(w->winners + t->out, t->count) : (vec_mask){0};
    if (kind == CORRELATE)
        t->sum[SUM_G] += vec_only(winner != LF_NO_WINNER, g);
    for (int64_t r = 0; r < R; r++)
        for (int64_t s = 0; s < S; s++)
            visit_pixel(w, kind, t, t->in + (r * w->W + s) * w->C, g,
                        winner == whole_splat(r * S + s), &picked);
    if (kind == COMBINE && w->y)
        store_some(w->y + t->out, picked, t->count);
}

INLINE vec normalise_pixel(const scan *w, const strip *t, int64_t at) {
    vec y = vec_fma(load_pixel(w, t, w->x, at) - t->k[MEAN], t->k[OF_D], t->k[PLUS]);
    return w->addend ? y + load_pixel(w, t, w->addend, at) : y;
}

INLINE void normalise_average(const scan *w, const strip *t, int64_t R, int64_t S) {
    vec sum = {0};
    for (int64_t r = 0; r < R; r++) {
        for (int64_t s = 0; s < S; s++) {
            int64_t at = t->in + (r * w->W + s) * w->C;
            vec y = normalise_pixel(w, t, at);
            vec_mask cut = w->relu ? y <= 0 : (vec_mask){0};
            sum += vec_only(~cut, y);
            if (w->winners)
                store_bytes(w->winners + at, cut & LF_NO_WINNER, t->count);
        }
    }
    store_some(w->y + t->out, 1 / (real)(R * S) * sum, t->count);
}

INLINE void normalise_window(const scan *w, const strip *t, int64_t R, int64_t S) {
    vec best = {0};
    vec_mask winner = {0};
    for (int64_t r = 0; r < R; r++) {
        for (int64_t s = 0; s < S; s++) {
            vec y = normalise_pixel(w, t, t->in + (r * w->W + s) * w->C);
            if (r + s == 0)
                best = y;
            else
                keep_best(&best, &winner, y, r * S + s);
        }
    }
    vec_mask cut = w->relu ? best <= 0 : (vec_mask){0};
    store_some(w->y + t->out, vec_only(~cut, best), t->count);
    if (w->winners)
        store_bytes(w->winners + t->out, winner | (cut & LF_NO_WINNER), t->count);
}

/* Sums about a pixel of the strip lose few digits. They are moved to MEAN in double. */
INLINE void measure_strip(const scan *w, const strip *t, double *sums) {
    const real *x = w->x + t->in;
    vec pivot = load_some(x, t->count), sum[2] = {{0}}, squares[2] = {{0}};
    for (int64_t i = t->windows % 2; i < t->windows; i += 2) {
        UNROLLED for (int j = 0; j < 2; j++) {
            vec d = load_pixel(w, t, x, (i + j) * w->C) - pivot;
            sum[j] += d;
            squares[j] = vec_fma(d, d, squares[j]);
        }
    }
    real values[4][VEC_SIZE];
    memcpy(values, (vec[]){pivot, t->k[MEAN], sum[0] + sum[1], squares[0] + squares[1]},
           sizeof values);
    double *restrict first = sums, *restrict second = sums + w->padded_c, n = (double)t->windows;
    for (int i = 0; i < VEC_SIZE; i++) {
        double shift = (double)values[0][i] - values[1][i];
        first[i] += values[2][i] + n * shift;
        second[i] += values[3][i] + shift * (2.0 * values[2][i] + n * shift);
    }
}

/* Pixels that are in no window: the last columns of a strip, and an image's last rows. */
INLINE void visit_margin(const scan *w, scan_kind kind, strip *t, int64_t start, int64_t rows) {
    vec unused = {0};
    for (int64_t r = 0; r < rows; r++)
        for (int64_t s = r < w->R ? w->Q * w->S : 0; s < w->W; s++)
            visit_pixel(w, kind, t, start + (r * w->W + s) * w->C, (vec){0}, (vec_mask){0},
                        &unused);
}

INLINE void scan_channels(const scan *w, scan_kind kind, int64_t R, int64_t S, int64_t number,
                          int64_t c, int count, double *sums) {
    strip t = {number * STRIP_PIXELS * w->C + c, number * STRIP_PIXELS * w->C + c,
               smaller(STRIP_PIXELS, w->M - number * STRIP_PIXELS), count};
    int64_t rows = 0;
    if (R * S > 1) {
        int64_t n = number / w->P, p = number % w->P;
        t = (strip){(n * w->H + p * R) * w->W * w->C + c, number * w->Q * w->C + c, w->Q, count};
        rows = p == w->P - 1 ? w->H - p * R : R;
    }
    UNROLLED for (int i = 0; i < COEFFICIENTS; i++) t.k[i] =
        vec_load(w->coefficients + i * w->padded_c + c);
    if (kind == MEASURE) {
        measure_strip(w, &t, sums + c);
        return;
    }
    int64_t start = t.in;
    for (int64_t left = t.windows; left > 0; left--, t.in += S * w->C, t.out += w->C) {
        bool averages = R * S > 1 && w->averages;
        if (kind == NORMALISE && averages)
            normalise_average(w, &t, R, S);
        else if (kind == NORMALISE)
            normalise_window(w, &t, R, S);
        else if (averages)
            differentiate_average(w, kind, &t, R, S);
        else
            differentiate_window(w, kind, &t, R, S);
    }
    if (kind == COMBINE || (kind == CORRELATE && w->u))
        visit_margin(w, kind, &t, start, rows);
    UNROLLED for (int i = 0; i < SUMS; i++) if (kind == CORRELATE && (w->u || i < SUM_U))
        add_wide(sums + i * w->padded_c + c, t.sum[i]);
}

INLINE void scan_strips(const scan *w, scan_kind kind, int64_t R, int64_t S, int64_t part) {
    double *sums = w->sums + part * SUMS * w->padded_c;
    if (kind == MEASURE || kind == CORRELATE)
        memset(sums, 0, (size_t)(SUMS * w->padded_c) * sizeof *sums);
    for (int64_t number = w->strips * part / w->parts; number < w->strips * (part + 1) / w->parts;
         number++) {
        int64_t c = 0;
        for (; c + VEC_SIZE <= w->C; c += VEC_SIZE)
            scan_channels(w, kind, R, S, number, c, VEC_SIZE, sums);
        if (c < w->C)
            scan_channels(w, kind, w->R, w->S, number, c, (int)((w->C - c) % VEC_SIZE), sums);
    }
}

/* The common windows are constants. The copy tells the compiler that no store changes it. */
INLINE void scan_windows(scan w, scan_kind kind, int64_t part) {
    if (w.R * w.S == 1)
        scan_strips(&w, kind, 1, 1, part);
    else if (w.R == 2 && w.S == 2)
        scan_strips(&w, kind, 2, 2, part);
    else
        scan_strips(&w, kind, w.R, w.S, part);
}

static void scan_part(void *context, int64_t part) {
    const scan *w = context;
    if (w->kind == MEASURE)
        scan_strips(w, MEASURE, 1, 1, part);
    else if (w->kind == NORMALISE)
        scan_windows(*w, NORMALISE, part);
    else if (w->kind == CORRELATE)
        scan_windows(*w, CORRELATE, part);
    else
        scan_windows(*w, COMBINE, part);
}

static void repeat_coefficients(const scan *w) {
    for (int i = 0; i < COEFFICIENTS; i++) {
        real *row = w->coefficients + i * w->padded_c;
        for (int64_t c = w->C; c < w->C * w->fold; c++)
            row[c] = row[c - w->C];
    }
}

static void total_sums(const scan *w) {
    int64_t size = SUMS * w->padded_c;
    for (int64_t part = 1; part < w->parts; part++)
        for (int64_t i = 0; i < size; i++)
            w->sums[i] += w->sums[part * size + i];
    for (double *row = w->sums; row < w->sums + size; row += w->padded_c)
        for (int64_t c = w->C * w->fold - 1; c >= w->C; c--)
            row[c - w->C] += row[c];
}

void TUNED(run_scan)(const scan *w, scan_kind kind) {
    scan folded = *w;
    folded.kind = kind;
    folded.C *= w->fold;
    folded.M /= w->fold;
    repeat_coefficients(w);
    lf_parallel_for(w->parts, scan_part, &folded);
    if (kind == MEASURE || kind == CORRELATE)
        total_sums(w);
}

/* Sums and lengths over axes. Vectors lie along the innermost axis, whether that is summed or kept.
 * Short runs are added in `real`, and their totals in double. A total that has left the range of
 * `real` on the way is added again in a wider type. */
#include "core/base/threads.h"
#include "cpu/tuned/folds.h"

#include <float.h>
#include <math.h>

/* It holds the product of any two `real`. */
typedef BY_TYPE(double, long double) wide;

enum {
    X,
    Y,
    OUT
};

enum {
    PANEL = 4 * VEC_SIZE,
    RUN = 64,       /* terms for each element of a vector */
    SHORT_RUN = 16, /* the same, in a row that is added wholly in `real` */
    MOST_PARTS = 8,
    FEW_UNITS = 4,
    UNSHARED = 4 * STREAM_CHUNK
};

/* A unit is one output element, or a panel of them along the innermost axis. With few units, each
 * is cut into parts along its outermost summed loop. */
typedef struct summation {
    const real *x, *y;
    real *out;
    double scale, offset;
    bool is_length;
    double least;             /* of a length's square: below it, underflow can have cost digits */
    bool along_rows;          /* the innermost axis is summed */
    loop inner, rows, planes; /* the last two are summed */
    loop kept[LOFT_MAX_RANK + 2];
    int64_t panels, units, chunk_units, parts;
    double partial[FEW_UNITS * MOST_PARTS][PANEL];
} summation;

INLINE vec term_at(const summation *s, const real *x, const real *y, int64_t at, int count) {
    vec term = load_some(x + at, count);
    if (!s->y)
        return term;
    if (s->inner.stride[Y])
        return term * load_some(y + at, count);
    static const real_bits places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask place;
    memcpy(&place, places, sizeof place);
    return vec_only(place < count, term * *y); /* an infinite y must not spoil the unused rest */
}

/* Adds `count` rows of `width` elements to `totals`. */
INLINE void add_rows(const summation *s, double *totals, const real *x, const real *y, loop rows,
                     int64_t width) {
    for (int64_t first = 0; first < rows.count; first += RUN) {
        vec sums[PANEL / VEC_SIZE] = {{0}};
        for (int64_t row = first; row < smaller(rows.count, first + RUN); row++) {
            UNROLLED for (int64_t at = 0; at < PANEL; at += VEC_SIZE) if (at < width)
                sums[at / VEC_SIZE] +=
                term_at(s, x + row * rows.stride[X], y + row * rows.stride[Y], at,
                        (int)smaller(width - at, VEC_SIZE));
        }
        UNROLLED for (int64_t at = 0; at < PANEL; at += VEC_SIZE) if (at < width)
            add_wide(totals + at, sums[at / VEC_SIZE]);
    }
}

static void add_panel(const summation *s, double *totals, const real *x, const real *y, loop rows,
                      int64_t width) {
    if (width == PANEL)
        add_rows(s, totals, x, y, rows, PANEL);
    else
        add_rows(s, totals, x, y, rows, width);
}

/* A long row is folded into panels. */
static void add_line(const summation *s, double *totals, const real *x, const real *y,
                     int64_t length) {
    int64_t folded = length / PANEL * PANEL, y_step = s->inner.stride[Y];
    if (folded > 0)
        add_panel(s, totals, x, y, (loop){length / PANEL, {PANEL, PANEL * y_step}}, PANEL);
    if (folded < length)
        add_panel(s, totals, x + folded, y + folded * y_step, (loop){1}, length - folded);
}

/* Sets the offsets of a unit, and returns the width of its totals. */
static int64_t locate(const summation *s, int64_t unit, int64_t *offsets) {
    int64_t column = s->panels > 1 ? unit % s->panels * PANEL : 0;
    for (int i = 0; i < MOST_OPERANDS; i++)
        offsets[i] = column * s->inner.stride[i];
    advance_by(offsets, s->kept, s->panels > 1 ? unit / s->panels : unit);
    return smaller(PANEL, s->inner.count - column);
}

static void narrow(loop *l, int64_t *offsets, int64_t part, int64_t parts) {
    int64_t first = l->count * part / parts;
    l->count = l->count * (part + 1) / parts - first;
    offsets[X] += first * l->stride[X];
    offsets[Y] += first * l->stride[Y];
}

static void sum_part(const summation *s, int64_t *offsets, int64_t width, int64_t part,
                     double *totals) {
    loop inner = s->inner, rows = s->rows, planes = s->planes;
    if (s->parts > 1)
        narrow(planes.count > 1 ? &planes
               : rows.count > 1 ? &rows
                                : &inner,
               offsets, part, s->parts);
    for (int64_t at = 0; at < width; at += VEC_SIZE)
        memset(totals + at, 0, VEC_SIZE * sizeof *totals);
    for (int64_t plane = 0; plane < planes.count; plane++) {
        const real *x = s->x + offsets[X] + plane * planes.stride[X];
        const real *y = (s->y ? s->y : s->x) + offsets[Y] + plane * planes.stride[Y];
        if (!s->along_rows)
            add_panel(s, totals, x, y, rows, width);
        for (int64_t row = 0; s->along_rows && row < rows.count; row++)
            add_line(s, totals, x + row * rows.stride[X], y + row * rows.stride[Y], inner.count);
    }
}

/* One output of a unit, term by term. */
static real sum_widely(const summation *s, const int64_t *offsets, int64_t column) {
    int64_t end = s->along_rows ? s->inner.count : column + 1;
    wide total = 0;
    for (int64_t plane = 0; plane < s->planes.count; plane++) {
        for (int64_t row = 0; row < s->rows.count; row++) {
            int64_t x = offsets[X] + plane * s->planes.stride[X] + row * s->rows.stride[X];
            int64_t y = offsets[Y] + plane * s->planes.stride[Y] + row * s->rows.stride[Y];
            for (int64_t i = column; i < end; i++)
                total += (wide)s->x[x + i] * (s->y ? s->y[y + i * s->inner.stride[Y]] : 1);
        }
    }
    total *= s->scale;
    return (real)(s->is_length ? BY_TYPE(sqrt, sqrtl)(total + s->offset) : total);
}

INLINE real finish(const summation *s, const int64_t *offsets, int64_t column, double total) {
    total *= s->scale;
    if (!isfinite(total) || (s->is_length && total + s->offset < s->least))
        return sum_widely(s, offsets, column);
    return (real)(s->is_length ? sqrt(total + s->offset) : total);
}

/* Writes a panel of sums without a branch. False if one of them is not finite. */
INLINE bool write_sums(real *restrict out, int64_t stride, const double *totals, int64_t width,
                       double scale) {
    int outliers = 0;
    for (int64_t i = 0; i < width; i++) {
        real sum = (real)(scale * totals[i]);
        out[i * stride] = sum;
        outliers |= !isfinite(sum);
    }
    return !outliers;
}

/* A whole panel's are added in pairs, so that few additions wait for each other. */
INLINE double add_totals(const double *totals, int64_t width) {
    double total = 0, halves[PANEL];
    if (width < PANEL) {
        for (int64_t i = 0; i < width; i++)
            total += totals[i];
        return total;
    }
    memcpy(halves, totals, sizeof halves);
    UNROLLED for (int half = PANEL / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++)
            halves[i] += halves[i + half];
    }
    return halves[0];
}

static void write_unit(const summation *s, const int64_t *offsets, int64_t width,
                       const double *totals) {
    real *out = s->out + offsets[OUT];
    if (s->along_rows) {
        *out = finish(s, offsets, 0, add_totals(totals, width));
    } else if (s->is_length || !write_sums(out, s->inner.stride[OUT], totals, width, s->scale)) {
        for (int64_t i = 0; i < width; i++)
            out[i * s->inner.stride[OUT]] = finish(s, offsets, i, totals[i]);
    }
}

static void sum_whole_units(void *context, int64_t chunk) {
    const summation *s = context;
    for (int64_t unit = chunk * s->chunk_units;
         unit < smaller(s->units, (chunk + 1) * s->chunk_units); unit++) {
        double totals[PANEL];
        int64_t offsets[MOST_OPERANDS], width = locate(s, unit, offsets);
        sum_part(s, offsets, width, 0, totals);
        write_unit(s, offsets, width, totals);
    }
}

/* The sum of a row that is short enough to be added in `real`. */
INLINE real add_short_row(const summation *s, const real *x, const real *y) {
    vec sums[PANEL / VEC_SIZE] = {{0}};
    int64_t at = 0, length = s->inner.count;
    for (; at + PANEL <= length; at += PANEL) {
        UNROLLED for (int64_t i = 0; i < PANEL / VEC_SIZE; i++) sums[i] +=
            term_at(s, x, y, at + i * VEC_SIZE, VEC_SIZE);
    }
    for (; at < length; at += VEC_SIZE)
        sums[0] += term_at(s, x, y, at, (int)smaller(VEC_SIZE, length - at));
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE bool add_rows_of(int length, real *restrict out, const real *x, const real *y, int64_t count,
                        double scale) {
    int outliers = 0;
    for (int64_t i = 0; i < count; i++) {
        real total = 0;
        UNROLLED for (int at = 0; at < length; at++) total +=
            x[i * length + at] * y[i * length + at];
        out[i] = (real)(scale * total);
        outliers |= !isfinite(out[i]);
    }
    return !outliers;
}

/* Dot products of two or three terms that follow one another, as over an image's channels: vectors
 * then lie across the rows. False for any other sum, or if a result is not finite. */
static bool add_tiny_rows(const summation *s, const int64_t *offsets, int64_t count) {
    const int64_t length = s->inner.count, *step = s->kept->stride;
    if (!s->y || s->is_length || s->inner.stride[Y] != 1 || step[X] != length ||
        step[Y] != length || step[OUT] != 1)
        return false;
    real *out = s->out + offsets[OUT];
    const real *x = s->x + offsets[X], *y = s->y + offsets[Y];
    if (length == 2)
        return add_rows_of(2, out, x, y, count, s->scale);
    return length == 3 && add_rows_of(3, out, x, y, count, s->scale);
}

/* As sum_whole_units, where each unit is one such row. */
static void sum_short_rows(void *context, int64_t chunk) {
    const summation *s = context;
    int64_t unit = chunk * s->chunk_units, end = smaller(s->units, unit + s->chunk_units);
    while (unit < end) {
        int64_t offsets[MOST_OPERANDS];
        locate(s, unit, offsets);
        int64_t last = smaller(end, (unit / s->kept->count + 1) * s->kept->count);
        if (add_tiny_rows(s, offsets, last - unit))
            unit = last;
        for (; unit < last; unit++) {
            real total = add_short_row(s, s->x + offsets[X], (s->y ? s->y : s->x) + offsets[Y]);
            s->out[offsets[OUT]] = finish(s, offsets, 0, total);
            for (int i = 0; i < MOST_OPERANDS; i++)
                offsets[i] += s->kept->stride[i];
        }
    }
}

static void sum_part_of_each_unit(void *context, int64_t part) {
    summation *s = context;
    for (int64_t unit = 0; unit < s->units; unit++) {
        int64_t offsets[MOST_OPERANDS], width = locate(s, unit, offsets);
        sum_part(s, offsets, width, part, s->partial[unit * MOST_PARTS + part]);
    }
}

static void sum_in_parts(summation *s) {
    lf_parallel_for(s->parts, sum_part_of_each_unit, s);
    for (int64_t unit = 0; unit < s->units; unit++) {
        int64_t offsets[MOST_OPERANDS], width = locate(s, unit, offsets);
        double *totals = s->partial[unit * MOST_PARTS];
        for (int64_t part = 1; part < s->parts; part++)
            for (int64_t i = 0; i < width; i++)
                totals[i] += s->partial[unit * MOST_PARTS + part][i];
        write_unit(s, offsets, width, totals);
    }
}

/* False for what is left to the reference: more than two summed loops besides the innermost. */
static bool sort_loops(summation *s, const lf_launch *launch, const lf_array *y) {
    loop loops[LOFT_MAX_RANK + 2];
    const lf_array *arrays[MOST_OPERANDS] = {launch->in[0], y, launch->out[0]};
    int depth = lf_plan_loops(loops, arrays, launch->lanes), kept = 0, summed = 0;
    bool has_vectors = loops[0].stride[X] == 1 && loops[0].stride[Y] <= 1;
    s->inner = has_vectors ? loops[0] : (loop){1, {1, 1, 1}};
    s->along_rows = s->inner.stride[OUT] == 0;
    s->rows = (loop){1};
    s->planes = (loop){1};
    s->panels = s->along_rows ? 1 : divide_up(s->inner.count, PANEL);
    s->units = s->panels;
    s->kept[0] = (loop){1};
    for (int i = has_vectors; i < depth; i++) {
        if (loops[i].stride[OUT] != 0) {
            s->kept[kept++] = loops[i];
            s->units *= loops[i].count;
        } else {
            *(summed++ == 0 ? &s->rows : &s->planes) = loops[i];
        }
    }
    return summed <= 2;
}

loft_status TUNED(sum)(const lf_launch *launch) {
    if (HAS_WHOLES && !lf_is_float(launch->in[0]))
        return TUNED(fold_wholes)(launch);
    summation s;
    s.is_length = launch->kernel == LF_KERNEL_LENGTH;
    const lf_array *y = launch->in[s.is_length ? 0 : 1];
    if (lf_array_count(launch->in[0]) == 0 || !sort_loops(&s, launch, y))
        return LF_DECLINED;
    s.x = launch->in[0]->data;
    s.y = y ? y->data : NULL;
    s.out = launch->out[0]->data;
    s.scale = launch->attrs->sum.scale;
    s.offset = launch->attrs->sum.offset;
    int64_t terms = s.planes.count * s.rows.count * (s.along_rows ? s.inner.count : 1);
    s.least = s.scale * (double)terms * BY_TYPE(FLT_MIN / FLT_EPSILON, DBL_MIN / DBL_EPSILON);
    int64_t work = s.planes.count * s.rows.count *
                   (s.along_rows ? s.inner.count : smaller(s.inner.count, PANEL));
    s.parts = s.units <= FEW_UNITS && work >= UNSHARED ? MOST_PARTS : 1;
    s.chunk_units = work * s.units <= UNSHARED ? s.units : divide_up(STREAM_CHUNK, work);
    bool is_short = s.along_rows && terms == s.inner.count && terms / PANEL <= SHORT_RUN;
    if (s.parts > 1)
        sum_in_parts(&s);
    else
        lf_parallel_for(divide_up(s.units, s.chunk_units),
                        is_short ? sum_short_rows : sum_whole_units, &s);
    return LOFT_OK;
}

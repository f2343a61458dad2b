/* Kernels whose inputs are int64 or bool, as plain loops that the compiler turns into vectors.
 * Arithmetic wraps around. */
#include "cpu/reference/elements.h"
#include "cpu/tuned/streams.h"

#if HAS_WHOLES

/* The bytes of an element of the output, and of the inputs other than a mask. */
typedef struct widths {
    int out, in;
} widths;

typedef struct whole_line {
    char *data[MOST_OPERANDS];
    loop along;
    int64_t a, b;
} whole_line;

INLINE int64_t whole_at(const char *data, int width, int64_t at) {
    return width == 1 ? ((const uint8_t *)data)[at] : ((const int64_t *)data)[at];
}

INLINE int64_t evaluate(lf_map map, widths w, int64_t x, int64_t y, int64_t z, int64_t a,
                        int64_t b) {
    /* clang-format off */
    switch (map) {
    case LF_MAP_FILL:       return a;
    case LF_MAP_COPY:       return w.out < w.in ? x != 0 : x;
    case LF_MAP_AFFINE:     return lf_wrapping_add(lf_wrapping_mul(a, x), b);
    case LF_MAP_ADD:        return lf_wrapping_add(lf_wrapping_mul(a, x), lf_wrapping_mul(b, y));
    case LF_MAP_MUL:        return lf_wrapping_mul(lf_wrapping_mul(a, x), y);
    case LF_MAP_MINIMUM:    return w.in == 1 ? x & y : smaller(x, y);
    case LF_MAP_MAXIMUM:    return w.in == 1 ? x | y : larger(x, y);
    case LF_MAP_EQUAL:      return w.in == 1 ? x ^ y ^ 1 : x == y;
    case LF_MAP_NOT_EQUAL:  return w.in == 1 ? x ^ y : x != y;
    case LF_MAP_LESS:       return w.in == 1 ? (x ^ 1) & y : x < y;
    case LF_MAP_LESS_EQUAL: return w.in == 1 ? (x ^ 1) | y : x <= y;
    case LF_MAP_WHERE:      return z ^ ((y ^ z) & -x);
    default:                LF_UNREACHABLE(); /* map_line lists what comes here */
    }
    /* clang-format on */
}

INLINE void map_elements(lf_map map, int inputs, widths w, whole_line l) {
    for (int64_t i = 0; i < l.along.count; i++) {
        int64_t in[MOST_OPERANDS] = {0};
        UNROLLED for (int k = 1; k <= inputs; k++) in[k] =
            whole_at(l.data[k], map == LF_MAP_WHERE && k == 1 ? 1 : w.in, i * l.along.stride[k]);
        int64_t result = evaluate(map, w, in[1], in[2], in[3], l.a, l.b);
        if (w.out == 1)
            ((uint8_t *)l.data[0])[i * l.along.stride[0]] = (uint8_t)result;
        else
            ((int64_t *)l.data[0])[i * l.along.stride[0]] = result;
    }
}

/* Rows get a loop of their own, and so does a row that is compared with one number. */
INLINE void map_strides(lf_map map, int inputs, widths w, whole_line l) {
    const int64_t *stride = l.along.stride;
    bool is_row = true;
    for (int i = 0; i <= inputs; i++)
        is_row &= stride[i] == 1;
    if (is_row) {
        l.along = (loop){l.along.count, {1, 1, 1, 1}};
        map_elements(map, inputs, w, l);
    } else if (inputs == 2 && w.out < w.in && stride[0] == 1 && stride[1] == 1 && stride[2] == 0) {
        int64_t number = whole_at(l.data[2], w.in, 0); /* which the output cannot overwrite */
        l.data[2] = (char *)&number;
        l.along = (loop){l.along.count, {1, 1, 0}};
        map_elements(map, inputs, w, l);
    } else {
        map_elements(map, inputs, w, l);
    }
}

/* `out` is the output's width for int64 inputs. */
INLINE void map_widths(lf_map map, int inputs, int out, widths w, const whole_line *l) {
    if (w.in == 1)
        map_strides(map, inputs, (widths){1, 1}, *l);
    else
        map_strides(map, inputs, (widths){out, 8}, *l);
}

static void copy_line(widths w, const whole_line *l) {
    if (w.in == w.out)
        map_widths(LF_MAP_COPY, 1, 8, w, l);
    else if (w.in == 1)
        map_strides(LF_MAP_COPY, 1, (widths){8, 1}, *l);
    else
        map_strides(LF_MAP_COPY, 1, (widths){1, 8}, *l);
}

/* False for a function that takes only floats. */
static bool map_line(lf_map map, widths w, const whole_line *l) {
    /* clang-format off */
    switch (map) {
    case LF_MAP_COPY:       copy_line(w, l); break;
    case LF_MAP_AFFINE:     map_strides(LF_MAP_AFFINE, 1, (widths){8, 8}, *l); break;
    case LF_MAP_ADD:        map_strides(LF_MAP_ADD, 2, (widths){8, 8}, *l); break;
    case LF_MAP_MUL:        map_strides(LF_MAP_MUL, 2, (widths){8, 8}, *l); break;
    case LF_MAP_FILL:       map_widths(LF_MAP_FILL, 0, 8, w, l); break;
    case LF_MAP_MINIMUM:    map_widths(LF_MAP_MINIMUM, 2, 8, w, l); break;
    case LF_MAP_MAXIMUM:    map_widths(LF_MAP_MAXIMUM, 2, 8, w, l); break;
    case LF_MAP_WHERE:      map_widths(LF_MAP_WHERE, 3, 8, w, l); break;
    case LF_MAP_EQUAL:      map_widths(LF_MAP_EQUAL, 2, 1, w, l); break;
    case LF_MAP_NOT_EQUAL:  map_widths(LF_MAP_NOT_EQUAL, 2, 1, w, l); break;
    case LF_MAP_LESS:       map_widths(LF_MAP_LESS, 2, 1, w, l); break;
    case LF_MAP_LESS_EQUAL: map_widths(LF_MAP_LESS_EQUAL, 2, 1, w, l); break;
    default:                return false;
    }
    /* clang-format on */
    return true;
}

loft_status TUNED(map_wholes)(const lf_launch *launch) {
    const lf_map_attrs *map = &launch->attrs->map;
    const lf_array *const *in = launch->in, *out = launch->out[0];
    const lf_array *arrays[MOST_OPERANDS] = {out, in[0], in[1], in[2]};
    const lf_array *typed = in[1] ? in[1] : in[0] ? in[0] : out;
    widths sizes = {(int)lf_dtype_size(out->dtype), (int)lf_dtype_size(typed->dtype)};
    int64_t a = out->dtype == LOFT_BOOL ? map->a != 0 : lf_saturate(map->a);
    for (line_walk w = walk_lanes(arrays, launch->lanes); w.left; next_line(&w)) {
        whole_line l = {.along = w.loops[0], a, lf_saturate(map->b)};
        for (int i = 0; i < MOST_OPERANDS; i++) {
            const lf_array *array = arrays[i] ? arrays[i] : out;
            l.data[i] = (char *)array->data + w.at[i] * lf_dtype_size(array->dtype);
        }
        if (!map_line(map->function, sizes, &l))
            return LF_DECLINED;
    }
    return LOFT_OK;
}

INLINE int64_t combine(bool adds, int64_t x, int64_t y) {
    return adds ? lf_wrapping_add(x, y) : larger(x, y);
}

INLINE void fold_line(bool adds, int64_t *restrict out, const int64_t *restrict x, loop line) {
    int64_t step = line.stride[0], out_step = line.stride[1], total = *out;
    if (step == 1 && out_step == 0) {
        for (int64_t i = 0; i < line.count; i++)
            total = combine(adds, total, x[i]);
        *out = total;
    } else {
        for (int64_t i = 0; i < line.count; i++)
            out[i * out_step] = combine(adds, out[i * out_step], x[i * step]);
    }
}

loft_status TUNED(fold_wholes)(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    bool adds = launch->kernel == LF_KERNEL_SUM;
    lf_attrs start = {.map = {LF_MAP_FILL, adds ? 0 : -INFINITY}};
    TUNED(map_wholes)(&(lf_launch){LF_KERNEL_MAP, launch->lanes, &start, .out = {out}});
    const lf_array *arrays[MOST_OPERANDS] = {x, out};
    for (line_walk w = walk_lanes(arrays, launch->lanes); w.left; next_line(&w)) {
        int64_t *to = (int64_t *)out->data + w.at[1];
        const int64_t *from = (const int64_t *)x->data + w.at[0];
        if (adds)
            fold_line(true, to, from, w.loops[0]);
        else
            fold_line(false, to, from, w.loops[0]);
    }
    return LOFT_OK;
}

static void write_running_sums(int64_t *out, const int64_t *x, loop along, bool from_end) {
    int64_t total = 0;
    for (int64_t i = 0; i < along.count; i++) {
        int64_t at = from_end ? along.count - 1 - i : i;
        total = lf_wrapping_add(total, x[at * along.stride[0]]);
        out[at * along.stride[1]] = total;
    }
}

static int64_t first_maximum(const int64_t *x, loop along) {
    int64_t place = 0, best = *x;
    for (int64_t at = 1; at < along.count; at++) {
        place = x[at * along.stride[0]] > best ? at : place;
        best = larger(best, x[at * along.stride[0]]);
    }
    return place;
}

loft_status TUNED(scan_wholes)(const lf_launch *launch) {
    int axis = launch->attrs->along.axis;
    const lf_array *out = launch->out[0];
    lf_array starts = *launch->in[0];
    loop along = {starts.shape[axis], {starts.stride[axis], out->stride[axis]}};
    starts.shape[axis] = 1;
    const lf_array *arrays[MOST_OPERANDS] = {&starts, out};
    for (line_walk w = walk_lines(arrays); w.left; next_line(&w)) {
        for (int64_t i = 0; i < w.loops->count; i++) {
            const int64_t *from = (const int64_t *)starts.data + w.at[0] + i * w.loops->stride[0];
            int64_t *to = (int64_t *)out->data + w.at[1] + i * w.loops->stride[1];
            if (launch->kernel == LF_KERNEL_CUMSUM)
                write_running_sums(to, from, along, launch->attrs->along.from_end);
            else
                *to = first_maximum(from, along);
        }
    }
    return LOFT_OK;
}

#endif

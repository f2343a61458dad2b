/* Elementwise functions. The work is cut into patches of rows and columns. An operand that is not
 * a row of `real`, or one repeated element, passes through a buffer. */
#include "core/backend/scalar.h"
#include "core/base/threads.h"
#include "cpu/tuned/exp.h"
#include "cpu/tuned/gelu.h"

#include <math.h>

enum {
    BUFFER = 256,
    SHORT_ROW = 8,
    UNSHARED = 2 * STREAM_CHUNK
};

typedef struct mapping {
    const lf_attrs *attrs;
    const lf_array *arrays[MOST_OPERANDS]; /* the output, then the inputs */
    loop loops[LOFT_MAX_RANK + 2];
    int inputs;
    bool buffered;
    int64_t columns, rows, column_patches, row_patches, patches, chunk_patches;
} mapping;

static real library_function(lf_map map, real x, real y, double a) {
    switch (map) {
    case LF_MAP_EXPM1:
        return BY_TYPE(expm1f, expm1)(x);
    case LF_MAP_LOG:
        return BY_TYPE(logf, log)(x);
    case LF_MAP_LOG1P:
        return BY_TYPE(log1pf, log1p)(x);
    case LF_MAP_SIN:
        return BY_TYPE(sinf, sin)(x);
    case LF_MAP_COS:
        return BY_TYPE(cosf, cos)(x);
    case LF_MAP_SOFTPLUS:
        return (x > 0 ? x : 0) + BY_TYPE(log1pf(expf(-fabsf(x))), log1p(exp(-fabs(x))));
    case LF_MAP_POWER: /* a rounded exponent would cost log(x) units in the last place */
        return (real)a == a ? BY_TYPE(powf, pow)(x, (real)a) : (real)pow(x, a);
    case LF_MAP_ONE_MINUS_POWER:
        return (real)lf_one_less_power(x, a);
    case LF_MAP_POW:
        return BY_TYPE(powf, pow)(x, y);
    default:
        LF_UNREACHABLE(); /* map_patch lists what comes here */
    }
}

INLINE vec vec_sqrt(vec x) {
    for (int i = 0; i < VEC_SIZE; i++)
        x[i] = BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[i]);
    return x;
}

INLINE vec truth(vec_mask mask) {
    return vec_only(mask, vec_splat(1));
}

#if LF_REAL_BITS == 32
/* In double, the squares fit and a factor near 1 keeps its digits. */
INLINE vec vec_hypot(double a, vec x, double b, vec y) {
    real xs[VEC_SIZE], ys[VEC_SIZE];
    vec_store(xs, x);
    vec_store(ys, y);
    for (int i = 0; i < VEC_SIZE; i++)
        xs[i] = (real)__builtin_sqrt((a * xs[i]) * (a * xs[i]) + (b * ys[i]) * (b * ys[i]));
    return vec_load(xs);
}
#else
/* A power of two brings the squares into range. */
INLINE vec vec_hypot(double a, vec x, double b, vec y) {
    vec ax = a * x, by = b * y, size = vec_abs(ax) + vec_abs(by);
    vec unit = vec_select(size > 0x1p500, vec_splat(0x1p-600), vec_splat(1));
    unit = vec_select(size < 0x1p-500, vec_splat(0x1p600), unit);
    ax *= unit;
    by *= unit;
    return vec_sqrt(vec_fma(ax, ax, by * by)) / unit;
}
#endif

INLINE vec evaluate(lf_map map, vec x, vec y, vec z, lf_map_attrs constants) {
    real a = (real)constants.a, b = (real)constants.b;
    switch (map) {
    case LF_MAP_FILL:
        return vec_splat(a);
    case LF_MAP_AFFINE:
        return vec_fma(x, vec_splat(a), vec_splat(b));
    case LF_MAP_CLAMP:
        return vec_clamp(x, a, b);
    case LF_MAP_SQRT:
        return vec_sqrt(x);
    case LF_MAP_EXP:
        return vec_exp(x);
    case LF_MAP_ABS:
        return vec_abs(x);
    case LF_MAP_SIGN:
        return truth(x > 0) - truth(x < 0);
    case LF_MAP_TANH:
        return vec_tanh(x);
    case LF_MAP_SIGMOID:
        return vec_sigmoid(x);
    case LF_MAP_GELU:
        return vec_gelu(x, (int)a);
    case LF_MAP_RELU:
        return vec_only(~(x <= 0), x);
    case LF_MAP_ISFINITE:
        return truth(vec_abs(x) < (real)INFINITY);
    case LF_MAP_ADD:
        return vec_fma(y, vec_splat(b), a * x);
    case LF_MAP_MUL:
        return a * x * y;
    case LF_MAP_WEIGH:
        return a * vec_weigh(x, y);
    case LF_MAP_HYPOT:
        return vec_hypot(constants.a, x, constants.b, y);
    case LF_MAP_DIV:
        return x / y;
    case LF_MAP_DIV_OR_ZERO:
        return vec_only(y != 0, x / y);
    case LF_MAP_MINIMUM:
        return vec_select((x <= y) | vec_is_nan(x), x, y);
    case LF_MAP_MAXIMUM:
        return vec_select((x >= y) | vec_is_nan(x), x, y);
    case LF_MAP_GATE:
        return vec_only(~(y <= 0), x);
    case LF_MAP_TANH_SLOPE:
        return vec_weigh(x, a * vec_sech_squared(b * y));
    case LF_MAP_DIFFERS:
        return truth((x != y) & ~(vec_is_nan(x) & vec_is_nan(y)));
    case LF_MAP_EQUAL:
        return truth(x == y);
    case LF_MAP_NOT_EQUAL:
        return truth(x != y);
    case LF_MAP_LESS:
        return truth(x < y);
    case LF_MAP_LESS_EQUAL:
        return truth(x <= y);
    case LF_MAP_ADD_PRODUCT:
        return vec_fma(b * y, z, a * x);
    case LF_MAP_WHERE:
        return vec_select(x != 0, y, z);
    case LF_MAP_COPY:
        return x;
    default:
        LF_UNREACHABLE(); /* map_patch lists what comes here */
    }
}

INLINE void map_vector(lf_map map, int inputs, const patch *p, int64_t column, int count,
                       lf_map_attrs constants) {
    vec in[MOST_OPERANDS] = {{0}};
    UNROLLED for (int i = 1; i <= inputs; i++) in[i] =
        p->repeats[i] ? vec_splat(*p->at[i]) : load_some(p->at[i] + column, count);
    store_some(p->at[0] + column, evaluate(map, in[1], in[2], in[3], constants), count);
}

INLINE void map_vectors(lf_map map, int inputs, patch p, lf_map_attrs constants) {
    for (; p.rows > 0; p.rows--) {
        int64_t column = 0;
        for (; column + VEC_SIZE <= p.columns; column += VEC_SIZE)
            map_vector(map, inputs, &p, column, VEC_SIZE, constants);
        if (column < p.columns)
            map_vector(map, inputs, &p, column, (int)((p.columns - column) % VEC_SIZE), constants);
        UNROLLED for (int i = 0; i <= inputs; i++) p.at[i] += p.row_step[i];
    }
}

static void map_elements(lf_map map, const patch *p, double a) {
    real *out = p->at[0];
    for (int64_t row = 0; out && row < p->rows; row++) {
        for (int64_t column = 0; column < p->columns; column++) {
            real in[MOST_OPERANDS] = {0};
            for (int i = 1; i < MOST_OPERANDS && p->at[i]; i++)
                in[i] = p->at[i][row * p->row_step[i] + (p->repeats[i] ? 0 : column)];
            out[row * p->row_step[0] + column] = library_function(map, in[1], in[2], a);
        }
    }
}

void TUNED(map_patch)(const lf_map_attrs *map, const patch *p) {
#define CASE(name, inputs)                                                                         \
    case LF_MAP_##name:                                                                            \
        map_vectors(LF_MAP_##name, inputs, *p, *map);                                              \
        break
    switch (map->function) {
        CASE(FILL, 0);
        CASE(COPY, 1);
        CASE(AFFINE, 1);
        CASE(CLAMP, 1);
        CASE(SQRT, 1);
        CASE(EXP, 1);
        CASE(ABS, 1);
        CASE(SIGN, 1);
        CASE(TANH, 1);
        CASE(SIGMOID, 1);
        CASE(GELU, 1);
        CASE(RELU, 1);
        CASE(ISFINITE, 1);
        CASE(ADD, 2);
        CASE(MUL, 2);
        CASE(WEIGH, 2);
        CASE(HYPOT, 2);
        CASE(DIV, 2);
        CASE(DIV_OR_ZERO, 2);
        CASE(MINIMUM, 2);
        CASE(MAXIMUM, 2);
        CASE(GATE, 2);
        CASE(TANH_SLOPE, 2);
        CASE(DIFFERS, 2);
        CASE(EQUAL, 2);
        CASE(NOT_EQUAL, 2);
        CASE(LESS, 2);
        CASE(LESS_EQUAL, 2);
        CASE(ADD_PRODUCT, 3);
        CASE(WHERE, 3);
    case LF_MAP_EXPM1:
    case LF_MAP_LOG:
    case LF_MAP_LOG1P:
    case LF_MAP_SIN:
    case LF_MAP_COS:
    case LF_MAP_SOFTPLUS:
    case LF_MAP_POWER:
    case LF_MAP_ONE_MINUS_POWER:
    case LF_MAP_POW:
        map_elements(map->function, p, map->a);
        break;
    case LF_MAP_COUNT:
        LF_UNREACHABLE();
    }
}

static bool is_direct(const mapping *m, int i) {
    int64_t stride = m->loops[0].stride[i];
    return m->arrays[i]->dtype == BY_TYPE(LOFT_F32, LOFT_F64) &&
           (stride == 1 || m->loops[0].count == 1 || (stride == 0 && i > 0));
}

static void fill_buffer(real *restrict buffer, const lf_array *from, int64_t offset, int64_t stride,
                        int64_t count) {
    for (int64_t i = 0; i < count && from->dtype == LOFT_F32; i++)
        buffer[i] = ((const float *)from->data)[offset + i * stride];
    for (int64_t i = 0; i < count && from->dtype == LOFT_F64; i++)
        buffer[i] = (real)((const double *)from->data)[offset + i * stride];
    for (int64_t i = 0; i < count && from->dtype == LOFT_BOOL; i++)
        buffer[i] = ((const uint8_t *)from->data)[offset + i * stride];
}

static void empty_buffer(const real *restrict buffer, lf_array to, int64_t offset, int64_t stride,
                         int64_t count) {
    for (int64_t i = 0; i < count && to.dtype == LOFT_BOOL; i++)
        ((uint8_t *)to.data)[offset + i * stride] = buffer[i] != 0;
    for (int64_t i = 0; i < count && to.dtype != LOFT_BOOL; i++)
        ((real *)to.data)[offset + i * stride] = buffer[i];
}

/* Takes as many rows at a time as the buffers hold. */
static void map_through_buffers(const mapping *m, patch whole, const int64_t *offsets) {
    static _Thread_local real buffers[MOST_OPERANDS][BUFFER];
    const loop *across = &m->loops[0], *down = &m->loops[1];
    for (int64_t first = 0, most = BUFFER / whole.columns; first < whole.rows; first += most) {
        patch p = whole;
        p.rows = smaller(most, whole.rows - first);
        for (int i = 0; i <= m->inputs; i++) {
            if (is_direct(m, i)) {
                p.at[i] += first * p.row_step[i];
                continue;
            }
            p.at[i] = buffers[i];
            p.row_step[i] = p.columns;
            p.repeats[i] = false;
            for (int64_t row = 0; i > 0 && row < p.rows; row++)
                fill_buffer(buffers[i] + row * p.columns, m->arrays[i],
                            offsets[i] + (first + row) * down->stride[i], across->stride[i],
                            p.columns);
        }
        TUNED(map_patch)(&m->attrs->map, &p);
        for (int64_t row = 0; !is_direct(m, 0) && row < p.rows; row++)
            empty_buffer(buffers[0] + row * p.columns, *m->arrays[0],
                         offsets[0] + (first + row) * down->stride[0], across->stride[0],
                         p.columns);
    }
}

static void map_at(const mapping *m, int64_t outer, int64_t row, int64_t column) {
    const loop *across = &m->loops[0], *down = &m->loops[1];
    int64_t offsets[MOST_OPERANDS] = {0};
    advance_by(offsets, m->loops + 2, outer);
    patch p = {.rows = smaller(m->rows, down->count - row),
               .columns = smaller(m->columns, across->count - column)};
    for (int i = 0; i <= m->inputs; i++) {
        offsets[i] += row * down->stride[i] + column * across->stride[i];
        p.at[i] = (real *)m->arrays[i]->data + (is_direct(m, i) ? offsets[i] : 0);
        p.row_step[i] = down->stride[i];
        p.repeats[i] = across->stride[i] == 0;
    }
    if (m->buffered)
        map_through_buffers(m, p, offsets);
    else
        TUNED(map_patch)(&m->attrs->map, &p);
}

static void map_chunk(void *context, int64_t chunk) {
    const mapping *m = context;
    for (int64_t i = chunk * m->chunk_patches;
         i < smaller(m->patches, (chunk + 1) * m->chunk_patches); i++) {
        int64_t band = i / m->column_patches;
        map_at(m, band / m->row_patches, band % m->row_patches * m->rows,
               i % m->column_patches * m->columns);
    }
}

static bool needs_buffers(const mapping *m) {
    for (int i = 0; i <= m->inputs; i++)
        if (!is_direct(m, i))
            return true;
    return false;
}

loft_status TUNED(map)(const lf_launch *launch) {
    if (LF_REAL_BITS == 32 && lf_has_wide_factor(&launch->attrs->map))
        return LF_DECLINED;
    mapping m;
    m.attrs = launch->attrs;
    m.inputs = -1;
    for (int i = 0; i < MOST_OPERANDS; i++) {
        m.arrays[i] = i == 0 ? launch->out[0] : launch->in[i - 1];
        m.inputs += m.arrays[i] != NULL;
        if (m.arrays[i] && m.arrays[i]->dtype == LOFT_I64)
            return LF_DECLINED;
    }
    int depth = lf_plan_loops(m.loops, m.arrays, launch->lanes);
    int64_t outer = 1;
    for (int i = 2; i < depth; i++)
        outer *= m.loops[i].count;
    int64_t total = outer * m.loops[0].count * m.loops[1].count;
    if (total == 0)
        return LOFT_OK;
    if (m.loops[0].count < SHORT_ROW && m.loops[1].count > m.loops[0].count && needs_buffers(&m)) {
        loop across = m.loops[0];
        m.loops[0] = m.loops[1];
        m.loops[1] = across;
    }
    m.buffered = needs_buffers(&m);
    m.columns = smaller(m.loops[0].count, m.buffered ? BUFFER : STREAM_CHUNK / 2);
    m.rows = m.loops[1].count;
    if (total <= UNSHARED && m.columns == m.loops[0].count) {
        for (int64_t i = 0; i < outer; i++)
            map_at(&m, i, 0, 0);
        return LOFT_OK;
    }
    m.rows = smaller(m.rows, divide_up(STREAM_CHUNK / 2, m.columns));
    m.column_patches = divide_up(m.loops[0].count, m.columns);
    m.row_patches = divide_up(m.loops[1].count, m.rows);
    m.patches = outer * m.row_patches * m.column_patches;
    m.chunk_patches =
        total <= UNSHARED ? m.patches : divide_up(STREAM_CHUNK / 2, m.rows * m.columns);
    lf_parallel_for(divide_up(m.patches, m.chunk_patches), map_chunk, &m);
    return LOFT_OK;
}

loft_status TUNED(copy)(const lf_array *from, const lf_array *to, int lanes) {
    return TUNED(map)(
        &(lf_launch){LF_KERNEL_MAP, lanes, &(lf_attrs){.map = {LF_MAP_COPY}}, {from}, {to}});
}

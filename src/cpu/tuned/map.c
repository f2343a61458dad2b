/* Elementwise work on any strides and types. It is cut into patches of rows and columns. An operand
 * that is not a row of `real`, or one repeated element, passes through a buffer. */
#include "core/backend/scalar.h"
#include "core/base/threads.h"
#include "cpu/reference/elements.h"
#include "cpu/tuned/streams.h"
#include "cpu/tuned/tile.h"

enum {
    TILE = 16,
    BUFFER = TILE * TILE,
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
    for (int64_t i = 0; i < count && from->dtype == LOFT_I64; i++)
        buffer[i] = (real)((const int64_t *)from->data)[offset + i * stride];
}

/* The plain conversion has a vector instruction, but does not saturate. */
static void truncate_row(const real *from, int64_t *to, int64_t stride, int64_t count) {
    int outliers = 0;
    for (int64_t i = 0; i < count; i++)
        outliers |= !(BY_TYPE(fabsf, fabs)(from[i]) < (real)0x1p63);
    for (int64_t i = 0; i < count && !outliers; i++)
        to[i * stride] = (int64_t)from[i];
    for (int64_t i = 0; i < count && outliers; i++)
        to[i * stride] = lf_saturate(from[i]);
}

static void empty_buffer(const real *restrict buffer, lf_array to, int64_t offset, int64_t stride,
                         int64_t count) {
    for (int64_t i = 0; i < count && to.dtype == LOFT_BOOL; i++)
        ((uint8_t *)to.data)[offset + i * stride] = buffer[i] != 0;
    for (int64_t i = 0; i < count && lf_is_float(&to); i++)
        ((real *)to.data)[offset + i * stride] = buffer[i];
    if (to.dtype == LOFT_I64)
        truncate_row(buffer, (int64_t *)to.data + offset, stride, count);
}

/* Reads a tile down its columns, where its elements lie side by side. */
static void fill_transposed(real *restrict buffer, const real *from, int64_t stride) {
    for (int64_t column = 0; column < TILE; column++) {
        fetch_ahead(from + column * stride, TILE + TILE);
        UNROLLED for (int64_t row = 0; row < TILE; row++) buffer[row * TILE + column] =
            from[column * stride + row];
    }
}

static bool is_transposed(const mapping *m, int i) {
    return i > 0 && m->arrays[i]->dtype == BY_TYPE(LOFT_F32, LOFT_F64) &&
           m->loops[0].stride[i] > 1 && m->loops[1].stride[i] == 1;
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
            if (p.rows == TILE && p.columns == TILE && is_transposed(m, i)) {
                fill_transposed(buffers[i], (const real *)m->arrays[i]->data + offsets[i] + first,
                                across->stride[i]);
                continue;
            }
            for (int64_t row = 0; i > 0 && row < p.rows; row++)
                fill_buffer(buffers[i] + row * p.columns, m->arrays[i],
                            offsets[i] + (first + row) * down->stride[i], across->stride[i],
                            p.columns);
        }
        for (int64_t row = 0; p.columns == TILE && row < p.rows; row++)
            fetch_ahead(p.at[0], (row + TILE) * p.row_step[0]); /* the next tile's output */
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

/* In a copy of filters to another order of axes, the loop along which the input's elements lie side
 * by side is an outer one. This makes it the second, so that each outer index has one transpose. */
static bool arrange_transposes(mapping *m, int depth) {
    if (m->attrs->map.function != LF_MAP_COPY || !is_direct(m, 0) ||
        m->loops[0].count < SHORT_ROW || m->arrays[1]->dtype != m->arrays[0]->dtype)
        return false;
    for (int i = 2; i < depth; i++)
        if (m->loops[i].stride[1] == 1 && m->loops[i].count >= SHORT_ROW) {
            loop second = m->loops[1];
            m->loops[1] = m->loops[i];
            m->loops[i] = second;
            return true;
        }
    return false;
}

static void transpose_chunk(void *context, int64_t chunk) {
    const mapping *m = context;
    const loop *across = &m->loops[0], *down = &m->loops[1];
    for (int64_t i = chunk * m->chunk_patches;
         i < smaller(m->patches, (chunk + 1) * m->chunk_patches); i++) {
        int64_t offsets[MOST_OPERANDS] = {0};
        advance_by(offsets, m->loops + 2, i);
        real *to = (real *)m->arrays[0]->data + offsets[0];
        const real *from = (const real *)m->arrays[1]->data + offsets[1];
        TUNED(transpose)(to, down->stride[0], from, across->stride[1], across->count, down->count);
    }
}

loft_status TUNED(map)(const lf_launch *launch) {
    if (LF_REAL_BITS == 32 && lf_has_wide_factor(&launch->attrs->map))
        return LF_DECLINED;
    mapping m;
    m.attrs = launch->attrs;
    m.inputs = -1;
    bool has_floats = false;
    for (int i = 0; i < MOST_OPERANDS; i++) {
        m.arrays[i] = i == 0 ? launch->out[0] : launch->in[i - 1];
        m.inputs += m.arrays[i] != NULL;
        has_floats |= m.arrays[i] && lf_is_float(m.arrays[i]);
    }
    if (HAS_WHOLES && !has_floats)
        return TUNED(map_wholes)(launch);
    int depth = lf_plan_loops(m.loops, m.arrays, launch->lanes);
    int64_t outer = 1;
    for (int i = 2; i < depth; i++)
        outer *= m.loops[i].count;
    int64_t total = outer * m.loops[0].count * m.loops[1].count;
    if (total == 0)
        return LOFT_OK;
    if (arrange_transposes(&m, depth)) {
        int64_t area = m.loops[0].count * m.loops[1].count;
        m.patches = total / area;
        m.chunk_patches = divide_up(UNSHARED, area);
        lf_parallel_for(divide_up(m.patches, m.chunk_patches), transpose_chunk, &m);
        return LOFT_OK;
    }
    if (m.loops[0].count < SHORT_ROW && m.loops[1].count > m.loops[0].count && needs_buffers(&m)) {
        loop across = m.loops[0];
        m.loops[0] = m.loops[1];
        m.loops[1] = across;
    }
    m.buffered = needs_buffers(&m);
    m.columns = smaller(m.loops[0].count, m.buffered ? BUFFER : STREAM_CHUNK / 2);
    m.rows = m.loops[1].count;
    for (int i = 1; i <= m.inputs; i++)
        if (is_transposed(&m, i) && m.columns / TILE >= 4 && m.rows >= TILE)
            m.columns = TILE;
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

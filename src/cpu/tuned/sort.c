/* Sorting. Each element becomes an unsigned key that has its order. A few least keys are found by
 * insertion, and more by a radix sort. Threads share the lines. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

#include <math.h>
#include <stdatomic.h>

typedef BY_TYPE(uint32_t, uint64_t) word;

enum {
    X,
    OUT
};

enum {
    DIGITS = sizeof(word), /* a digit is a byte */
    BASE = 256,
    FEW = 24 /* entries, for which insertion is always the faster */
};

static const word TOP_BIT = (word)1 << (LF_REAL_BITS - 1);

typedef struct entry {
    word key, place;
} entry;

typedef struct sorting {
    const lf_array *x, *out;
    loop loops[LOFT_MAX_RANK + 2];
    int axis;
    word flip; /* all ones to descend */
    int64_t lines, chunk_lines;
    atomic_bool lacks_memory;
} sorting;

/* Adding 0 makes the two zeros one. */
INLINE word key_of_real(real x) {
    real unified = x + 0;
    word bits;
    memcpy(&bits, &unified, sizeof bits);
    word key = bits ^ (-(bits >> (LF_REAL_BITS - 1)) | TOP_BIT);
    return isnan(x) ? ~(word)0 : key;
}

static void make_entries(entry *restrict entries, const sorting *s, int64_t start) {
    int64_t length = s->x->shape[s->axis], step = s->x->stride[s->axis];
    const word flip = s->flip, *wholes = (const word *)s->x->data + start;
    const real *reals = (const real *)s->x->data + start;
    if (lf_is_float(s->x))
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){key_of_real(reals[i * step]) ^ flip, (word)i};
    else
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){wholes[i * step] ^ TOP_BIT ^ flip, (word)i};
}

/* Puts `next` in order among the entries before `hole`, which is free. */
INLINE void insert(entry *entries, int64_t hole, entry next) {
    for (; hole > 0 && entries[hole - 1].key > next.key; hole--)
        entries[hole] = entries[hole - 1];
    entries[hole] = next;
}

/* Leaves the `kept` least entries first. It gives up, with false, where the line's own order makes
 * nearly every entry enter: a radix sort is then faster. */
static bool select_by_insertion(entry *entries, int64_t length, int64_t kept) {
    for (int64_t i = 1; i < kept; i++)
        insert(entries, i, entries[i]);
    word limit = entries[kept - 1].key;
    int64_t allowed = kept <= FEW ? length : length * FEW / kept;
    for (int64_t i = kept; i < length; i++) {
        if (entries[i].key >= limit)
            continue;
        if (allowed-- == 0)
            return false;
        insert(entries, kept - 1, entries[i]);
        limit = entries[kept - 1].key;
    }
    return true;
}

INLINE int digit_of(word key, int digit) {
    return (int)(key >> 8 * digit & (BASE - 1));
}

/* Returns whichever of the two arrays has the result. */
static entry *sort_by_digits(entry *entries, entry *spare, int64_t length) {
    word counts[DIGITS][BASE] = {{0}};
    for (int64_t i = 0; i < length; i++) {
        word key = entries[i].key;
        UNROLLED for (int digit = 0; digit < DIGITS; digit++) counts[digit][digit_of(key, digit)]++;
    }
    for (int digit = 0; digit < DIGITS; digit++) {
        word *next = counts[digit], total = 0;
        if (next[digit_of(entries->key, digit)] == (word)length)
            continue; /* all keys agree in it */
        for (int value = 0; value < BASE; value++) {
            word count = next[value];
            next[value] = total;
            total += count;
        }
        for (int64_t i = 0; i < length; i++)
            spare[next[digit_of(entries[i].key, digit)]++] = entries[i];
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* `room` holds twice the line's length. Returns the entries that are kept. */
static const entry *sort_line(const sorting *s, int64_t start, entry *room) {
    int64_t length = s->x->shape[s->axis], kept = s->out->shape[s->axis];
    make_entries(room, s, start);
    if (kept <= FEW || kept <= length / kept) {
        if (select_by_insertion(room, length, kept))
            return room;
        make_entries(room, s, start);
    }
    return sort_by_digits(room, room + length, length);
}

static void sort_chunk(void *context, int64_t chunk) {
    sorting *s = context;
    int64_t kept = s->out->shape[s->axis], step = s->out->stride[s->axis];
    size_t bytes = 2 * (size_t)s->x->shape[s->axis] * sizeof(entry);
    entry *room = lf_scratch_take(bytes);
    if (!room) {
        s->lacks_memory = true;
        return;
    }
    int64_t end = smaller(s->lines, (chunk + 1) * s->chunk_lines);
    for (int64_t line = chunk * s->chunk_lines; line < end; line++) {
        int64_t at[MOST_OPERANDS] = {0};
        advance_by(at, s->loops, line);
        const entry *sorted = sort_line(s, at[X], room);
        int64_t *out = (int64_t *)s->out->data + at[OUT];
        for (int64_t i = 0; i < kept; i++)
            out[i * step] = (int64_t)sorted[i].place;
    }
    lf_scratch_give(room, bytes);
}

loft_status TUNED(sort)(const lf_launch *launch) {
    const lf_axis_attrs *along = &launch->attrs->along;
    sorting s = {launch->in[0], launch->out[0], .axis = along->axis,
                 .flip = along->from_end ? ~(word)0 : 0};
    int64_t length = s.x->shape[s.axis];
    if (length > INT32_MAX)
        return LF_DECLINED;
    lf_array starts = *s.x;
    starts.shape[s.axis] = 1;
    lf_plan_loops(s.loops, (const lf_array *[MOST_OPERANDS]){&starts, s.out}, 1);
    s.lines = lf_array_count(&starts);
    s.chunk_lines = divide_up(STREAM_CHUNK, length);
    lf_parallel_for(divide_up(s.lines, s.chunk_lines), sort_chunk, &s);
    return s.lacks_memory ? LOFT_ERROR_MEMORY : LOFT_OK;
}

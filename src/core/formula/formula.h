/* Formulas: elementwise functions that are written down first, and then computed in one pass over
 * memory. So is their derivative. Their node saves only inputs and results, and computes what lies
 * between those again.
 *
 * Code is written once, over symbols. A symbol is a line of a formula, or a plain tensor, and a
 * function of plain tensors is an ordinary op that runs at once. So the same code with a null
 * formula is the composite form. */
#ifndef LF_FORMULA_H
#define LF_FORMULA_H

#include "core/graph/node.h"

enum {
    LF_MOST_LINES = 256,
    LF_MOST_FORMULA_INPUTS = 48,
    LF_MOST_FORMULA_RESULTS = LF_MOST_FORMULA_INPUTS
};

typedef enum lf_line_kind {
    LF_LINE_INPUT,
    LF_LINE_FUNCTION,
    LF_LINE_SUM
} lf_line_kind;

typedef struct lf_line {
    lf_map_attrs map;
    uint8_t kind, operand_count, operands[3]; /* which are earlier lines */
    int16_t input, output;                    /* its number among those, or -1 */
} lf_line;

typedef struct lf_formula_input {
    loft_tensor handle;
    lf_ref ref; /* borrowed from it */
    int line;
    bool is_spare;
} lf_formula_input;

/* It owns nothing, and lies on the C stack. The handles of its inputs must outlast it. */
typedef struct lf_formula {
    const char *name;    /* a string constant, for the profiler */
    lf_tensor_desc desc; /* of every line; inputs are broadcast to it */
    int line_count, input_count;
    lf_formula_input inputs[LF_MOST_FORMULA_INPUTS];
    lf_line lines[LF_MOST_LINES];
} lf_formula;

/* Zero is none, which a failure gives too. */
typedef struct lf_symbol {
    lf_formula *formula; /* null for a plain tensor */
    union {
        loft_tensor tensor;
        int64_t line;
    };
} lf_symbol;

#define LF_NO_SYMBOL ((lf_symbol){0})

static inline lf_symbol lf_plain(loft_tensor x) {
    return (lf_symbol){.tensor = x};
}

static inline bool lf_is_symbol(lf_symbol x) {
    return x.formula || x.tensor.id;
}

/* Of a symbol that no formula has a part in. */
static inline loft_tensor lf_tensor_behind(lf_symbol x) {
    assert(!x.formula);
    return x.tensor;
}

/* Returns `room`, as an empty formula whose lines are like `desc`. It is null where ordinary ops
 * must serve: for no elements, and while fusion is off or NaNs are being traced. */
lf_formula *lf_formula_start(lf_formula *room, const char *name, const lf_tensor_desc *desc);

/* A tensor as an input, or as a plain symbol if the formula is null. A plain symbol also becomes an
 * input when it meets a line. */
lf_symbol lf_input(lf_formula *formula, loft_tensor x);

/* The same for a handle that its owner will only release, if it is still valid. A result can take
 * its buffer. */
lf_symbol lf_spare_input(lf_formula *formula, loft_tensor x);

/* One of the functions that formula.c lists, of as many symbols as it takes. LF_MAP_SQRT has the
 * slope 0 at 0. */
lf_symbol lf_evaluate(lf_map_attrs map, const lf_symbol *operands);

/* The same as an ordinary op. */
loft_tensor lf_apply_function(lf_map_attrs map, loft_tensor x, loft_tensor y, loft_tensor z);

/* Whether the result is only 0 or 1, and has no derivative. */
static inline bool lf_makes_mask(lf_map function) {
    return function == LF_MAP_EQUAL || function == LF_MAP_LESS || function == LF_MAP_DIFFERS;
}

/* LF_EVALUATE(MUL, 2, 0, x, y) is 2 x y. */
#define LF_EVALUATE(function, a, b, ...)                                                           \
    lf_evaluate((lf_map_attrs){LF_MAP_##function, a, b}, (const lf_symbol[3]){__VA_ARGS__})

/* A number, to be used together with `like`. */
lf_symbol lf_constant(double value, lf_symbol like);

/* The sum of all elements, as a scalar. Of a line, it has no derivative, and can only be a result.
 */
lf_symbol lf_total(lf_symbol x);

/* Computes some symbols, which can be plain or none, as handles that the caller must not release.
 * Only what they need is computed. The formula, which can be null, is then used up. */
void lf_formula_finish(lf_formula *formula, const lf_symbol *results, int count, loft_tensor *out);

#endif

/* LSTM and GRU, as single cells and over sequences. N is the batch, T time and H the hidden size.
 */
#include "core/ops/ops.h"
#include "nn/layers/layer.h"
#include "nn/module/forward.h"

#include "loft/layers.h"
#include "loft/tensor.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct recurrent {
    double bound;
    bool is_lstm, is_cell;
    int64_t in, hidden;
    int layers, directions;
    double dropout;
} recurrent;

typedef struct state {
    loft_tensor h, c; /* [N,H]; a GRU has no c */
} state;

/* Cell number `cell` is layer `cell / directions`, run backward if the remainder is 1. */
static lf_text entry_name(const recurrent *r, const char *stem, int cell) {
    lf_text name;
    if (r->is_cell)
        snprintf(name.text, sizeof name.text, "%s", stem);
    else
        snprintf(name.text, sizeof name.text, "%s_l%d%s", stem, cell / r->directions,
                 cell % r->directions ? "_reverse" : "");
    return name;
}

static loft_tensor project(loft_call *call, const recurrent *r, int cell, loft_tensor x,
                           bool is_input) {
    loft_tensor weight =
        loft_call_get(call, entry_name(r, is_input ? "weight_ih" : "weight_hh", cell).text);
    return loft_linear(
        x, weight,
        lf_call_get_optional(call, entry_name(r, is_input ? "bias_ih" : "bias_hh", cell).text));
}

static loft_tensor gate(const recurrent *r, loft_tensor gates, int64_t which) {
    return lf_take(gates, 1, which * r->hidden, r->hidden, 1);
}

/* `from_input` is the input's projection: [N,4H] for an LSTM, [N,3H] for a GRU. */
static state advance(loft_call *call, const recurrent *r, int cell, loft_tensor from_input,
                     state s) {
    LF_FRAME_OR_RETURN(frame, (state){0});
    loft_tensor from_state = project(call, r, cell, s.h, false),
                all = loft_add(from_input, from_state);
    loft_tensor first = loft_sigmoid(gate(r, all, 0)), second = loft_sigmoid(gate(r, all, 1));
    if (r->is_lstm) { /* the gates are input, forget, candidate and output */
        loft_tensor c =
            lf_add_product(1, loft_mul(second, s.c), 1, first, loft_tanh(gate(r, all, 2)));
        loft_tensor h = loft_mul(loft_sigmoid(gate(r, all, 3)), loft_tanh(c));
        return (state){LF_RESULT(frame, h), LF_RESULT(frame, c)};
    }
    /* reset, update and candidate */
    loft_tensor candidate =
        loft_tanh(lf_add_product(1, gate(r, from_input, 2), 1, first, gate(r, from_state, 2)));
    loft_tensor opening = loft_sigmoid(loft_neg(gate(r, all, 1))); /* 1 - update, with its digits */
    return (state){
        LF_RESULT(frame, lf_add_product(1, loft_mul(second, s.h), 1, opening, candidate))};
}

/* The call's input number `index`, which must have this shape; zeros if it is absent. */
static loft_tensor initial(loft_call *call, int index, loft_dims shape) {
    loft_tensor given = loft_call_input(call, index);
    if (!given.id)
        return loft_expand(lf_scalar_like(loft_call_input(call, 0), 0), shape);
    if (!lf_dims_equal(loft_shape(given), shape))
        LF_FAIL(SHAPE, "the state has the shape %s, not %s", lf_dims_text(loft_shape(given)).text,
                lf_dims_text(shape).text);
    return given;
}

static bool check_input(const loft_call *call, const recurrent *r, loft_dims shape) {
    if (shape.count == (r->is_cell ? 2 : 3) && shape.at[shape.count - 1] == r->in &&
        shape.at[1] > 0)
        return true;
    return LF_REFUSE(SHAPE, "the %s's input %s is not [N, %s%" PRId64 "]", call->module->def.kind,
                     lf_dims_text(shape).text, r->is_cell ? "" : "T, ", r->in);
}

static loft_tensor run_cell(loft_call *call, void *user) {
    LF_ENTER_AS("loft_forward");
    const recurrent *r = user;
    loft_tensor x = loft_call_input(call, 0);
    if (!check_input(call, r, loft_shape(x)))
        return LOFT_NONE;
    loft_tensor from_input = project(call, r, 0, x, true);
    int64_t N = loft_size(x, 0);
    if (!r->is_lstm)
        return advance(call, r, 0, from_input, (state){initial(call, 1, LOFT_DIMS(N, r->hidden))})
            .h;
    loft_tensor both = initial(call, 1, LOFT_DIMS(2, N, r->hidden));
    state next =
        advance(call, r, 0, from_input, (state){loft_select(both, 0, 0), loft_select(both, 0, 1)});
    return loft_stack((loft_tensor[]){next.h, next.c}, 2, 0);
}

/* bool [N,T,1]: whether each step lies within its sequence. LOFT_NONE if no lengths are given. */
static loft_tensor steps_within(loft_tensor lengths, loft_dims shape) {
    if (!lengths.id)
        return LOFT_NONE;
    if (loft_dtype_of(lengths) != LOFT_I64)
        LF_FAIL(DTYPE, "the lengths are %s, not int64", lf_dtype_name(loft_dtype_of(lengths)));
    if (!lf_dims_equal(loft_shape(lengths), LOFT_DIMS(shape.at[0])))
        LF_FAIL(SHAPE, "the lengths %s do not fit an input %s",
                lf_dims_text(loft_shape(lengths)).text, lf_dims_text(shape).text);
    /* Looking them up checks their range, in lanes and on any device. */
    loft_tensor checked = lf_select_by(loft_arange(shape.at[1] + 1), 0, lengths, "length");
    loft_tensor steps = loft_unsqueeze(loft_arange(shape.at[1]), 1);
    return loft_less(steps, loft_reshape(checked, LOFT_DIMS(shape.at[0], 1, 1)));
}

static loft_tensor zero_beyond(loft_tensor within, loft_tensor x) {
    return within.id ? loft_where(within, x, lf_scalar_like(x, 0)) : x;
}

/* Beyond its length a sequence keeps its state, so a backward cell starts at its last true step. */
static state choose_state(loft_tensor is_within, state next, state kept) {
    state chosen = {loft_where(is_within, next.h, kept.h)};
    chosen.c = next.c.id ? loft_where(is_within, next.c, kept.c) : LOFT_NONE;
    return chosen;
}

/* What a cell makes of x [N,T,in]. */
typedef struct unrolled {
    loft_tensor outputs; /* [N,T,H] */
    state last;
} unrolled;

static unrolled run_through_time(loft_call *call, const recurrent *r, int cell, loft_tensor x,
                                 loft_tensor within) {
    LF_FRAME_OR_RETURN(frame, (unrolled){0});
    int64_t T = loft_size(x, 1);
    loft_dims states = LOFT_DIMS((int64_t)r->layers * r->directions, loft_size(x, 0), r->hidden);
    state s = {loft_select(initial(call, 1, states), 0, cell),
               r->is_lstm ? loft_select(initial(call, 2, states), 0, cell) : LOFT_NONE};
    loft_tensor from_input = project(call, r, cell, x, true);
    loft_tensor *outputs = lf_check_size("T", T) ? LF_SCOPED_ARRAY(loft_tensor, T) : NULL;
    for (int64_t i = 0; outputs && i < T; i++) {
        int64_t t = cell % r->directions ? T - 1 - i : i;
        state next = advance(call, r, cell, loft_select(from_input, 1, t), s);
        s = within.id ? choose_state(loft_select(within, 1, t), next, s) : next;
        outputs[t] = next.h;
    }
    unrolled result = {LF_RESULT(frame, zero_beyond(within, loft_stack(outputs, (int)T, 1)))};
    result.last.h = LF_RESULT(frame, s.h);
    result.last.c = r->is_lstm ? LF_RESULT(frame, s.c) : LOFT_NONE;
    return result;
}

/* The padding is zeroed first, so that not even a NaN in it reaches a gradient. */
static loft_tensor run_layers(loft_call *call, void *user) {
    LF_ENTER_AS("loft_forward");
    const recurrent *r = user;
    loft_tensor x = loft_call_input(call, 0);
    int cells = r->layers * r->directions;
    loft_tensor *last_h = LF_SCOPED_ARRAY(loft_tensor, cells);
    loft_tensor *last_c = LF_SCOPED_ARRAY(loft_tensor, cells);
    if (!last_h || !last_c || !check_input(call, r, loft_shape(x)))
        return LOFT_NONE;
    loft_tensor within = steps_within(loft_call_input(call, r->is_lstm ? 3 : 2), loft_shape(x));
    x = zero_beyond(within, x);
    for (int layer = 0, cell = 0; layer < r->layers; layer++) {
        loft_tensor both[2] = {{0}}, input = layer > 0 ? loft_call_dropout(call, x, r->dropout) : x;
        for (int way = 0; way < r->directions; way++, cell++) {
            unrolled run = run_through_time(call, r, cell, input, within);
            both[way] = run.outputs;
            last_h[cell] = run.last.h;
            last_c[cell] = run.last.c;
        }
        x = r->directions == 2 ? loft_concat(both, 2, 2) : both[0];
    }
    loft_call_output(call, "h", loft_stack(last_h, cells, 0));
    if (r->is_lstm)
        loft_call_output(call, "c", loft_stack(last_c, cells, 0));
    return x;
}

static void add_cell(loft_module layer, const recurrent *r, int cell, bool no_bias) {
    int64_t gates = (r->is_lstm ? 4 : 3) * r->hidden;
    int64_t in = cell < r->directions ? r->in : r->directions * r->hidden;
    lf_module_add_weight(layer, entry_name(r, "weight_ih", cell).text, LF_COLUMN_MAJOR,
                         LOFT_DIMS(gates, in));
    lf_module_add_weight(layer, entry_name(r, "weight_hh", cell).text, LF_COLUMN_MAJOR,
                         LOFT_DIMS(gates, r->hidden));
    if (no_bias)
        return;
    lf_module_add_weight(layer, entry_name(r, "bias_ih", cell).text, LF_DENSE, LOFT_DIMS(gates));
    lf_module_add_weight(layer, entry_name(r, "bias_hh", cell).text, LF_DENSE, LOFT_DIMS(gates));
}

static loft_module new_recurrent(recurrent r, const loft_recurrent_options *options) {
    enum {
        MOST_LAYERS = 1000
    };
    LF_LAYER_FRAME(loft_recurrent_options);
    if (r.is_cell && (given.layers || given.bidirectional || given.dropout != 0))
        LF_FAIL(ARGUMENT, "a cell has no layers, directions or dropout");
    if (given.layers < 0 || given.layers > MOST_LAYERS)
        LF_FAIL(ARGUMENT, "%d layers is outside 1 to %d", given.layers, MOST_LAYERS);
    if (lf_status() || !lf_check_size("in", r.in) || !lf_check_size("hidden", r.hidden) ||
        !lf_check_probability(given.dropout))
        return LF_NO_MODULE;
    r.bound = 1 / sqrt((double)r.hidden);
    r.layers = given.layers ? given.layers : 1;
    r.directions = given.bidirectional ? 2 : 1;
    r.dropout = given.dropout;
    int inputs = r.is_cell ? 2 : r.is_lstm ? 4 : 3;
    loft_module layer = LF_LAYER_OF(inputs, r.is_lstm ? "LSTM" : "GRU",
                                    r.is_cell ? run_cell : run_layers, lf_init_within_bound, r);
    for (int cell = 0; cell < r.layers * r.directions; cell++)
        add_cell(layer, &r, cell, given.no_bias);
    return LF_MODULE_RESULT(frame, layer);
}

loft_module loft_nn_lstm(int64_t in, int64_t hidden, const loft_recurrent_options *options) {
    LF_ENTER();
    return new_recurrent((recurrent){.is_lstm = true, .in = in, .hidden = hidden}, options);
}

loft_module loft_nn_gru(int64_t in, int64_t hidden, const loft_recurrent_options *options) {
    LF_ENTER();
    return new_recurrent((recurrent){.in = in, .hidden = hidden}, options);
}

loft_module loft_nn_lstm_cell(int64_t in, int64_t hidden, const loft_recurrent_options *options) {
    LF_ENTER();
    return new_recurrent((recurrent){.is_lstm = true, .is_cell = true, .in = in, .hidden = hidden},
                         options);
}

loft_module loft_nn_gru_cell(int64_t in, int64_t hidden, const loft_recurrent_options *options) {
    LF_ENTER();
    return new_recurrent((recurrent){.is_cell = true, .in = in, .hidden = hidden}, options);
}

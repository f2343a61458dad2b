"""Recurrent layers and cells.

A layer takes its steps as a packed sequence does: the rows [steps x examples, features], with the
number of examples at each step, which never grows. A padded batch is the case where it stays.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from loft._dispatch import rule
from loft._ops.dropout import dropped
from loft._ops.operands import concat, runs, split
from loft._tensor import value_of
from loft._values import C, Value

State = list[Value]  # h, and an LSTM's c
Cell = Callable[[Value, Value, State], State]  # from the input's and h's shares of the gates


def _gates(x: Value, count: int) -> list[Value]:
    return split(x, -1, [x.shape[-1] // count] * count)


def _lstm(of_input: Value, of_hidden: Value, state: State) -> State:
    admit, forget, new, emit = _gates(C.add(of_input, of_hidden), 4)
    c = C.add(C.mul(C.sigmoid(forget), state[1]), C.mul(C.sigmoid(admit), C.tanh(new)))
    return [C.mul(C.sigmoid(emit), C.tanh(c)), c]


def _gru(of_input: Value, of_hidden: Value, state: State) -> State:
    x, h = _gates(of_input, 3), _gates(of_hidden, 3)
    reset, keep = C.sigmoid(C.add(x[0], h[0])), C.sigmoid(C.add(x[1], h[1]))
    new = C.tanh(C.add(x[2], C.mul(reset, h[2])))
    return [C.add(new, C.mul(keep, C.sub(state[0], new)))]


def _parts(state: Tensor | Sequence[Tensor]) -> State:
    return [value_of(state)] if isinstance(state, Tensor) else [value_of(part) for part in state]


def _sweep(
    cell: Cell, rows: Value, sizes: list[int], state: State, weights: list[Any], backwards: bool
) -> tuple[Value, State]:
    """One direction of one layer. An example's state waits while it has no step."""
    w_input, w_hidden, b_input, b_hidden, projection = weights
    steps = split(C.linear(rows, w_input, b_input), 0, sizes)
    outputs = []
    for step in reversed(steps) if backwards else steps:
        active, idle = step.shape[0], sizes[0] - step.shape[0]
        halves = [split(part, 0, [active, idle]) if idle else [part] for part in state]
        live = [half[0] for half in halves]
        live = cell(step, C.linear(live[0], w_hidden, b_hidden), live)
        if projection is not None:
            live[0] = C.linear(live[0], projection, None)
        outputs.append(live[0])
        state = [concat([new, *half[1:]], 0) for new, half in zip(live, halves)]
    return concat(outputs[::-1] if backwards else outputs, 0), state


def _layers(
    cell: Cell,
    rows: Value,
    sizes: list[int],
    start: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Value, ...]:
    """The last layer's rows, and each part of the final state [layers x directions, N, H]."""
    directions = 2 if bidirectional else 1
    count = len(params) // (layers * directions)
    starts, finals = _parts(start), []
    for layer in range(layers):
        if layer > 0 and train and dropout:
            noise = torch.empty(rows.shape, dtype=rows.dtype, device=params[0].device)
            rows = dropped(rows, dropout, noise)
        outputs = []
        for direction in range(directions):
            at = layer * directions + direction
            weights = [value_of(p) for p in params[at * count : (at + 1) * count]]
            if not has_biases:
                weights[2:2] = [None, None]
            state = [C.select(part, 0, at) for part in starts]
            output, state = _sweep(cell, rows, sizes, state, [*weights, None][:5], direction == 1)
            outputs.append(output)
            finals.append(state)
        rows = concat(outputs, 1)
    return rows, *(C.stack(list(part), len(part), 0) for part in zip(*finals))


def _register(cell: Cell, layer_function: Any, cell_function: Any) -> None:
    @rule(layer_function)
    def layer(x: Tensor, *args: Any) -> tuple[Value, ...]:
        if isinstance(args[0], Tensor) and not args[0].is_floating_point():  # a packed one's sizes
            return _layers(cell, value_of(x), args[0].tolist(), *args[1:])
        *settings, batch_first = args
        steps = C.transpose(value_of(x), 0, 1) if batch_first else value_of(x)
        length, examples, features = steps.shape
        rows = C.reshape(steps, (length * examples, features))
        rows, *finals = _layers(cell, rows, [examples] * length, *settings)
        output = C.reshape(rows, (length, examples, rows.shape[1]))
        return C.transpose(output, 0, 1) if batch_first else output, *finals

    @runs(cell_function)
    def step(
        x: Tensor,
        hx: Tensor | Sequence[Tensor],
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        state = _parts(hx)
        of_input = C.linear(value_of(x), value_of(w_ih), value_of(b_ih))
        state = cell(of_input, C.linear(state[0], value_of(w_hh), value_of(b_hh)), state)
        return state[0] if isinstance(hx, Tensor) else tuple(state)


_register(_lstm, torch.lstm, torch.lstm_cell)
_register(_gru, torch.gru, torch.gru_cell)
_register(lambda x, h, state: [C.tanh(C.add(x, h))], torch.rnn_tanh, torch.rnn_tanh_cell)
_register(lambda x, h, state: [C.relu(C.add(x, h))], torch.rnn_relu, torch.rnn_relu_cell)

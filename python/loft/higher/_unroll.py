"""Unrolls of any length in bounded memory, on loft_inner_unroll."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from loft._library import Error, callback, ffi
from loft._replay import Replay
from loft._tensor import begin_op, plain, value_of, wrap
from loft._values import NONE, C
from loft.higher._optimizer import DifferentiableOptimizer
from loft.higher._stock import StockOptimizer

Step = Callable[[int], torch.Tensor | None]


class _Surroundings:
    """What Python holds of the state before a step. It shares what the `earlier` step's has."""

    def __init__(self, unroll: "_Unroll", earlier: "_Surroundings | None") -> None:
        self.replay: Replay = Replay(earlier.replay if earlier else None)
        self.modes = [module.training for module in unroll.modules]
        self.buffers = [plain(table[name]).detach().clone() for table, name in unroll.buffers]
        self.groups = [group | {"params": None} for group in unroll.diffopt.param_groups]
        if earlier is None:
            return
        self.modes = earlier.modes if earlier.modes == self.modes else self.modes
        pairs = zip(earlier.buffers, self.buffers)
        self.buffers = [old if torch.equal(old, new) else new for old, new in pairs]
        settings = (
            zip(old.values(), new.values()) for old, new in zip(earlier.groups, self.groups)
        )
        if all(old is new for pairs_of_group in settings for old, new in pairs_of_group):
            self.groups = earlier.groups


class _Unroll:
    def __init__(self, fmodel: Any, diffopt: StockOptimizer, step: Step) -> None:
        self.weights = fmodel._loft_weights
        self.modules = list(fmodel.modules())
        self.buffers = [
            (m._buffers, n) for m in self.modules for n, _ in m.named_buffers("", False)
        ]
        self.diffopt = diffopt
        self.step = step
        self.first = list(fmodel.parameters())
        self.owner = begin_op(self.first, self.weights.block)
        indices = diffopt._named(diffopt._group_to_param_list)
        self.indices = {name: i for name, i in indices.items() if self.first[i].is_floating_point()}
        self.runs: list[_Surroundings] = []
        self.updates = 0
        self.stepper = self._give_to_c(self.first)

    def _give_to_c(self, weights: list[torch.Tensor]) -> Any:
        values = {name: value_of(weights[index]) for name, index in self.indices.items()}
        return self.diffopt._ready_stepper(values)

    def take_from_c(self) -> list[torch.Tensor]:
        self.stepper.forget()
        weights = list(self.first)
        for name, value in self.stepper.weights().items():
            if weights[self.indices[name]].requires_grad:
                weights[self.indices[name]] = wrap(value, self.owner)
        return weights

    @contextmanager
    def _as_before(self, run: _Surroundings) -> Iterator[None]:
        optimizer = vars(self.diffopt)
        present = {name: optimizer[name] for name in ("param_groups", "_state", "_c_has_state")}
        modes = [module.training for module in self.modules]
        buffers = [table[name] for table, name in self.buffers]
        try:
            optimizer.update(param_groups=[dict(group) for group in run.groups], _c_has_state=True)
            self._set(run.modes, [buffer.clone() for buffer in run.buffers])
            with run.replay.again():
                yield
        finally:
            optimizer.update(present)
            self._set(modes, buffers)

    def _set(self, modes: list[bool], buffers: list[torch.Tensor]) -> None:
        for module, mode in zip(self.modules, modes):
            vars(module)["training"] = mode
        for (table, name), buffer in zip(self.buffers, buffers):
            table[name] = buffer

    def _take_step(self, index: int) -> Any:
        before = self.take_from_c()
        self.weights.history = [list(before)]
        self.weights.bind(before)
        loss = self.step(index)
        after = self.weights.latest()
        if any(
            old is first and new is not old for first, old, new in zip(self.first, before, after)
        ):
            raise Error("under a budget, a step can change only weights that its optimizer trains")
        self._give_to_c(after)
        if loss is not None and not isinstance(loss, torch.Tensor):
            raise TypeError(f"a step returns a loss or None, not {type(loss).__name__}")
        return NONE if loss is None else value_of(loss).lend()

    def run(self, index: int) -> Any:
        """Leaves the model's history as it was, since C has the weights."""
        history = self.weights.history
        begin_op(self.first)
        try:
            if index < len(self.runs):
                with self._as_before(self.runs[index]):
                    return self._take_step(index)
            self.runs.append(_Surroundings(self, self.runs[-1] if self.runs else None))
            with self.runs[index].replay.first():
                loss = self._take_step(index)
            self.updates += len(self.weights.history) - 1
            return loss
        finally:
            self.stepper.forget()
            for group in self.diffopt.param_groups:
                group["params"] = []
            self.weights.history = history
            self.weights.bind(self.weights.latest())


@callback("loft_unroll_fn")
def _run(inner: Any, index: int, user: Any) -> Any:
    with torch.enable_grad():
        return ffi.from_handle(user).run(index)


def unroll(
    fmodel: Any,
    diffopt: DifferentiableOptimizer,
    step: Step,
    steps: int,
    *,
    states: int = 0,
    bytes: int = 0,
) -> torch.Tensor | None:
    """Calls `step(0)` to `step(steps - 1)`, and returns the sum of the losses that they return.

    It stores at most `states` sets of weights and optimizer state, or as many as fit in `bytes`, and
    a backward pass runs the steps between them again. The gradient is that of the plain loop.

    So a step must do the same for the same index, and leave nothing behind but what it does to
    `fmodel` and `diffopt`. loft sees to buffers, modes, settings and PyTorch's random numbers. The
    gradient through the unroll cannot have a graph of its own.
    """
    diffopt._check_open()
    if not isinstance(diffopt, StockOptimizer) or diffopt._fmodel is not fmodel:
        raise TypeError("an unroll needs one of loft's own optimizers, and that one's fmodel")
    if not (diffopt._track_higher_grads and fmodel.track_higher_grads):
        raise ValueError("with track_higher_grads=False, a plain loop stores nothing already")
    run = _Unroll(fmodel, diffopt, step)
    user = ffi.new_handle(run)
    diffopt._unrolls = [*diffopt._unrolls, user]
    options = {"step": _run, "user": user, "steps": steps, "states": states, "bytes": bytes}
    total = C.inner_unroll(run.stepper.inner, options)
    if run.updates > 0:
        run.weights.history += [None] * (run.updates - 1)
        run.weights.update(run.take_from_c())
    return None if total is None else wrap(total, run.owner)

"""The end of a block: its graph is freed, and its tensors that are still named become ordinary.

A scalar that has not been used is differentiated first, and hands that gradient to PyTorch later.
Any other tensor with a graph refuses to be differentiated.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

import torch

from loft._autograd import pull_back
from loft._library import Error, state
from loft._place import Block, Place
from loft._sources import Link, leaves_behind, sources_behind, twin_of
from loft._tensor import FastTensor, Husk, exchange
from loft._transfer import copy_out
from loft._values import Value

_ages = itertools.count(1)

_FREED = "its graph was freed when its innerloop_ctx block ended"
_NOT_A_SCALAR = (
    f"{_FREED}. Only a scalar can be differentiated after its block: compute the loss inside it, "
    "or use monkeypatch and get_diff_optim, which have no block"
)
_SPENT = (
    f"{_FREED}, and it had been stepped on or differentiated there. To use it after the block as "
    "well, keep its clone()"
)
_FAILED = f"{_FREED} with an exception"
_DETACHED = (
    "it depends on nothing that has outlived its innerloop_ctx block: a meta-gradient needs "
    "copy_initial_weights=False, and track_higher_grads=True or first_order=True"
)


def new_block() -> Block:
    return Block(next(_ages))


class _Refusal(torch.autograd.Function):
    """It has edges to all that the freed graph led to, so that no pass can leave it out."""

    @staticmethod
    def forward(ctx: Any, reason: str, elements: list[torch.Tensor], *behind: Any) -> torch.Tensor:
        ctx.reason = reason
        return elements[0]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        raise Error(f"cannot differentiate through this tensor: {ctx.reason}")


class _Delivery(torch.autograd.Function):
    """A scalar whose gradients are known. Its elements and those come in a list."""

    @staticmethod
    def forward(ctx: Any, tensors: list[torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors[1:])
        return tensors[0]

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise Error(f"this gradient cannot have a graph: {_FREED}. Take it inside the block")
        factor = seed.reshape(())
        return None, *(grad * factor.to(grad) for grad in ctx.saved_tensors)


@dataclass(eq=False)
class _Scalar:
    value: Value
    # For PyTorch's tensors and for earlier scalars; or the reason why it has none.
    grads: list[tuple["torch.Tensor | _Scalar", torch.Tensor]] = field(default_factory=list)
    refusal: str = _FAILED
    ordinary: torch.Tensor | None = None

    def differentiate(self, earlier: Sequence["_Scalar"]) -> None:
        """The pass stops at earlier scalars, so `total += loss` costs no second one."""
        starts = [(source.target(), value) for source, value in sources_behind([self.value])]
        targets: list[Any] = [(start, value) for start, value in starts if start is not None]
        targets += [(scalar, scalar.value) for scalar in earlier]
        values = [value for _, value in targets]
        try:
            grads = pull_back(self.value, values, stop_at_inputs=True, consume=not earlier)
        except Error as error:
            self.refusal = f"{_FREED}, where differentiating it failed: {error}"
            return
        self.grads = [(to, copy_out(grad)) for (to, _), grad in zip(targets, grads) if grad]
        self.refusal = _DETACHED


class _Ending:
    def __init__(self, block: Block) -> None:
        named = {id(t): t for ref in block.tensors if type(t := ref()) is FastTensor}
        block.tensors = []
        self.tensors: list[FastTensor] = []
        for tensor in named.values():
            owner = tensor._place.root.owner
            if owner is block:
                self.tensors.append(tensor)
            else:  # a write has handed it to an older block
                owner.adopt(tensor)
        self.scalars: dict[int, _Scalar] = {}  # by their values' ages
        self.token: torch.Tensor | None = None

    def differentiate_scalars(self) -> None:
        values = []
        for place in (tensor._place for tensor in self.tensors):
            if math.prod(place.current().shape) == 1:
                values += [] if place.is_leaf or place.is_spent else [place.value]
            elif place.filling:
                values += place.filling.elements.values()
        for value in sorted(values, key=lambda value: value.age):
            if value.requires_grad:
                self.scalars[value.age] = _Scalar(value)
        waiting = list(self.scalars.values())
        while waiting:  # the oldest comes last, and can free the graph as it goes
            waiting.pop().differentiate(waiting)

    def _refusal(self, reason: str, value: Value) -> torch.Tensor:
        if self.token is None:
            values = [tensor._place.current() for tensor in self.tensors]
            sources = [source for source, _ in sources_behind(values)]
            starts = [start for source in sources if (start := source.target()) is not None]
            # Anchors would keep PyTorch's graph alive, which a tensor that is named does anyway.
            named = [source.named() for source in sources if isinstance(source, Link)]
            behind = [*leaves_behind(starts), *named, torch.zeros((), requires_grad=True)]
            self.token = _Refusal.apply(reason, [torch.zeros(())], *behind)
        return _Refusal.apply(reason, [copy_out(value)], self.token)

    def _deliver(self, scalar: _Scalar) -> torch.Tensor:
        if not scalar.grads:
            return self._refusal(scalar.refusal, scalar.value)
        inputs = [to.ordinary if isinstance(to, _Scalar) else to for to, _ in scalar.grads]
        grads = [
            grad.to(to.device) for to, (_, grad) in zip(inputs, scalar.grads) if to is not None
        ]
        return _Delivery.apply([copy_out(scalar.value), *grads], *inputs)

    def _fill(self, place: Place) -> torch.Tensor | None:
        """The tensor that was ordinary, with the scalars that have been written to it."""
        if place.filling is None or not self.scalars:
            return None
        whole = place.filling.original
        for offset, value in place.filling.elements.items():
            scalar = self.scalars.get(value.age)
            element = scalar.ordinary if scalar and scalar.ordinary is not None else copy_out(value)
            whole.view(-1)[offset] = element.reshape(())
        return whole

    def _ordinary(self, place: Place, has_failed: bool, taken: set[int]) -> torch.Tensor:
        value = place.current()
        if place.is_leaf:
            leaf = twin_of(place)
            leaf.data = copy_out(value)
            return leaf
        if not value.requires_grad:
            return copy_out(value)
        if (scalar := self.scalars.get(value.age)) and scalar.ordinary is not None:
            is_taken = value.age in taken
            taken.add(value.age)
            return scalar.ordinary.clone() if is_taken else scalar.ordinary
        if (filled := self._fill(place)) is not None:
            return filled
        is_scalar = math.prod(value.shape) == 1
        return self._refusal(
            _FAILED if has_failed else _SPENT if is_scalar else _NOT_A_SCALAR, value
        )

    def make_ordinary(self, has_failed: bool) -> None:
        for scalar in self.scalars.values():
            scalar.ordinary = self._deliver(scalar)
        taken: set[int] = set()
        made = [self._ordinary(tensor._place, has_failed, taken) for tensor in self.tensors]
        for tensor, ordinary in zip(self.tensors, made):
            place = tensor._place
            del tensor._place
            exchange(tensor, ordinary)
            ordinary.__class__ = Husk
            vars(ordinary)["original"] = tensor
            if place.twin is not None and place.twin is not ordinary:
                tensor.grad = place.twin.grad


def _clear_own_frames(traceback: TracebackType | None) -> None:
    """An exception would otherwise hold what loft's functions had in their hands."""
    while traceback is not None:
        frame = traceback.tb_frame
        if frame.f_globals.get("__name__", "").startswith("loft."):
            try:
                frame.clear()
            except RuntimeError:  # it is still running, around the block
                pass
        traceback = traceback.tb_next


def end(block: Block, exception: BaseException | None) -> None:
    if exception is not None:
        _clear_own_frames(exception.__traceback__)
        state.sweep()
    # An unroll under a budget needs its model and optimizer for as long as it can be reversed.
    if not any(part.is_replayed for part in block.parts):
        _close_parts(block)
    ending = _Ending(block)
    with torch.inference_mode(False), torch.enable_grad():
        try:
            if exception is None:
                ending.differentiate_scalars()
        except BaseException as interruption:
            _clear_own_frames(interruption.__traceback__)
            state.sweep()
            raise
        finally:
            _close_parts(block)
            ending.make_ordinary(exception is not None)
            del ending


def _close_parts(block: Block) -> None:
    for part in list(block.parts):
        part.close()
    block.parts.clear()

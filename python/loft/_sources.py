"""The leaves of loft's graph, where gradients go on into PyTorch's or into a `.grad`."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from loft._library import ffi, hand_to_c, lib, owned, release, state
from loft._place import Place
from loft._transfer import homes
from loft._values import C, Value


def hollow(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A tensor of any shape that takes the memory of one element."""
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


class Carry(torch.autograd.Function):
    """Puts other elements, which come in a list, at a tensor's place in PyTorch's graph."""

    @staticmethod
    def forward(ctx: Any, place: torch.Tensor, elements: list[torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return elements[0]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad, None


def anchor(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's present place in PyTorch's graph, which neither holds nor follows its elements."""
    if tensor.is_leaf:
        return tensor
    with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(False):
        return Carry.apply(tensor, [hollow(tensor.shape, tensor.dtype, tensor.device)])


def twin_of(place: Place) -> torch.Tensor:
    if place.twin is None:
        value = place.value
        place.twin = hollow(value.shape, value.dtype, homes[place.device]).requires_grad_()
    return place.twin


class Link:
    """An ordinary tensor that has entered loft's graph."""

    is_cut = False

    def __init__(self, tensor: torch.Tensor) -> None:
        self.anchor = anchor(tensor)
        self.named = weakref.ref(tensor)

    def target(self) -> torch.Tensor | None:
        """Where its gradient enters PyTorch's graph."""
        return self.anchor


class Leaf:
    """A fast tensor with a gradient of its own, for as long as something names it."""

    def __init__(self, place: Place, is_cut: bool) -> None:
        self._place = weakref.ref(place)
        self.is_cut = is_cut  # from a model that expects a meta-gradient

    def target(self) -> torch.Tensor | None:
        place = self._place()
        return twin_of(place) if place is not None and place.is_leaf else None


Source = Link | Leaf


def new_source(value: Value, source: Source) -> tuple[Value, Any]:
    user = hand_to_c(source)
    return Value(lib.loft_source(value.handle, user, release)), user


def as_source(value: Value, source: Source) -> Value:
    return (state.replay.as_source if state.replay else new_source)(value, source)[0]


def sources_behind(values: Sequence[Value]) -> list[tuple[Source, Value]]:
    """Each with a value to ask for its gradient by."""
    room = 256
    while True:
        found = ffi.new("loft_found_source[]", room)
        count = C.find_sources(values, len(values), found, room)
        if count <= room:
            return [(owned[found[i].user], Value(found[i].tensor)) for i in range(count)]
        room = count


def leaves_behind(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The leaves of PyTorch's graph that these ordinary tensors depend on. One can come twice."""
    waiting, seen = [], set()
    for tensor in tensors:
        if tensor.is_leaf:
            yield tensor
        else:
            waiting.append(tensor.grad_fn)
    while waiting:
        node: Any = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.name() == "torch::autograd::AccumulateGrad":
            yield node.variable
        waiting.extend(earlier for earlier, _ in node.next_functions)

"""Copies, conversions, and new tensors after the pattern of a fast one."""

import functools
from typing import Any

import torch
from torch import Tensor

from loft._dispatch import rule
from loft._foreign import in_torch
from loft._ops.operands import aten, named, runs, typed
from loft._tensor import plain, value_of
from loft._values import C, Value


@runs(aten.clone.default)
def clone(x: Tensor, *, memory_format: torch.memory_format | None = None) -> Value:
    """A value never changes, so a copy needs only a graph node of its own."""
    value = value_of(x)
    return C.watch(value) if value.requires_grad and torch.is_grad_enabled() else C.detach(value)


@rule(aten._to_copy.default)
def to_copy(x: Tensor, **options: Any) -> Any:
    dtype = options.get("dtype") or x.dtype
    has_no_graph = options.get("device") == torch.device("meta")
    if has_no_graph or not (dtype.is_floating_point or dtype.is_complex):
        return aten._to_copy(plain(x), **options)
    if options.get("device", x.device) != x.device:
        return in_torch("to", aten._to_copy, (x,), options)
    return clone(x) if dtype == x.dtype else typed(value_of(x), dtype)


def stand_in(x: Tensor) -> Tensor:
    """An ordinary tensor that is laid out as x, with no values."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _patterned(op: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    """The new tensor is a fast one, since results with a gradient are often written to it next."""
    made = op(stand_in(x), *args, **options)
    is_plain = made.dtype in (torch.float32, torch.float64) and made.device == x.device
    return value_of(made) if is_plain else made


def _as_a_leaf(function: Any, *args: Any, **options: Any) -> Any:
    """PyTorch sets requires_grad itself, which it can do only for an ordinary tensor."""
    if not args or not options.get("requires_grad"):
        return NotImplemented
    return function(stand_in(args[0]), *args[1:], **options)


for _name in """
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like
    new_empty new_empty_strided new_zeros new_ones new_full
""".split():
    rule(getattr(aten, _name))(functools.partial(_patterned, getattr(aten, _name)))
    for _function in named(_name):
        rule(_function)(functools.partial(_as_a_leaf, _function))

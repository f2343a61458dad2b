"""Ops that rearrange, cut, join and pad. The dispatcher knows which of them are views."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from loft._dispatch import rule
from loft._ops.operands import Sizes, along, aten, concat, each, named, promoted, runs, split
from loft._tensor import value_of
from loft._values import C, Value

_TO_THE_END = 2**63 - 1


@runs(aten.view.default, aten._unsafe_view.default)
def view(x: Tensor, shape: Sequence[int]) -> Value:
    return C.reshape(value_of(x), shape)


runs(aten._reshape_alias.default)(lambda x, shape, strides: view(x, shape))


@rule(*named("view", "reshape"), view=True)
def reshape(x: Tensor, *sizes: Any, **by_name: Any) -> Any:
    shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes
    if by_name or not all(type(size) is int for size in shape):
        return NotImplemented
    return view(x, shape)


@runs(*named("flatten"), view=True)
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    value = value_of(x)
    return C.flatten(value, start_dim) if end_dim == -1 and value.shape else NotImplemented


@runs(aten.permute.default)
def permute(x: Tensor, order: Sequence[int]) -> Value:
    return C.permute(value_of(x), order)


@runs(aten.transpose.int)
@runs(*named("transpose"), view=True)
def transpose(x: Tensor, dim0: int, dim1: int) -> Value:
    return along(lambda value, axis: C.transpose(value, axis, dim1), value_of(x), dim0)


runs(aten.t.default)(lambda x: transpose(x, 0, -1))


@runs(aten.expand.default)
def expand(x: Tensor, shape: Sequence[int], *, implicit: bool = False) -> Value:
    return C.expand(value_of(x), shape)


@rule(torch.broadcast_tensors)
def broadcast_tensors(*tensors: Tensor) -> Any:
    return tensors if len({x.shape for x in tensors}) == 1 else NotImplemented


@runs(aten.unsqueeze.default)
def unsqueeze(x: Tensor, dim: int) -> Value:
    return C.unsqueeze(value_of(x), dim)


@runs(aten.squeeze)
def squeeze(x: Tensor, dim: Sizes | None = None) -> Value:
    shape = torch.empty(x.shape, device="meta")
    return view(x, (shape.squeeze() if dim is None else shape.squeeze(each(dim, 1))).shape)


@runs(aten.slice.Tensor)
def slice_(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return C.slice(value_of(x), dim, start or 0, _TO_THE_END if end is None else end, step)


@runs(aten.select.int)
def select(x: Tensor, dim: int, index: int) -> Value:
    return C.select(value_of(x), dim, index)


@runs(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return split(value_of(x), dim, sizes)


@runs(aten.split.Tensor, aten.unsafe_split.Tensor)
def split_evenly(x: Tensor, size: int, dim: int = 0) -> list[Value]:
    parts = torch.empty(x.shape, device="meta").split(size, dim)
    return split_with_sizes(x, [part.shape[dim] for part in parts], dim)


@runs(aten.unbind.int)
def unbind(x: Tensor, dim: int = 0) -> list[Value]:
    return [C.squeeze(part, dim) for part in split_with_sizes(x, [1] * x.shape[dim], dim)]


def _joinable(tensors: Sequence[Tensor]) -> list[Value]:
    """Joining promotes by type alone, also of scalars."""
    wide = any(x.dtype == torch.float64 for x in tensors)
    return [value_of(x, torch.float64) for x in tensors] if wide else promoted(*tensors)


@runs(torch.cat, aten.cat.default)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Value:
    values = _joinable(tensors)
    parts = [v for v in values if v.shape != (0,)]  # an empty vector joins anything
    return C.concat(parts, len(parts), dim) if parts else values[0]


@runs(torch.stack, aten.stack.default)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Value:
    return C.stack(_joinable(tensors), len(tensors), dim)


@runs(aten.repeat.default)
def repeat(x: Tensor, counts: Sequence[int]) -> Any:
    if len(counts) < x.dim() or min(counts, default=1) < 1:
        return NotImplemented
    value = view(x, (1,) * (len(counts) - x.dim()) + x.shape)
    for axis, count in enumerate(counts):
        before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        copies = C.expand(C.unsqueeze(value, axis), (*before, count, size, *after))
        value = C.reshape(copies, (*before, count * size, *after))
    return value


@runs(aten.flip.default)
def flip(x: Tensor, dims: Sequence[int]) -> Value:
    value = value_of(x)
    for axis in dims:
        value = along(C.flip, value, axis)
    return value


@runs(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    value = value_of(x) if dims else view(x, (x.numel(),))
    for shift, axis in zip(shifts, dims or (0,), strict=True):
        size = value.shape[axis]
        wrapped = shift % max(size, 1)
        value = concat(split(value, axis, [size - wrapped, wrapped])[::-1], axis)
    return C.reshape(value, x.shape)


runs(aten.tril.default)(lambda x, diagonal=0: C.tril(value_of(x), diagonal))
runs(aten.triu.default)(lambda x, diagonal=0: C.triu(value_of(x), diagonal))


@runs(aten.constant_pad_nd.default)
def constant_pad(x: Tensor, widths: Sequence[int], fill: float = 0) -> Value:
    """The widths are pairs, from the last axis backwards. A negative one crops."""
    value = value_of(x)
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = -1 - back
        if before > 0 or after > 0:
            value = C.pad(value, axis, max(before, 0), max(after, 0), fill)
        if before < 0 or after < 0:
            value = C.slice(value, axis, max(-before, 0), after if after < 0 else _TO_THE_END, 1)
    return value

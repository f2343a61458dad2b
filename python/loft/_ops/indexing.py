"""Ops that pick or move elements by index.

Indices are ordinary tensors, so PyTorch works them out and checks them. loft then gathers or
scatters, which is all that a derivative sees.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from loft._dispatch import rule
from loft._ops.operands import along, aten, concat, runs
from loft._tensor import value_of
from loft._values import C, Value


def _flat(x: Value) -> Value:
    return C.reshape(x, (math.prod(x.shape),))


def _rows(table: Value, index: Tensor) -> Value:
    """table[index], for indices from 0."""
    picked = C.index_select(table, 0, value_of(index.reshape(-1)))
    return C.reshape(picked, index.shape + table.shape[1:])


def _positions(x: Tensor, first: int = 0, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.arange(first, first + x.numel(), dtype=dtype, device=x.device).view(x.shape)


def moved(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs a function whose every result is an element of its float operands, or zero.

    PyTorch runs it on the elements' numbers, counted from 1, and so says which goes where.
    """
    sources: list[Value] = []

    def numbered(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            return x
        first = 1 + sum(source.shape[0] for source in sources)
        sources.append(_flat(value_of(x)))
        return _positions(x, first, torch.float64)

    def fetched(x: Tensor) -> Any:
        return _rows(elements, x.long()) if x.is_floating_point() else x

    args, kwargs = tree_map(numbered, (args, kwargs))
    if len({source.dtype for source in sources}) > 1:
        return NotImplemented
    elements = concat([C.full(sources[0].dtype, (1,), 0), *sources], 0)
    return tree_map(fetched, function(*args, **kwargs))


def _moves(op: Any) -> None:
    rule(op)(lambda *args, **kwargs: moved(op, *args, **kwargs))


for _op in (
    *(aten.diagonal_copy, aten.diag_embed, aten.block_diag, aten.rot90, aten.take),
    *(aten.masked_select, aten.masked_scatter, aten.index_copy, aten._pack_padded_sequence),
    *(aten.diagonal_scatter, aten.select_scatter, aten.slice_scatter, aten.im2col),
    *(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d),
    *(aten.pixel_shuffle, aten.pixel_unshuffle, aten.channel_shuffle),
    *(aten.max_unpool2d, aten.max_unpool3d, aten.upsample_nearest3d),
    *(getattr(aten, f"_upsample_nearest_exact{axes}d") for axes in (1, 2, 3)),
):
    _moves(_op)


def _as_scalar(fill: Tensor | float, like: Tensor) -> Tensor:
    if isinstance(fill, Tensor):
        return fill.to(like.dtype)
    return torch.tensor(fill, dtype=like.dtype, device=like.device)


@runs(aten.index_fill)
def index_fill(x: Tensor, dim: int, index: Tensor, fill: Tensor | float) -> Any:
    return moved(torch.index_fill, x, dim, index, _as_scalar(fill, x))


@runs(aten.scatter.src, aten.scatter.value)
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | float) -> Any:
    if not isinstance(source, Tensor):
        source = _as_scalar(source, x).expand(index.shape)
    return moved(torch.scatter, x, dim, index, source)


@runs(torch._pad_packed_sequence)
def pad_packed(x: Tensor, sizes: Tensor, batch_first: bool, fill: float, length: int) -> Any:
    def pad(data: Tensor, filler: Tensor) -> Any:
        return torch._pad_packed_sequence(data, sizes, batch_first, filler.item(), length)

    return moved(pad, x, _as_scalar(fill, x))


@runs(torch._C._nn.pad_sequence)
def pad_sequence(rows: Sequence[Tensor], batch_first: bool, fill: float, side: str) -> Any:
    def pad(sequences: list[Tensor], filler: Tensor) -> Tensor:
        return torch._C._nn.pad_sequence(sequences, batch_first, filler.item(), side)

    return moved(pad, list(rows), _as_scalar(fill, rows[0]))


@runs(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if len(indices) == 1 and indices[0] is not None and x.dim() > 0:
        axes = indices[0].dim() if indices[0].dtype in (torch.bool, torch.uint8) else 1
        leading, rest = x.shape[:axes], x.shape[axes:]
        numbers = torch.arange(math.prod(leading), device=x.device).view(leading)
        return _rows(C.reshape(value_of(x), (numbers.numel(), *rest)), numbers[indices[0]])
    return _rows(_flat(value_of(x)), aten.index(_positions(x), indices))


def _added_at(x: Tensor, targets: Tensor, source: Value) -> Value:
    """x, with `source` added to the elements whose row-major numbers are `targets`."""
    spread = _flat(C.expand(source, targets.shape))
    return C.reshape(
        C.scatter_add(_flat(value_of(x)), 0, value_of(targets.flatten()), spread), x.shape
    )


@runs(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], source: Tensor, accumulate: bool = False
) -> Any:
    if accumulate:
        return _added_at(x, aten.index(_positions(x), indices), value_of(source))
    return moved(aten.index_put, x, indices, source)


@runs(aten.index_add.default)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    targets = _positions(x).index_select(dim, index)
    if targets.shape != source.shape:
        return NotImplemented
    value = value_of(source)
    return _added_at(x, targets, value if alpha == 1 else C.mul_scalar(value, alpha))


@runs(aten.col2im.default)
def fold(x: Tensor, size: Sequence[int], kernel: Sequence[int], *window: Sequence[int]) -> Any:
    """Adds each element at the place that unfold takes it from. The place 0 is the padding."""
    shape = (*x.shape[:-2], x.shape[-2] // math.prod(kernel), *size)
    images = torch.zeros(shape, dtype=x.dtype, device=x.device)
    targets = aten.im2col(_positions(images, 1, torch.float64), kernel, *window).long()
    if targets.shape != x.shape:
        return NotImplemented
    sums = _added_at(images.new_zeros(1 + images.numel()), targets, value_of(x))
    return C.reshape(C.slice(sums, 0, 1, sums.shape[0], 1), shape)


@runs(aten.scatter_add.default)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    if index.shape != source.shape or not index.shape or not x.shape:
        return NotImplemented
    return C.scatter_add(value_of(x), dim, value_of(index), value_of(source))


@runs(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    if not index.numel() or not index.shape or not x.shape:
        return moved(torch.gather, x, dim, index)
    return C.gather(value_of(x), dim, value_of(index))


@runs(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Value:
    picks = value_of(torch.atleast_1d(index))
    return along(lambda value, axis: C.index_select(value, axis, picks), value_of(x), dim)


@runs(torch.embedding, aten.embedding.default)
def embedding(
    weight: Tensor,
    tokens: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    if sparse:
        raise TypeError("loft has no sparse gradients: make the embedding with sparse=False")
    if scale_grad_by_freq:
        return NotImplemented
    rows = _rows(value_of(weight), tokens)
    if padding_idx < 0:
        return rows
    return C.where(value_of((tokens == padding_idx).unsqueeze(-1)), C.detach(rows), rows)

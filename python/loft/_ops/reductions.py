"""Sums, extremes, moments and norms."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from loft._ops.operands import Sizes, along, aten, each, named, runs, typed
from loft._tensor import value_of
from loft._values import C, Value

Axes = Sizes | None
Reduction = Callable[[Value, tuple[int, ...], bool], Value]


def _over(reduction: Reduction, x: Value, dim: Axes, keepdim: bool) -> Value:
    """No axes means all of them, in both libraries. PyTorch lets a scalar have one."""
    axes = () if dim is None else each(dim, 1)
    return reduction(x, () if not x.shape and axes in ((0,), (-1,)) else axes, keepdim)


def _register(reduction: Reduction, *targets: Any) -> None:
    @runs(*targets)
    def reduce(
        x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> Value:
        return _over(reduction, typed(value_of(x), dtype), dim, keepdim)


_register(C.sum_over, *named("sum"), aten.sum)
_register(C.mean_over, *named("mean"), aten.mean)
_register(C.max_over, aten.amax, aten.max.default)
_register(C.min_over, aten.amin, aten.min.default)
_register(C.logsumexp_over, aten.logsumexp)


def _register_spread(spread: Callable[..., Value], op: Any) -> None:
    @runs(op)
    def reduce(
        x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
    ) -> Any:
        lost = 1 if correction is None else correction
        if lost != int(lost) or lost < 0:
            return NotImplemented
        return _over(
            lambda v, axes, keep: spread(v, axes, int(lost), keep), value_of(x), dim, keepdim
        )


_register_spread(C.var_over, aten.var.correction)
_register_spread(C.std_over, aten.std.correction)


@runs(aten.linalg_vector_norm.default)
def vector_norm(
    x: Tensor,
    order: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    value = typed(value_of(x), dtype)
    if order == 2:
        return _over(C.norm_over, value, dim, keepdim)
    of_sizes = {1: C.sum_over, math.inf: C.max_over, -math.inf: C.min_over}.get(order)
    return _over(of_sizes, C.abs(value), dim, keepdim) if of_sizes else NotImplemented


@runs(aten.norm.Scalar, aten.norm.ScalarOpt_dim)
def norm(x: Tensor, order: float | None = 2, dim: Axes = None, keepdim: bool = False) -> Any:
    return vector_norm(x, 2 if order is None else order, dim, keepdim)


@runs(aten.dist.default)
def dist(x: Tensor, y: Tensor, order: float = 2) -> Any:
    return vector_norm(x - y, order)


@runs(aten.cumsum.default)
def cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Value:
    return along(C.cumsum, typed(value_of(x), dtype), dim)

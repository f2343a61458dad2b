"""Ops that choose elements by their order, and give their indices too."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from loft._dispatch import rule
from loft._ops.indexing import gather
from loft._ops.operands import aten, runs
from loft._tensor import plain, value_of
from loft._values import C, Value


def _chosen_by_pytorch(
    op: Any, axis: int, x: Tensor, *args: Any, **kwargs: Any
) -> tuple[Value, Tensor]:
    """The op's values and indices along an axis, with PyTorch's choice among equal elements."""
    _, chosen = op(plain(x), *args, **kwargs)
    index = chosen.unsqueeze(axis) if chosen.dim() < x.dim() else chosen
    return C.reshape(gather(x, axis, index), chosen.shape), chosen


def _selects(op: Any, axis_of: Callable[..., int]) -> None:
    rule(op)(lambda x, *args: _chosen_by_pytorch(op, axis_of(*args), x, *args))


for _op in (
    *(aten.max.dim, aten.min.dim, aten.median.dim, aten.nanmedian.dim, aten.mode.default),
    *(aten.cummax.default, aten.cummin.default),
):
    _selects(_op, lambda dim=-1, *rest: dim)
_selects(aten.kthvalue.default, lambda count, dim=-1, *rest: dim)


def _has_no_ties(in_order: Value, axis: int) -> bool:
    """loft keeps the order of equal elements, and PyTorch's result depends on its build."""
    return bool((plain(in_order).diff(dim=axis).abs() > 0).all())


@runs(aten.sort.default, aten.sort.stable)
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    if x.dim() > 0:
        indices: list[Any] = [None]
        values = C.sort(value_of(x), dim, descending, indices)
        if stable or _has_no_ties(values, dim):
            return values, indices[0]
    return _chosen_by_pytorch(aten.sort.default, dim, x, dim, descending)


@runs(aten.topk.default)
def topk(x: Tensor, count: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> Any:
    if in_order and x.dim() > 0 and 0 <= count < x.size(dim):
        indices: list[Any] = [None]
        values = C.topk(value_of(x), count + 1, dim, largest, indices)  # the last can tie too
        if _has_no_ties(values, dim):
            return C.slice(values, dim, 0, count, 1), C.slice(indices[0], dim, 0, count, 1)
    return _chosen_by_pytorch(aten.topk.default, dim, x, count, dim, largest, in_order)


def _pools(op: Any, axes: int) -> None:
    """For a max-pool that gives indices, which count through each image's last `axes`."""

    @rule(op)
    def pool(x: Tensor, *args: Any) -> tuple[Value, Tensor]:
        _, chosen = op(plain(x), *(plain(a) if isinstance(a, Tensor) else a for a in args))
        picked = C.gather(C.flatten(value_of(x), -axes), -1, value_of(chosen.flatten(-axes)))
        return C.reshape(picked, chosen.shape), chosen


for _op in (aten.max_pool2d_with_indices, aten.adaptive_max_pool2d, aten.fractional_max_pool2d):
    _pools(_op, 2)
for _op in (aten.max_pool3d_with_indices, aten.adaptive_max_pool3d, aten.fractional_max_pool3d):
    _pools(_op, 3)

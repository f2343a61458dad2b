"""Matrix products, distances and linear systems."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._ops.operands import aten, named, number, promoted, runs
from loft._tensor import value_of
from loft._values import C, Value


@runs(*named("matmul", "__matmul__"), aten.matmul.default)
def matmul(x: Tensor, other: Tensor) -> Any:
    if not isinstance(other, Tensor) or {x.layout, other.layout} != {torch.strided}:
        return NotImplemented  # a sparse constant, such as a graph's edges, can stay PyTorch's
    return C.matmul(value_of(x), value_of(other))


def _of_ranks(op: Any, *ranks: int) -> None:
    """These do not broadcast. PyTorch says what is wrong with operands that would."""

    @runs(op)
    def product(x: Tensor, y: Tensor) -> Any:
        fits = (x.dim(), y.dim()) == ranks and x.shape[:-2] == y.shape[:-2]
        return matmul(x, y) if fits else NotImplemented


_of_ranks(aten.mm.default, 2, 2)
_of_ranks(aten.bmm.default, 3, 3)
_of_ranks(aten.mv.default, 2, 1)
_of_ranks(aten.dot.default, 1, 1)
_of_ranks(aten.vdot.default, 1, 1)


@runs(F.linear, aten.linear.default)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    matrix, offset = value_of(weight), value_of(bias)
    if len(matrix.shape) != 2 or (offset is not None and offset.shape != matrix.shape[:1]):
        return NotImplemented
    return C.linear(value_of(x), matrix, offset)


@runs(torch.addmm, aten.addmm.default, aten.baddbmm.default)
def addmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if not isinstance(y, Tensor) or x.layout is not torch.strided:
        return NotImplemented
    offset, left, right = value_of(bias), value_of(x), value_of(y)
    if beta == 0:  # which ignores even a NaN
        offset = C.with_value(offset, C.full_like(offset, 0))
    if alpha == beta == 1 and len(right.shape) == 2 and offset.shape == right.shape[1:]:
        return C.linear(left, C.transpose(right, 0, 1), offset)
    return C.add(C.mul_scalar(C.matmul(left, right), alpha), C.mul_scalar(offset, beta))


@runs(F.bilinear, aten.bilinear.default)
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    outer = C.mul(C.unsqueeze(value_of(x), -1), C.unsqueeze(value_of(y), -2))
    return C.linear(C.flatten(outer, -2), C.flatten(value_of(weight), 1), value_of(bias))


@runs(F.cosine_similarity, aten.cosine_similarity.default)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    shape = torch.broadcast_shapes(x1.shape, x2.shape)
    axes = (dim,) if shape else ()

    def unit(x: Value) -> Value:
        norm = C.norm_over(C.expand(x, shape), axes, True)
        raised = C.relu(C.sub(number(norm, eps), C.detach(norm)))  # unseen by PyTorch's gradient
        return C.div(x, C.add(norm, raised))

    return C.sum_over(C.mul(*map(unit, promoted(x1, x2))), axes, False)


@runs(aten._cdist_forward.default)
def cdist(x: Tensor, y: Tensor, p: float, mode: int | None) -> Any:
    return C.cdist(value_of(x), value_of(y)) if p == 2 else NotImplemented


@runs(aten._euclidean_dist.default)
def cdist_by_product(x: Tensor, y: Tensor) -> Value:
    """For many rows, whose differences would not fit."""
    left, right = value_of(x), C.transpose(value_of(y), -1, -2)
    lengths = C.add(
        C.sum_over(C.square(left), (-1,), True), C.sum_over(C.square(right), (-2,), True)
    )
    squares = C.sub(lengths, C.mul_scalar(C.matmul(left, right), 2))
    zero = number(squares, 0)
    coincide = C.less_equal(squares, zero)
    return C.where(coincide, zero, C.sqrt(C.where(coincide, number(zero, 1), squares)))


@runs(torch.linalg.solve)
def solve(a: Tensor, b: Tensor) -> Value:
    return C.solve(value_of(a), value_of(b))


@runs(torch.linalg.inv, *named("inverse"))
def inverse(a: Tensor) -> Value:
    matrix = value_of(a)
    return C.solve(matrix, C.expand(C.eye(matrix.dtype, matrix.shape[-1]), matrix.shape))

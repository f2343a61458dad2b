"""Elementwise arithmetic, with PyTorch's promotion of types."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from loft._dispatch import rule
from loft._ops.operands import Operand, aten, is_operand, named, number, promoted, runs
from loft._tensor import plain, value_of
from loft._values import C, Value


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else C.mul_scalar(x, factor)


@runs(*named("add", "__add__", "__radd__"), aten.add.Tensor, aten.add.Scalar)
@runs(*named("add_", "__iadd__"), writes=True)
def add(x: Operand, other: Operand, *, alpha: float = 1) -> Any:
    if isinstance(other, (int, float)):
        return C.add_scalar(value_of(x), alpha * other)
    if not is_operand(other) or isinstance(alpha, Tensor):
        return NotImplemented
    a, b = promoted(x, other)
    return C.add(a, _scaled(b, alpha))


@runs(*named("sub", "__sub__"), aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Operand, other: Operand, *, alpha: float = 1) -> Any:
    if not is_operand(other) or isinstance(alpha, Tensor):
        return NotImplemented
    a, b = promoted(x, other)
    return C.sub(a, _scaled(b, alpha))


@runs(Tensor.__rsub__, aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(x: Tensor, other: Operand, alpha: float = 1) -> Any:
    return sub(other, x, alpha=alpha) if is_operand(other) else NotImplemented


@runs(*named("mul", "__mul__", "__rmul__"), aten.mul.Tensor, aten.mul.Scalar)
def mul(x: Operand, other: Operand) -> Any:
    if isinstance(other, (int, float)):
        return C.mul_scalar(value_of(x), other)
    return C.mul(*promoted(x, other)) if is_operand(other) else NotImplemented


@runs(*named("div", "__truediv__"), aten.div)
def div(x: Operand, other: Operand, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None or not is_operand(other):
        return NotImplemented
    if isinstance(other, (int, float)):
        return C.div_scalar(value_of(x), other)
    return C.div(*promoted(x, other))


@runs(*named("pow", "__pow__"), aten.pow)
def power(x: Operand, exponent: Operand) -> Any:
    if isinstance(exponent, (int, float)):
        return C.square(value_of(x)) if exponent == 2 else C.pow_scalar(value_of(x), exponent)
    return C.pow(*promoted(x, exponent)) if is_operand(exponent) else NotImplemented


@runs(aten.addcmul.default)
def addcmul(x: Tensor, first: Tensor, second: Tensor, *, value: float = 1) -> Value:
    a, b, c = promoted(x, first, second)
    return C.add(a, _scaled(C.mul(b, c), value))


@runs(aten.addcdiv.default)
def addcdiv(x: Tensor, first: Tensor, second: Tensor, *, value: float = 1) -> Value:
    a, b, c = promoted(x, first, second)
    return C.add(a, _scaled(C.div(b, c), value))


@runs(aten.lerp)
def lerp(start: Tensor, end: Tensor, weight: Operand) -> Value:
    a, b, share = promoted(start, end, weight)
    return C.add(a, C.mul(share, C.sub(b, a)))


def _expm1(x: Value) -> Value:
    """exp(x) - 1 would cancel near 0."""
    return C.mul(C.tanh(C.mul_scalar(x, 0.5)), C.add_scalar(C.exp(x), 1))


def _cosh(x: Value) -> Value:
    return C.mul_scalar(C.add(C.exp(x), C.exp(C.neg(x))), 0.5)


def unary(name: str, function: Callable[[Value], Value]) -> None:
    """Registers a function of one tensor, under all of PyTorch's forms of its name."""
    runs(*named(name), getattr(aten, name).default)(lambda x: function(value_of(x)))


for _name in "neg abs sign floor square sqrt rsqrt exp log log1p sin cos erf".split():
    unary(_name, getattr(C, _name))
unary("sgn", C.sign)
unary("ceil", lambda x: C.neg(C.floor(C.neg(x))))
unary("trunc", lambda x: C.mul(C.sign(x), C.floor(C.abs(x))))
unary("reciprocal", lambda x: C.div(number(x, 1), x))
unary("exp2", lambda x: C.pow(number(x, 2), x))
unary("expm1", _expm1)
unary("log2", lambda x: C.div_scalar(C.log(x), math.log(2)))
unary("log10", lambda x: C.div_scalar(C.log(x), math.log(10)))
unary("tan", lambda x: C.div(C.sin(x), C.cos(x)))
unary("cosh", _cosh)
unary("sinh", lambda x: C.mul(C.tanh(x), _cosh(x)))
unary("atanh", lambda x: C.mul_scalar(C.sub(C.log1p(x), C.log1p(C.neg(x))), 0.5))


def _has_no_slope(op: Any) -> None:
    """PyTorch computes its values, and it stays in the graph with a gradient of zero."""

    @rule(op)
    def steps(x: Tensor, **options: Any) -> Value:
        return C.with_value(C.sign(value_of(x)), value_of(op(plain(x), **options)))


for _op in (aten.round.default, aten.round.decimals, aten.bernoulli.default):
    _has_no_slope(_op)


@runs(aten.xlogy)
def xlogy(x: Operand, y: Operand) -> Value:
    a, b = promoted(x, y)
    zero = number(a, 0)
    undefined = C.minimum(C.equal(a, zero), C.less_equal(b, zero))
    return C.mul(a, C.log(C.where(undefined, number(b, 1), b)))


@runs(aten.logaddexp.default)
def logaddexp(x: Tensor, y: Tensor) -> Value:
    shape = torch.broadcast_shapes(x.shape, y.shape)
    both = C.stack([C.expand(v, shape) for v in promoted(x, y)], 2, 0)
    return C.logsumexp_over(both, (0,), False)


@runs(aten.maximum.default)
def maximum(x: Tensor, y: Tensor) -> Value:
    return C.maximum(*promoted(x, y))


@runs(aten.minimum.default)
def minimum(x: Tensor, y: Tensor) -> Value:
    return C.minimum(*promoted(x, y))


@runs(aten.clamp, aten.clamp_min)
def clamp(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Any:
    if low is None and high is None:
        return NotImplemented
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and low <= high:
        return C.clamp(value_of(x), low, high)
    value, floor, ceiling = promoted(x, low, high)
    raised = C.where(C.less(value, floor), floor, value)
    return C.where(C.greater(raised, ceiling), ceiling, raised)


@runs(aten.clamp_max)
def clamp_max(x: Tensor, high: Operand) -> Any:
    return clamp(x, None, high)


@runs(aten.where.self)
def where(mask: Tensor, x: Tensor, y: Tensor) -> Value:
    return C.where(value_of(mask.bool()), *promoted(x, y))


@runs(*named("masked_fill"), aten.masked_fill)
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Value:
    return C.where(value_of(mask), value_of(value, x.dtype), value_of(x))


@runs(aten.nan_to_num.default)
def nan_to_num(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Value:
    value = value_of(x)
    return C.where(C.isfinite(value), value, value_of(plain(x).nan_to_num(nan, high, low)))


def _on_values(op: Any) -> None:
    runs(op)(lambda x, y: op(plain(x), plain(y) if isinstance(y, Tensor) else y))


# A comparison has no gradient, and its mask is an ordinary tensor.
for _op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge):
    _on_values(_op)

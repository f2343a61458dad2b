"""Activations and softmaxes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._ops.arithmetic import unary
from loft._ops.fallback import fall_back
from loft._ops.operands import along, aten, named, number, runs, split, typed
from loft._tensor import value_of
from loft._values import C, Value


def _hardtanh(x: Value, low: float, high: float) -> Value:
    """Unlike clamp's, its slope is 0 at both limits."""
    outside = C.maximum(C.less_equal(x, number(x, low)), C.greater_equal(x, number(x, high)))
    return C.where(outside, C.clamp(C.detach(x), low, high), x)


def _hardsigmoid(x: Value) -> Value:
    return C.div_scalar(C.add_scalar(_hardtanh(x, -3, 3), 3), 6)


def log_sigmoid(x: Value) -> Value:
    return C.neg(C.softplus(C.neg(x)))


for _name in ("relu", "sigmoid", "tanh", "silu"):
    unary(_name, getattr(C, _name))
unary("mish", lambda x: C.mul(x, C.tanh(C.softplus(x))))
unary("hardsigmoid", _hardsigmoid)
unary("hardswish", lambda x: C.mul(x, _hardsigmoid(x)))
runs(*named("relu_"), writes=True)(lambda x: C.relu(value_of(x)))
runs(F.logsigmoid, aten.log_sigmoid.default)(lambda x: log_sigmoid(value_of(x)))


@runs(aten.hardtanh.default)
def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Any:
    return _hardtanh(value_of(x), low, high) if low <= high else NotImplemented


@runs(aten.threshold.default)
def threshold(x: Tensor, limit: float, fill: float) -> Value:
    value = value_of(x)
    return C.where(C.less_equal(value, number(value, limit)), number(value, fill), value)


@runs(aten.leaky_relu.default)
def leaky_relu(x: Tensor, slope: float = 0.01) -> Value:
    return C.leaky_relu(value_of(x), slope)


@runs(aten._prelu_kernel.default)
def prelu(x: Tensor, slopes: Tensor) -> Value:
    value = value_of(x)
    return C.where(C.greater(value, number(value, 0)), value, C.mul(value, value_of(slopes)))


@runs(torch.rrelu)
@runs(torch.rrelu_, writes=True)
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Any:
    if training:
        return fall_back("rrelu", torch.rrelu, (x, lower, upper, True), {})
    return leaky_relu(x, (lower + upper) / 2)


@runs(aten.elu.default)
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        return NotImplemented
    result = C.elu(value_of(x), alpha)
    return result if scale == 1 else C.mul_scalar(result, scale)


@runs(aten.celu.default)
def celu(x: Tensor, alpha: float = 1) -> Any:
    if alpha <= 0:
        return NotImplemented
    return C.mul_scalar(C.elu(C.div_scalar(value_of(x), alpha), 1), alpha)


@runs(F.gelu, aten.gelu.default)
def gelu(x: Tensor, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return C.gelu_tanh(value_of(x))
    return C.gelu(value_of(x)) if approximate == "none" else NotImplemented


@runs(aten.softplus.default)
def softplus(x: Tensor, beta: float = 1, limit: float = 20) -> Value:
    value = value_of(x)
    if beta == 1 and limit >= 20 and value.dtype == torch.float32:
        return C.softplus(value)  # which is x beyond the limit, to that precision
    scaled = C.mul_scalar(value, beta)
    smooth = C.div_scalar(C.softplus(scaled), beta)
    return C.where(C.greater(scaled, number(value, limit)), value, smooth)


@runs(aten.glu.default)
def glu(x: Tensor, dim: int = -1) -> Value:
    signal, gate = split(value_of(x), dim, [x.shape[dim] // 2] * 2)
    return C.mul(signal, C.sigmoid(gate))


@runs(*named("softmax"), aten._safe_softmax.default)
def softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Value:
    return along(C.softmax, typed(value_of(x), dtype), dim)


@runs(*named("log_softmax"))
def log_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Value:
    return along(C.log_softmax, typed(value_of(x), dtype), dim)


runs(aten._softmax.default)(lambda x, dim, half_to_float: softmax(x, dim))
runs(aten._log_softmax.default)(lambda x, dim, half_to_float: log_softmax(x, dim))

"""Batch, group, instance, layer and RMS norm."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from loft._ops.operands import affine, aten, runs
from loft._tensor import plain, value_of
from loft._values import C, Value


def _by_channel(vector: Value | None, x: Value) -> Value | None:
    """[C] -> [C, 1, ...], to broadcast over x [N, C, ...]."""
    if vector is None:
        return None
    return C.reshape(vector, (x.shape[1],) + (1,) * (len(x.shape) - 2))


def _with_statistics(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, eps: float
) -> Value:
    scale = affine(C.rsqrt(C.add_scalar(variance, eps)), weight, None)
    centred = C.sub(x, _by_channel(mean, x))
    return affine(centred, _by_channel(scale, x), _by_channel(bias, x))


@runs(torch.batch_norm, aten.batch_norm.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    value, gain, offset = value_of(x), value_of(weight), value_of(bias)
    shape = value.shape
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("a batch norm needs running statistics unless it is training")
        mean, variance = value_of(running_mean), value_of(running_var)
        return _with_statistics(value, gain, offset, mean, variance, eps)

    images = value if len(shape) <= 4 else C.flatten(value, 3)
    if running_mean is None or running_var is None:
        normed = C.batch_norm(images, gain, offset, eps)
    else:
        measured: list[Any] = [None, None]
        normed = C.batch_norm_measuring(images, gain, offset, eps, measured)
        count = math.prod(shape) // shape[1]
        with torch.no_grad():
            running_mean.lerp_(plain(measured[0]), momentum)
            running_var.lerp_(plain(measured[1]) * (count / (count - 1)), momentum)
    return normed if images is value else C.reshape(normed, shape)


@runs(torch.group_norm, aten.group_norm.default)
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Value:
    return C.group_norm(value_of(x), groups, value_of(weight), value_of(bias), eps)


@runs(torch.instance_norm)
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if not use_input_stats:
        return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            variance, mean = torch.var_mean(plain(x).flatten(2), dim=2)
            running_mean.lerp_(mean.mean(0), momentum)
            running_var.lerp_(variance.mean(0), momentum)
    return group_norm(x, x.shape[1], weight, bias, eps)


def _over_last(
    norm: Callable[..., Value], shape: Sequence[int], x: Tensor, *vectors: Tensor | None
) -> Any:
    """Applies a norm of the last axis to the last axes, which have `shape`."""
    value, others = value_of(x), [value_of(vector) for vector in vectors]
    sizes = [value.shape[-len(shape) :], *(v.shape for v in others if v is not None)]
    if not shape or set(sizes) != {tuple(shape)}:
        return NotImplemented
    if len(shape) == 1:
        return norm(value, *others)
    flat = [None if v is None else C.flatten(v, -len(shape)) for v in (value, *others)]
    return C.reshape(norm(*flat), value.shape)


@runs(torch.layer_norm, aten.layer_norm.default)
def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = False,
) -> Any:
    return _over_last(lambda *values: C.layer_norm(*values, eps), shape, x, weight, bias)


@runs(torch.rms_norm, aten.rms_norm.default)
def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    least = torch.finfo(x.dtype).eps if eps is None else eps
    return _over_last(lambda *values: C.rms_norm(*values, least), shape, x, weight)

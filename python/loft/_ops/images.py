"""Convolutions and pools. Those of volumes are made of those of images."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._ops.operands import Sizes, aten, each, runs
from loft._tensor import value_of
from loft._values import C, Value

_NO_PAD = -1  # LOFT_NO_PAD, since a horizontal pad of 0 stands for the vertical one


def _window(axes: int, **sizes: Sizes) -> dict[str, Any]:
    """loft_window_options, from sizes that PyTorch gives for each axis."""
    options = {}
    for name, given in sizes.items():
        options[name], *across = each(given, axes)
        if len(across) != axes - 1 or min(options[name], *across, 1) < ("pad" not in name):
            raise ValueError(f"{given} is not a {name} for {axes} dimensions")
        if across and across[0] != options[name]:
            options[f"{name}_w"] = across[0] or _NO_PAD
    return options


def _batched(x: Tensor, axes: int, function: Callable[[Value], Value]) -> Value:
    """Applies a function of a batch, also to a single example."""
    value = value_of(x)
    if len(value.shape) == axes + 1:
        return C.squeeze(function(C.unsqueeze(value, 0)), 0)
    return function(value)


def _register_convolution(axes: int, function: Any, convolve: Callable[..., Value]) -> None:
    @runs(function)
    def convolution(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Any:
        if isinstance(padding, str):
            return NotImplemented
        window = _window(axes, stride=stride, pad=padding, dilation=dilation) | {"groups": groups}
        return _batched(x, axes, lambda v: convolve(v, value_of(weight), value_of(bias), window))


_register_convolution(1, F.conv1d, C.conv1d)
_register_convolution(2, F.conv2d, C.conv2d)


def _conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    pad: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Any:
    """Each plane of the result is the convolution of an image: the planes that its window covers."""
    batch, channels, depth, *size = x.shape
    filters, _, taps, *kernel = weight.shape
    starts = depth + 2 * pad[0] - dilation[0] * (taps - 1)  # the places that a window can have
    if min(starts, stride[0], dilation[0], pad[0] + 1) < 1:
        return NotImplemented
    padded = C.pad(value_of(x), 2, pad[0], pad[0], 0)
    offsets = range(0, taps * dilation[0], dilation[0])
    planes = [C.slice(padded, 2, at, at + starts, stride[0]) for at in offsets]
    stacked = C.transpose(C.stack(planes, taps, 3), 1, 2)  # [N, new depth, C, taps, H, W]
    images = C.reshape(stacked, (batch * stacked.shape[1], channels * taps, *size))
    window = _window(2, stride=stride[1:], pad=pad[1:], dilation=dilation[1:]) | {"groups": groups}
    result = C.conv2d(
        images, C.reshape(value_of(weight), (filters, -1, *kernel)), value_of(bias), window
    )
    return C.transpose(C.reshape(result, stacked.shape[:2] + result.shape[1:]), 1, 2)


@runs(aten.convolution.default)
def any_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    axes = weight.dim() - 2
    if axes == 3 and not transposed:
        stride, padding, dilation = (each(sizes, 3) for sizes in (stride, padding, dilation))
        return _conv3d(x, weight, bias, stride, padding, dilation, groups)
    if axes not in (1, 2):
        return NotImplemented
    window = _window(axes, stride=stride, pad=padding, dilation=dilation) | {"groups": groups}
    if transposed:
        window |= _window(axes, output_pad=output_padding)
    convolve = getattr(C, f"conv_transpose{axes}d" if transposed else f"conv{axes}d")
    return convolve(value_of(x), value_of(weight), value_of(bias), window)


def _pool(
    kind: str, axes: int, x: Tensor, kernel: Sizes, stride: Sizes | None, pad: Sizes, **flags: bool
) -> Value:
    window = _window(axes, kernel=kernel, stride=stride or kernel, pad=pad) | flags
    height, pool = window.pop("kernel"), getattr(C, f"{kind}_pool{axes}d")
    if "kernel_w" in window:  # or else the horizontal stride would default to it
        window.setdefault("stride_w", window["stride"])
    return _batched(x, axes, lambda value: pool(value, height, window))


def _register_max_pool(axes: int, *targets: Any) -> None:
    @runs(*targets)
    def max_pool(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if return_indices or set(each(dilation, 1)) != {1}:
            return NotImplemented
        return _pool("max", axes, x, kernel_size, stride, padding, ceil_mode=ceil_mode)


_register_max_pool(1, F.max_pool1d, torch.max_pool1d)
_register_max_pool(2, F.max_pool2d, torch.max_pool2d)


@runs(F.avg_pool2d, aten.avg_pool2d.default)
def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        return NotImplemented
    flags = {"ceil_mode": ceil_mode, "skip_pad": not count_include_pad}
    return _pool("avg", 2, x, kernel_size, stride, padding, **flags)


@runs(torch._C._nn.adaptive_avg_pool2d, aten._adaptive_avg_pool2d.default)
def adaptive_avg_pool2d(x: Tensor, size: Sizes) -> Value:
    return _batched(x, 2, lambda value: C.adaptive_avg_pool(value, each(size, 2)))


def _register_adaptive_max_pool(axes: int, function: Any) -> None:
    @runs(function)
    def adaptive_max_pool(x: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
        size = each(output_size, axes)
        if return_indices or not all(size):
            return NotImplemented
        return _batched(x, axes, lambda value: C.adaptive_max_pool(value, size))


_register_adaptive_max_pool(1, F.adaptive_max_pool1d)
_register_adaptive_max_pool(2, F.adaptive_max_pool2d)


def _averaged(x: Tensor, across: Callable[[Value], Value], down: Callable[[Value], Value]) -> Value:
    """Pools `across` each plane of a volume, and then `down` images whose rows are the planes."""
    *leading, depth, height, width = x.shape
    planes = across(C.reshape(value_of(x), (math.prod(leading), depth, height, width)))
    rows = down(C.flatten(planes, 2))
    return C.reshape(rows, (*leading, rows.shape[1], *planes.shape[2:]))


@runs(aten.avg_pool3d.default)
def avg_pool3d(x: Tensor, kernel: Sizes, stride: Sizes = (), pad: Sizes = 0, *modes: Any) -> Any:
    if len(modes) > 2:  # a divisor
        return NotImplemented
    k, s, p = each(kernel, 3), each(stride or kernel, 3), each(pad, 3)
    return _averaged(
        x,
        lambda planes: avg_pool2d(planes, k[1:], s[1:], p[1:], *modes),
        lambda rows: avg_pool2d(rows, (k[0], 1), (s[0], 1), (p[0], 0), *modes),
    )


@runs(aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool3d(x: Tensor, size: Sequence[int]) -> Value:
    return _averaged(
        x,
        lambda planes: adaptive_avg_pool2d(planes, size[1:]),
        lambda rows: adaptive_avg_pool2d(rows, (size[0], rows.shape[2])),
    )


@runs(aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)
def reflection_pad(x: Tensor, widths: Sequence[int]) -> Any:
    if min(widths) < 0:
        return NotImplemented
    value = value_of(x)
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        value = C.pad_reflect(value, -1 - back, before, after)
    return value

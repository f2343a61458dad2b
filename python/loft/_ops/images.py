"""Convolutions, pools and resampling, in one and two dimensions."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._dispatch import rule
from loft._library import lib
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


@runs(aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)
def reflection_pad(x: Tensor, widths: Sequence[int]) -> Any:
    if min(widths) < 0:
        return NotImplemented
    value = value_of(x)
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        value = C.pad_reflect(value, -1 - back, before, after)
    return value


def _resized(
    op: Any, x: Tensor, size: Sequence[int], align_corners: bool, *scales: float | None
) -> Value:
    """Along each axis it is a product with the matrix that PyTorch makes of the identity."""
    value, others = value_of(x), len(size) - 1
    for axis, (length, scale) in enumerate(itertools.zip_longest(size, scales), start=2):
        identity = torch.eye(x.shape[axis], dtype=x.dtype, device=x.device)
        lines = identity.view(1, len(identity), *[1] * others, -1)
        matrix = op(lines, [*[1] * others, length], align_corners, *[None] * others, scale)
        product = C.matmul(C.transpose(value, axis, -1), value_of(matrix.view(-1, length)))
        value = C.transpose(product, axis, -1)
    return value


for _op in (
    *(aten.upsample_linear1d, aten.upsample_bicubic2d, aten.upsample_trilinear3d),
    *(aten._upsample_bicubic2d_aa, aten._upsample_bilinear2d_aa),
):
    rule(_op.default)(functools.partial(_resized, _op.default))


@runs(aten.upsample_bilinear2d.default)
def bilinear(
    x: Tensor,
    size: Sequence[int],
    align_corners: bool,
    scale_h: float | None = None,
    scale_w: float | None = None,
) -> Any:
    options = {"bilinear": True, "align_corners": align_corners}
    if align_corners or (scale_h is None and scale_w is None):
        return C.resize(value_of(x), size, options)
    if scale_h == scale_w:
        return C.upsample(value_of(x), scale_h, options)
    return _resized(aten.upsample_bilinear2d.default, x, size, align_corners, scale_h, scale_w)


@runs(aten.grid_sampler_2d.default)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool) -> Any:
    if mode == F.GRID_SAMPLE_INTERPOLATION_MODES["bicubic"]:
        return NotImplemented
    outside = (lib.LOFT_OUTSIDE_ZEROS, lib.LOFT_OUTSIDE_BORDER, lib.LOFT_OUTSIDE_REFLECTION)
    options = {
        "nearest": mode == F.GRID_SAMPLE_INTERPOLATION_MODES["nearest"],
        "align_corners": align_corners,
        "outside": outside[padding_mode],
    }
    return C.grid_sample(value_of(x), value_of(grid), options)

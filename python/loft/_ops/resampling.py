"""Interpolation and sampling grids."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._dispatch import rule
from loft._library import lib
from loft._ops.indexing import moved
from loft._ops.operands import aten, runs
from loft._tensor import value_of
from loft._values import C, Value


def _follows_sizes(x: Tensor, size: Sequence[int], scales: Sequence[float | None]) -> bool:
    """Whether each factor is the ratio of the sizes. PyTorch's kernels differ on other factors."""
    return all(scale in (None, new / old) for old, new, scale in zip(x.shape[2:], size, scales))


def _nearest(op: Any, x: Tensor, size: Sequence[int], *scales: float | None) -> Any:
    """PyTorch finds each pixel in float32, which is sure to be exact only for a power of two."""
    ratios = (new / old for old, new in zip(x.shape[2:], size))
    if _follows_sizes(x, size, scales) and all(math.frexp(ratio)[0] == 0.5 for ratio in ratios):
        return C.resize(value_of(x), size, None)
    return moved(op, x, size, *scales)


def _linear(
    op: Any, x: Tensor, size: Sequence[int], align_corners: bool, *scales: float | None
) -> Value:
    if align_corners or _follows_sizes(x, size, scales):
        return C.resize(value_of(x), size, {"bilinear": True, "align_corners": align_corners})
    return _by_products(op, x, size, align_corners, *scales)


def _by_products(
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


for _method, _names in (
    (_nearest, "upsample_nearest1d upsample_nearest2d"),
    (_linear, "upsample_linear1d upsample_bilinear2d"),
    (_by_products, "upsample_bicubic2d upsample_trilinear3d"),
    (_by_products, "_upsample_bicubic2d_aa _upsample_bilinear2d_aa"),
):
    for _name in _names.split():
        _op = getattr(aten, _name).default
        rule(_op)(functools.partial(_method, _op))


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


@runs(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Any:
    if len(size) != 4 or size[0] != theta.shape[0]:
        return NotImplemented
    return C.affine_grid(value_of(theta), *size[2:], align_corners)

"""Losses. Those that are not here are PyTorch's own compositions of other ops."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from loft._dispatch import rule
from loft._ops.activations import log_sigmoid
from loft._ops.functional import seeing_inside
from loft._ops.operands import affine, aten, number, one_minus, promoted, runs
from loft._tensor import plain, value_of
from loft._values import C, Value

_NONE, _MEAN, _SUM = range(3)  # ATen's reductions
_built_in = torch._C._nn


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return C.mean(losses) if reduction == _MEAN else C.sum(losses)


def _classes_last(x: Value) -> Value:
    rank = len(x.shape)
    return x if rank <= 2 else C.permute(x, (0, *range(2, rank), 1))


@runs(_built_in.cross_entropy_loss, aten.cross_entropy_loss.default)
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    logits, truth = value_of(x), value_of(target)
    options = {"each": reduction != _MEAN, "label_smoothing": label_smoothing}
    if truth.shape == logits.shape and truth.dtype.is_floating_point:
        logits, truth = map(_classes_last, promoted(x, target))
    else:
        logits = _classes_last(logits)
        options |= {"has_ignored_label": True, "ignored_label": ignore_index}
    losses = C.cross_entropy_with(logits, truth, options | {"class_weights": value_of(weight)})
    return C.sum(losses) if reduction == _SUM else losses


def linear_cross_entropy(
    x: Tensor, matrix: Tensor, target: Tensor, *, options: Any = None, **settings: Any
) -> Any:
    """`options` are PyTorch's way to hold few logits at a time, as loft's op always does."""
    reduction = {"none": _NONE, "mean": _MEAN, "sum": _SUM}.get(settings["reduction"])
    is_plain = settings["weight"] is None and not settings["label_smoothing"]
    if reduction is None or not is_plain or matrix.dim() != 2 or target.is_floating_point():
        return seeing_inside(F.linear_cross_entropy)(x, matrix, target, **settings)
    ignored = -100 if settings["ignore_index"] is None else settings["ignore_index"]
    operands = map(value_of, (x, matrix, settings.get("linear_bias"), target))
    losses = C.linear_cross_entropy_each(*operands, ignored)
    if reduction == _MEAN:
        return C.div_scalar(C.sum(losses), int((target != ignored).sum()))
    return _reduced(losses, reduction)


if hasattr(F, "linear_cross_entropy"):
    rule(F.linear_cross_entropy)(linear_cross_entropy)


@runs(_built_in.nll_loss_nd, aten.nll_loss_nd.default)
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Any:
    scores = _classes_last(value_of(x))
    if target.shape != scores.shape[:-1] or target.is_floating_point():
        return NotImplemented
    counted = target != ignore_index
    labels = (target * counted).long()
    picked = C.squeeze(C.gather(scores, -1, value_of(labels.unsqueeze(-1))), -1)
    shares = value_of(counted if weight is None else weight[labels] * counted, scores.dtype)
    losses = C.where(value_of(counted), C.neg(C.mul(picked, shares)), number(scores, 0))
    if reduction == _MEAN:
        return C.div(C.sum(losses), C.sum(shares))
    return _reduced(losses, reduction)


@runs(_built_in.mse_loss, aten.mse_loss.default)
def mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Value:
    return _reduced(C.square(C.sub(*promoted(x, target))), reduction)


@runs(aten.huber_loss.default)
def huber_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Any:
    if delta <= 0:
        return NotImplemented
    error = C.sub(*promoted(x, target))
    slope = C.clamp(error, -delta, delta)
    return _reduced(C.mul(slope, C.sub(error, C.mul_scalar(slope, 0.5))), reduction)


@runs(aten.smooth_l1_loss.default)
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Any:
    if beta <= 0:
        return NotImplemented
    return C.div_scalar(huber_loss(x, target, reduction, beta), beta)


@runs(aten.soft_margin_loss.default)
def soft_margin_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Value:
    return _reduced(C.neg(log_sigmoid(C.mul(*promoted(x, target)))), reduction)


@runs(aten.binary_cross_entropy_with_logits.default)
def bce_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Value:
    logits, truth = promoted(x, target)
    if_true = affine(C.softplus(C.neg(logits)), value_of(pos_weight, logits.dtype), None)
    losses = C.add(C.mul(truth, if_true), C.mul(one_minus(truth), C.softplus(logits)))
    return _reduced(affine(losses, value_of(weight, logits.dtype), None), reduction)


@runs(aten.binary_cross_entropy.default)
def bce(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Any:
    known = plain(x)
    if not (known * (1 - known) > 1e-12).all():  # beyond that, PyTorch's gradient is its own
        return NotImplemented
    p, truth = promoted(x, target)
    gains = C.add(C.mul(truth, C.log(p)), C.mul(one_minus(truth), C.log1p(C.neg(p))))
    return _reduced(affine(C.neg(gains), value_of(weight, p.dtype), None), reduction)

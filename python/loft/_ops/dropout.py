"""Dropout. PyTorch draws each mask, as it would for itself, so a seed gives the same run in both."""

from typing import Any

import torch
from torch import Tensor

from loft._library import state
from loft._ops.creation import stand_in
from loft._ops.operands import aten, runs
from loft._tensor import value_of
from loft._values import C, Value


def dropped(x: Value, p: float, noise: Tensor) -> Value:
    """x, with a share p dropped. `noise` is an empty tensor for the mask, which broadcasts to x."""
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be from 0 to 1, and is {p}")
    if p == 1:
        return C.mul_scalar(x, 0)
    return C.mul(x, value_of(noise.bernoulli_(1 - p, generator=state.generator).div_(1 - p)))


@runs(torch.dropout, aten.dropout.default)
def dropout(x: Tensor, p: float, train: bool) -> Any:
    return dropped(value_of(x), p, torch.empty_like(stand_in(x))) if train and p != 0 else x

"""The layers of small networks."""

from typing import Any

import torch
import torch.nn.functional as F

from loft._dispatch import rule
from loft._tensor import value_of
from loft._values import C


@rule(F.linear)
def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return C.linear(value_of(x), value_of(weight), value_of(bias))


@rule(torch.ops.aten.relu.default)
def relu(x: Any) -> Any:
    return C.relu(value_of(x))

"""The rules by which PyTorch's ops run in loft."""

from typing import Any

from loft._foreign import in_torch
from loft._ops import first  # noqa: F401


def long_tail(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs a functional ATen op that has no rule."""
    return in_torch(str(op), op, args, kwargs)

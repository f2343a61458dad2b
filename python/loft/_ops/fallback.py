"""Ops without a rule: PyTorch's decomposition where that is exact, or else PyTorch itself."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from loft._dispatch import rule
from loft._foreign import in_torch
from loft._tensor import FastTensor


class FallbackWarning(UserWarning):
    """An op that loft lacks has run in PyTorch: exactly, but no faster than there."""


_allowed = True
_reported: set[str] = set()

# A decomposition promises the op's values, but not its derivatives: that of logaddexp has the
# wrong curvature where its operands are equal. The sweep finds these ones right.
_DECOMPOSED = """
    _weight_norm_interface addmv addr affine_grid_generator aminmax deg2rad frac hardshrink
    linalg_cross logit multi_margin_loss nansum rad2deg softshrink special_entr std_mean trace
    var_mean
""".split()


def allow_fallback(allowed: bool) -> None:
    """Says whether an op that loft lacks runs in PyTorch, or raises NotImplementedError."""
    global _allowed
    _allowed = allowed


def long_tail(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an ATen op that no rule has accepted."""
    result = _decomposition(op)(*args, **kwargs)
    if result is NotImplemented:
        return fall_back(op.overloadpacket.__name__.strip("_"), op, args, kwargs)
    return result


@functools.cache
def _decomposition(op: Any) -> Callable[..., Any]:
    if op.namespace == "prims":  # what decompositions are written in, besides ATen
        return op.impl_aten
    if op.overloadpacket.__name__ in _DECOMPOSED:
        from torch._decomp import decomposition_table  # takes 0.2 s, and few models need it

        return decomposition_table.get(op, op.decompose)
    return op.decompose  # the op's definition, if autograd itself sees only its parts


def fall_back(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Runs a function in PyTorch, and says so unless it has only read values, as isnan does."""
    result = in_torch(name, function, args, kwargs)
    if not any(type(x) is FastTensor and x.requires_grad for x in tree_leaves(result)):
        return result
    if not _allowed:
        raise NotImplementedError(
            f"loft has no rule for this call of {name}, and allow_fallback(False) forbids "
            "running it in PyTorch"
        )
    if name not in _reported:
        message = f"{name} runs in PyTorch, since loft has no rule for it. The results are exact."
        warnings.warn(message, FallbackWarning, stacklevel=_level_of_user())
        _reported.add(name)
    return result


def _level_of_user() -> int:
    """The caller's `stacklevel` for the nearest line outside loft and PyTorch."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("loft", "torch"):
        frame, level = frame.f_back, level + 1
    return level


def _falls_back_whole(function: Callable[..., Any]) -> None:
    rule(function)(lambda *args, **kwargs: fall_back(function.__name__, function, args, kwargs))


# These choose their ATen ops by whether PyTorch's own autograd is recording, which it is not.
for _function in (torch.embedding_bag, torch.ctc_loss):
    _falls_back_whole(_function)

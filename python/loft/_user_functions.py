"""A user's autograd.Function must get ordinary tensors, or its backward would be left out.

Its `apply` asks no tensor subclass, so importing this module changes it for all tensors.
"""

import functools
from typing import Any

import torch

from loft._foreign import in_torch
from loft._library import Error, state
from loft._tensor import FastTensor

_Function: Any = torch.autograd.Function
_Base: Any = torch.autograd.function._SingleLevelFunction


def _has_fast(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return FastTensor in map(type, (*args, *kwargs.values()))


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    apply = super(_Base, cls).apply
    if _has_fast(args, kwargs):
        return in_torch(cls.__name__, apply, args, kwargs)
    in_forward, state.in_forward = state.in_forward, False
    try:
        return apply(*args, **kwargs)
    finally:
        state.in_forward = in_forward


def _guard(function: Any) -> None:
    """Makes its forward refuse the fast tensors that an earlier name for its `apply` lets in."""
    forward = function.forward

    @functools.wraps(forward)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if _has_fast(args, kwargs):
            raise Error(
                f"{function.__name__}.apply was given a name before loft was imported, so its "
                f"backward would be left out: import loft.higher before {function.__module__}"
            )
        return forward(*args, **kwargs)

    function.forward = staticmethod(guarded)


def _guard_subclasses(base: type) -> None:
    for function in base.__subclasses__():
        if "forward" in vars(function) and function.__module__.partition(".")[0] not in _OWN:
            _guard(function)
        _guard_subclasses(function)


_OWN = ("loft", "torch")  # packages that give `apply` no other name

_Base.apply = classmethod(_apply)
if vars(_Function)["apply"] is vars(torch._C._FunctionBase)["apply"]:  # newer PyTorch's shortcut
    del _Function.apply
    _guard_subclasses(_Function)

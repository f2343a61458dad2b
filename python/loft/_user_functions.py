"""A user's autograd.Function or TorchScript must get ordinary tensors, or it would lose a gradient.

Their calls ask no tensor subclass, so importing this module changes them for all tensors.
"""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from loft._foreign import in_torch
from loft._library import Error, state
from loft._tensor import FastTensor, map_tensors, plain

_Function: Any = torch.autograd.Function
_Base: Any = torch.autograd.function._SingleLevelFunction


def _has_fast(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return FastTensor in map(type, (*args, *kwargs.values()))


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    _guard(cls)
    apply = super(_Base, cls).apply
    if _has_fast(args, kwargs):
        return in_torch(cls.__name__, apply, args, kwargs)
    in_forward, state.in_forward = state.in_forward, False
    try:
        return apply(*args, **kwargs)
    finally:
        state.in_forward = in_forward


def _guard(function: Any) -> None:
    """Keeps fast tensors from both ends of its forward.

    They could come in through an earlier name for its `apply`, and out of a model that it calls.
    """
    forward = function.forward
    if hasattr(forward, "_is_guarded"):
        return

    @functools.wraps(forward)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if _has_fast(args, kwargs):
            raise Error(
                f"{function.__name__}.apply was given a name before loft was imported, so its "
                f"backward would be left out: import loft.higher before {function.__module__}"
            )
        return map_tensors(plain, forward(*args, **kwargs))

    vars(guarded)["_is_guarded"] = True
    function.forward = staticmethod(guarded)


def _guard_subclasses(base: Any) -> None:
    """PyTorch itself gives `apply` no other names."""
    for function in base.__subclasses__():
        if not function.__module__.startswith("torch."):
            _guard(function)
        _guard_subclasses(function)


def _run_in_torch(script: Any) -> None:
    """Once TorchScript has optimised a graph, it detaches the inputs and differentiates it itself."""
    call = script.__call__

    @functools.wraps(call)
    def on_ordinary_tensors(self: Any, *args: Any, **kwargs: Any) -> Any:
        if FastTensor in map(type, tree_leaves((args, kwargs))):
            return in_torch(self.name, functools.partial(call, self), args, kwargs)
        return call(self, *args, **kwargs)

    script.__call__ = on_ordinary_tensors


_run_in_torch(torch._C.ScriptFunction)
_run_in_torch(torch._C.ScriptMethod)
_Base.apply = classmethod(_apply)
if vars(_Function)["apply"] is vars(torch._C._FunctionBase)["apply"]:  # newer PyTorch's shortcut
    del _Function.apply
    _guard_subclasses(_Function)

"""How an op on fast tensors finds its rule in _ops.

__torch_function__ tries the rule for the function that the user called. Without one, PyTorch takes
the call apart, and __torch_dispatch__ tries the rule for each ATen op, and then _ops.long_tail.
Rules are functional: views and writes in place are added here.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import DisableTorchFunctionSubclass
from torch.autograd import forward_ad

from loft import _autograd, _user_functions  # noqa: F401
from loft._foreign import in_torch
from loft._library import Error, state
from loft._place import Block, gather, take
from loft._tensor import (
    FastTensor,
    Husk,
    begin_op,
    fast,
    map_tensors,
    plain,
    promote,
    tensors_in,
    value_of,
    wrap,
    write,
)
from loft._values import C, Value
from loft._views import as_views, layout_of, result_layouts

aten = torch.ops.aten
Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    compute: Callable[..., Any]
    is_view: bool
    writes: bool


class _NeedsPyTorch(Error):
    """One of PyTorch's functions has done something inside that a fast tensor cannot follow."""


RULES: dict[Any, Rule] = {}


def rule(*ops: Any, view: bool = False, writes: bool = False) -> Callable[[Function], Function]:
    """Registers a rule for PyTorch's functions and methods, ATen's overloads, or whole packets.

    It gets the op's own arguments, and returns Values, tensors, a list or tuple of them, or
    NotImplemented to pass. A function's result can be a `view` of its first argument, its only
    tensor, or the function `writes` its result to that argument.
    """

    def register(compute: Function) -> Function:
        for op in ops:
            is_packet = isinstance(op, torch._ops.OpOverloadPacket)
            for key in [getattr(op, name) for name in op.overloads()] if is_packet else [op]:
                RULES[key] = Rule(compute, view, writes)
        return compute

    return register


def _wrapped(result: Any, owner: Block) -> Any:
    if type(result) is Value:
        return wrap(result, owner)
    if type(result) in (tuple, list):
        return type(result)([_wrapped(item, owner) for item in result])
    return result


def _runs_in_loft(tensors: list[torch.Tensor]) -> bool:
    """What needs no gradient is PyTorch's, unless that would take a model's forward out of loft."""
    return state.in_forward or _records(tensors)


def _records(tensors: list[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _on_copies(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return op(*map_tensors(plain, args), **map_tensors(plain, kwargs))


# Views


def _any_view(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The values of a view that has no rule, found by taking that view of the elements' numbers."""
    source: FastTensor = args[0]
    if op is aten.as_strided.default:
        layout = result_layouts(op, layout_of(source), *args[1:], **kwargs)
        if layout is None:
            raise Error(f"as_strided cannot take a view with the arguments {args[1:]}")
        return take(source._place.root.current(), layout)
    value = source._place.current()
    if op is aten.alias.default:
        return C.watch(value) if _records([source]) else C.detach(value)
    numbers = torch.arange(source.numel(), device="cpu").view(value.shape)
    return map_tensors(lambda chosen: gather(value, chosen), op(numbers, *args[1:], **kwargs))


# Writes


@functools.cache
def _functional_form(op: Any) -> Any:
    """Of an op such as add_.Tensor, which writes to its first argument alone; or None."""
    schema, name = op._schema, op.overloadpacket.__name__
    written = [bool(a.alias_info and a.alias_info.is_write) for a in schema.arguments]
    packet = getattr(aten, name[:-1], None) if name.endswith("_") and not any(written[1:]) else None
    types = [str(argument.type) for argument in schema.arguments]
    if packet is None or types[0] != "Tensor" or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    forms = (getattr(packet, overload) for overload in packet.overloads())
    return next((f for f in forms if [str(a.type) for a in f._schema.arguments] == types), None)


def _overwrite(target: FastTensor, source: Any) -> torch.Tensor:
    """The old elements stay in the graph with a gradient of zero, as they do in PyTorch's."""
    old = target._place.current()
    new = value_of(source, old.dtype)
    if new.shape != old.shape:
        new = C.expand(C.reshape(new, new.shape[-len(old.shape) :] * bool(old.shape)), old.shape)
    if _records([target]):
        new = C.where(C.scalar(torch.bool, 1), new, old)
    return write(target, new)


def _in_place(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    target = args[0]
    if op in (aten.copy_.default, aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default):
        return _overwrite(target, args[1] if len(args) > 1 else 0)
    functional = _functional_form(op)
    if functional and functional.is_view:  # such as squeeze_
        place = _dispatch(functional, args, kwargs)._place
        with torch._C._DisableTorchDispatch():
            op(*args, **kwargs)
        target._place = place
        return target
    if torch.Tag.inplace_view in op.tags:
        raise _NeedsPyTorch(f"loft does not support {op}, which changes a tensor's shape in place")
    if functional:
        return write(target, value_of(_functional(functional, args, kwargs)))
    return in_torch(str(op), op, args, kwargs)


def _is_in_place(name: str) -> bool:
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


_ASSIGNMENTS = {
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow imatmul".split()
}


def _with_out(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs["out"]
    results = func(*args, **{key: value for key, value in kwargs.items() if key != "out"})
    for target, result in zip(tensors_in([out]), tensors_in([results])):
        if type(target) is not FastTensor:
            target.resize_(result.shape)
        target.copy_(result)
    return out


# ATen's level

_QUESTIONS = {aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default}
_REINTERPRETING = {aten.view.dtype, aten.view_as_complex.default}


def _functional(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if op in _QUESTIONS or not _runs_in_loft(tensors_in([*args, *kwargs.values()])):
        return _on_copies(op, args, kwargs)
    found = RULES.get(op)
    result = found.compute(*args, **kwargs) if found else NotImplemented
    if result is NotImplemented:
        return importlib.import_module("loft._ops").long_tail(op, args, kwargs)
    return result


def _dispatch(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_on_fast = type(args[0]) is FastTensor if args else False
    if op is aten.detach.default:  # for torch.tensor and Variable, which want ordinary tensors
        return plain(args[0])
    if op.is_view and is_on_fast and op not in _REINTERPRETING:
        found = RULES.get(op)
        result = found.compute(*args, **kwargs) if found else NotImplemented
        if result is NotImplemented and (whole := op.decompose(*args, **kwargs)) is not result:
            return whole  # such as `to` or `reshape` within a rule, which may or may not be a view
        result = _any_view(op, args, kwargs) if result is NotImplemented else result
        return as_views(result, op, args, kwargs)
    if not op._schema.is_mutable or not op.overloadpacket.__name__.endswith("_"):
        return _functional(op, args, kwargs)
    if is_on_fast:
        return _in_place(op, args, kwargs)
    is_on_ordinary = any(type(target) is not FastTensor for target in tensors_in(args[:1]))
    if is_on_ordinary and _records(tensors_in(args[1:])):
        raise _NeedsPyTorch(
            f"{op} would write a result of loft's to an ordinary tensor, and lose its graph"
        )
    return in_torch(str(op), op, args, kwargs)


def _torch_dispatch(cls: type, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if Husk in types:
        return NotImplemented
    kwargs = kwargs or {}
    outer, state.owner = state.owner, begin_op(tensors_in([*args, *kwargs.values()]))
    try:
        return _wrapped(_dispatch(op, args, kwargs), state.owner)
    finally:
        state.owner = outer


# The level of PyTorch's functions

_Tensor = torch.Tensor
_METADATA = {_Tensor.size, _Tensor.dim, _Tensor.numel, _Tensor.stride, _Tensor.is_contiguous} | {
    getattr(_Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "is_cuda")
}
_OWN: dict[Any, Callable[..., Any]] = {
    torch.autograd.grad: _autograd.grad,
    _Tensor.backward: _autograd.tensor_backward,
    _Tensor.register_hook: _autograd.register_hook,
    _Tensor.retain_grad: _autograd.retain_grad,
    _Tensor.detach: FastTensor.detach,
    torch.detach: FastTensor.detach,
    _Tensor.requires_grad_: FastTensor.requires_grad_,
}


def _by_rule(found: Rule, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    result = found.compute(*args, **kwargs)
    if result is NotImplemented:
        return result
    if found.is_view:
        return as_views(result, func, args, kwargs)
    return write(args[0], value_of(result)) if found.writes else _wrapped(result, state.owner)


def _is_transformed() -> bool:
    """torch.func and forward-mode derivatives do their part of an op on its way down to ATen."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _call(func: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Any:
    if kwargs.get("out") is not None:
        return _with_out(func, args, kwargs)
    target = args[0] if args else None
    is_on_fast = type(target) is FastTensor
    if not is_on_fast and isinstance(target, torch.Tensor) and _is_in_place(func.__name__):
        sources: list[Any] = [tensor for tensor in tensors if type(tensor) is FastTensor]
        if not (target.is_floating_point() and _records(sources)):
            return _on_copies(func, args, kwargs)
        promote(target, state.owner)
        is_on_fast = True
    if _is_transformed():
        with DisableTorchFunctionSubclass():
            return func(*args, **kwargs)
    found = RULES.get(func)
    if found and (is_on_fast if found.is_view else _runs_in_loft(tensors)):
        result = _by_rule(found, func, args, kwargs)
        if result is not NotImplemented:
            return result
    if _records([tensor for tensor in tensors if type(tensor) is not FastTensor]):
        args, kwargs = map_tensors(_hidden_from_autograd, (args, kwargs))
    try:
        with DisableTorchFunctionSubclass():
            return func(*args, **kwargs)
    except _NeedsPyTorch:
        if _is_in_place(func.__name__):
            raise
    return importlib.import_module("loft._ops").fall_back(func.__name__, func, args, kwargs)


def _hidden_from_autograd(tensor: torch.Tensor) -> torch.Tensor:
    return fast(tensor, state.owner) if tensor.requires_grad else tensor


def _torch_function(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    if func in _METADATA:
        with DisableTorchFunctionSubclass():
            return func(*args, **kwargs)
    if Husk in types:
        return NotImplemented
    if func in _OWN:
        return _OWN[func](*args, **kwargs)
    tensors = tensors_in([*args, *kwargs.values()] if kwargs else args)
    outer, state.owner = state.owner, begin_op(tensors)
    try:
        return _call(func, args, kwargs, tensors)
    finally:
        state.owner = outer


# Two things pass both of those by, so they are changed for every tensor.

_data: Any = torch._C.TensorBase.data
_torch_backward = torch.autograd.backward


@functools.wraps(_torch_backward)
def _backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
    """In PyTorch 2.10, it asks no subclass."""
    has_fast = FastTensor in map(type, tensors_in([tensors]))
    (_autograd.backward if has_fast else _torch_backward)(tensors, *args, **kwargs)


_OWN[_backward] = _autograd.backward


def _set_data(tensor: torch.Tensor, elements: torch.Tensor) -> None:
    """`parameter.data = fast_weight` would leave the parameter without memory."""
    _data.__set__(tensor, plain(elements) if type(elements) in (FastTensor, Husk) else elements)


for _holder, _name, _replacement in (
    (FastTensor, "__torch_function__", classmethod(_torch_function)),
    (FastTensor, "__torch_dispatch__", classmethod(_torch_dispatch)),
    (torch.autograd, "backward", _backward),
    (torch.Tensor, "data", property(_data.__get__, _set_data)),
):
    setattr(_holder, _name, _replacement)

"""What the tables share: registering a rule, and reading PyTorch's arguments."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from loft._dispatch import rule
from loft._library import Error
from loft._tensor import value_of
from loft._values import C, Value

aten = torch.ops.aten

Operand: TypeAlias = Tensor | float
Sizes = int | Sequence[int]
Rule = TypeVar("Rule", bound=Callable[..., Any])


def runs(*targets: Any, **kind: bool) -> Callable[[Rule], Rule]:
    """Makes a function the rule for `targets`, in the calls that fit its signature.

    PyTorch's functions have several signatures, and aliases for their keywords. A call in another
    form goes on to ATen, where each op has just one.
    """

    def register(function: Rule) -> Rule:
        code = function.__code__
        most = math.inf if code.co_flags & inspect.CO_VARARGS else code.co_argcount
        names = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

        @functools.wraps(function)
        def if_it_fits(*args: Any, **kwargs: Any) -> Any:
            if len(args) > most or not names.issuperset(kwargs):
                return NotImplemented
            return function(*args, **kwargs)

        rule(*targets, **kind)(if_it_fits)
        return function

    return register


def named(*names: str) -> list[Any]:
    """Each name's function in torch and its method of tensors, where it has them."""
    return [
        getattr(home, name) for name in names for home in (torch, Tensor) if hasattr(home, name)
    ]


def is_operand(x: object) -> bool:
    return isinstance(x, (Tensor, float, int))


def promoted(*operands: Operand) -> list[Value]:
    """The operands in the type of their result, as in torch.result_type.

    Floats count before whole numbers, and tensors with axes before scalars.
    """
    try:
        values = [value_of(x) if isinstance(x, Tensor) else x for x in operands]
    except TypeError as error:  # for which an operator would give a message that names no type
        raise Error(str(error)) from None
    floats = [v for v in values if isinstance(v, Value) and v.dtype.is_floating_point]
    types = {v.dtype for v in floats}
    if len(types) > 1:
        types = {v.dtype for v in floats if v.shape} or types
    dtype = torch.float64 if torch.float64 in types else torch.float32
    return [typed(v, dtype) if isinstance(v, Value) else C.scalar(dtype, v) for v in values]


def typed(x: Value, dtype: torch.dtype | None) -> Value:
    return x if dtype in (None, x.dtype) else C.cast(x, dtype)


def number(like: Value, value: float) -> Value:
    return C.scalar(like.dtype, value)


def one_minus(x: Value) -> Value:
    return C.sub(number(x, 1), x)


def affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    scaled = x if weight is None else C.mul(x, weight)
    return scaled if bias is None else C.add(scaled, bias)


def each(sizes: Sizes, count: int) -> tuple[int, ...]:
    """One size for each of `count` axes, where PyTorch lets one stand for all."""
    listed = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    return listed * count if len(listed) == 1 else listed


def along(function: Callable[[Value, int], Value], x: Value, axis: int) -> Value:
    """Applies a function that keeps the shape. PyTorch lets a scalar have the axes 0 and -1."""
    return function(x, axis) if x.shape else C.reshape(function(C.reshape(x, (1,)), axis), ())


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    parts: list[Any] = [None] * len(sizes)
    C.split_along(x, axis, list(sizes), len(sizes), parts)
    return parts


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else C.concat(list(parts), len(parts), axis)

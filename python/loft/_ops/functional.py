"""Lets the rules see what the Python functions of torch.nn.functional call.

Such a function hands a tensor subclass to __torch_function__, which can only run it with that
hook off. Attention would then be lost among ATen's small ops. So the rule for each is its own code,
in a namespace where it finds no subclass. It checks its arguments and warns as it always does, and
the built-in functions that it calls come to the tables.
"""

import types
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

from loft._dispatch import rule

_namespace = dict(vars(F))

for _name, _function in vars(F).items():
    if _name.startswith("has_torch_function"):
        _namespace[_name] = lambda *tensors: False
    elif getattr(_function, "__globals__", None) is vars(F) and not _name.endswith("_indices"):
        _twin = types.FunctionType(_function.__code__, _namespace, _name, _function.__defaults__)
        _twin.__kwdefaults__ = _function.__kwdefaults__
        _namespace[_name] = _twin
        rule(_function)(_twin)


def seeing_inside(function: Callable[..., Any]) -> Callable[..., Any]:
    """The form of one of those functions whose calls come to the tables."""
    return _namespace[function.__name__]

"""Helpers for parameters and for nested settings."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

Device: TypeAlias = torch.device | str | int | None


def _recursive_map(target: Any, map_fn: Callable[[Any], Any]) -> Any:
    """The same nest of lists, tuples, sets and dicts, with each leaf mapped."""
    if isinstance(target, dict):
        return type(target)({key: _recursive_map(x, map_fn) for key, x in target.items()})
    if isinstance(target, list | tuple | set):
        return type(target)([_recursive_map(x, map_fn) for x in target])
    return map_fn(target)


def flatten(x: Any) -> list[Any]:
    """The leaves of a nest of lists, tuples, sets and dicts."""
    if isinstance(x, dict | list | tuple | set):
        return [
            leaf for item in (x.values() if isinstance(x, dict) else x) for leaf in flatten(item)
        ]
    return [x]


def get_func_params(
    module: torch.nn.Module, device: Device = None, safe_copy: bool = True
) -> list[torch.Tensor]:
    """The module's parameters as new leaves, which share its memory unless `safe_copy`."""
    return [
        p.detach().to(device, copy=safe_copy).requires_grad_(p.requires_grad)
        for p in module.parameters()
    ]

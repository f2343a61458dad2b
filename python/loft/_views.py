"""Which results of an op are views, and of which elements. PyTorch says, on a tensor without any."""

import functools
from typing import Any

import torch
from torch._C import DisableTorchFunctionSubclass

from loft._place import Layout
from loft._tensor import FastTensor, value_of, wrap, wrap_place

_ANY_STORAGE = torch.empty(2**40, device="meta")
_ITSELF, _COPY = "the op's argument", "no view"


def layout_of(tensor: torch.Tensor) -> Layout:
    with DisableTorchFunctionSubclass():
        return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def result_layouts(op: Any, source: Layout, *args: Any, **kwargs: Any) -> Any:
    """A Layout, _ITSELF or _COPY, or None if these strides allow no view.

    For several results, it is the type of their container and a list of those.
    """
    stand_in = _ANY_STORAGE.as_strided(*source)

    def describe(result: torch.Tensor) -> Any:
        return layout_of(result) if torch._C._is_alias_of(result, stand_in) else _COPY

    try:
        results = op(stand_in, *args, **kwargs)
    except RuntimeError:  # a view() that PyTorch's own strides may allow
        return None
    if results is stand_in:
        return _ITSELF
    if isinstance(results, torch.Tensor):
        return describe(results)
    return type(results), [describe(result) for result in results]


_remembered_layouts = functools.lru_cache(maxsize=4096)(result_layouts)


def as_views(result: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A rule's result, with the aliasing that PyTorch's would have."""
    source: FastTensor = args[0]
    place = source._place
    is_simple = not kwargs and all(type(argument) is int for argument in args[1:])
    find = _remembered_layouts if is_simple else result_layouts
    found = find(op, layout_of(source), *args[1:], **kwargs)
    if found is _ITSELF:
        return source

    def view(part: Any, layout: Any) -> torch.Tensor:
        if layout is _COPY:
            return wrap(value_of(part), place.root.owner)
        is_known = place.base is None or place.layout is not None
        return wrap_place(place.view(value_of(part), layout if is_known else None))

    if type(found) is not tuple:
        return view(result, found)
    container, layouts = found
    return container(map(view, result, layouts))

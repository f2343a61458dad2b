"""loft's tensors as Python objects, and `C`, which has each function of loft.h for them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from loft._library import check, fail, ffi, lib, state

DTYPES = {
    torch.float32: lib.LOFT_F32,
    torch.float64: lib.LOFT_F64,
    torch.int64: lib.LOFT_I64,
    torch.bool: lib.LOFT_BOOL,
}
_TORCH_DTYPES = {number: dtype for dtype, number in DTYPES.items()}
_TENSOR, _ID = ffi.typeof("loft_tensor"), ffi.typeof("uint64_t")
_ages = itertools.count()

NONE = ffi.new("loft_tensor *")[0]


class Value:
    """A tensor of loft's, with its graph. It never changes, and any thread can drop it."""

    __slots__ = ("__weakref__", "_guard", "_requires_grad", "_shape", "age", "dtype", "handle")

    def __init__(self, handle: Any) -> None:
        """Takes a handle from the innermost scope. For the null handle, raises C's error."""
        self.handle = handle = lib.loft_graph_keep(handle)
        if not handle.id:
            fail()
        # Unlike __del__, this runs no Python code, in which an interrupt would be lost.
        self._guard = ffi.gc(ffi.cast(_ID, handle.id), lib.loft_release_id)
        self.dtype: torch.dtype = _TORCH_DTYPES[lib.loft_dtype_of(handle)]
        self.age = next(_ages)
        self._shape: tuple[int, ...] | None = None
        self._requires_grad: bool | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            shape = lib.loft_shape(self.handle)
            self._shape = tuple(ffi.unpack(shape.at, shape.count))
        return self._shape

    @property
    def requires_grad(self) -> bool:
        if self._requires_grad is None:
            self._requires_grad = lib.loft_requires_grad(self.handle)
        return self._requires_grad

    def lend(self) -> Any:
        """A handle of the innermost scope, for a callback to return."""
        return lib.loft_with_value(self.handle, self.handle)


def borrowed(handle: Any) -> Value | None:
    """A callback's argument, which stays C's."""
    return Value(lib.loft_with_value(handle, handle)) if handle.id else None


def handles(values: Sequence[Value | None]) -> Any:
    return ffi.new("loft_tensor[]", [NONE if value is None else value.handle for value in values])


def _handle(value: Value | None) -> Any:
    return NONE if value is None else value.handle


def dims(sizes: Sequence[int]) -> Any:
    if len(sizes) > 8:
        raise ValueError(f"loft's tensors have at most 8 axes, not {len(sizes)}")
    return len(sizes), tuple(sizes)


def _dtype(dtype: torch.dtype) -> Any:
    if dtype not in DTYPES:
        raise TypeError(f"loft does not support {dtype}: use float32 or float64")
    return DTYPES[dtype]


def _as_it_is(given: Any) -> Any:
    return given


def _options(pointer: Any) -> Callable[[Any], Any]:
    fields = {name: _converter(field.type) for name, field in pointer.item.fields}
    size = ffi.sizeof(pointer.item)

    def convert(given: Any) -> Any:
        if not isinstance(given, dict):
            return given or ffi.NULL
        return ffi.new(pointer, {"size": size} | {k: fields[k](v) for k, v in given.items()})

    return convert


_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    _TENSOR: _handle,
    ffi.typeof("loft_dims"): dims,
    ffi.typeof("loft_dtype"): _dtype,
    ffi.typeof("loft_tensor *"): lambda x: handles(x) if isinstance(x, list | tuple) else x,
    ffi.typeof("char *"): lambda text: text.encode() if isinstance(text, str) else text,
}


def _converter(ctype: Any) -> Callable[[Any], Any]:
    convert = _CONVERTERS.get(ctype, _as_it_is)
    if ctype.kind != "pointer":
        return convert
    if ctype.item.kind == "struct" and "size" in dict(ctype.item.fields or ()):
        return _options(ctype)
    return lambda given: ffi.NULL if given is None else convert(given)


def _take_results(places: Any, array: Any) -> None:
    for index, place in enumerate(places or ()):
        if place is None and array[index].id:
            places[index] = Value(array[index])


def _bind(name: str) -> Callable[..., Any]:
    function = getattr(lib, f"loft_{name}")
    signature = ffi.typeof(function)
    converters = [_converter(ctype) for ctype in signature.args]
    arrays = [i for i, ctype in enumerate(signature.args) if ctype is ffi.typeof("loft_tensor *")]
    gives_tensor = signature.result is _TENSOR
    makes_constant = gives_tensor and not arrays and _TENSOR not in signature.args

    def call(*args: Any) -> Any:
        device = state.device  # a thread's first look at its state opens its scope
        given = [convert(arg) for convert, arg in zip(converters, args, strict=True)]
        lib.loft_set_recording(torch.is_grad_enabled())
        result = function(*given)
        if gives_tensor and result.id:
            result = Value(result)
        else:
            check()
            result = None if gives_tensor else result
        for index in arrays:
            _take_results(args[index], given[index])
        return C.to(result, (device,)) if makes_constant and device else result

    call.__name__ = call.__qualname__ = name
    return call


class _Functions:
    """`C.add(x, y)` is loft_add. It raises C's errors, and records if PyTorch would.

    A loft_tensor is a Value or None, loft_dims a sequence, a loft_dtype PyTorch's, and an option
    struct a dict or None. An array of tensors is a list; C's results replace the Nones in one.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = _bind(name)
        setattr(self, name, function)
        return function


C = _Functions()

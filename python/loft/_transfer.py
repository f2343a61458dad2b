"""Copying elements between PyTorch and loft.

Nothing is shared for longer than a copy takes, and no copy is cached: PyTorch's tensors can change
at any time, even without their version counters, and loft's never do.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from loft._library import Error, check, fail, ffi, lib, state
from loft._values import DTYPES, C, Value, dims

_FRESH, _USED = b"dltensor_versioned", b"used_dltensor_versioned"
_CPU = torch.device("cpu")
_ADDRESS = ffi.typeof("void *")
_NARROW_INTEGERS = (torch.int32, torch.int16, torch.int8, torch.uint8)


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_Object, _Pointer, _Text = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p
_open_capsule = _python_function("PyCapsule_GetPointer", _Pointer, _Object, _Text)
_rename_capsule = _python_function("PyCapsule_SetName", ctypes.c_int, _Object, _Text)
_new_capsule = _python_function("PyCapsule_New", _Object, _Pointer, _Text, _Pointer)

# It affects the calling thread alone. torch.set_num_threads would also drop oneDNN's caches.
_set_openmp_threads = ctypes.PyDLL(torch._C.__file__).omp_set_num_threads

# Where PyTorch sees the tensors of each device that loft has open, by loft's number for it. A
# PyTorch without CUDA has them all on the CPU.
homes = {0: _CPU}


def open_device(device: torch.device | str | int) -> int:
    if device == _CPU:
        return 0
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cpu":
        return 0
    if device.type != "cuda":
        raise Error(f"loft does not support the device {device}: use cpu or cuda")
    has_cuda = torch.cuda.is_available()
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device() if has_cuda else 0)
    number = int(C.device_open(str(device)).id)
    homes[number] = device if has_cuda else _CPU
    return number


def device_of(value: Value) -> int:
    return lib.loft_device_of(value.handle).id if len(homes) > 1 else 0


def check_supported(tensor: torch.Tensor, what: str = "a tensor") -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{what} is {kind}, which loft does not support: make it dense")
    if tensor.dtype not in DTYPES and tensor.dtype not in _NARROW_INTEGERS:
        raise TypeError(
            f"{what} is {tensor.dtype}, which loft does not support: use float32 or float64"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise Error(f"{what} is on the device {tensor.device}: loft supports cpu and cuda")


def _copy_by_dlpack(tensor: torch.Tensor, order: Sequence[int]) -> Value:
    if tensor.is_cuda:
        open_device(tensor.device)
        torch.cuda.current_stream(tensor.device).synchronize()
    capsule = torch._C._to_dlpack_versioned(tensor)
    managed = ffi.cast("struct DLManagedTensorVersioned *", _open_capsule(capsule, _FRESH))
    _rename_capsule(capsule, _USED)
    shared = lib.loft_from_dlpack(managed)
    try:
        return Value(lib.loft_copy(shared, dims(order)))
    finally:
        lib.loft_release_id(shared.id)


def copy_in(tensor: torch.Tensor, order: Sequence[int] = ()) -> Value:
    """An ordinary tensor's elements, on the present op's device. `order` is as in loft_copy."""
    check_supported(tensor)
    if tensor.dtype in _NARROW_INTEGERS:
        tensor = tensor.long()
    if tensor.data_ptr() % tensor.element_size():  # as when it is mapped from a file
        tensor = tensor.clone()
    device, tensor = state.device, tensor.resolve_neg()
    if order or not (tensor.is_cpu and tensor.is_contiguous()):
        copy = _copy_by_dlpack(tensor, order)
    else:
        elements = ffi.cast(_ADDRESS, tensor.data_ptr())
        copy = Value(lib.loft_from_data(DTYPES[tensor.dtype], dims(tensor.shape), elements))
    return copy if device_of(copy) == device else C.to(copy, (device,))


def share(value: Value) -> torch.Tensor:
    """A tensor on loft's own elements, which must not be written to."""
    managed = ffi.cast("uintptr_t", C.to_dlpack(value))
    return torch.from_dlpack(_new_capsule(int(managed), _FRESH, None))


def copy_out(value: Value) -> torch.Tensor:
    """An ordinary, contiguous tensor without a graph."""
    home = homes[device_of(value)]
    tensor = torch.empty(value.shape, dtype=value.dtype, device=home)
    if home is _CPU:
        elements = ffi.cast(_ADDRESS, tensor.data_ptr())
        if lib.loft_read(value.handle, DTYPES[value.dtype], elements, tensor.numel()):
            fail()
        return tensor
    shared = share(value)
    tensor.copy_(shared)
    torch.cuda.current_stream(home).synchronize()  # before loft can use the memory again
    return tensor


@contextmanager
def pytorch_on_one_thread() -> Iterator[None]:
    """After a parallel op, OpenMP's idle threads spin on the cores that loft's threads want."""
    count = torch.get_num_threads()
    _set_openmp_threads(1)
    try:
        yield
    finally:
        _set_openmp_threads(count)


def follow_thread_count() -> None:
    """Gives loft as many threads as PyTorch has. A task batch keeps those that it started with."""
    count = torch.get_num_threads()
    if count != lib.loft_threads() and state.deposits is None:
        lib.loft_set_threads(count)
        if lib.loft_error_status() == lib.LOFT_ERROR_SCOPE:  # another thread is running a batch
            lib.loft_clear_error()
        check()

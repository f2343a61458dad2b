"""libloft itself: its errors, its calls back into Python, and each thread's state."""

import ctypes
import importlib
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

ffi: Any = importlib.import_module("loft._declarations").ffi  # which bind.py writes
lib: Any = ffi.dlopen(str(Path(__file__).with_name("libloft.so")))
lib.loft_set_error_handler(ffi.NULL, ffi.NULL)


class Error(RuntimeError):
    """What loft refuses to do."""


class _IndexError(Error, IndexError):
    pass


class _MemoryError(Error, MemoryError):
    pass


class ThreadState(threading.local):
    """Each thread has one scope open for good, in which C's results start."""

    def __init__(self) -> None:
        self.open_scope()
        self.failure: BaseException | None = None  # of a callback, until C has returned
        self.callbacks = 0  # that are running
        self.in_forward = False  # of a functional model
        self.device = 0  # the present op's, by loft's number
        self.owner: Any = None  # the Block of the present op's results
        self.generator: Any = None  # a task's own, in place of PyTorch's
        self.deposits: Any = None  # a task's gradients, until the join
        self.replay: Any = None  # the Replay of a function that will run again

    def open_scope(self) -> None:
        self.scope = lib.loft_scope_open(b"Python")
        lib.loft_set_fusing(True)

    def sweep(self) -> None:
        """Frees what an interrupt has left between C's return and Python's taking it."""
        if self.callbacks == 0 and lib.loft_is_valid_id(self.scope.id):
            lib.loft_scope_close(self.scope)
            lib.loft_clear_error()
            self.failure = None
            self.open_scope()


state = ThreadState()


@contextmanager
def scope() -> Iterator[None]:
    """Owns the tables and other handles that are made in the block."""
    opened = lib.loft_scope_open(ffi.NULL)
    try:
        yield
    finally:
        lib.loft_scope_close(opened)
    check()


def _pending_error() -> BaseException:
    error = lib.loft_last_error()
    function = ffi.string(error.function).decode(errors="replace")
    message = ffi.string(error.message).decode(errors="replace")
    status = lib.loft_clear_error()
    failure, state.failure = state.failure, None
    if failure is not None:
        return failure
    if status == lib.LOFT_ERROR_CONSUMED:
        return Error(
            "Trying to backward through the graph a second time, but the first pass has freed "
            "what it saved: give that one retain_graph=True"
        )
    if "was fused into" in message:
        return Error(
            "this tensor was fused into the op after it, and has no gradient of its own: call its "
            "retain_grad() before it is used"
        )
    kinds = {lib.LOFT_ERROR_INDEX: _IndexError, lib.LOFT_ERROR_MEMORY: _MemoryError}
    return kinds.get(status, Error)(f"{function}: {message}")


def fail() -> NoReturn:
    raise _pending_error()


def check() -> None:
    if lib.loft_error_status():
        fail()


def _carry_through_c(kind: object, exception: BaseException, traceback: object) -> None:
    if not lib.loft_error_status():
        state.failure = exception
    lib.loft_fail(lib.LOFT_ERROR_ARGUMENT, b"Python", b"a callback has raised an exception")


def _for_good(ctype: str, function: Callable[..., Any]) -> Any:
    """C can call it while the interpreter takes its modules down, so it is never freed."""
    pointer = ffi.callback(ctype, function, onerror=_carry_through_c)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))
    return pointer


def callback(ctype: str) -> Callable[[Callable[..., Any]], Any]:
    """Makes a C function pointer. An exception in it fails C's call, and comes out of that."""

    def decorate(function: Callable[..., Any]) -> Any:
        def run(*args: Any) -> Any:
            state.callbacks += 1
            try:
                lib.loft_set_fusing(True)
                return function(*args)
            finally:
                state.callbacks -= 1

        return _for_good(ctype, run)

    return decorate


# Python handles its signals when it enters a function, so this lets Ctrl-C stop a pass.
poll = _for_good("void(void *)", lambda user: None)

# The objects that C's graph owns, by the `user` pointers that stand for them. Releasing one runs no
# Python code, in which an interrupt would be lost.
owned: dict[Any, Any] = {}
release = _for_good("void(void *)", owned.__delitem__)
_keys = itertools.count(1)


def hand_to_c(thing: object) -> Any:
    """A `user` pointer for it, to be given together with `release`."""
    user = ffi.cast("void *", next(_keys))
    owned[user] = thing
    return user

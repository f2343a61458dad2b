"""The memory report and the profile. Bytes are those of the tensors that loft holds."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from loft._library import check, ffi, lib


def live_bytes() -> int:
    return int(lib.loft_live_bytes())


def graph_nodes() -> int:
    return int(lib.loft_graph_nodes())


def peak_bytes() -> int:
    """The most that were live at once, since the start or the last `reset_peak`."""
    report = lib.loft_memory_snapshot()
    return int(report.live.peak_bytes)


def reset_peak() -> None:
    lib.loft_memory_reset_peak()


def set_memory_limit(count: int) -> None:
    """An op that would take the live bytes above `count` raises MemoryError. 0 is no limit."""
    lib.loft_memory_set_limit(count)
    check()


def _text_of(write: Callable[[Any], object]) -> str:
    text, size = ffi.new("char **"), ffi.new("size_t *")
    stream = lib.open_memstream(text, size)
    if not stream:
        raise MemoryError
    try:
        write(stream)
    finally:
        lib.fclose(stream)
        owned = ffi.gc(text[0], lib.free)
    check()
    return str(ffi.string(owned).decode())


def memory_report() -> str:
    """A table of the live and peak bytes, by device, by kind and by owner."""
    report = ffi.new("loft_memory_report *", lib.loft_memory_snapshot())
    return _text_of(lambda stream: lib.loft_memory_print(report, stream))


@contextmanager
def profile(file: TextIO | None = None) -> Iterator[None]:
    """Times loft's ops in the block, and then prints them, longest first, to standard error."""
    _text_of(lib.loft_profile_print)  # which forgets earlier ops
    lib.loft_set_switch(lib.LOFT_SWITCH_PROFILE, True)
    try:
        yield
    finally:
        lib.loft_set_switch(lib.LOFT_SWITCH_PROFILE, False)
    print(_text_of(lib.loft_profile_print), end="", file=file or sys.stderr)

"""Views and writes in place, over values that never change.

A Place is what a fast tensor names. A write gives its *root* another value, and each view of that
root takes its elements again when it is next read. Roots that `detach` has made of each other share
their elements through a Storage, and keep their own graphs.
"""

import math
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from loft._library import Error
from loft._transfer import copy_in, device_of
from loft._values import C, Value


class Block:
    """The owner of fast tensors. An op's results belong to the oldest of its operands' blocks."""

    def __init__(self, age: int) -> None:
        self.age = age
        self.tensors: list[weakref.ref[Any]] = []
        self.parts: weakref.WeakSet[Any] = weakref.WeakSet()  # models' weights, and optimizers
        self._room = 256

    def include(self, part: Any) -> None:
        if self is not FOREVER:
            self.parts.add(part)

    def adopt(self, tensor: torch.Tensor) -> None:
        if self is FOREVER:
            return
        self.tensors.append(weakref.ref(tensor))
        if len(self.tensors) > self._room:
            self.tensors = [named for named in self.tensors if named() is not None]
            self._room = 2 * len(self.tensors) + 256


FOREVER = Block(0)  # of what monkeypatch makes


class Layout(NamedTuple):
    """Where a view's elements are in its root, which counts as row-major."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    def indices(self, count: int) -> torch.Tensor:
        return torch.arange(count, device="cpu").as_strided(*self)

    def is_range(self) -> bool:
        step = 1
        for size, stride in zip(reversed(self.size), reversed(self.stride)):
            if size != 1 and stride != step:
                return False
            step *= size
        return True


def gather(value: Value, indices: torch.Tensor) -> Value:
    """The elements at these row-major places, in the shape of `indices`."""
    flat = C.reshape(value, (math.prod(value.shape),))
    return C.reshape(C.index_select(flat, 0, copy_in(indices.reshape(-1))), indices.shape)


def take(whole: Value, layout: Layout) -> Value:
    count = math.prod(whole.shape)
    if not layout.is_range():
        return gather(whole, layout.indices(count))
    end = layout.offset + math.prod(layout.size)
    return C.reshape(C.slice(C.reshape(whole, (count,)), 0, layout.offset, end, 1), layout.size)


def _put(whole: Value, layout: Layout, part: Value) -> Value:
    count, written = math.prod(whole.shape), math.prod(layout.size)
    if layout.is_range() and written == count:
        return C.reshape(part, whole.shape)
    if any(size > 1 and stride == 0 for size, stride in zip(layout.size, layout.stride)):
        raise Error("several elements of the written tensor are one in memory: clone() it first")
    old, new = C.reshape(whole, (count,)), C.reshape(part, (written,))
    if layout.is_range():
        before = C.slice(old, 0, 0, layout.offset, 1)
        after = C.slice(old, 0, layout.offset + written, count, 1)
        return C.reshape(C.concat([before, new, after], 3, 0), whole.shape)
    choices = torch.arange(count, device="cpu")
    choices[layout.indices(count).reshape(-1)] = torch.arange(count, count + written, device="cpu")
    return gather(C.concat([old, new], 2, 0), choices.view(whole.shape))


class Storage:
    """The elements of the last write, without a graph."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: Value | None = None


@dataclass
class Filling:
    """An ordinary tensor that single elements have been written to, as in `losses[i] = loss`."""

    original: torch.Tensor
    elements: dict[int, Value]  # by their row-major places


class Place:
    # Most places keep these defaults.
    base: "Place | None" = None  # a view's root
    layout: Layout | None = None  # a view's, unless PyTorch's strides for it are not known
    storage: Storage | None = None
    stored: Value | None = None  # what the storage had when this root last looked
    version = 0  # a root counts its changes, and a view has the count that it has seen
    is_leaf = False  # it has a gradient of its own
    is_spent = False  # it has been stepped on or differentiated
    twin: torch.Tensor | None = None  # an ordinary leaf without elements, which holds `.grad`
    grad_fn: Any = None  # PyTorch's node, if the op ran there
    filling: Filling | None = None

    def __init__(self, value: Value, owner: Block) -> None:
        self.value = value
        self.owner = owner  # a view goes by its root's
        self.device = device_of(value)

    @property
    def root(self) -> "Place":
        return self.base or self

    def current(self) -> Value:
        base = self.base
        if base is not None:
            whole = base.current()
            if self.version != base.version:
                with torch.enable_grad():
                    self.value = take(whole, self._known_layout())
                self.version = base.version
        elif self.storage is not None and self.storage.value is not self.stored:
            self.stored = self.storage.value
            self.value = C.with_value(self.value, self.stored)
            self.version += 1
        return self.value

    def _known_layout(self) -> Layout:
        if self.layout is None:
            raise Error(
                "loft cannot follow a write in place through this view(), since it does not have "
                "PyTorch's strides: call contiguous() before it, or do not write in place"
            )
        return self.layout

    def view(self, value: Value, layout: Layout | None) -> "Place":
        """A view of this place's root. One that has not recorded is a view of it detached."""
        root = self.root
        if root.current().requires_grad and not value.requires_grad:
            root = root.detached_root()
        view = Place(value, root.owner)
        view.base = root
        view.layout = layout
        view.version = root.version
        return view

    def detached_root(self) -> "Place":
        root = Place(C.detach(self.current()), self.owner)
        root.storage = self.storage = self.storage or Storage()
        root.stored = self.stored
        return root

    def detached(self) -> "Place":
        if self.base is None:
            return self.detached_root()
        return self.view(C.detach(self.current()), self.layout)

    def write(self, value: Value, owner: Block) -> None:
        """`value` has this place's shape and type. It brings its graph if PyTorch records."""
        root, records = self.root, torch.is_grad_enabled()
        if records and root.is_leaf:
            raise Error("a leaf Variable that requires grad is being used in an in-place operation")
        old = root.current()
        whole = value if root is self else _put(old, self._known_layout(), value)
        root.value = whole if records else C.with_value(old, whole)
        root.version += 1
        root.is_spent = False
        root.grad_fn = None
        if whole.requires_grad and owner.age < root.owner.age:
            root.owner = owner
        if root.storage is not None:
            root.stored = root.storage.value = C.detach(whole)
        if root.filling and records and self.layout and math.prod(value.shape) == 1:
            root.filling.elements[self.layout.offset] = value
        else:
            root.filling = None

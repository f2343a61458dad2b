"""The fast tensor: a torch.Tensor whose float elements, and whose graph, are loft's.

PyTorch's autograd takes it for a constant. _dispatch.py sends its ops to loft.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from loft._library import Error, state
from loft._place import FOREVER, Block, Filling, Layout, Place, take
from loft._sources import Leaf, Link, as_source, twin_of
from loft._transfer import copy_in, copy_out, homes
from loft._values import C, Value

_NUMBERS = {int, float, bool, type(None)}


class _GradFn:
    """What a fast tensor shows in place of a node of PyTorch's."""

    next_functions = ()

    def name(self) -> str:
        return "LoftBackward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


def _on_a_copy(name: str) -> Any:
    """A method that only reads, and refuses what it would for an ordinary tensor."""

    def method(self: "FastTensor", *args: Any, **kwargs: Any) -> Any:
        return getattr(plain(self).requires_grad_(self.requires_grad), name)(*args, **kwargs)

    return method


class _Kin(type(torch.Tensor)):  # type: ignore[misc]
    """torch.testing compares two tensors only if one is an instance of the other's class.

    So a Parameter passes for a FastTensor, and loft itself asks `type(x) is FastTensor`.
    """

    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) in (cls, torch.nn.Parameter)


class FastTensor(torch.Tensor, metaclass=_Kin):
    _place: Place

    # These answer sooner than __torch_function__ would. A write changes neither shape nor type.
    shape: Any = property(lambda x: torch.Size(x._place.value.shape))
    ndim: Any = property(lambda x: len(x._place.value.shape))
    dtype: Any = property(lambda x: x._place.value.dtype)

    def dim(self) -> int:
        return len(self._place.value.shape)

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self._place.value.shape[dim]

    def is_floating_point(self) -> bool:
        return True

    def _get_requires_grad(self) -> bool:
        return self._place.current().requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> "FastTensor":
        if requires_grad == self.requires_grad:
            return self
        if requires_grad:
            make_leaf(self)
        elif self.is_leaf:
            self._place.value = C.detach(self._place.current())
            self._place.is_leaf = False
        else:
            raise Error("you can only change requires_grad flags of leaf variables: use detach()")
        return self

    def _set_requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def _get_grad_fn(self) -> Any:
        return None if self.is_leaf else self._place.grad_fn or _GradFn()

    def _get_grad(self) -> torch.Tensor | None:
        return None if self._place.twin is None else self._place.twin.grad

    def _set_grad(self, grad: torch.Tensor | None) -> None:
        twin_of(self._place).grad = grad

    def detach(self) -> "FastTensor":
        return wrap_place(self._place.detached())

    def detach_(self) -> "FastTensor":
        self._place = self._place.detached()
        return self

    def _set_data(self, elements: torch.Tensor) -> None:
        place = self._place
        state.device = place.device
        with torch.no_grad():
            value = C.with_value(place.current(), value_of(elements))
        if place.base is not None:
            place = self._place = Place(value, place.root.owner)
        place.value = value
        place.storage = None
        place.version += 1

    def item(self) -> Any:
        return plain(self).item()

    def __float__(self) -> float:
        """torch.tensor calls it for a list's elements, with __torch_dispatch__ switched off."""
        return float(plain(self))

    def _refuse_memory(self) -> NoReturn:
        raise Error("a fast tensor's memory is loft's: use that of its detach().clone()")

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise Error("only leaf tensors support deepcopy: use clone(), or detach() first")
        twin = plain(self).requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        text = repr(plain(self))
        if not self.requires_grad:
            return text
        return f"{text[:-1]}, {'requires_grad=True' if self.is_leaf else f'grad_fn={_GradFn()}'})"

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), format_spec)

    requires_grad: Any = property(_get_requires_grad, _set_requires_grad)
    is_leaf: Any = property(lambda x: x._place.is_leaf or not x.requires_grad)
    grad_fn: Any = property(_get_grad_fn)
    grad: Any = property(_get_grad, _set_grad)
    data: Any = property(detach, _set_data)
    data_ptr = untyped_storage = _refuse_memory
    tolist = _on_a_copy("tolist")
    numpy = _on_a_copy("numpy")
    __array__ = _on_a_copy("__array__")
    __dlpack__ = _on_a_copy("__dlpack__")
    __reduce_ex__ = _on_a_copy("__reduce_ex__")


class Husk(torch.Tensor):
    """What is left where PyTorch itself held a fast tensor, as in a `.grad`, after its block."""

    original: torch.Tensor  # the ordinary tensor that it has become

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Husk, lambda husk: husk.original, (args, kwargs or {}))
        return func(*args, **kwargs)

    __torch_dispatch__: Any = __torch_function__


def wrap_place(place: Place) -> FastTensor:
    if torch.is_inference_mode_enabled():  # whose tensors cannot be views of others
        with torch.inference_mode(False):
            return wrap_place(place)
    value, layout = place.value, place.layout
    stride, offset = (None, None) if layout is None else layout[1:]
    tensor = torch.Tensor._make_wrapper_subclass(
        FastTensor, value.shape, stride, offset, dtype=value.dtype, device=homes[place.device]
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)  # code that wants its memory must not crash
    tensor._place = place
    (place.base or place).owner.adopt(tensor)
    return tensor


def wrap(value: Value, owner: Block) -> torch.Tensor:
    """A fast tensor for a float value, and an ordinary one for any other."""
    return wrap_place(Place(value, owner)) if value.dtype.is_floating_point else copy_out(value)


def make_leaf(tensor: FastTensor, is_cut: bool = False) -> None:
    place = tensor._place
    if place.base is not None:
        place = tensor._place = Place(place.current(), place.root.owner)
    place.value = as_source(place.current(), Leaf(place, is_cut))
    place.is_leaf = True


def enter(tensor: torch.Tensor, order: Sequence[int] = ()) -> Value:
    """A copy of an ordinary tensor, whose gradient goes on into PyTorch's graph."""
    if type(tensor) is Husk:
        tensor = tensor.original
    value = copy_in(tensor, order)
    if tensor.requires_grad and torch.is_grad_enabled():
        return as_source(value, Link(tensor))
    return value


def value_of(operand: Any, dtype: torch.dtype | None = None) -> Any:
    """The Value of a tensor of either kind, or None for None. With a type, a number serves too."""
    value: Value | None
    if type(operand) is FastTensor:
        value = operand._place.current()
    elif isinstance(operand, torch.Tensor):
        value = enter(operand)
    elif operand is None or type(operand) is Value:
        value = operand
    else:
        return C.scalar(dtype, operand)
    return value if value is None or dtype in (None, value.dtype) else C.cast(value, dtype)


def plain(tensor: Any) -> torch.Tensor:
    """An ordinary copy of a fast tensor or a Value, without a graph. Others stay as they are."""
    if type(tensor) is FastTensor:
        return copy_out(tensor._place.current())
    if type(tensor) is Husk:
        return tensor.original
    return copy_out(tensor) if type(tensor) is Value else tensor


def fast(tensor: torch.Tensor, owner: Block = FOREVER) -> torch.Tensor:
    return tensor if type(tensor) is FastTensor else wrap(enter(tensor), owner)


def tensors_in(things: Iterable[Any]) -> list[torch.Tensor]:
    """Those among an op's arguments, and in its lists."""
    found = []
    for thing in things:
        if type(thing) in _NUMBERS:  # most are, and isinstance is slow to say no
            continue
        if isinstance(thing, torch.Tensor):
            found.append(thing)
        elif isinstance(thing, (list, tuple)):
            found += tensors_in(thing)
    return found


def map_tensors(function: Callable[[Any], Any], thing: Any) -> Any:
    if isinstance(thing, torch.Tensor):
        return function(thing)
    if type(thing) in (list, tuple):
        return type(thing)([map_tensors(function, item) for item in thing])
    if type(thing) is dict:
        return {key: map_tensors(function, item) for key, item in thing.items()}
    return thing


def begin_op(operands: Iterable[Any], otherwise: Block = FOREVER) -> Block:
    """Makes the fast operands' device the present one, and returns the owner for the results."""
    owner = None
    for operand in operands:
        if type(operand) is FastTensor:
            place = operand._place
            other = (place.base or place).owner
            if owner is None:
                state.device = place.device
            if owner is None or other.age < owner.age:
                owner = other
    return owner or otherwise


def exchange(first: torch.Tensor, second: torch.Tensor) -> None:
    """Makes each Python object the tensor that the other was, but for its attributes."""
    torch._C._swap_tensor_impl(first, second)
    first.__class__, second.__class__ = second.__class__, first.__class__


def become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """Makes `tensor` the fast tensor `other`, which gets what `tensor` was."""
    place, old = vars(other).pop("_place"), vars(tensor).get("_place")
    exchange(tensor, other)
    vars(tensor)["_place"] = place
    if old is not None:
        vars(other)["_place"] = old
        old.root.owner.adopt(other)
    place.root.owner.adopt(tensor)


def promote(tensor: torch.Tensor, owner: Block) -> None:
    """Makes an ordinary tensor a fast one, with its base if it is a view, to take a gradient."""
    base = tensor if tensor._base is None else tensor._base
    if base.is_leaf and base.requires_grad:
        raise Error("a leaf Variable that requires grad is being used in an in-place operation")
    storage = base.untyped_storage()
    sharers = torch._C._storage_Use_Count(storage._cdata) - 1
    is_followed = base is tensor or (base.is_contiguous() and base.dtype == tensor.dtype)
    if sharers > (1 if base is tensor else 2) or not is_followed:
        raise Error(
            "a result of loft's cannot be written in place to an ordinary tensor whose memory "
            "others share: clone() that first, or write `x = x + y` for `x += y`"
        )
    offset = int(tensor.storage_offset() - base.storage_offset())
    layout = Layout(tuple(tensor.shape), tensor.stride(), offset)
    root = Place(enter(base), owner)
    if base is not tensor:
        become(tensor, wrap_place(root.view(take(root.value, layout), layout)))
    former = wrap_place(root)
    become(base, former)
    root.filling = Filling(former, {}) if former.is_contiguous() else None


def write(tensor: torch.Tensor, value: Value) -> torch.Tensor:
    """Does what an op in place does with its result, and returns `tensor`."""
    if type(tensor) is not FastTensor:
        if not (value.requires_grad and tensor.is_floating_point()):
            return tensor.copy_(copy_out(value))
        promote(tensor, state.owner)
    place: Place = vars(tensor)["_place"]
    if value.shape != place.value.shape:
        raise Error(f"a result of shape {value.shape} does not fit in place of {place.value.shape}")
    place.write(value_of(value, place.value.dtype), state.owner or FOREVER)
    return tensor

"""Functional models: copies of a model's modules that hold fast weights in place of parameters."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple, NoReturn

import torch
from torch import nn

from loft._library import Error, state
from loft._place import FOREVER, Block
from loft._tensor import FastTensor, enter, make_leaf, value_of, wrap
from loft._transfer import check_supported, copy_in, follow_thread_count, homes, open_device
from loft._values import C
from loft.higher.utils import Device

Tensors = list[torch.Tensor]

_STALE = (
    "this fmodel's innerloop_ctx block has ended, and its weights were freed: use it inside the "
    "block, or make it with monkeypatch, which has no block"
)
_TABLES = [name for name, table in vars(nn.Module()).items() if isinstance(table, dict | set)]


class Original(NamedTuple):
    name: str
    module: nn.Module
    parameter: torch.Tensor


class Weights:
    """What the modules of one functional model share. It holds none of them, so there is no cycle.

    A weight's index is its place in the original's `parameters()`.
    """

    is_replayed = False

    def __init__(self, block: Block) -> None:
        self.original: nn.Module | None = None
        self.block = block
        self.originals: list[Original] = []  # by index
        self.places: list[tuple[dict[str, Any], str, int]] = []  # a module's table, name, index
        self.modules: list[weakref.ref[nn.Module]] = []
        self.history: list[Tensors | None] = []  # None where an unroll has not kept them
        self.tracks = True
        self.is_linked = False  # the first weights lead to the original's
        block.include(self)

    def latest(self) -> Tensors:
        if not self.history or self.history[-1] is None:
            raise ValueError("this functional model has no weights of its own: pass params=")
        return self.history[-1]

    def bind(self, weights: Sequence[Any]) -> None:
        for table, name, index in self.places:
            table[name] = weights[index]

    def update(self, params: Iterable[torch.Tensor]) -> None:
        weights = list(params)
        if len(weights) != len(self.originals):
            raise ValueError(f"the model has {len(self.originals)} parameters, not {len(weights)}")
        for weight in weights:
            if not isinstance(weight, torch.Tensor):
                raise TypeError(f"a fast weight must be a tensor, not {type(weight).__name__}")
        if not self.tracks:
            self.history.clear()
        self.history.append(weights)
        self.bind(weights)

    def close(self) -> None:
        for module in filter(lambda m: m is not None, [named() for named in self.modules]):
            vars(module).clear()
            object.__setattr__(module, "__class__", _Ended)
        self.originals.clear()
        self.places.clear()
        self.history.clear()


class _Ended(nn.Module):
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Error(_STALE)

    def __repr__(self) -> str:
        return "<a functional model whose block has ended>"

    def forward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(_STALE)

    __call__ = parameters = forward


class FunctionalModule(nn.Module):
    """What each module of a functional model has, besides all that its original's class has.

    Its private names have a prefix, since they would hide the original's.
    """

    _loft_weights: Weights
    _loft_is_root = False
    _loft_forward: Callable[..., Any]  # the original's
    _loft_around_forward: Any = None  # if not None, it is called in place of that, with the module

    def _loft_run(self, function: Any, args: Any, kwargs: Any, params: Any) -> Any:
        """For the outermost call, and for any that has `params`."""
        if params is not None:
            self._loft_weights.update(params)
        elif "_loft_weights" in vars(self):  # which a slice of a Sequential lacks
            # The user can have changed that list.
            self._loft_weights.bind(self._loft_weights.latest())
        outer, state.in_forward = state.in_forward, True
        try:
            return function(*args, **kwargs)
        finally:
            state.in_forward = outer

    def __call__(self, *args: Any, params: Any = None, **kwargs: Any) -> Any:
        if params is None and state.in_forward:
            return super().__call__(*args, **kwargs)
        return self._loft_run(super().__call__, args, kwargs, params)

    def __setattr__(self, name: str, value: Any) -> None:
        table = vars(self).get("_parameters", {})
        if table.get(name) is None or "_loft_weights" not in vars(self):
            return super().__setattr__(name, value)
        place = next(i for own, key, i in self._loft_weights.places if own is table and key == name)
        weights = self._loft_weights.latest()
        self._loft_weights.update(value if i == place else old for i, old in enumerate(weights))

    def parameters(self, recurse: bool = True, time: int | None = None) -> Iterator[Any]:
        """The fast weights. The whole model also has those from after `time` updates."""
        if time is None and not (self._loft_is_root and recurse):
            return super().parameters(recurse)
        if not self._loft_is_root:
            raise ValueError("only the whole model has the weights of earlier times")
        if not self._loft_weights.tracks and time not in (None, 0, -1):
            raise ValueError("with track_higher_grads=False, only the latest weights are held")
        weights = self._loft_weights.latest() if time is None else self._loft_weights.history[time]
        if weights is None:
            raise ValueError(f"an unroll has not kept the weights of time {time}")
        return iter(weights)

    @property
    def fast_params(self) -> Tensors | None:
        return self._loft_weights.history[-1] if self._loft_weights.history else None

    @fast_params.setter
    def fast_params(self, params: Iterable[torch.Tensor]) -> None:
        self._loft_weights.update(params)

    def update_params(self, params: Iterable[torch.Tensor]) -> None:
        self._loft_weights.update(params)

    @property
    def init_fast_params(self) -> Tensors:
        if not self._loft_weights.tracks:
            raise ValueError("with track_higher_grads=False, the initial weights are not held")
        return list(self.parameters(time=0))

    @property
    def _fast_params(self) -> list[Tensors | None]:
        """Users of higher cut this list to free the past."""
        return self._loft_weights.history

    @_fast_params.setter
    def _fast_params(self, history: list[Tensors | None]) -> None:
        self._loft_weights.history = history

    @property
    def track_higher_grads(self) -> bool:
        return self._loft_weights.tracks

    @track_higher_grads.setter
    def track_higher_grads(self, tracks: bool) -> None:
        if not isinstance(tracks, bool):
            raise ValueError(f"track_higher_grads is a bool, not {type(tracks).__name__}")
        self._loft_weights.tracks = tracks


_MonkeyPatchBase = FunctionalModule  # higher's name for it


@functools.lru_cache(maxsize=1024)
def _functional_class(original: type[nn.Module]) -> type:
    """It has the original's name, by which libraries look their classes up."""
    if issubclass(original, FunctionalModule):
        return original

    @functools.wraps(original.forward)
    def forward(self: FunctionalModule, *args: Any, params: Any = None, **kwargs: Any) -> Any:
        function = self._loft_around_forward or original.forward
        if params is None and state.in_forward:
            output = function(self, *args, **kwargs)
        else:
            output = self._loft_run(function, (self, *args), kwargs, params)
        if self._forward_hooks and type(output) is FastTensor:
            C.detach(value_of(output))  # a hook may want its gradient, and any use prevents fusion
        return output

    members: dict[str, Any] = {
        "forward": forward,
        "_loft_forward": original.forward,
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
    }
    if issubclass(original, nn.RNNBase):
        members["flatten_parameters"] = lambda self: None  # which only cuDNN needs
    metaclass: Any = type(original)
    return metaclass(original.__name__, (FunctionalModule, original), members)


class _Copier:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.copies: dict[int, Any] = {}  # by the originals' ids, so that sharing is kept
        self.indices: dict[int, int] = {}
        self.has_met_functional = False

    def copy(self, module: Any, path: str = "") -> Any:
        module = vars(module)["_modules"].get("_orig_mod", module)  # behind torch.compile
        if id(module) in self.copies:
            return self.copies[id(module)]
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError("loft does not support TorchScript modules: pass the Python one")
        original: Any = type(module)
        self.has_met_functional |= issubclass(original, FunctionalModule)
        copy: Any = object.__new__(_functional_class(original))
        self.copies[id(module)] = copy
        own = vars(copy)
        own.update(vars(module), _loft_weights=self.weights, _compiled_call_impl=None)
        for name in _TABLES:
            if (table := own.get(name)) is not None:
                own[name] = table.copy()
        if own.get("_is_full_backward_hook") is False:  # the old kind hooks PyTorch's own nodes
            own["_is_full_backward_hook"] = True
        for name, parameter in own["_parameters"].items():
            if parameter is None:
                continue
            if id(parameter) not in self.indices:
                self.indices[id(parameter)] = len(self.indices)
                self.weights.originals.append(Original(path + name, module, parameter))
            self.weights.places.append((own["_parameters"], name, self.indices[id(parameter)]))
        for name, buffer in module._buffers.items():
            own["_buffers"][name] = self._buffer(buffer)
        for name, child in module._modules.items():
            own["_modules"][name] = None if child is None else self.copy(child, f"{path}{name}.")
        for name, method in own.items():
            if type(method) is MethodType and id(method.__self__) in self.copies:
                own[name] = MethodType(method.__func__, self.copies[id(method.__self__)])
        self.weights.modules.append(weakref.ref(copy))
        return copy

    def _buffer(self, buffer: torch.Tensor | None) -> torch.Tensor | None:
        if buffer is not None and id(buffer) not in self.copies:
            self.copies[id(buffer)] = buffer.detach().clone()
        return self.copies.get(id(buffer))


def functional_copy(module: nn.Module, block: Block) -> Any:
    if not isinstance(module, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    copier = _Copier(Weights(block))
    fmodule = copier.copy(module)
    if copier.has_met_functional:
        raise ValueError("this module is functional already: patch the original")
    copier.weights.original = module
    vars(fmodule)["_loft_is_root"] = True
    return fmodule


def snapshot(fmodule: FunctionalModule) -> Any:
    """A copy of a functional module as it is now, with stand-ins for its weights."""
    copier = _Copier(Weights(FOREVER))
    copy = copier.copy(fmodule)
    copier.weights.originals.clear()
    copier.weights.bind([object() for _ in copier.indices])
    return copy


def make_functional(
    module: nn.Module, encapsulator: Callable[[Any, nn.Module], None] | None = None
) -> Any:
    """A copy of the module without weights of its own: call it with `params=`."""
    fmodule = functional_copy(module, FOREVER)
    if encapsulator is not None:
        encapsulator(fmodule, module)
    return fmodule


def buffer_sync(module: nn.Module, fmodule: nn.Module, device: Device = None) -> None:
    """Gives `fmodule` copies of the module's present buffers."""
    for name, buffer in module._buffers.items():
        fmodule._buffers[name] = None if buffer is None else buffer.detach().to(device, copy=True)
    for name, child in module.named_children():
        if name not in fmodule._modules:
            raise KeyError(f"the functional model has no submodule {name}")
        buffer_sync(child, fmodule.get_submodule(name), device)


_ORDERS: dict[int, tuple[tuple[type, ...], tuple[int, ...]]] = {  # by the weight's rank
    2: ((nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase), (1, 0)),
    3: ((nn.Conv1d, nn.ConvTranspose1d), (2, 1, 0)),
    4: ((nn.Conv2d, nn.ConvTranspose2d), (2, 3, 1, 0)),
}


def _kernels_order(module: nn.Module, parameter: torch.Tensor) -> tuple[int, ...]:
    """The order of axes in memory in which loft's kernels read this weight."""
    layers, order = _ORDERS.get(parameter.dim(), ((), ()))
    return order if isinstance(module, layers) else ()


def _first_weight(original: Original, block: Block, device: Device, is_linked: bool) -> Any:
    name, module, parameter = original
    if nn.parameter.is_lazy(parameter):
        raise ValueError(f"{name} is of a lazy module, and has no elements: run the model first")
    check_supported(parameter, f"the parameter {name}")
    state.device = open_device(parameter.device if device is None else device)
    order = _kernels_order(module, parameter)
    if type(parameter) is FastTensor:
        value = value_of(parameter.clone() if is_linked else parameter.detach())
    else:
        value = enter(parameter, order) if is_linked else copy_in(parameter, order)
    weight = wrap(value, block)
    if not is_linked and type(weight) is FastTensor and parameter.requires_grad:
        make_leaf(weight)
    return weight


def patch_in(
    block: Block, module: nn.Module, device: Device, copies_weights: bool, tracks: bool
) -> Any:
    follow_thread_count()
    fmodule = functional_copy(module, block)
    if device is not None:
        buffer_sync(module, fmodule, homes[open_device(device)])
    originals = fmodule._loft_weights.originals
    fmodule.update_params(_first_weight(o, block, device, not copies_weights) for o in originals)
    fmodule.track_higher_grads = tracks
    fmodule._loft_weights.is_linked = not copies_weights
    return fmodule


def monkeypatch(
    module: nn.Module,
    device: Device = None,
    copy_initial_weights: bool = True,
    track_higher_grads: bool = True,
) -> Any:
    """A functional copy of the module, with fast weights and buffers of its own.

    It has no block, and lives as long as its Python objects. The arguments are innerloop_ctx's.
    """
    return patch_in(FOREVER, module, device, copy_initial_weights, track_higher_grads)

"""The base of all differentiable optimizers."""

import abc
import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import nullcontext
from typing import Any

import torch

from loft._autograd import gradients
from loft._library import Error
from loft._place import FOREVER, Block
from loft._tensor import FastTensor, begin_op, make_leaf, plain, wrap
from loft._transfer import follow_thread_count, homes, open_device
from loft._values import Value
from loft.higher.utils import Device, _recursive_map

Override = dict[str, list[Any]]
Grads = Sequence[torch.Tensor | None]
GradCallback = Callable[[Any], Grads]
State = list[defaultdict[int, dict[str, Any]]]  # by group, and by the place in the group

_STALE = (
    "this diffopt's innerloop_ctx block has ended, and its state was freed: use it inside the "
    "block, or make it with monkeypatch and get_diff_optim, which have no block"
)


def value_for_each_group(name: str, values: Sequence[Any], count: int) -> Sequence[Any]:
    if not isinstance(values, Sized) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"the override of {name} must be a list, such as [{name}]")
    if len(values) not in (1, count):
        raise ValueError(
            f"the override of {name} has {len(values)} values, but the optimizer has {count} "
            "parameter groups: give one value, or one for each group"
        )
    return [values[0]] * count if len(values) == 1 else values


def _copied(thing: Any, device: Device = None) -> Any:
    if not isinstance(thing, torch.Tensor):
        return thing if isinstance(thing, int | float | None) else copy.deepcopy(thing)
    return plain(thing).detach().to(device, copy=True).requires_grad_(thing.requires_grad)


def _without_graph(setting: Any) -> Any:
    """torch.optim takes numbers for all settings, and tensors only for some."""
    if not isinstance(setting, torch.Tensor):
        return setting
    return setting.item() if setting.numel() == 1 else plain(setting).detach().clone()


def _as_leaf(weight: torch.Tensor, is_cut: bool) -> torch.Tensor:
    leaf = weight.detach()
    if type(leaf) is FastTensor:
        make_leaf(leaf, is_cut)
    return leaf.requires_grad_()


class DifferentiableOptimizer(abc.ABC):
    """A copy of an optimizer's groups and state, whose steps can be differentiated.

    A subclass defines `_update`, which replaces each `group["params"][i]` of `self.param_groups`
    with its next value, and keeps what it needs in `self.state[group_index][i]`.

    Args:
        reference_params: the original model's parameters, in the order of the fast weights.
        fmodel: the functional model that a step reads and updates, if any.
        grad_callback: maps each step's gradients, which are None for unused weights, to others.
    The other arguments are innerloop_ctx's.
    """

    _is_closed = False
    _unrolls: Sequence[Any] = ()  # which C can run again for as long as this optimizer lasts

    def __init__(
        self,
        other: torch.optim.Optimizer,
        reference_params: Iterable[torch.Tensor],
        fmodel: Any = None,
        device: Device = None,
        override: Override | None = None,
        grad_callback: GradCallback | None = None,
        track_higher_grads: bool = True,
        first_order: bool = False,
        **kwargs: Any,
    ) -> None:
        follow_thread_count()
        references = list(reference_params)
        indices = {id(parameter): i for i, parameter in reversed(list(enumerate(references)))}
        home = None if device is None else homes[open_device(device)]
        self.param_groups: list[dict[str, Any]] = []
        self._group_to_param_list: list[list[int]] = []
        self._state: State = []
        states = {id(parameter): state for parameter, state in other.state.items()}
        for group in other.param_groups:
            params = group["params"]
            if any(id(parameter) not in indices for parameter in params):
                raise ValueError("the optimizer has a parameter that is not among the model's")
            settings = _recursive_map(group | {"params": None}, _copied)
            self.param_groups.append(settings | {"params": [None] * len(params)})
            self._group_to_param_list.append([indices[id(parameter)] for parameter in params])
            live = {i: states[id(p)] for i, p in enumerate(params) if id(p) in states}
            self._state.append(defaultdict(dict, _recursive_map(live, lambda x: _copied(x, home))))
        self._original = other
        self._fmodel = fmodel
        self._grad_callback = grad_callback
        self._track_higher_grads = track_higher_grads
        self._first_order = first_order
        self._block: Block = FOREVER if fmodel is None else fmodel._loft_weights.block
        self._block.include(self)
        self._apply_override(override or {})

    @property
    def state(self) -> State:
        self._check_open()
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def is_replayed(self) -> bool:
        return bool(self._unrolls)

    def _check_open(self) -> None:
        if self._is_closed:
            raise Error(_STALE)

    def close(self) -> None:
        """Lets go of all that it holds, at the end of its block."""
        vars(self).clear()
        self._is_closed = True

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            self._check_open()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _apply_override(self, override: Override) -> None:
        count = len(self.param_groups)
        spread = {name: value_for_each_group(name, v, count) for name, v in override.items()}
        for name, values in spread.items():
            for group, value in zip(self.param_groups, values):
                group[name] = value

    def _for_update(self, grad: Value, owner: Block) -> Any:
        """A gradient in the form that `_update` takes."""
        return wrap(grad, owner)

    def _gradients(self, loss: torch.Tensor, params: list[torch.Tensor], form: Any) -> Grads:
        if not isinstance(loss, torch.Tensor):
            raise TypeError(f"the loss must be a tensor, not {type(loss).__name__}")
        tracks, trained = self._track_higher_grads, [p for p in params if p.requires_grad]
        has_graph = tracks and not self._first_order
        if FastTensor in map(type, [loss, *trained]):
            found: Grads = gradients([loss], trained, None, tracks, has_graph, form)
        else:
            found = torch.autograd.grad(loss, trained, None, tracks, has_graph, allow_unused=True)
        if all(grad is None for grad in found):
            raise Error(
                "the loss depends on none of the present fast weights: compute it with fmodel, "
                "after the last step"
            )
        each = iter(found)
        return tuple(next(each) if p.requires_grad else None for p in params)

    def step(
        self,
        loss: torch.Tensor,
        params: Iterable[torch.Tensor] | None = None,
        override: Override | None = None,
        grad_callback: GradCallback | None = None,
        **kwargs: Any,
    ) -> list[torch.Tensor]:
        """Takes a step on the loss's gradient, and returns the new weights, which fmodel gets too.

        `params` are the weights to step from, by default fmodel's. An `override` lasts for later
        steps. A `grad_callback` takes the place of the optimizer's for this one.
        """
        self._check_open()
        self._apply_override(override or {})
        if params is None and self._fmodel is not None:
            params = self._fmodel.fast_params
        if params is None:
            raise ValueError("step needs params=, since the optimizer has no model with weights")
        weights = list(params)
        edit = grad_callback or self._grad_callback
        grads = self._gradients(loss, weights, self._for_update if edit is None else wrap)
        if edit is not None:
            grads = list(edit(grads))
            if len(grads) != len(weights):
                raise ValueError(f"grad_callback gave {len(grads)} gradients, not {len(weights)}")
        for group, indices in zip(self.param_groups, self._group_to_param_list):
            group["params"] = [weights[index] for index in indices]
        begin_op([loss, *weights], self._block).include(self)
        with nullcontext() if self._track_higher_grads else torch.no_grad():
            self._update([[grads[i] for i in indices] for indices in self._group_to_param_list])
        is_linked = self._fmodel is not None and self._fmodel._loft_weights.is_linked
        for group, indices in zip(self.param_groups, self._group_to_param_list):
            for new, index in zip(group["params"], indices):
                is_leaf = not self._track_higher_grads and weights[index].requires_grad
                weights[index] = _as_leaf(new, is_linked) if is_leaf else new
        if self._fmodel is not None:
            self._fmodel.update_params(weights)
        return list(weights)

    @abc.abstractmethod
    def _update(self, grouped_grads: list[list[torch.Tensor | None]], **kwargs: Any) -> None:
        """Gets each group's gradients, with None for a weight that has none."""

    def state_dict(self) -> dict[str, Any]:
        """The state and settings without their graph, for the original's `load_state_dict`."""
        states, groups = self._states_for_original(), []
        numbered: dict[torch.Tensor, int] = {}
        for original, group in zip(self._original.param_groups, self.param_groups):
            numbers = [numbered.setdefault(p, len(numbered)) for p in original["params"]]
            groups.append(_recursive_map(group | {"params": numbers}, _without_graph))
        return {"state": {numbered[p]: s for p, s in states.items()}, "param_groups": groups}

    def _entry_for_original(self, name: str, entry: Any, parameter: torch.Tensor) -> Any:
        if not isinstance(entry, torch.Tensor):
            return entry
        return plain(entry).detach().to(parameter.device, copy=True)

    def _states_for_original(self) -> dict[torch.Tensor, dict[str, Any]]:
        states = {}
        for group, own in zip(self._original.param_groups, self.state):
            for index, entries in own.items():
                parameter = group["params"][index]
                given = {k: self._entry_for_original(k, v, parameter) for k, v in entries.items()}
                states[parameter] = {k: v for k, v in given.items() if v is not None}
        return states

"""torch.optim's optimizers, whose steps run in C."""

from collections import defaultdict
from typing import Any, ClassVar

import torch

from loft._place import Block
from loft._tensor import begin_op, plain, value_of, wrap
from loft._values import C, Value
from loft.higher._optimizer import DifferentiableOptimizer, Override, State
from loft.higher._stepper import Stepper

_PAIRS = {
    "betas": ("beta1", "beta2"),
    "etas": ("eta_minus", "eta_plus"),
    "step_sizes": ("step_min", "step_max"),
}
_SWITCHES = {"maximize", "nesterov", "amsgrad", "centered", "decoupled_weight_decay"}


class StockOptimizer(DifferentiableOptimizer):
    """The state is C's, except from when the user looks at it until the next step."""

    _rule: ClassVar[str]
    _settings: ClassVar[str]  # besides lr and maximize, by the names of PyTorch's groups
    _stepper: Stepper | None = None
    _c_has_state = False

    def _apply_override(self, override: Override) -> None:
        known = self.param_groups[0].keys() - {"params"}
        unknown = override.keys() - known
        if unknown and type(self).__module__ == __name__:  # a subclass can have its own
            raise ValueError(
                f"{min(unknown)!r} is not among the optimizer's settings: {', '.join(sorted(known))}"
            )
        super()._apply_override(override)

    def _rule_name(self) -> str:
        return self._rule

    def _settings_of(self, group: dict[str, Any]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name in ("lr", "maximize", *self._settings.split()):
            if name in _PAIRS:
                settings.update(zip(_PAIRS[name], group[name], strict=True))
            else:
                settings[name] = bool(group[name]) if name in _SWITCHES else group[name]
        return settings

    @property
    def state(self) -> State:
        self._check_open()
        if self._stepper is not None and self._c_has_state:
            self._state = [defaultdict(dict) for _ in self.param_groups]
            for full_name, value in self._stepper.state().items():
                group, index, name = full_name.split(".")
                if name != "variance":  # which RMSprop finds again from the rest
                    entry = plain(value).item() if name == "step" else wrap(value, self._block)
                    self._state[int(group)][int(index)][name] = entry
            self._c_has_state = False
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state
        self._c_has_state = False

    def _state_for_c(self) -> dict[str, Value]:
        """SGD counts no steps, and Adagrad has a state before its first."""
        values = {}
        for group, states in enumerate(self._state):
            for index, entries in states.items():
                entries = {name: entry for name, entry in entries.items() if entry is not None}
                step = int(entries.pop("step", 1))
                if step == 0 or not entries:
                    continue
                values[f"{group}.{index}.step"] = C.scalar(torch.int64, step)
                for name, entry in entries.items():
                    dtype = None if getattr(entry, "ndim", 0) > 0 else torch.float64
                    values[f"{group}.{index}.{name}"] = value_of(entry, dtype)
        return values

    def _named(self, grouped: list[list[Any]]) -> dict[str, Any]:
        return {f"{g}.{i}": x for g, group in enumerate(grouped) for i, x in enumerate(group)}

    def _ready_stepper(self, weights: dict[str, Value]) -> Stepper:
        """With these weights, the groups' settings and the state."""
        is_new = self._stepper is None
        stepper = self._stepper = self._stepper or Stepper(self._rule_name(), weights)
        stepper.replace(weights)
        for index, (group, members) in enumerate(zip(self.param_groups, self._group_to_param_list)):
            for name, setting in self._settings_of(group).items() if members else ():
                stepper.set(index, name, setting)
        if not self._c_has_state and ((entries := self._state_for_c()) or not is_new):
            stepper.load_state(entries)
        self._state = []
        self._c_has_state = True
        return stepper

    def _for_update(self, grad: Value, owner: Block) -> Any:
        """Only a subclass's `_update` needs a tensor, or an owner other than the optimizer's."""
        is_for_c = type(self)._update is StockOptimizer._update and owner is self._block
        return grad if is_for_c else wrap(grad, owner)

    def _update(self, grouped_grads: list[list[torch.Tensor | None]], **kwargs: Any) -> None:
        weights = self._named([group["params"] for group in self.param_groups])
        grads = {name: g for name, g in self._named(grouped_grads).items() if g is not None}
        if not grads:
            return
        settings = [setting for group in self.param_groups for setting in group.values()]
        owner = begin_op([*weights.values(), *grads.values(), *settings], self._block)
        floats = {name: w for name, w in weights.items() if w.is_floating_point()}
        stepper = self._ready_stepper({name: value_of(w) for name, w in floats.items()})
        values = {name: value_of(grad, weights[name].dtype) for name, grad in grads.items()}
        stepped = stepper.step(values, cuts=not torch.is_grad_enabled())
        for name in grads:
            group, index = map(int, name.split("."))
            self.param_groups[group]["params"][index] = wrap(stepped[name], owner)

    def _entry_for_original(self, name: str, entry: Any, parameter: torch.Tensor) -> Any:
        if name == "step":
            return None if self._rule == "sgd" else torch.tensor(float(entry))
        tensor = torch.as_tensor(super()._entry_for_original(name, entry, parameter))
        if name in ("mu_product", "eta", "mu"):
            return tensor
        return tensor.to(parameter.dtype).expand_as(parameter).contiguous()


class DifferentiableSGD(StockOptimizer):
    _rule, _settings = "sgd", "momentum dampening weight_decay nesterov"


class DifferentiableAdam(StockOptimizer):
    """As higher's, it adds eps before the bias correction, where PyTorch's adds it after."""

    _rule, _settings = "adam", "betas eps weight_decay amsgrad"

    def _rule_name(self) -> str:
        kinds = {bool(group.get("decoupled_weight_decay")) for group in self.param_groups}
        if len(kinds) > 1:
            raise ValueError("all of Adam's groups must have the same decoupled_weight_decay")
        return "adamw" if True in kinds else "adam"

    def _settings_of(self, group: dict[str, Any]) -> dict[str, Any]:
        is_adam = not group.get("decoupled_weight_decay")
        return super()._settings_of(group) | {"early_eps": is_adam}


class DifferentiableAdamW(StockOptimizer):
    _rule, _settings = "adamw", "betas eps weight_decay amsgrad"


class DifferentiableAdamax(StockOptimizer):
    _rule, _settings = "adamax", "betas eps weight_decay"


class DifferentiableNAdam(StockOptimizer):
    _rule, _settings = "nadam", "betas eps weight_decay momentum_decay decoupled_weight_decay"


class DifferentiableRAdam(StockOptimizer):
    _rule, _settings = "radam", "betas eps weight_decay decoupled_weight_decay"


class DifferentiableAdagrad(StockOptimizer):
    _rule, _settings = "adagrad", "lr_decay eps weight_decay initial_accumulator_value"


class DifferentiableAdadelta(StockOptimizer):
    _rule, _settings = "adadelta", "rho eps weight_decay"


class DifferentiableRMSprop(StockOptimizer):
    _rule, _settings = "rmsprop", "alpha eps weight_decay momentum centered"


class DifferentiableASGD(StockOptimizer):
    _rule, _settings = "asgd", "lambd alpha t0 weight_decay"


class DifferentiableRprop(StockOptimizer):
    _rule, _settings = "rprop", "etas step_sizes"

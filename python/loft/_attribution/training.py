"""A copy of a model and its optimizer, whose weights and state are those of a context of C's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from loft._attribution.statistics import bind_buffer, take_over_statistics
from loft._library import Error
from loft._place import FOREVER
from loft._tensor import value_of, wrap
from loft._transfer import copy_out
from loft._values import C, Value
from loft.higher import get_diff_optim, monkeypatch
from loft.higher._stepper import _entries, _table
from loft.higher._stock import StockOptimizer


class Training:
    """A weight's name is GROUP.INDEX, as in a Stepper.

    Running statistics are weights too, by their own names. No step has a gradient for them.
    """

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, eps_root: float
    ) -> None:
        self.fmodel = monkeypatch(model, track_higher_grads=False)
        stock = get_diff_optim(optimizer, model.parameters())
        if not isinstance(stock, StockOptimizer):
            raise TypeError(f"{type(optimizer).__name__} is not one of torch.optim's optimizers")
        trains = [parameter.requires_grad for parameter in model.parameters()]
        named = stock._named(stock._group_to_param_list)
        self.places = {name: place for name, place in named.items() if trains[place]}
        if not self.places:
            raise ValueError("the optimizer has no parameter that requires a gradient")
        self.names = [name for name, _ in model.named_parameters()]
        statistics = take_over_statistics(self.fmodel)
        self.first_statistics = {name: self.fmodel.get_buffer(name) for name in statistics}
        self.first = [weight.detach() for weight in self.fmodel.parameters()]
        self.fmodel.update_params(self.first)
        self.rule = stock._rule_name()
        self.settings: dict[str, dict[str, Any]] = {}  # by the groups' patterns
        for group in sorted({int(name.split(".")[0]) for name in self.places}):
            settings = stock._settings_of(stock.param_groups[group])
            settings.pop("early_eps", None)  # that is higher's Adam, and this is PyTorch's
            self.settings[f"{group}.*"] = settings | ({"eps_root": eps_root} if eps_root else {})
        entries = stock._state_for_c().items()
        self.state = {name: x for name, x in entries if name.rsplit(".", 1)[0] in self.places}

    def handles(self) -> dict[str, Any]:
        """The fields of C's run for the weights and the optimizer, in the innermost scope."""
        optimizer = C.optim_new(self.rule, (0,), 0.0)
        for pattern, settings in self.settings.items():
            for name, setting in settings.items():
                C.optim_set(optimizer, pattern, name, float(setting))
        weights = {name: value_of(self.first[place]) for name, place in self.places.items()}
        return {"params": _table(weights | self.statistics()), "optim": optimizer}

    def statistics(self) -> dict[str, Value]:
        """As the model has them now."""
        return {name: value_of(self.fmodel.get_buffer(name)) for name in self.first_statistics}

    def copy_weights(self, inner: Any) -> dict[str, torch.Tensor]:
        """The context's, by their names in the model's state dict."""
        return {
            self.names[self.places[name]] if name in self.places else name: copy_out(value)
            for name, value in _entries(C.inner_params(inner)).items()
        }

    def load_state(self, inner: Any) -> None:
        if self.state:
            C.inner_load_state(inner, _table(self.state))

    def scale_rates(self, inner: Any, factor: float) -> None:
        for pattern, settings in self.settings.items():
            C.inner_set(inner, pattern, "lr", float(settings["lr"]) * float(factor))

    @contextmanager
    def model_in(self, inner: Any, evaluates: bool) -> Iterator[torch.nn.Module]:
        """The model with the context's present weights."""
        now = {name: wrap(x, FOREVER) for name, x in _entries(C.inner_params(inner)).items()}
        weights = list(self.first)
        for name, place in self.places.items():
            weights[place] = now[name]
        modes = [(module, module.training) for module in self.fmodel.modules()]
        buffers = {name: (x, x._version) for name, x in self.fmodel.named_buffers()}
        try:
            self.fmodel.update_params(weights)
            for name in self.first_statistics:
                bind_buffer(self.fmodel, name, now[name])
            yield self.fmodel.eval() if evaluates else self.fmodel
        finally:
            self.fmodel.update_params(self.first)
            for name, statistic in self.first_statistics.items():
                bind_buffer(self.fmodel, name, statistic)
            for module, training in modes:
                module.training = training
        for name, (buffer, version) in buffers.items():
            if self.fmodel.get_buffer(name) is not buffer or buffer._version != version:
                raise Error(
                    f"training changes the buffer {name}, which has no derivative, so the scores "
                    "would miss a part: put its layer in evaluation mode"
                )

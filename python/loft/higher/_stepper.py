"""One of loft's optimizers at work on some weights: a context of C's that is on no stack."""

from collections.abc import Mapping
from typing import Any

import torch

from loft._library import ffi, lib, scope
from loft._tensor import FastTensor, value_of
from loft._values import C, Value, handles

Named = Mapping[str, Value]


def _table(entries: Named) -> Any:
    names = [ffi.new("char[]", name.encode()) for name in entries]
    return C.params_from(names, handles(list(entries.values())), len(names))


def _entries(table: Any) -> dict[str, Value]:
    return {
        ffi.string(lib.loft_params_name(table, i)).decode(): Value(lib.loft_params_at(table, i))
        for i in range(lib.loft_params_count(table))
    }


class Stepper:
    """A weight's name is GROUP.INDEX, and that of its state GROUP.INDEX.NAME."""

    def __init__(self, rule: str, weights: Named) -> None:
        with scope():
            optimizer = C.optim_new(rule, (0,), 0.0)
            inner = C.inner_open_params(_table(weights), optimizer, None)
            C.inner_keep(inner)
            self.inner = ffi.gc(inner, lib.loft_inner_close)
        self._weights: dict[str, Value] = dict(weights)  # as the context has them
        self._settings: dict[tuple[int, str], Any] = {}

    def forget(self) -> None:
        """For when C has changed the context itself."""
        self._weights = {}
        self._settings = {}

    def set(self, group: int, name: str, setting: Any) -> None:
        if not isinstance(setting, torch.Tensor):
            if self._settings.get((group, name)) != setting:
                C.inner_set(self.inner, f"{group}.*", name, setting)
            self._settings[group, name] = setting
            return
        is_float = type(setting) is FastTensor or setting.is_floating_point()
        value = value_of(setting, None if is_float else torch.float64)
        if value.shape and setting.numel() == 1:
            value = C.reshape(value, ())
        C.inner_set_tensor(self.inner, f"{group}.*", name, value)
        self._settings[group, name] = None

    def replace(self, weights: Named) -> None:
        others = {name: w for name, w in weights.items() if w is not self._weights.get(name)}
        if others:
            with scope():
                C.inner_replace(self.inner, _table(others))
            self._weights.update(others)

    def weights(self) -> dict[str, Value]:
        with scope():
            self._weights = _entries(C.inner_params(self.inner))
        return self._weights

    def step(self, grads: Named, cuts: bool) -> dict[str, Value]:
        """If it `cuts`, the new weights and state have no past."""
        with scope():
            C.inner_step_from(self.inner, _table(grads))
            if cuts:
                C.inner_truncate(self.inner)
        return self.weights()

    def state(self) -> dict[str, Value]:
        with scope():
            return _entries(C.inner_state(self.inner))

    def load_state(self, entries: Named) -> None:
        with scope():
            C.inner_load_state(self.inner, _table(entries))

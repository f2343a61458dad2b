"""Running a function of the user's again, with the random numbers and sources of its first run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from loft._library import Error, owned, state
from loft._sources import Link, Source, new_source
from loft._values import C, Value


def _generators() -> list[torch.Generator]:
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [state.generator or torch.default_generator, *on_gpus]


class Replay:
    """Make it just before the first run. It shares what it can with an `earlier` step's."""

    def __init__(self, earlier: "Replay | None" = None) -> None:
        self._generator = state.generator
        self._random = [(generator, generator.get_state()) for generator in _generators()]
        if earlier is not None and len(earlier._random) == len(self._random):
            pairs = zip(earlier._random, self._random)
            self._random = [old if torch.equal(old[1], new[1]) else new for old, new in pairs]
        self._sources: list[tuple[Value, Any]] = []  # in the order in which they were made
        self._of_leaves: dict[int, tuple[Value, Any]] = earlier._of_leaves if earlier else {}
        self._again: Iterator[tuple[Value, Any]] | None = None
        self._outer: Replay | None = None

    def as_source(self, value: Value, source: Source) -> tuple[Value, Any]:
        if self._again is not None:
            first = next(self._again, None)
            if first is None:
                raise Error("a function that is run again has used a tensor that it did not before")
            owned[first[1]] = source
            return C.with_value(first[0], value), first[1]
        leaf = source.anchor if isinstance(source, Link) and source.anchor.is_leaf else None
        first = self._of_leaves.get(id(leaf))
        if first is None or getattr(owned[first[1]], "anchor", None) is not leaf:
            made, user = (self._outer.as_source if self._outer else new_source)(value, source)
            no_elements = C.expand(C.scalar(value.dtype, 0.0), value.shape)
            first = C.with_value(made, no_elements), user
            if leaf is not None:
                self._of_leaves[id(leaf)] = first
        self._sources.append(first)
        return C.with_value(first[0], value), first[1]

    @contextmanager
    def first(self) -> Iterator[None]:
        self._outer, state.replay = state.replay, self
        try:
            yield
        finally:
            state.replay, self._outer = self._outer, None

    @contextmanager
    def again(self) -> Iterator[None]:
        present = [generator.get_state() for generator, _ in self._random]
        outer = state.replay, state.generator, self._again
        state.replay, state.generator, self._again = self, self._generator, iter(self._sources)
        try:
            for generator, first in self._random:
                generator.set_state(first)
            yield
        finally:
            state.replay, state.generator, self._again = outer
            for (generator, _), now in zip(self._random, present):
                generator.set_state(now)

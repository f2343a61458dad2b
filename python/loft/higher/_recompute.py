"""Submodules whose graphs save only their inputs, and that each backward pass runs again."""

import fnmatch
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from loft._library import Error, callback, hand_to_c, lib, owned, release, state
from loft._place import Block
from loft._replay import Replay
from loft._tensor import FastTensor, begin_op, fast, value_of, wrap
from loft._values import C, borrowed
from loft.higher import patch

_MOST_OUTPUTS = 16  # C needs room for them before the first run


def mark(fmodel: Any, patterns: str | Iterable[str]) -> None:
    """Marks the submodules whose names match, but none that lies within another."""
    marked: list[str] = []
    modules = dict(fmodel.named_modules())
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (names := fnmatch.filter(modules, pattern)):
            raise ValueError(f"recompute={pattern!r} matches the name of no submodule")
        marked += [name for name in names if name or not pattern]
    for name in marked:
        if not any(
            name != other and name.startswith(f"{other}." * bool(other)) for other in marked
        ):
            vars(modules[name])["_loft_around_forward"] = _recomputed


class _Call:
    """C's graph owns it, so it must hold nothing that can come to hold that graph."""

    def __init__(self, module: Any, arguments: list[Any], structure: Any, owner: Block) -> None:
        self.first: Any = module
        self.template = patch.snapshot(module)
        self.owner = owner
        self.structure = structure
        self.places = [i for i, argument in enumerate(arguments) if type(argument) is FastTensor]
        self.constants = [None if type(x) is FastTensor else x for x in arguments]
        self.replay = Replay()
        self.result: Any = None  # of the first run, until the caller takes it

    def run(self, inputs: list[Any]) -> list[FastTensor]:
        arguments: list[Any] = list(self.constants)
        for place, value in zip(self.places, inputs):
            arguments[place] = wrap(value, self.owner)
        weights, args, kwargs = tree_unflatten(arguments, self.structure)
        module, self.first = self.first, None
        is_first = module is not None
        if not is_first:
            module = patch.snapshot(self.template)
            module._loft_weights.bind(weights)
        with self.replay.first() if is_first else self.replay.again():
            results, structure = tree_flatten(module._loft_forward(*args, **kwargs))
        outputs = [result for result in results if type(result) is FastTensor]
        if any(arguments[place]._place.version for place in self.places):
            raise Error(f"the recomputed {type(module).__name__} writes to its input in place")
        if len(outputs) > _MOST_OUTPUTS:
            raise Error(f"a recomputed module can return at most {_MOST_OUTPUTS} tensors")
        if is_first:
            self.result = results, structure
        return outputs


@callback("loft_block_fn")
def _run(inputs: Any, count: int, outputs: Any, user: Any) -> None:
    in_forward, state.in_forward = state.in_forward, True
    try:
        with torch.set_grad_enabled(lib.loft_is_recording()):
            results = owned[user].run([borrowed(inputs[index]) for index in range(count)])
            for index, result in enumerate(results):
                outputs[index] = value_of(result).lend()
    finally:
        state.in_forward = in_forward


def _recomputed(module: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return module._loft_forward(*args, **kwargs)
    weights = list(torch.nn.Module.parameters(module))
    arguments, structure = tree_flatten((weights, args, kwargs))
    owner = begin_op(arguments, module._loft_weights.block)
    arguments = [
        fast(x, owner) if index >= len(weights) and getattr(x, "requires_grad", False) else x
        for index, x in enumerate(arguments)
    ]
    call = _Call(module, arguments, structure, owner)
    inputs = [value_of(arguments[place]) for place in call.places]
    outputs: list[Any] = [None] * _MOST_OUTPUTS
    block = {"run": _run, "outputs": len(outputs), "user": hand_to_c(call), "release": release}
    C.recompute_with(block, inputs, len(inputs), outputs)
    (results, structure), call.result = call.result, None
    values = iter(outputs)
    results = [wrap(next(values), owner) if type(x) is FastTensor else x for x in results]
    return tree_unflatten(results, structure)

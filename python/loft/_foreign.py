"""Functions that run in PyTorch, as ops of loft's graph.

PyTorch records the function on *proxies*: leaves of its own that stand for the fast inputs. The
op's derivative is PyTorch's pass from the outputs to them. In a pass that records, that is another
such op, so every order that PyTorch has is exact.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from loft._library import Error, callback, ffi, hand_to_c, lib, owned, release, state
from loft._sources import Carry, anchor, hollow, leaves_behind
from loft._tensor import FastTensor, begin_op, enter, plain, wrap, write
from loft._transfer import copy_in, copy_out, device_of
from loft._values import C, Value, borrowed, handles

_INCLUDED_KEYS = torch._C._dispatch_tls_local_include_set()
_EXCLUDED_KEYS = torch._C._dispatch_tls_local_exclude_set()


@contextmanager
def _plain_pytorch(records: bool) -> Iterator[None]:
    """Within __torch_dispatch__, PyTorch has switched its autograd off."""
    in_forward, state.in_forward = state.in_forward, False
    try:
        with (
            torch.inference_mode(False),
            torch._C._ForceDispatchKeyGuard(_INCLUDED_KEYS, _EXCLUDED_KEYS),
            torch.set_grad_enabled(records),
        ):
            yield
    finally:
        state.in_forward = in_forward


def _with_proxy(value: Value) -> tuple[torch.Tensor, torch.Tensor]:
    """An ordinary copy that can be written to, and the leaf that gets its gradient."""
    copy = copy_out(value)
    proxy = hollow(copy.shape, copy.dtype, copy.device).requires_grad_()
    vars(proxy)["_loft_value"] = weakref.ref(value)
    copy = Carry.apply(proxy, [copy])
    vars(copy)["_loft_original"] = weakref.ref(value)
    return copy, proxy


def original_of(tensor: torch.Tensor) -> Value | None:
    """If it is such a copy, the value that the rest of the user's code still has in its place."""
    named = vars(tensor).get("_loft_original")
    return named and named()


@dataclass
class _Recording:
    name: str
    outputs: list[torch.Tensor]  # anchors
    proxies: list[torch.Tensor]  # one for each input
    inputs: list[Value]  # which the proxies name weakly, so that PyTorch's graph never holds loft's

    def pull_back(
        self, grads: list[Value | None], wanted: list[int], records: bool
    ) -> list[Value | None]:
        outputs = [output for output, grad in zip(self.outputs, grads) if grad is not None]
        given = [grad for grad in grads if grad is not None]
        state.device = device_of(given[0])
        proxies, inputs, seeds = list(self.proxies), list(self.inputs), []
        for grad in given:
            if records and grad.requires_grad:
                seed, proxy = _with_proxy(grad)
                inputs.append(grad)
                proxies.append(proxy)
            else:
                seed = copy_out(grad)
            seeds.append(seed)
        targets = [self.proxies[index] for index in wanted]
        found = torch.autograd.grad(outputs, targets, seeds, True, records, allow_unused=True)
        if records and any(type(grad) is FastTensor and grad.requires_grad for grad in found):
            raise Error(
                f"the backward of {self.name} uses fast tensors besides those that it has saved, "
                "so loft cannot differentiate it again"
            )
        dense = [grad if grad is None else plain(grad).to_dense() for grad in found]
        tracked = [grad for grad in dense if grad is not None and grad.requires_grad and records]
        values = _record(self.name, tracked, proxies, inputs)
        return [None if g is None else values.get(id(g)) or copy_in(g) for g in dense]


@callback("loft_pullback_fn")
def _pull_back(inputs: Any, output_grads: Any, wanted: Any, grads: Any, user: Any) -> None:
    recording: _Recording = owned[user]
    records = lib.loft_is_recording()
    count = len(recording.proxies)
    indices = [index for index in range(count) if wanted[index]]
    given = [borrowed(output_grads[index]) for index in range(len(recording.outputs))]
    with _plain_pytorch(records):
        results = recording.pull_back(given, indices, records)
    for index, result in zip(indices, results):
        if result is not None:
            grads[index] = result.lend()


def _value_behind(name: str, proxy: torch.Tensor) -> Value:
    value: Value | None = vars(proxy)["_loft_value"]()
    if value is None:
        raise Error(
            f"{name} uses a tensor that an earlier op in PyTorch has kept, and whose graph has "
            "been freed: detach that tensor"
        )
    return value


def _record(
    name: str, outputs: list[torch.Tensor], proxies: list[torch.Tensor], inputs: list[Value]
) -> dict[int, Value]:
    """The outputs, by their ids, as functions of the inputs and of all other leaves behind them."""
    outputs = list({id(output): output for output in outputs}.values())
    if not outputs:
        return {}
    own = set(map(id, proxies))
    others = {id(leaf): leaf for leaf in leaves_behind(outputs) if id(leaf) not in own}
    earlier = [leaf for leaf in others.values() if "_loft_value" in vars(leaf)]  # ops' proxies
    proxies, inputs = proxies + earlier, inputs + [_value_behind(name, leaf) for leaf in earlier]
    has_other_leaves = len(others) > len(earlier)
    entered = [enter(output) if has_other_leaves else copy_in(output) for output in outputs]
    text, given, made = ffi.new("char[]", name.encode()), handles(inputs), handles(entered)
    results: list[Any] = [None] * len(outputs)
    op = {
        "name": text,
        "inputs": given,
        "input_count": len(inputs),
        "outputs": made,
        "output_count": len(outputs),
        "pullback": _pull_back,
        "user": hand_to_c(
            _Recording(name, [anchor(output) for output in outputs], proxies, inputs)
        ),
        "release": release,
    }
    C.record_foreign(op, results)
    if has_other_leaves:  # adding zeros sends the gradient there too
        zeros = [C.with_value(source, C.full_like(source, 0.0)) for source in entered]
        results = [C.add(result, zero) for result, zero in zip(results, zeros)]
    return {id(output): result for output, result in zip(outputs, results)}


def in_torch(name: str, function: Callable[..., Any], args: Any, kwargs: Any = None) -> Any:
    """Runs the function once, on ordinary copies. Results that have a gradient come back fast."""
    flat, structure = tree_flatten((args, kwargs or {}))
    owner, records = begin_op(flat), torch.is_grad_enabled()
    fast_ones = {id(tensor): tensor for tensor in flat if type(tensor) is FastTensor}
    copies, proxies, inputs = {}, [], []
    with _plain_pytorch(records):
        for key, tensor in fast_ones.items():
            value = tensor._place.current()
            if records and value.requires_grad:
                copies[key], proxy = _with_proxy(value)
                proxies.append(proxy)
                inputs.append(value)
            else:
                copies[key] = copy_out(value)
        versions = {key: copy._version for key, copy in copies.items()}
        args, kwargs = tree_unflatten([copies.get(id(x), x) for x in flat], structure)
        results, structure = tree_flatten(function(*args, **kwargs))
        begin_op(flat)
        written = {id(copies[k]): k for k in copies if copies[k]._version != versions[k]}
        outputs = [x for x in results if isinstance(x, torch.Tensor) and type(x) is not FastTensor]
        outputs += [copies[key] for key in written.values()]
        tracked = [output for output in outputs if output.requires_grad and inputs]
        values = _record(name, tracked, proxies, inputs)
        made = {}
        for output in outputs:
            if id(output) in made or not (id(output) in values or id(output) in written):
                continue
            value = values.get(id(output)) or enter(output)
            if id(output) in written:
                state.owner = owner
                made[id(output)] = write(fast_ones[written[id(output)]], value)
            else:
                made[id(output)] = wrap(value, owner)
            vars(made[id(output)])["_place"].grad_fn = output.grad_fn
    return tree_unflatten([made.get(id(result), result) for result in results], structure)

"""backward, torch.autograd.grad and hooks, for graphs that are partly loft's and partly PyTorch's.

loft's part always comes last: its pass ends at sources, and PyTorch's goes on from there.
"""

import math
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd.graph import _engine_run_backward
from torch.utils.hooks import RemovableHandle

from loft._foreign import in_torch, original_of
from loft._library import Error, callback, hand_to_c, lib, owned, poll, release, state
from loft._place import Block
from loft._sources import Link, leaves_behind, sources_behind, twin_of
from loft._tensor import FastTensor, begin_op, plain, value_of, wrap
from loft._transfer import copy_out, device_of, pytorch_on_one_thread
from loft._values import NONE, C, Value, borrowed

Tensors = Sequence[torch.Tensor]


def pull_back(root: Value, targets: list[Value], **options: Any) -> list[Value | None]:
    """The gradients, or None where there is no path. The options are loft_grad_options'."""
    grads: list[Value | None] = [None] * len(targets)
    C.grad_with(root, targets, len(targets), grads, {"skip_unused": True, "poll": poll} | options)
    return grads


def _listed(given: Any) -> list[Any]:
    if isinstance(given, dict):
        return list(given.values())
    return [given] if isinstance(given, torch.Tensor) else list(given)


def _seeded(index: int, output: torch.Tensor, seed: torch.Tensor | None) -> tuple[Value, Value]:
    value = value_of(output)
    if not value.requires_grad:
        raise Error(f"element {index} of tensors does not require grad and does not have a grad_fn")
    if type(output) is FastTensor:
        output._place.is_spent = True
    if seed is None:
        if math.prod(value.shape) != 1:
            raise Error("grad can be implicitly created only for scalar outputs")
        return value, C.full_like(value, 1.0)
    if tuple(seed.shape) != value.shape:
        raise Error(f"output {index} has the shape {value.shape}, but its gradient {seed.shape}")
    return value, value_of(seed, value.dtype)


def _joined(values: Sequence[Value]) -> Value:
    parts = [C.cast(C.reshape(x, (math.prod(x.shape),)), torch.float64) for x in values]
    return C.concat(parts, len(parts), 0)


def _root_and_seed(outputs: Tensors, seeds: Any) -> tuple[Value, Value]:
    """A pass has one root, so several outputs are joined."""
    seeds = [None] * len(outputs) if seeds is None else _listed(seeds)
    if len(seeds) != len(outputs):
        raise Error(f"got {len(outputs)} tensors and {len(seeds)} gradients")
    with torch.enable_grad():
        pairs = [_seeded(index, *pair) for index, pair in enumerate(zip(outputs, seeds))]
        if len(pairs) == 1:
            return pairs[0]
        return _joined([value for value, _ in pairs]), _joined([seed for _, seed in pairs])


def _to_tensor(grad: Value, owner: Block) -> torch.Tensor:
    return wrap(grad, owner) if grad.requires_grad else copy_out(grad)


def _links_toward(inputs: Tensors, root: Value) -> list[tuple[torch.Tensor, Value]]:
    """The sources behind the root that can lead to these ordinary tensors, by their anchors."""
    asked = set(map(id, inputs))
    links = [(s.anchor, value) for s, value in sources_behind([root]) if isinstance(s, Link)]
    links = [(start, value) for start, value in links if not start.is_leaf or id(start) in asked]
    # A Function's backward can run a model again, and ask about the weights that it has saved.
    return links + [(copy, value) for copy in inputs if (value := original_of(copy))]


def _on_through_pytorch(
    starts: Tensors, seeds: Tensors, inputs: Tensors, retain_graph: bool, create_graph: bool
) -> Sequence[torch.Tensor | None]:
    def pass_on(*seeds: torch.Tensor) -> Any:
        seeds = tuple(seed.to(start.device) for start, seed in zip(starts, seeds))
        return torch.autograd.grad(
            starts, inputs, seeds, retain_graph, create_graph, allow_unused=True
        )

    if not starts:
        return [None] * len(inputs)
    with torch.set_grad_enabled(create_graph):
        return in_torch("torch.autograd.grad", pass_on, seeds) if create_graph else pass_on(*seeds)


def gradients(
    outputs: Tensors,
    inputs: Tensors,
    seeds: Any,
    retain_graph: bool,
    create_graph: bool,
    to_tensor: Callable[[Value, Block], Any] = _to_tensor,
) -> list[torch.Tensor | None]:
    """None for an input with no path. By default, a gradient without a graph is ordinary."""
    if not all(tensor.requires_grad for tensor in inputs):
        raise Error("One of the differentiated Tensors does not require grad")
    owner = begin_op([*outputs, *inputs])
    root, seed = _root_and_seed(outputs, seeds)
    targets = [tensor._place.current() for tensor in inputs if type(tensor) is FastTensor]
    ordinary = [tensor for tensor in inputs if type(tensor) is not FastTensor]
    links = _links_toward(ordinary, root) if ordinary else []
    grads = pull_back(
        root,
        targets + [value for _, value in links],
        seed=seed,
        create_graph=create_graph,
        consume=not (retain_graph or create_graph),
    )
    reached = [(start, grad) for (start, _), grad in zip(links, grads[len(targets) :]) if grad]
    starts = [start for start, _ in reached]
    seeds = [_to_tensor(grad, owner) for _, grad in reached]
    beyond = iter(_on_through_pytorch(starts, seeds, ordinary, retain_graph, create_graph))
    within = (None if grad is None else to_tensor(grad, owner) for grad in grads)
    return [next(within if type(tensor) is FastTensor else beyond) for tensor in inputs]


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[torch.Tensor | None, ...]:
    """torch.autograd.grad, for tensors of either kind."""
    outputs, inputs = _listed(outputs), _listed(inputs)
    retains = create_graph if retain_graph is None else retain_graph
    if is_grads_batched:
        batch = zip(*_listed(grad_outputs), strict=True)
        rows = [gradients(outputs, inputs, seeds, True, create_graph) for seeds in batch]
        grads = [None if column[0] is None else torch.stack(column) for column in zip(*rows)]
    else:
        grads = gradients(outputs, inputs, grad_outputs, retains, create_graph)
    for index, tensor in enumerate(inputs):
        if grads[index] is None and materialize_grads:
            grads[index] = torch.zeros_like(plain(tensor), requires_grad=create_graph)
        elif grads[index] is None and not allow_unused:
            raise Error(
                f"The differentiated Tensor at index {index} appears to not have been used in the "
                "graph. Set allow_unused=True if this is the desired behavior."
            )
    return tuple(grads)


def _accumulate(tensor: torch.Tensor, grad: torch.Tensor) -> None:
    tensor.grad = grad.clone() if tensor.grad is None else tensor.grad + grad


def deliver(grads: Sequence[tuple[torch.Tensor, Value]], retain_graph: bool) -> None:
    """Carries a backward pass on from these tensors of PyTorch's."""
    if grads:
        starts = tuple(start for start, _ in grads)
        seeds = tuple(copy_out(grad).to(start.device) for start, grad in grads)
        only_adds = all(start.is_leaf for start in starts)
        with pytorch_on_one_thread() if only_adds else nullcontext():
            # torch.autograd.backward, without its slow checks of the seeds
            _engine_run_backward(
                starts, seeds, retain_graph, False, (), allow_unreachable=True, accumulate_grad=True
            )


def _backward_to_all(root: Value, seed: Value, retain_graph: bool) -> None:
    sources = sources_behind([root])
    grads = pull_back(root, [value for _, value in sources], seed=seed, consume=not retain_graph)
    reached = [(source, grad) for (source, _), grad in zip(sources, grads) if grad is not None]
    if any(source.is_cut for source, _ in reached):
        warnings.warn(
            "with track_higher_grads=False, backward stops at the fast weights, and the model "
            "gets no gradient: for first-order MAML, use first_order=True",
            stacklevel=5,
        )
    now = []
    for source, grad in reached:
        start = source.target()
        if state.deposits is not None and isinstance(source, Link):
            state.deposits.add(start, grad, retain_graph)
        elif start is not None:
            now.append((start, grad))
    deliver(now, retain_graph)


def _backward_with_graph(outputs: Tensors, seeds: Any, owner: Block) -> None:
    root, seed = _root_and_seed(outputs, seeds)
    sources = sources_behind([root])
    grads = pull_back(root, [value for _, value in sources], seed=seed, create_graph=True)
    starts, seeds = [], []
    for (source, _), grad in zip(sources, grads):
        if grad is not None and (start := source.target()) is not None:
            starts.append(start)
            seeds.append(_to_tensor(grad, owner))
    leaves = list({id(leaf): leaf for leaf in leaves_behind(starts)}.values())
    for leaf, total in zip(leaves, _on_through_pytorch(starts, seeds, leaves, True, True)):
        if total is not None:
            _accumulate(leaf, total)


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """torch.autograd.backward, for tensors of either kind."""
    outputs = _listed(tensors)
    owner = begin_op(outputs)
    retains = create_graph if retain_graph is None else retain_graph
    if inputs := [] if inputs is None else _listed(inputs):
        grads = gradients(outputs, inputs, grad_tensors, retains, create_graph)
        for tensor, found in zip(inputs, grads):
            if found is not None:
                _accumulate(tensor, found)
    elif create_graph:
        _backward_with_graph(outputs, grad_tensors, owner)
    else:
        _backward_to_all(*_root_and_seed(outputs, grad_tensors), retains)


def tensor_backward(
    tensor: torch.Tensor,
    gradient: torch.Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    backward(tensor, gradient, retain_graph, create_graph, inputs)


@callback("loft_grad_hook")
def _run_hooks(handle: Any, user: Any) -> Any:
    hooks, owner = owned[user]
    records, value = lib.loft_is_recording(), borrowed(handle)
    assert value is not None
    with torch.set_grad_enabled(records):
        state.device = device_of(value)
        grad, is_replaced = _to_tensor(value, owner), False
        for hook in list(hooks.values()):
            if (replacement := hook(grad)) is not None:
                grad, is_replaced = replacement, True
        return value_of(grad).lend() if is_replaced else NONE


def register_hook(tensor: FastTensor, hook: Callable[[torch.Tensor], Any]) -> RemovableHandle:
    value = tensor._place.current()
    if not value.requires_grad:
        raise Error("cannot register a hook on a tensor that doesn't require gradient")
    hooks: OrderedDict[int, Any] = OrderedDict()
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    C.attach_grad_hook(value, _run_hooks, hand_to_c((hooks, tensor._place.root.owner)), release)
    return handle


def retain_grad(tensor: FastTensor) -> None:
    named = weakref.ref(tensor._place)

    def store(grad: torch.Tensor) -> None:
        if (place := named()) is not None:
            _accumulate(twin_of(place), plain(grad))

    if not tensor._place.is_leaf:
        register_hook(tensor, store)

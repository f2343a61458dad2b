"""Tasks on all cores, on loft_run_tasks."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from loft._autograd import deliver
from loft._library import Error, callback, ffi, lib, state
from loft._transfer import follow_thread_count
from loft._values import NONE, C, Value

Task = TypeVar("Task")
Result = TypeVar("Result")


class _Deposits:
    """Gradients that wait to enter PyTorch's graph, by the places where they will."""

    def __init__(self) -> None:
        self.grads: dict[object, tuple[torch.Tensor, Value]] = {}
        self.retains_graph = False

    def add(self, start: torch.Tensor, grad: Value, retains_graph: bool) -> None:
        """`start` is a leaf, or one of the anchors that a tensor gets for each of its uses."""
        place = id(start) if start.grad_fn is None else start.grad_fn.next_functions[0]
        if place in self.grads:
            start, earlier = self.grads[place]
            grad = C.add(earlier, grad)
        self.grads[place] = start, grad
        self.retains_graph |= retains_graph

    def take_over(self, other: "_Deposits") -> None:
        for start, grad in other.grads.values():
            self.add(start, grad, other.retains_graph)


class _Batch:
    def __init__(self, function: Callable[[Any], Any], tasks: list[Any]) -> None:
        self.function = function
        self.tasks = tasks
        self.records = torch.is_grad_enabled()
        self.seeds = torch.randint(2**62, (len(tasks),), generator=state.generator, device="cpu")
        self.results: list[Any] = [None] * len(tasks)
        self.failures: dict[int, BaseException] = {}
        self.total = _Deposits()
        self._waiting: dict[int, _Deposits] = {}
        self._joined = 0
        self._lock = threading.Lock()

    def run(self, index: int) -> None:
        outer, deposits = (state.deposits, state.generator, state.in_forward), _Deposits()
        generator = torch.Generator().manual_seed(int(self.seeds[index]))
        state.deposits, state.generator, state.in_forward = deposits, generator, False
        try:
            with torch.set_grad_enabled(self.records):
                self.results[index] = self.function(self.tasks[index])
        finally:
            state.deposits, state.generator, state.in_forward = outer
        with self._lock:  # in the tasks' order, so that the sum is the same on any threads
            self._waiting[index] = deposits
            while self._joined in self._waiting:
                self.total.take_over(self._waiting.pop(self._joined))
                self._joined += 1


@callback("loft_task_fn")
def _run(task: Any, user: Any) -> Any:
    batch, index = ffi.from_handle(user), lib.loft_task_index(task)
    try:
        batch.run(index)
    except BaseException as failure:  # which the thread that launched the batch raises
        batch.failures[index] = failure
        lib.loft_fail(lib.LOFT_ERROR_ARGUMENT, b"run_tasks", b"a task has raised an exception")
    return NONE


def run_tasks(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """`[function(task) for task in tasks]`, on as many threads as PyTorch has.

    Each task opens a block of its own. The gradients of its `backward` in that block are added up
    in the tasks' order, and go on into PyTorch's graph once, at the end. If a task fails, they do
    not, and the exception is that of the first. Each has its own random numbers for dropout.
    """
    follow_thread_count()
    batch = _Batch(function, list(tasks))
    if not batch.tasks:
        return []
    user = ffi.new_handle(batch)
    try:
        C.run_tasks({"run": _run, "user": user, "count": len(batch.tasks)})
    except Error:
        if not batch.failures:
            raise
    if batch.failures:
        failures = [batch.failures[min(batch.failures)]]
        vars(batch).clear()
        raise failures.pop()  # no local name holds it, which would be a cycle
    if state.deposits is not None:
        state.deposits.take_over(batch.total)
    else:
        deliver(list(batch.total.grads.values()), batch.total.retains_graph)
    return batch.results

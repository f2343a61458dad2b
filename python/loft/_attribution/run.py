"""A run as C sees it: a struct with functions that call back into Python."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from loft._attribution.training import Training
from loft._library import Error, callback, check, ffi, lib
from loft._tensor import value_of
from loft._transfer import copy_out, follow_thread_count
from loft._values import C, Value, borrowed
from loft.higher._stepper import _table

Loss = Callable[[Any, Any], torch.Tensor]

# Retrainings take their steps at the same time, but share a model and PyTorch's generators.
_turn = threading.RLock()


@dataclass
class Task:
    """The user's part of a run: see `attribute`."""

    data: Any
    queries: Any
    loss: Loss
    measure: Loss
    collate: Callable[[list[Any]], Any]
    schedule: Callable[[int], float] | None
    progress: Callable[[float], object] | None
    seed: int


def _checked(result: Any, name: str) -> torch.Tensor:
    if not isinstance(result, torch.Tensor):
        raise TypeError(f"`{name}` must return a tensor, not {type(result).__name__}")
    return result


class Run:
    def __init__(
        self, task: Task, training: Training, fields: dict[str, Any], clip_norm: float
    ) -> None:
        self.task = task
        self.training = training
        self.fields = fields
        self.clip_norm = clip_norm
        self.gpus = list({weight.device for weight in training.first if weight.is_cuda})
        self.failure: BaseException | None = None  # of a callback, on any thread
        self.trained: dict[str, torch.Tensor] = {}  # by the first training
        # By thread, from a step's forward until it has its gradients: the context, and the new
        # running statistics.
        self._statistics: dict[int, tuple[Any, dict[str, Value]]] = {}

    def call(self, function: str, *args: Any) -> Any:
        """Calls loft_`function` on the run. Its results are in this thread's innermost scope."""
        follow_thread_count()
        user = ffi.new_handle(self)
        handles = self.training.handles()
        given = {k: v.handle if isinstance(v, Value) else v for k, v in self.fields.items()}
        own = {"losses": _losses, "measure": _measure, "progress": _progress, "user": user}
        context = ffi.new("loft_inner_options *", {"size": ffi.sizeof("loft_inner_options")})
        context.clip_norm = self.clip_norm
        if self.training.first_statistics:
            context.edit_grads, context.user = _store_statistics, user
        own |= {"size": ffi.sizeof("loft_attribution"), "context": context}
        try:
            run = ffi.new("loft_attribution *", given | handles | own)
            result = getattr(lib, f"loft_{function}")(run, *args)
        finally:
            self._statistics.clear()
            for handle in handles.values():
                lib.loft_release_id(handle.id)
        failure, self.failure = self.failure, None
        try:
            check()
        except Error as error:
            raise failure or error from None
        return result

    @contextmanager
    def _model(self, inner: Any, number: int, evaluates: bool) -> Iterator[torch.nn.Module]:
        """The number, of a step or a query, fixes what is drawn at random."""
        with _turn, torch.random.fork_rng(self.gpus), torch.enable_grad():
            torch.manual_seed(hash((self.task.seed, number, evaluates)) % 2**63)
            try:
                with self.training.model_in(inner, evaluates) as model:
                    yield model
            except BaseException as exception:
                self.failure = self.failure or exception
                raise

    def losses(self, inner: Any, step: int, rows: list[int]) -> Value:
        task = self.task
        with self._model(inner, step, evaluates=False) as model:
            if step == 0:
                self.training.load_state(inner)
            if task.schedule is not None:
                self.training.scale_rates(inner, task.schedule(step))
            batch = task.collate([task.data[row] for row in rows])
            losses = value_of(_checked(task.loss(model, batch), "loss"))
            self._statistics[threading.get_ident()] = (inner.id,), self.training.statistics()
            return losses

    def store_statistics(self) -> None:
        """A replacement gives all the weights new nodes, so it has to wait for their gradients."""
        inner, statistics = self._statistics.pop(threading.get_ident())
        C.inner_replace(inner, _table(statistics))

    def measure(self, inner: Any, index: int) -> Value:
        task = self.task
        with self._model(inner, index, evaluates=True) as model:
            self.trained = self.trained or self.training.copy_weights(inner)
            batch = task.collate([task.queries[index]])
            return value_of(_checked(task.measure(model, batch), "measure").mean())


def _lent(value: Value) -> Any:
    lib.loft_set_recording(True)
    return value.lend()


@callback("loft_losses_fn")
def _losses(inner: Any, step: int, rows: Any, user: Any) -> Any:
    indices: Any = borrowed(rows)
    return _lent(ffi.from_handle(user).losses(inner, step, copy_out(indices).tolist()))


@callback("loft_measure_fn")
def _measure(inner: Any, index: int, user: Any) -> Any:
    return _lent(ffi.from_handle(user).measure(inner, index))


@callback("loft_grads_fn")
def _store_statistics(grads: Any, user: Any) -> Any:
    ffi.from_handle(user).store_statistics()
    return grads


@callback("void(double, void *)")
def _progress(share: float, user: Any) -> None:
    if (progress := ffi.from_handle(user).task.progress) is not None:
        progress(share)

"""Which training examples caused a result. docs/attribution.md explains the method."""

import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.loss import _Loss
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from loft._attribution.run import Loss, Run, Task
from loft._attribution.training import Training
from loft._library import ffi
from loft._transfer import copy_in, copy_out
from loft._values import C, Value

LEAST_LDS = 0.9


class AttributionWarning(UserWarning):
    """The scores are exact, but may not predict what dropping examples would do."""


@dataclass
class Attribution:
    """What `attribute` has found. Scores, values and their changes are float64.

    Attributes:
        scores: [queries, examples], [queries, groups] or [queries, examples, tokens]. Each is the
            derivative of a query's value for a weight of 1, so a negative one has lowered it.
        values: [queries], after the training.
        trained: the weights and running statistics that the training has changed, for
            `model.load_state_dict(result.trained, strict=False)`.
        smoothness: from -1 to 1. Scores predict well only from about 0.98 up.
        saturated: bool [queries]: those whose value no change of the data moves.
        predicted, actual: [retrainings, queries], the values' changes in a check.
        lds: [queries], the rank correlation of those two, or NaN where one never varies.
    """

    scores: torch.Tensor
    values: torch.Tensor
    trained: dict[str, torch.Tensor] = field(repr=False)
    smoothness: float
    saturated: torch.Tensor
    _run: Run = field(repr=False)
    predicted: torch.Tensor | None = None
    actual: torch.Tensor | None = None
    lds: torch.Tensor | None = None

    def retrain(self, weights: torch.Tensor) -> torch.Tensor:
        """The values after the same training with these weights, in the shape of `scores[0]`."""
        given = copy_in(weights.detach().double())
        return _taken(self._run.call("retrain", given.handle))


def _taken(handle: Any) -> torch.Tensor:
    return copy_out(Value(handle)).cpu()


def _cross_entropy(model: torch.nn.Module, batch: Any) -> torch.Tensor:
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        raise TypeError("the examples are not pairs of an input and a label, so give a `loss`")
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


def _length(examples: Any, name: str) -> int:
    if not (hasattr(examples, "__getitem__") and hasattr(examples, "__len__")):
        raise TypeError(
            f"`{name}` is a {type(examples).__name__}, which cannot be indexed: give a list or a "
            "data set, such as a DataLoader's `dataset`"
        )
    if isinstance(examples, tuple) and any(isinstance(x, torch.Tensor) for x in examples):
        raise TypeError(f"`{name}` is a tuple: give a list of examples, or TensorDataset(x, y)")
    if len(examples) == 0:
        raise ValueError(f"`{name}` is empty")
    return len(examples)


def _check_functions(task: Task) -> None:
    if any(isinstance(function, _Loss) for function in (task.loss, task.measure)):
        raise TypeError(
            "`loss` and `measure` get the model and a batch: write `lambda model, batch: "
            "criterion(model(batch[0]), batch[1])`, for a criterion with reduction='none'"
        )
    if task.schedule is not None and not callable(task.schedule):
        raise TypeError(
            "`schedule` must map a step to a factor, as the function of a LambdaLR does"
        )


def _indices(numbers: Any, name: str) -> torch.Tensor:
    indices = torch.as_tensor(numbers).cpu()
    if indices.is_floating_point() or indices.dim() != 1 or len(indices) == 0 or indices.min() < 0:
        raise ValueError(f"{name} must be a list of whole numbers from 0 up, and not empty")
    return indices.long()


def _batches(
    examples: int, epochs: int, batch_size: int, order: Iterable[Sequence[int]] | None
) -> dict[str, Any]:
    """The fields of C's run that say what each step trains on."""
    if order is not None:
        batches = [_indices(batch, "each batch of `order`") for batch in order]
        if not batches:
            raise ValueError("`order` has no batches")
        return {"order": copy_in(pad_sequence(batches, batch_first=True, padding_value=-1))}
    if epochs < 1 or batch_size < 1:
        raise ValueError(f"{epochs} epochs in batches of {batch_size}: both must be at least 1")
    return {"steps": epochs * -(-examples // batch_size), "batch": batch_size}


def _check(result: Attribution, scores: Any, count: int, drop: float) -> None:
    run = result._run
    key = run.fields["key"]
    options = {"size": ffi.sizeof("loft_retrainings"), "count": count, "share": drop, "key": key}
    changes = run.call("attribution_check", scores, ffi.new("loft_retrainings *", options))
    predicted, actual = Value(changes.predicted), Value(changes.actual)
    result.predicted, result.actual = copy_out(predicted).cpu(), copy_out(actual).cpu()
    result.lds = copy_out(C.attribution_lds((predicted.handle, actual.handle))).cpu()
    if (mean := result.lds.nanmean().item()) < LEAST_LDS:
        warning = f"Retraining does not follow the scores closely: the LDS is {mean:.3f}."
        warnings.warn(warning, AttributionWarning, stacklevel=3)


def attribute(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Any,
    queries: Any,
    loss: Loss = _cross_entropy,
    *,
    measure: Loss | None = None,
    collate_fn: Callable[[list[Any]], Any] = default_collate,
    epochs: int = 1,
    batch_size: int = 32,
    order: Iterable[Sequence[int]] | None = None,
    schedule: Callable[[int], float] | None = None,
    clip_norm: float = 0,
    eps_root: float = 0,
    groups: Sequence[int] | torch.Tensor | None = None,
    tokens: int = 0,
    window: int = 0,
    bytes: int = 0,
    check: int = 0,
    drop: float = 0.01,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
) -> Attribution:
    """Trains a copy of the model, and scores each example of `data` for each of the queries.

    The model and the optimizer stay as they are. It warns if the scores cannot be trusted.

    Args:
        data, queries: lists or data sets, whose examples `collate_fn` makes into batches.
        loss: maps the model and a batch to losses [batch, ...], and a step lowers their mean. The
            default is the cross-entropy for pairs of an input and a label. It must do the same
            for the same batch, but can draw from PyTorch's generator, as dropout does.
        measure: the same for a batch of one query, whose value is the mean; by default `loss`. The
            model is then in evaluation mode.
        epochs, batch_size: each epoch is shuffled, and cut evenly into batches of at most this.
        order: in place of those two, the indices of each step's examples.
        schedule: maps a step's number, from 0, to a factor of the optimizer's rates.
        clip_norm: if above 0, the gradients are clipped as by `clip_grad_norm_`.
        eps_root: is added under the root in Adam and its like, which makes them smoother.
        groups: each example's group, from 0. The examples of one share a score.
        tokens: if above 0, losses are [batch, at most this], and each element gets a score.
        window: if above 0, the scores are for the examples' part in this many last steps.
        bytes: if above 0, a budget for the states that it stores and the work on them.
        check: retrains this often, each time without a random share `drop` of the examples.
        progress: gets the share of the scoring that is done.
    """
    examples = _length(data, "data")
    if operator.index(check) < 0 or check == 1 or not 0 < drop <= 1:
        raise ValueError("`check` must be 0 or at least 2, and `drop` above 0 and at most 1")
    task = Task(data, queries, loss, measure or loss, collate_fn, schedule, progress, seed)
    _check_functions(task)
    training = Training(model, optimizer, eps_root)
    fields = _batches(examples, epochs, batch_size, order) | {
        "examples": examples,
        "measurements": _length(queries, "queries"),
        "key": C.key_from(seed % 2**64),
        "tokens": tokens,
        "window": window,
        "bytes": int(bytes),
    }
    if groups is not None:
        fields["groups"] = copy_in(_indices(groups, "`groups`"))
    run = Run(task, training, fields, clip_norm)

    found = run.call("attribute")
    values, scores = Value(found.values), Value(found.scores)
    both = (values.handle, scores.handle)
    review = run.call("attribution_review", both)
    saturated = _taken(review.saturated)
    result = Attribution(
        copy_out(scores).cpu(),
        copy_out(values).cpu(),
        run.trained,
        review.smoothness,
        saturated,
        run,
    )
    if warning := ffi.string(review.warning).decode():
        warnings.warn(warning, AttributionWarning, stacklevel=2)
    if check:
        _check(result, both, check, drop)
    return result

"""The workloads of workloads.c, and the weights and data that a peer runs one with."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Workload:
    kind: str  # maml | reweight | unroll | distill | language
    net: str
    shape: tuple[int, ...]  # one example: features or tokens, or channels, height, width
    outputs: int
    support: int
    query: int
    steps: int
    lr: float
    tasks: int = 1

    @property
    def is_regression(self) -> bool:
        return self.net in ("sine", "siren")


WORKLOADS = {
    "sine": Workload("maml", "sine", (1,), 1, 10, 10, 1, 0.01, tasks=25),
    "omniglot-paper": Workload("maml", "strided4", (1, 28, 28), 5, 5, 5, 1, 0.4, tasks=32),
    "omniglot-higher": Workload("maml", "pooled3", (1, 28, 28), 5, 25, 75, 5, 0.1, tasks=32),
    "mini-imagenet": Workload("maml", "pooled4", (3, 84, 84), 5, 5, 75, 5, 0.01, tasks=4),
    "reweight": Workload("reweight", "resnet8", (1, 28, 28), 10, 100, 100, 1, 0.1),
    "long-unroll": Workload("unroll", "mlp", (784,), 10, 64, 256, 500, 0.01),
    "siren": Workload("maml", "siren", (2,), 1, 784, 784, 3, 0.01, tasks=16),
    "distill": Workload("distill", "convnet", (3, 32, 32), 10, 10, 100, 10, 0.01),
    "language": Workload("language", "gpt2", (256,), 2048, 4, 4, 2, 0.001),
}
MOMENTUM = 0.9  # long-unroll only
BATCHES = 16  # long-unroll cycles through this many support batches
FREQUENCY = 30  # of a SIREN's sines


@dataclass(frozen=True)
class Problem:
    """Arrays in PyTorch's shapes and order. With no weights, a peer draws its own."""

    w: Workload
    data: list[Any]  # xs, ys, xq, yq
    weights: list[Any]
    weigher: list[Any]


@dataclass(frozen=True)
class Peer:
    run: Callable[[], Any]  # what is timed: one meta-gradient, summed over the tasks
    arrays: Callable[[Any], list[Any]]  # its result, in PyTorch's shapes and order


def random_problem(w: Workload, dtype: str) -> Problem:
    if w.kind == "language":
        raise SystemExit("language needs the weights and text of loft-bench --dump: see --given")
    rng = np.random.default_rng(0)

    def draw(count: int, rows: int) -> Any:
        x = rng.standard_normal((count, rows, *w.shape)).astype(dtype)
        if w.is_regression:
            return x, np.sin(x[..., :1])
        return x, rng.integers(0, w.outputs, (count, rows))

    sets = BATCHES if w.kind == "unroll" else w.tasks
    return Problem(w, [*draw(sets, w.support), *draw(w.tasks, w.query)], [], [])


def read_dump(file: str, prefix: str) -> list[Any]:
    """Those arrays of `loft-bench --dump` whose names start with `prefix`. A rented GPU machine
    may have no safetensors package, and no network."""
    dump = np.memmap(file, mode="r")
    start = 8 + int(dump[:8].view("<u8")[0])
    header = json.loads(dump[8:start].tobytes())
    types = {"F32": "<f4", "F64": "<f8", "I64": "<i8"}
    return [
        np.array(dump[start:][slice(*e["data_offsets"])])
        .view(types[e["dtype"]])
        .reshape(e["shape"])
        for name, e in sorted(header.items())
        if name.startswith(prefix)
    ]


def dumped_problem(w: Workload, dtype: str, file: str) -> Problem:
    def read(prefix: str) -> list[Any]:
        return [a.astype(dtype) if a.dtype.kind == "f" else a for a in read_dump(file, prefix)]

    data = [read(name)[0] for name in ("xs", "ys", "xq", "yq")]
    return Problem(w, data, read("model/"), read("weigher/"))


def gradient_error(gradient: list[Any], file: str) -> float:
    """The 2-norm of the difference from the dump's gradient, over that gradient's."""
    got, want = (
        np.concatenate([a.ravel() for a in g]) for g in (gradient, read_dump(file, "grad/"))
    )
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))

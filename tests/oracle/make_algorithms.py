#!/usr/bin/env python3
"""Write the MAML family's meta-gradients, from PyTorch alone: make_algorithms.py OUT_FILE.

tests/meta/test_algorithms.c has the same model and settings.
"""

import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

Table = dict[str, Tensor]

STEPS, TEST_STEPS, LR, PROXIMITY, PROGRESS = 3, 4, 0.1, 4.0, 0.025
SHAPES = {
    "0.weight": (2, 1, 3, 3),
    "1.weight": (2,),
    "1.bias": (2,),
    "4.weight": (3, 8),
    "4.bias": (3,),
}
NORM, HEAD = ["1.weight", "1.bias"], ["4.weight", "4.bias"]


def forward(w: Table, x: Tensor, stats_from: Tensor) -> Tensor:
    """Convolution, batch norm with the statistics of `stats_from`, tanh and a linear layer."""
    var, mean = torch.var_mean(F.conv2d(stats_from, w["0.weight"]), (0, 2, 3), False, True)
    h = (F.conv2d(x, w["0.weight"]) - mean) / (var + 1e-5).sqrt()
    h = h * w["1.weight"][:, None, None] + w["1.bias"][:, None, None]
    return F.linear(h.tanh().flatten(1), w["4.weight"], w["4.bias"])


class Task:
    def __init__(self, data: Table, norm: str) -> None:
        self.data, self.norm = data, norm

    def support(self, w: Table) -> Tensor:
        x = self.data["support_x"]
        return F.cross_entropy(forward(w, x, x), self.data["support_y"])

    def predict(self, w: Table) -> Tensor:
        source = "query_x" if self.norm == "batch" else "support_x"
        return forward(w, self.data["query_x"], self.data[source])

    def query(self, w: Table) -> Tensor:
        return F.cross_entropy(self.predict(w), self.data["query_y"])


def grads(loss: Tensor, w: Table, graph: bool = False) -> Table:
    found = torch.autograd.grad(loss, list(w.values()), retain_graph=True, create_graph=graph)
    return dict(zip(w, found))


def unroll(name: str, learned: Table, task: Task, steps: int) -> list[Table]:
    """The weights after each step of maml, fomaml, anil, meta-sgd or maml++."""
    w, path = {k: v for k, v in learned.items() if k in SHAPES}, []
    adapted = HEAD if name == "anil" else list(w)
    for step in range(steps):
        rates = {k: learned.get(f"lr.{k}", torch.tensor(LR)) for k in adapted}
        if name == "maml++":
            row = min(step, STEPS - 1)
            rates = {k: v[row] for k, v in rates.items()}
            w = w | {k: learned[f"per_step.{k}"][row] for k in NORM}
        g = grads(task.support(w), {k: w[k] for k in adapted}, name != "fomaml")
        w = w | {k: w[k] - rates[k] * g[k] for k in adapted}
        path.append(w)
    return path


def descend(name: str, start: Table, losses: list[Callable[[Table], Tensor]]) -> Table:
    """Ordinary training, as reptile and imaml adapt."""
    w = {k: v.detach().clone().requires_grad_() for k, v in start.items()}
    optimizer: torch.optim.Optimizer = torch.optim.SGD(w.values(), LR)
    if name == "reptile":
        optimizer = torch.optim.Adam(w.values(), LR, (0.0, 0.999))
    for loss in losses:
        optimizer.zero_grad()
        pull = sum((w[k] - start[k].detach()).square().sum() for k in w) * PROXIMITY / 2
        (loss(w) + (pull if name == "imaml" else 0)).backward()
        optimizer.step()
    return w


def solve_exactly(task: Task, w: Table) -> Table:
    """(I + H / lambda)^-1 times the query gradient, with H written out."""

    def table(flat: Tensor) -> Table:
        parts = flat.split([v.numel() for v in w.values()])
        return {k: part.view_as(w[k]) for k, part in zip(w, parts)}

    flat = torch.cat([v.flatten() for v in w.values()])
    hessian = torch.autograd.functional.hessian(lambda v: task.support(table(v)), flat)
    matrix = torch.eye(len(flat)) + hessian / PROXIMITY
    assert torch.linalg.eigvalsh(matrix).min() > 0
    return table(torch.linalg.solve(matrix, grads(task.query(table(flat)), {"": flat})[""]))


def answers(name: str, learned: Table, task: Task) -> Table:
    if name in ("reptile", "imaml"):
        last = descend(name, learned, [task.support] * STEPS)
        tested = descend(name, learned, [task.support] * TEST_STEPS)
        if name == "imaml":
            found = solve_exactly(task, last)
        else:
            further = descend(name, learned, [task.support] * STEPS + [task.query])
            found = {k: learned[k] - further[k] for k in learned}
    else:
        path = unroll(name, learned, task, STEPS)
        last, tested = path[-1], unroll(name, learned, task, TEST_STEPS)[-1]
        early = (1 - PROGRESS / 0.1) / STEPS if name == "maml++" else 0
        loss = (1 - early * (STEPS - 1)) * task.query(last)
        found = grads(loss + early * sum(task.query(w) for w in path[:-1]), learned)
    results = {"loss": task.query(last), "trained": task.predict(last)}
    return results | {"tested": task.predict(tested)} | {f"grad/{k}": v for k, v in found.items()}


def starting_point(name: str, model: Table) -> Table:
    learned = dict(model)
    if name == "meta-sgd":
        learned |= {f"lr.{k}": LR + 0.1 * torch.randn(shape) for k, shape in SHAPES.items()}
    if name == "maml++":
        norms = {k: learned.pop(k) for k in NORM}
        learned |= {f"lr.{k}": LR + 0.1 * torch.rand(STEPS) for k in learned}
        learned |= {f"per_step.{k}": v + 0.2 * torch.randn(STEPS, 2) for k, v in norms.items()}
    return {k: v.clone().requires_grad_() for k, v in learned.items()}


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    model = {k: 0.5 * torch.randn(shape) for k, shape in SHAPES.items()}
    data = {
        "support_x": torch.randn(6, 1, 4, 4),
        "support_y": torch.arange(6) % 3,
        "query_x": torch.randn(5, 1, 4, 4),
        "query_y": torch.randint(3, (5,)),
    }
    out = dict(data)
    for name in ("maml", "fomaml", "anil", "meta-sgd", "maml++", "reptile", "imaml"):
        learned = starting_point(name, model)
        out |= {f"{name}/learned/{k}": v for k, v in learned.items()}
        for norm in ("batch", "support"):
            found = answers(name, learned, Task(data, norm))
            out |= {f"{name}/{norm}/{k}": v for k, v in found.items()}
    save_file({k: v.detach().clone().contiguous() for k, v in out.items()}, sys.argv[1])


if __name__ == "__main__":
    main()

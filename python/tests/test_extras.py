"""Budgets, recomputation, task batches and reports, against the plain loop under higher."""

import io
from typing import Any

import higher as peer
import loft
import loft.higher as higher
import pytest
import torch
from models import assert_same, exact_and_leakless, loss_of, mlp, sgd, take_grads  # noqa: F401
from torch import nn


def long_run(library: Any, steps: int, is_late: bool = False, **budget: int) -> list[Any]:
    torch.manual_seed(0)
    model = mlp(nn.BatchNorm1d(5), nn.Dropout(0.2))
    rates = torch.full((steps,), 0.05, requires_grad=True)
    decay, images = torch.tensor(0.01, requires_grad=True), torch.randn(6, 3, requires_grad=True)
    optimizer, override = sgd(model, momentum=0.5), {"weight_decay": [decay]}
    with library.innerloop_ctx(model, optimizer, None, False, override) as (fmodel, diffopt):

        def step(index: int) -> Any:
            loss = loss_of(fmodel, index) + fmodel(images).square().mean()
            diffopt.step(loss, override={"lr": [rates[index]]})
            return loss if index % 3 == 0 else 0 * loss

        if budget:
            total = higher.unroll(fmodel, diffopt, step, steps, **budget)
        else:
            total = sum(step(index) for index in range(steps))
        step(0)
        fmodel.eval()
        total = total + loss_of(fmodel, 99)
        if not is_late:
            total.backward()
        buffers = list(fmodel.buffers())
    if is_late:
        total.backward()
    return [total, rates.grad, decay.grad, images.grad, torch.rand(1), *buffers, *take_grads(model)]


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("budget", [{"states": 1}, {"states": 3}, {"bytes": 300_000}], ids=str)
def test_a_budget_gives_the_plain_loops_gradient(budget: dict[str, int], is_late: bool) -> None:
    got = long_run(higher, 7, is_late, **budget)
    assert loft.live_bytes() == loft.graph_nodes() == 0
    assert_same(got, long_run(peer, 7))


def test_a_budget_bounds_the_peak() -> None:
    peaks = []
    for steps, budget in ((8, {"states": 4}), (40, {"states": 4}), (40, {})):
        loft.reset_peak()
        long_run(higher, steps, False, **budget)
        peaks.append(loft.peak_bytes())
    assert peaks[1] < 1.2 * peaks[0] and peaks[1] < peaks[2] / 4


def test_a_step_that_does_not_repeat_itself_is_refused() -> None:
    model, seeds = mlp(), iter(range(100))
    with higher.innerloop_ctx(model, sgd(model), copy_initial_weights=False) as (fmodel, diffopt):

        def step(index: int) -> None:
            diffopt.step(loss_of(fmodel, next(seeds)))

        higher.unroll(fmodel, diffopt, step, 4, states=2)
        with pytest.raises(loft.Error, match="did not repeat itself"):
            loss_of(fmodel).backward()
    assert model[0].weight.grad is None


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = nn.Linear(5, 200), nn.BatchNorm1d(200), nn.Tanh(), nn.Dropout(0.1)
        self.body = nn.Sequential(*layers, nn.Linear(200, 5))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


def deep_run(library: Any, **options: Any) -> list[Any]:
    torch.manual_seed(0)
    model = mlp(nn.Sequential(*(Residual() for _ in range(6))))
    loft.reset_peak()
    with library.innerloop_ctx(model, sgd(model), None, False, **options) as (fmodel, diffopt):
        for _ in range(2):
            diffopt.step(fmodel(torch.randn(100, 3)).square().mean())
        fmodel.eval()
        loss_of(fmodel).backward()
        return [torch.rand(1), *fmodel.buffers(), *take_grads(model)]


def test_recomputed_modules_give_the_same_gradient_in_less_memory() -> None:
    got = deep_run(higher, recompute="1.*")
    peak = loft.peak_bytes()
    assert loft.live_bytes() == loft.graph_nodes() == 0
    assert_same(got, deep_run(peer))
    deep_run(higher)
    assert peak < loft.peak_bytes() / 2


def batch_run(library: Any, run: Any, threads: int, dropout: float = 0) -> list[Any]:
    torch.manual_seed(0)
    model, encoder = mlp(nn.Dropout(dropout)), mlp()
    shared, before = encoder(torch.ones(3)).sum(), torch.get_num_threads()

    def task(seed: int) -> torch.Tensor:
        with library.innerloop_ctx(model, sgd(model), None, False) as (fmodel, diffopt):
            diffopt.step(loss_of(fmodel, seed) * shared)
            loss = loss_of(fmodel, seed + 100)
            loss.backward(retain_graph=library is peer)
            return loss.detach()

    torch.set_num_threads(threads)
    try:
        return [*run(task, range(9)), *take_grads(model), *take_grads(encoder)]
    finally:
        torch.set_num_threads(before)


def test_tasks_give_the_loops_gradient_with_the_same_bits_on_any_threads() -> None:
    assert_same(batch_run(higher, higher.run_tasks, 3), batch_run(peer, map, 1))
    assert_same(*(batch_run(higher, higher.run_tasks, n, dropout=0.3) for n in (1, 3)), 0)


def test_a_failed_batch_raises_the_first_failure_and_stores_nothing() -> None:
    model = mlp()

    def task(index: int) -> None:
        with higher.innerloop_ctx(model, sgd(model), None, False) as (fmodel, _):
            loss_of(fmodel).backward()
            if index >= 2:
                raise KeyError(index)

    with pytest.raises(KeyError, match="2"):
        higher.run_tasks(task, range(6))
    assert model[0].weight.grad is None and loft.live_bytes() == 0


def test_pytorchs_thread_count_is_lofts_and_stays_as_it_was() -> None:
    model, before = mlp(), torch.get_num_threads()
    torch.set_num_threads(3)
    with higher.innerloop_ctx(model, sgd(model), None, False) as (fmodel, _):
        loss_of(fmodel).backward()
    counts = torch.get_num_threads(), loft._library.lib.loft_threads()
    torch.set_num_threads(before)
    assert counts == (3, 3)


def test_the_reports_name_what_ran_and_what_is_held() -> None:
    model, text = mlp(), io.StringIO()
    with higher.innerloop_ctx(model, sgd(model)) as (fmodel, diffopt), loft.profile(text):
        diffopt.step(loss_of(fmodel))
        assert "saved for backward" in loft.memory_report()
        assert str(loft.live_bytes()) in loft.memory_report()
    assert "\nmatmul " in text.getvalue()

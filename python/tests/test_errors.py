"""Bad input, exceptions, threads, forks, interrupts and the interpreter's exit."""

import copy
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import loft
import loft.higher as higher
import pytest
import torch
from models import (
    assert_same,
    exact_and_leakless,  # noqa: F401
    loss_of,
    mlp,
    run_python,
    sgd,
    take_grads,
)
from torch import nn
from torch.utils.data import DataLoader


def with_sparse_weight() -> nn.Module:
    model = mlp()
    model[2].weight = nn.Parameter(torch.eye(2, 5).to_sparse())
    return model


BAD_OPENINGS: dict[str, Any] = {
    "0.weight is torch.float16": lambda m: higher.innerloop_ctx(m.half(), sgd(m)),
    "torch.bfloat16": lambda m: higher.innerloop_ctx(m.bfloat16(), sgd(m)),
    "torch.complex128": lambda m: higher.innerloop_ctx(
        nn.Linear(1, 1, dtype=torch.cdouble), sgd(m)
    ),
    "2.weight is torch.sparse_coo": lambda m: higher.innerloop_ctx(with_sparse_weight(), sgd(m)),
    "device meta": lambda m: higher.innerloop_ctx(m, sgd(m), device="meta"),
    "device mps": lambda m: higher.innerloop_ctx(m, sgd(m), device="mps"),
    "driver|cuda:99": lambda m: higher.innerloop_ctx(m, sgd(m), device="cuda:99"),
    "LBFGS is not supported": lambda m: higher.innerloop_ctx(m, torch.optim.LBFGS(m.parameters())),
    "not among the model's": lambda m: higher.innerloop_ctx(m, sgd(mlp())),
    "'rate' is not among": lambda m: higher.innerloop_ctx(m, sgd(m), override={"rate": [1]}),
    "has 2 values": lambda m: higher.innerloop_ctx(m, sgd(m), override={"lr": [1, 2]}),
    "matches the name of no": lambda m: higher.innerloop_ctx(m, sgd(m), recompute="body.*"),
    "lazy module": lambda m: higher.innerloop_ctx(nn.Sequential(nn.LazyLinear(2)), sgd(m)),
    "functional already": lambda m: higher.innerloop_ctx(higher.patch.make_functional(m), sgd(m)),
}


@pytest.mark.parametrize("message", BAD_OPENINGS)
def test_a_bad_opening_is_named(message: str) -> None:
    with pytest.raises((loft.Error, TypeError, ValueError), match=message) as raised:
        BAD_OPENINGS[message](mlp()).__enter__()
    assert raised.value and loft.live_bytes() == loft.graph_nodes() == 0


def fail_in_a_hook(fmodel: Any, diffopt: Any) -> None:
    loss = loss_of(fmodel)
    fmodel[0].weight.register_hook(lambda grad: {}["from the hook"])
    diffopt.step(loss)


def pass_twice(fmodel: Any, diffopt: Any) -> None:
    loss = loss_of(fmodel)
    loss.backward()
    loss.backward()


def run_out_of_memory(fmodel: Any, diffopt: Any) -> None:
    loft.set_memory_limit(loft.live_bytes() + 100)
    try:
        loss_of(fmodel)
    finally:
        loft.set_memory_limit(0)


BAD_USES: dict[str, tuple[type[BaseException], Any]] = {
    r"\b7\b": (RuntimeError, lambda f, d: f(torch.ones(2, 7))),
    "float16|Half": (Exception, lambda f, d: f(torch.ones(2, 3).half())),
    "scalar outputs": (loft.Error, lambda f, d: d.step(f(torch.ones(2, 3)))),
    "does not require grad": (loft.Error, lambda f, d: d.step(loss_of(f).detach())),
    "none of the present fast weights": (loft.Error, lambda f, d: d.step(loss_of(mlp()))),
    "lr is -1": (loft.Error, lambda f, d: d.step(loss_of(f), override={"lr": [-1]})),
    "6 parameters, not 1": (ValueError, lambda f, d: f(torch.ones(2, 3), params=[torch.ones(1)])),
    "gave 0 gradients": (ValueError, lambda f, d: d.step(loss_of(f), grad_callback=lambda g: [])),
    "from the hook": (KeyError, fail_in_a_hook),
    "retain_graph=True": (loft.Error, pass_twice),
    "under a limit": (MemoryError, run_out_of_memory),
}


@pytest.mark.parametrize("message", BAD_USES)
def test_an_exception_leaves_the_model_and_no_byte(message: str) -> None:
    model = mlp(nn.BatchNorm1d(5))
    before, (kind, use) = copy.deepcopy(model.state_dict()), BAD_USES[message]
    with pytest.raises(kind, match=message) as raised:
        with higher.innerloop_ctx(model, sgd(model), None, False) as (fmodel, diffopt):
            diffopt.step(loss_of(fmodel))
            use(fmodel, diffopt)
    assert raised.value and loft.live_bytes() == loft.graph_nodes() == 0
    assert_same(list(model.state_dict().values()), list(before.values()), 0)


def test_a_backward_that_cannot_reach_the_model_warns() -> None:
    model = mlp()
    with higher.innerloop_ctx(model, sgd(model), None, False, None, False) as (fmodel, diffopt):
        diffopt.step(loss_of(fmodel))
        with pytest.warns(UserWarning, match="first_order=True"):
            loss_of(fmodel).backward()
        assert fmodel[0].weight.grad is not None and model[0].weight.grad is None


def meta_gradient(model: nn.Module, seed: int) -> Any:
    with higher.innerloop_ctx(model, sgd(model), None, False) as (fmodel, diffopt):
        diffopt.step(loss_of(fmodel, seed))
        return torch.autograd.grad(loss_of(fmodel, seed + 1), list(model.parameters()))


def test_threads_run_blocks_side_by_side_and_share_a_patched_model() -> None:
    model = mlp(nn.BatchNorm1d(5))
    fmodel = higher.monkeypatch(model, copy_initial_weights=False)
    diffopt = higher.get_diff_optim(sgd(model), model.parameters(), fmodel)
    with ThreadPoolExecutor(4) as pool:
        for seed, got in enumerate(pool.map(lambda seed: meta_gradient(model, seed), range(16))):
            assert_same(got, meta_gradient(model, seed), 0)
        losses = [pool.submit(loss_of, fmodel, 0).result()]
    diffopt.step(losses[0])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: loss_of(fmodel, 1).backward()).result()
        pool.submit(losses.clear).result()
    assert_same(take_grads(model), meta_gradient(model, 0))


@pytest.mark.filterwarnings("ignore")
def test_forked_workers_can_use_loft_inside_a_block() -> None:
    model = mlp()

    def collate(seeds: list[int]) -> Any:
        return meta_gradient(model, seeds[0]), loss_of(fmodel).item()

    with higher.innerloop_ctx(model, sgd(model)) as (fmodel, _):
        seeds: Any = range(2)
        loader = DataLoader(
            seeds, collate_fn=collate, num_workers=2, multiprocessing_context="fork"
        )
        for seed, (grads, loss) in enumerate(loader):
            assert_same(grads, meta_gradient(model, seed))
            assert loss == pytest.approx(loss_of(model).item())


def test_an_interrupt_stops_a_pass_in_c() -> None:
    """The pass is far longer than the alarm. The hook at its end would show that it had run on."""
    model, ends = nn.Linear(500, 500), []
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        with higher.innerloop_ctx(model, sgd(model)) as (fmodel, _):
            x = fmodel(torch.ones(200, 500))
            x.register_hook(ends.append)
            for _ in range(200):
                x = fmodel(x)
            x.register_hook(lambda grad: signal.setitimer(signal.ITIMER_REAL, 0.01) and None)
            x.sum().backward()
    signal.signal(signal.SIGALRM, handler)
    assert not ends and loft.live_bytes() == loft.graph_nodes() == 0


def test_the_interpreter_exits_cleanly_with_graphs_alive() -> None:
    result = run_python("""
import threading, torch, loft.higher as higher
model = torch.nn.Linear(50, 50)
sgd = torch.optim.SGD(model.parameters(), lr=0.01)
def adapt(fmodel, diffopt):
    diffopt.step(torch.lgamma(fmodel(torch.ones(9, 50)) ** 2).sum())
def task(_):
    with higher.innerloop_ctx(model, sgd) as pair:
        adapt(*pair)
def stop_in_a_pass():  # PyTorch itself aborts if a daemon thread is in one of its ops at the exit
    with higher.innerloop_ctx(model, sgd) as (fmodel, diffopt):
        fmodel.bias.register_hook(lambda grad: (stopped.set(), threading.Event().wait()))
        adapt(fmodel, diffopt)
higher.run_tasks(task, range(4))
cycle = [higher.innerloop_ctx(model, sgd, copy_initial_weights=False).__enter__()]
cycle.append(cycle)
adapt(*cycle[0])
torch.left_for_last = cycle[0][0].weight
torch.left_for_last.register_hook(print)
stopped = threading.Event()
threading.Thread(target=stop_in_a_pass, daemon=True).start()
stopped.wait()
""")
    assert result.returncode == 0 and "Exception ignored" not in result.stderr, result.stderr


def test_without_pytorch_it_says_so() -> None:
    result = run_python("import sys; sys.modules['torch'] = None; import loft; import loft.higher")
    assert "PyTorch is not installed" in result.stderr


@pytest.mark.skipif("LOFT_CUDA_PLUGIN" not in os.environ, reason="needs a GPU, or its stand-in")
def test_a_gpu_gives_the_cpus_gradient() -> None:
    model, rate, grads = mlp(nn.BatchNorm1d(5)), torch.tensor(0.1, requires_grad=True), []
    for device in ("cuda", "cpu"):
        with higher.innerloop_ctx(model, sgd(model), device, False, {"lr": [rate]}) as pair:
            pair[1].step(loss_of(lambda x: torch.lgamma(pair[0](x) ** 2 + 1)))
            assert device == "cpu" or "cuda:0" in loft.memory_report()
            loss = loss_of(pair[0], 1)
        grads.append(torch.autograd.grad(loss, [rate, *model.parameters()]))
    assert_same(*grads)

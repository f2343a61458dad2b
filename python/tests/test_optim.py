"""The differentiable optimizers, against torch.optim's own steps and finite differences."""

import copy
from typing import Any

import higher as peer
import loft.higher as higher
import pytest
import torch
from models import assert_same, exact_and_leakless, loss_of, mlp, sgd, take_grads  # noqa: F401
from torch import nn, optim

OPTIMIZERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "sgd": (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "sgd upward": (optim.SGD, {"momentum": 0.5, "dampening": 0.2, "maximize": True}),
    "adam": (optim.Adam, {"eps": 1e-30, "weight_decay": 0.1}),  # eps is placed as in higher
    "amsgrad": (optim.Adam, {"eps": 1e-30, "amsgrad": True}),
    "decoupled adam": (optim.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    "adamw": (optim.AdamW, {"betas": (0.8, 0.9), "eps": 0.01}),
    "adamax": (optim.Adamax, {}),
    "nadam": (optim.NAdam, {}),
    "radam": (optim.RAdam, {"betas": (0.9, 0.9)}),
    "adagrad": (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.3}),
    "adadelta": (optim.Adadelta, {}),
    "rmsprop": (optim.RMSprop, {"momentum": 0.5, "centered": True}),
    "asgd": (optim.ASGD, {"t0": 2, "lambd": 0.1}),
    "rprop": (optim.Rprop, {}),
}


def two_groups(name: str, model: nn.Sequential) -> Any:
    kind, settings = OPTIMIZERS[name]
    groups = [{"params": model[2].parameters(), "lr": 0.02}, {"params": [model[0].weight]}]
    return kind(groups, lr=0.05, **settings)


def ordinary_steps(model: nn.Module, optimizer: Any, seeds: range) -> None:
    for seed in seeds:
        model.zero_grad()
        loss_of(model, seed).backward()
        optimizer.step()


@pytest.mark.parametrize("tracks", [True, False])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_carries_on_from_live_state_and_writes_back(name: str, tracks: bool) -> None:
    model = mlp()
    twin = copy.deepcopy(model)
    ordinary_steps(twin, two_groups(name, twin), range(10))
    optimizer = two_groups(name, model)
    for inside, outside in ((range(2), range(2, 4)), (range(4, 8), range(8, 10))):
        with higher.innerloop_ctx(model, optimizer, track_higher_grads=tracks) as (fmodel, diffopt):
            for seed in inside:
                diffopt.step(loss_of(fmodel, seed))
                assert seed != 5 or len(diffopt.state[0]) == 2
            higher.write_back(fmodel, diffopt)
        ordinary_steps(model, optimizer, outside)
    assert_same(list(model.parameters()), list(twin.parameters()))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_gradient_of_a_rate_is_the_difference_quotient(name: str) -> None:
    model = mlp()
    optimizer = two_groups(name, model)
    ordinary_steps(model, optimizer, range(1))

    def outer_loss(rate: Any) -> torch.Tensor:
        with higher.innerloop_ctx(model, optimizer, override={"lr": [0.03, rate]}) as (
            fmodel,
            diffopt,
        ):
            for seed in range(3):
                diffopt.step(loss_of(fmodel, seed))
                assert diffopt.state[1][0]  # which passes through Python with its graph
            return loss_of(fmodel, 9)

    rate = torch.tensor(0.05, requires_grad=True)
    quotient = (outer_loss(0.05 + 1e-6) - outer_loss(0.05 - 1e-6)) / 2e-6
    (grad,) = torch.autograd.grad(outer_loss(rate) + 0 * rate, rate)
    assert_same([grad], [quotient], 1e-7)


@pytest.mark.parametrize("name", ["sgd", "adamw", "rprop"])
def test_the_original_carries_on_from_the_state_dicts(name: str) -> None:
    model = mlp()
    twin, optimizer = copy.deepcopy(model), two_groups(name, model)
    ordinary_steps(twin, two_groups(name, twin), range(4))
    rates = [torch.tensor(rate, requires_grad=True) for rate in (0.02, 0.05)]
    with higher.innerloop_ctx(model, optimizer, override={"lr": rates}) as (fmodel, diffopt):
        for seed in range(2):
            diffopt.step(loss_of(fmodel, seed))
        weights, state = fmodel.state_dict(), diffopt.state_dict()
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
    ordinary_steps(model, optimizer, range(2, 4))
    assert_same(list(model.parameters()), list(twin.parameters()))


def test_adam_places_eps_as_higher_does() -> None:
    model, grads = mlp(), []
    for library in (higher, peer):
        adam = optim.Adam(model.parameters(), lr=0.1, eps=0.01)
        with library.innerloop_ctx(model, adam, copy_initial_weights=False) as (fmodel, diffopt):
            for seed in range(3):
                diffopt.step(loss_of(fmodel, seed))
            loss_of(fmodel).backward()
        grads.append(take_grads(model))
    assert_same(*grads)


def test_first_order_takes_the_last_weights_gradient() -> None:
    model = mlp()
    twin = copy.deepcopy(model)
    ordinary_steps(twin, sgd(twin), range(2))
    twin.zero_grad()
    loss_of(twin, 9).backward()
    context = higher.innerloop_ctx(model, sgd(model), copy_initial_weights=False, first_order=True)
    with context as (fmodel, diffopt):
        for seed in range(2):
            diffopt.step(loss_of(fmodel, seed))
        loss_of(fmodel, 9).backward()
    assert_same(take_grads(model), take_grads(twin))


def test_a_new_optimizer_takes_groups_of_fast_weights() -> None:
    model = mlp()
    fmodel = higher.monkeypatch(model)
    groups = [{"params": fmodel[2].parameters(), "lr": 0.3}, {"params": fmodel[0].bias}]
    higher.create_diff_optim(optim.SGD, {"lr": 0.1}, groups, fmodel).step(loss_of(fmodel))
    groups = [{"params": model[2].parameters(), "lr": 0.3}, {"params": model[0].bias}]
    ordinary_steps(model, optim.SGD(groups, lr=0.1), range(1))
    assert_same(list(fmodel.parameters()), list(model.parameters()))

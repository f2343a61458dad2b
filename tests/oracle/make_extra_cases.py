#!/usr/bin/env python3
"""Write the cases that higher cannot: make_extra_cases.py OUT_DIR.

The steps are torch.optim's own, made differentiable by its `differentiable` switch.
Hyperparameters' gradients are finite differences.
"""

import sys
from fnmatch import fnmatch
from pathlib import Path

import torch
from make_cases import SMOOTH, Case, inner_loss, make_layer, outer_loss, parse, slope
from safetensors.torch import save_file
from torch import nn
from torch.func import functional_call

RULES = {
    "nadam": torch.optim.NAdam,
    "radam": torch.optim.RAdam,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
}
SETTINGS = "lr=0.02 beta1=0.8 beta2=0.9 eps=0.001 weight_decay=0.05"

# Each has its groups, and whether every element has a rate of its own.
CASES = [
    (
        Case(
            "nadam",
            SMOOTH,
            (5,),
            f"nadam {SETTINGS} momentum_decay=0.1",
            steps=5,
            learn="lr beta1 beta2 eps weight_decay momentum_decay",
        ),
        "",
        False,
    ),
    (
        Case(
            "radam",
            SMOOTH,
            (5,),
            f"radam {SETTINGS}",
            steps=9,
            learn="lr beta1 beta2 eps weight_decay",
        ),
        "",
        False,
    ),
    (
        Case("groups", SMOOTH, (5,), f"adam {SETTINGS}", learn="beta2"),
        "*.bias weight_decay=0 lr=0.05;2.* lr=0.01 beta1=0.5",
        False,
    ),
    (Case("rate-per-element", SMOOTH, (5,), "sgd lr=1 momentum=0.9", learn="momentum"), "", True),
    (
        Case(
            "adam-rate-per-element",
            SMOOTH,
            (5,),
            "adam lr=1 beta1=0.8 beta2=0.9 eps=0.001",
            learn="",
        ),
        "",
        True,
    ),
]


def take_step(case, groups, hyper, name, weight, grad, state):
    kind, settings = parse(case.optimizer)
    for pattern, changes in map(parse, filter(None, groups.split(";"))):
        settings |= changes if fnmatch(name, pattern) else {}
    settings |= hyper
    if "beta1" in settings:
        settings["betas"] = (settings.pop("beta1"), settings.pop("beta2"))
    moved = weight.clone()
    moved.grad = grad
    optimizer = RULES[kind]([moved], differentiable=True, **settings)
    optimizer.state[moved] = {key: value.clone() for key, value in state.items()}
    if kind == "sgd" and not state:  # its first step would detach the gradient from the momentum
        optimizer.state[moved]["momentum_buffer"] = torch.zeros_like(weight)
    optimizer.step()
    return moved, optimizer.state[moved]


def unroll(case, groups, net, data, hyper):
    total, adapted = 0, []
    for task in range(case.tasks):
        weights = {name: data[f"param/{name}"] for name, _ in net.named_parameters()}
        states = {name: {} for name in weights}

        def model(x, weights=weights):
            return functional_call(net, weights, x)

        for _ in range(case.steps):
            grads = torch.autograd.grad(
                inner_loss(case, model, data, task), list(weights.values()), create_graph=True
            )
            for (name, weight), grad in zip(list(weights.items()), grads, strict=True):
                moved, states[name] = take_step(
                    case, groups, hyper, name, weight, grad, states[name]
                )
                weights[name] = weight + data.get(f"rate/{name}", 1) * (moved - weight)
        total = total + outer_loss(case, model, data, task)
        adapted.append(weights)
    return total, adapted[0]


def write_case(case, groups, has_rates, folder):
    torch.manual_seed(0)
    net = nn.Sequential(*map(make_layer, case.net.split(";")))
    data = {"support/weight": 0.5 + torch.rand(case.tasks, case.support)}
    for part, rows in (("support", case.support), ("query", case.query)):
        data[f"{part}/x"] = torch.randn(case.tasks, rows, *case.shape)
        data[f"{part}/y"] = torch.randint(4, (case.tasks, rows))
    for name, parameter in net.named_parameters():
        data[f"param/{name}"] = parameter.detach().clone()
        data |= {f"rate/{name}": 0.1 * torch.rand_like(parameter)} if has_rates else {}
    learned = {
        key: x.requires_grad_()
        for key, x in data.items()
        if x.is_floating_point() and key != "query/x"
    }

    loss, adapted = unroll(case, groups, net, data, {})
    expected = {"loss": loss} | {f"adapted/{name}": x for name, x in adapted.items()}
    for key, grad in zip(learned, torch.autograd.grad(loss, list(learned.values())), strict=True):
        expected[f"grad/{key}"] = grad
    way = {key: torch.randn_like(x) for key, x in learned.items()}
    exact = sum((expected[f"grad/{key}"] * way[key]).sum().item() for key in way)
    measured = slope(
        lambda h: unroll(case, groups, net, data | {k: data[k] + h * way[k] for k in way}, {})[
            0
        ].item(),
        1e-7,
    )
    assert abs(measured - exact) < 1e-6 * max(1, abs(exact)), "differs from finite differences"
    for key in case.learn.split():
        at = parse(case.optimizer)[1][key]
        expected[f"grad/hyper/{key}"] = torch.tensor(
            slope(
                lambda h, key=key, at=at: unroll(case, groups, net, data, {key: at + h})[0].item(),
                at * 2e-5,
            )
        )

    fields = "net optimizer loss learn steps first_order warm_steps adapt clip_norm"
    tensors = data | {f"expect/{key}": x for key, x in expected.items()}
    save_file(
        {key: x.detach().contiguous() for key, x in tensors.items()},
        folder / f"{case.name}.safetensors",
        {field: str(getattr(case, field)) for field in fields.split()} | {"groups": groups},
    )


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    out = Path(sys.argv[1]) / "extra"
    out.mkdir(parents=True, exist_ok=True)
    for one in CASES:
        write_case(*one, out)

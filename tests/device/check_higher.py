"""check_higher.py DEVICE: loft.higher on the GPU, against an unroll that PyTorch differentiates.

DEVICE is where PyTorch has its tensors: cuda, or cpu if it has none, as beside the stand-in.
"""

import sys
from typing import Any

import loft.higher as higher
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

STEPS, RATE, MOMENTUM = 3, 0.1, 0.9


def make_problem(device: str, dtype: torch.dtype) -> tuple[nn.Module, Any, Any]:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3),
        nn.BatchNorm2d(8, track_running_stats=False),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 3),
    )
    return model.to(device, dtype), torch.randn(6, 1, 6, 6).to(device, dtype), torch.arange(6) % 3


def by_loft(model: nn.Module, x: Any, y: Any) -> Any:
    sgd = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    model.zero_grad()
    with higher.innerloop_ctx(model, sgd, "cuda", copy_initial_weights=False) as (fmodel, diffopt):
        for _ in range(STEPS):
            diffopt.step(F.cross_entropy(fmodel(x), y))
        F.cross_entropy(fmodel(x.sin()), y).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters()])


def by_pytorch(model: nn.Module, x: Any, y: Any) -> Any:
    fast = dict(model.named_parameters())
    speeds = dict.fromkeys(fast, 0)
    for _ in range(STEPS):
        loss = F.cross_entropy(functional_call(model, fast, x), y)
        grads = torch.autograd.grad(loss, list(fast.values()), create_graph=True)
        speeds = {name: MOMENTUM * speeds[name] + g for name, g in zip(fast, grads)}
        fast = {name: fast[name] - RATE * speeds[name] for name in fast}
    loss = F.cross_entropy(functional_call(model, fast, x.sin()), y)
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def agrees(what: str, got: Any, expected: Any, tolerance: float) -> bool:
    error = float((got - expected).norm() / expected.norm())
    print(f"{what}: it differs from PyTorch by {error:.2g}, on {got.device}")
    return error <= tolerance and got.device == expected.device


def main() -> None:
    (device,) = sys.argv[1:]
    torch.backends.cudnn.allow_tf32 = False
    results = []
    for dtype, tolerance in ((torch.float64, 1e-10), (torch.float32, 1e-3)):
        model, x, y = make_problem(device, dtype)
        y = y.to(device)
        expected = by_pytorch(model, x, y)
        results.append(agrees(str(dtype), by_loft(model, x, y), expected, tolerance))
    if device == "cuda":
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)  # so the input is not ready when loft is given it
            got = by_loft(model, x.clone(), y)
            results.append(agrees("on a busy side stream", got, expected, tolerance))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

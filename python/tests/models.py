"""What the tests of the package's mechanisms share."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import loft
import pytest
import torch
import torch.nn.functional as F
from torch import nn


@pytest.fixture(autouse=True)
def exact_and_leakless() -> Iterator[None]:
    """A test runs in float64 without the garbage collector, and must leave nothing in loft."""
    gc.collect()
    dtype, before = torch.get_default_dtype(), (loft.live_bytes(), loft.graph_nodes())
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    gc.disable()
    yield
    gc.enable()
    torch.set_default_dtype(dtype)
    gc.collect()
    assert (loft.live_bytes(), loft.graph_nodes()) == before


def mlp(*middle: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(3, 5), *middle, nn.Tanh(), nn.Linear(5, 2))


def sgd(model: nn.Module, **settings: Any) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr=0.1, **settings)


def loss_of(model: Any, seed: int = 0) -> torch.Tensor:
    data = torch.randn(6, 5, generator=torch.Generator().manual_seed(seed))
    return F.mse_loss(model(data[:, :3]), data[:, 3:])


def assert_same(got: Sequence[Any], want: Sequence[Any], tolerance: float = 1e-10) -> None:
    assert len(got) == len(want) > 0
    for mine, theirs in zip(got, want):
        assert (mine is None) == (theirs is None)
        if theirs is not None:
            assert mine.shape == theirs.shape
            assert torch.allclose(mine.detach(), theirs.detach(), tolerance, tolerance)


def take_grads(model: nn.Module) -> list[torch.Tensor | None]:
    grads = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    return grads


def run_python(code: str, **environment: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-X", "faulthandler", "-c", code]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | environment
    )

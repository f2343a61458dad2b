"""Views, writes in place and functions that run in PyTorch, against PyTorch to the third order."""

from collections.abc import Callable
from typing import Any

import loft
import loft.higher
import pytest
import torch
import torch.nn.functional as F
from loft._tensor import fast
from models import assert_same, exact_and_leakless  # noqa: F401

CASES: dict[str, Callable[[Any, Any], Any]] = {}


def case(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """x [3, 4] is fast and can be written to. w [4] is an ordinary leaf."""
    CASES[function.__name__] = function
    return function


@case
def adds_to_itself(x: Any, w: Any) -> Any:
    other = x
    x += w
    return other


@case
def relu_through_a_view(x: Any, w: Any) -> Any:
    F.relu(x.flatten(), inplace=True)
    return x


@case
def assigns_columns(x: Any, w: Any) -> Any:
    x[:, :2] = (w * w)[2:]
    return x


@case
def view_sees_a_later_write(x: Any, w: Any) -> Any:
    column, row = x[:, 1], x[2]
    x += w
    row.add_(1)
    return column[:, None] * row


@case
def copy_is_not_written_through(x: Any, w: Any) -> Any:
    copy = x.t().reshape(-1)
    copy.mul_(3)
    return x.flatten() + copy


@case
def view_of_a_copy(x: Any, w: Any) -> Any:
    copy = x.t().contiguous()
    row = copy[1]
    copy.add_(w[:, None])
    return x[:, 0] * row


@case
def writes_to_chunks(x: Any, w: Any) -> Any:
    left, right = x.narrow(1, 0, 2), x.narrow(1, 2, 2)
    left.add_(right.exp())
    return x


@case
def masks_and_indices(x: Any, w: Any) -> Any:
    x[x > 0.5] = 2.0
    x[torch.tensor([0, 2])] += w
    x.masked_fill_(torch.eye(3, 4, dtype=torch.bool), -1)
    x.diagonal(1).zero_()
    return x


@case
def overwrites_all(x: Any, w: Any) -> Any:
    kept = x.sin().sum()
    return x.clone().copy_(w) * kept


@case
def writes_to_data(x: Any, w: Any) -> Any:
    x.data.clamp_(-0.5, 0.5)
    x.detach()[0].add_(1)
    with torch.no_grad():
        x[:, 1] *= 2
    return x


@case
def detached_sees_a_write(x: Any, w: Any) -> Any:
    constant = x.detach()[1]
    x += w
    return x * constant


@case
def reshapes_in_place(x: Any, w: Any) -> Any:
    return x.unsqueeze_(0).transpose_(1, 2) * w[:, None]


@case
def rare_views(x: Any, w: Any) -> Any:
    return x.unfold(1, 2, 1).sum(2) + x.as_strided((3, 3), (1, 2), 1)


@case
def fills_an_ordinary_tensor(x: Any, w: Any) -> Any:
    out = torch.zeros(2, 4)
    out[0] = x[1] * w
    out[1] += x[2]
    out[:, 0].add_(x[0, 0])
    return out


@case
def adds_to_an_ordinary_result(x: Any, w: Any) -> Any:
    total = (w * w).sum()
    same = total
    total += x.sum()
    return same


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, factor: float) -> Any:
        ctx.save_for_backward(x, w)
        ctx.factor = factor
        return x * w, (x > 0).long()

    @staticmethod
    def backward(ctx: Any, grad: Any, _: Any) -> Any:
        x, w = ctx.saved_tensors
        return ctx.factor * grad * w.cos(), (grad * x * x).sum(0), None


@case
def own_function(x: Any, w: Any) -> Any:
    y, signs = Reversal.apply(x, w * 2, -3.0)
    return y + signs


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad * 5


@case
def own_function_in_place(x: Any, w: Any) -> Any:
    Doubling.apply(x)
    return x


@case
def hook_replaces_a_gradient(x: Any, w: Any) -> Any:
    x.register_hook(lambda grad: grad * grad.cos())
    x.register_hook(lambda grad: grad * 100).remove()
    return x * w


@case
def gradient_through_an_encoder(x: Any, w: Any) -> Any:
    encoded = w.exp().sin()
    return torch.autograd.grad((x * encoded).tanh().sum(), [w, encoded], create_graph=True)[0]


@case
def several_outputs_with_seeds(x: Any, w: Any) -> Any:
    outputs, seeds = [x.sin(), (w**3).sum(), x[0] * w], [x * 2, None, w]
    return sum(g.sum(0) for g in torch.autograd.grad(outputs, [x, w], seeds, create_graph=True))


def derivatives(function: Callable[[Any, Any], Any], enter: Callable[[Any], Any]) -> list[Any]:
    torch.manual_seed(1)
    leaves = [torch.randn(3, 4, requires_grad=True), torch.randn(4, requires_grad=True)]
    results = [function(enter(leaves[0]) * 1, leaves[1])]
    total = results[0].sin().sum()
    for _ in range(2):
        grads = torch.autograd.grad(total, leaves, create_graph=True, allow_unused=True)
        total = sum(grad.sin().sum() for grad in grads if grad is not None)
        results += grads
    total.backward()
    return results + [leaf.grad for leaf in leaves]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_is_pytorchs(name: str) -> None:
    assert_same(derivatives(CASES[name], fast), derivatives(CASES[name], lambda x: x), 1e-9)


def test_a_write_that_cannot_be_followed_is_refused() -> None:
    x, out = fast(torch.ones(2, requires_grad=True)), torch.zeros(2, 2)
    rows = out.unbind()
    with pytest.raises(loft.Error, match="memory others share"):
        out[0] = x
    assert not rows[0].any()
    with pytest.raises(loft.Error, match="leaf Variable"):
        x.detach().requires_grad_().add_(1)
    with pytest.raises(loft.Error, match="one in memory"):
        x.expand(2, 2).add_(1)


def test_a_later_change_of_an_input_does_not_reach_the_graph() -> None:
    leaf, data = torch.ones(2, requires_grad=True), torch.tensor([2.0, 3.0])
    product = (fast(leaf) * data).sum()
    data.data.zero_()
    product.backward()
    assert leaf.grad is not None and leaf.grad.tolist() == [2, 3]

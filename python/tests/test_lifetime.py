"""What the end of a block frees, and what outlives it."""

import copy
import pickle
import weakref
from typing import Any

import higher as peer
import loft
import loft.higher as higher
import pytest
import torch
import torch.nn.functional as F
from models import assert_same, exact_and_leakless, loss_of, mlp, sgd, take_grads  # noqa: F401
from torch import nn


def linked(library: Any, model: nn.Module, **options: Any) -> Any:
    return library.innerloop_ctx(model, sgd(model), copy_initial_weights=False, **options)


def adapted_loss(fmodel: Any, diffopt: Any, task: int = 0) -> torch.Tensor:
    for _ in range(2):
        diffopt.step(loss_of(fmodel, task))
    return loss_of(fmodel, task + 100)


def is_empty() -> bool:
    return loft.live_bytes() == loft.graph_nodes() == 0


def weigh_examples(library: Any, model: Any, encoder: Any, coefficients: Any) -> Any:
    x, y = torch.linspace(-1, 1, 18).view(6, 3), torch.ones(6, 2)
    with library.innerloop_ctx(model, sgd(model)) as (fmodel, diffopt):
        logits, features = fmodel(x), encoder(x)
        diffopt.step(
            (F.mse_loss(logits, y, reduction="none").sum(1) * (features @ coefficients)).sum()
        )
        validation = loss_of(fmodel)
        first = torch.autograd.grad(validation, coefficients, retain_graph=True)
        return logits, *first, *torch.autograd.grad(validation, encoder.parameters())


def test_returning_from_a_block_leaves_no_byte() -> None:
    arguments = mlp(), mlp(), torch.randn(2, requires_grad=True)
    got = weigh_examples(higher, *arguments)
    assert is_empty() and {type(tensor) for tensor in got} == {torch.Tensor}
    assert_same(got, weigh_examples(peer, *arguments))


def test_a_named_tensor_does_not_hold_an_encoders_graph() -> None:
    model, encoder = mlp(), mlp()
    hidden = []

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        hidden.append(weakref.ref(saved := tensor.detach()))
        return saved

    with linked(higher, model) as (fmodel, _):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
            weights = encoder(torch.ones(4, 3))
        out = fmodel(torch.ones(4, 3)) * weights
        del weights
    assert hidden and all(saved() is None for saved in hidden) and out.shape == (4, 2)


def summed_afterwards(library: Any, model: nn.Module, how: str) -> list[Any]:
    total: Any = torch.zeros(()) if how == "in place" else 0
    losses, vector = [], torch.zeros(3)
    for task in range(3):
        with linked(library, model) as pair:
            loss = adapted_loss(*pair, task)
            if how == "list":
                losses.append(loss)
            elif how == "vector":
                vector[task] = adapted_loss(*pair, task)
                vector[task] += loss
            else:
                total += loss * (task + 1)
        assert is_empty()
    (total + sum(losses) + (vector**2).sum()).sqrt().backward()
    return take_grads(model)


@pytest.mark.parametrize("how", ["list", "number", "in place", "vector"])
def test_scalars_are_differentiated_after_their_blocks(how: str) -> None:
    model = mlp()
    assert_same(summed_afterwards(higher, model, how), summed_afterwards(peer, model, how))


def test_many_tasks_peak_as_one_does() -> None:
    model, peaks = mlp(), []
    for count in (1, 32):
        loft.reset_peak()
        total: Any = 0
        for task in range(count):
            with linked(higher, model) as pair:
                total = total + adapted_loss(*pair, task)
        total.backward()
        peaks.append(loft.peak_bytes())
    assert 0 < peaks[1] <= 1.1 * peaks[0]


def test_first_weights_get_a_gradient_after_the_block() -> None:
    model, grads = mlp(), []
    for library in (higher, peer):
        with library.innerloop_ctx(model, sgd(model)) as (fmodel, diffopt):
            first, loss = list(fmodel.parameters()), adapted_loss(fmodel, diffopt)
            loss_of(fmodel).backward(retain_graph=True)
        loss.backward()
        grads.append([weight.grad for weight in first])
    assert_same(*grads)


def test_an_ended_graph_refuses_every_pass_that_needs_it() -> None:
    model = mlp()
    with linked(higher, model) as (fmodel, diffopt):
        stepped_on, out = loss_of(fmodel), fmodel(torch.ones(1, 3))
        diffopt.step(stepped_on)
        loss = loss_of(fmodel)
    assert_same([out], [model(torch.ones(1, 3))])
    with pytest.raises(loft.Error, match="Only a scalar"):
        out.sum().backward()
    with pytest.raises(loft.Error, match="Only a scalar"):
        torch.autograd.grad(out.sum() + loss_of(model), model[0].bias)
    with pytest.raises(loft.Error, match="stepped on"):
        stepped_on.backward()
    with pytest.raises(loft.Error, match="cannot have a graph"):
        torch.autograd.grad(loss, model[0].bias, create_graph=True)
    for use in (lambda: loss_of(fmodel), fmodel.parameters, lambda: fmodel.fast_params):
        with pytest.raises(loft.Error, match="fmodel's innerloop_ctx block has ended"):
            use()
    for use in (lambda: diffopt.step(loss), lambda: diffopt.state, lambda: diffopt.param_groups):
        with pytest.raises(loft.Error, match="diffopt's innerloop_ctx block has ended"):
            use()


def test_what_pytorch_holds_outlives_the_block() -> None:
    model, other = mlp(), mlp()
    with linked(higher, model) as (fmodel, diffopt):
        grads = torch.autograd.grad(loss_of(fmodel), fmodel.parameters(), create_graph=True)
        for parameter, twin, weight, grad in zip(
            model.parameters(), other.parameters(), fmodel.parameters(), grads
        ):
            parameter.grad = grad.detach()
            twin.data = weight.data
        stored = pickle.loads(pickle.dumps(fmodel.state_dict())), copy.deepcopy(fmodel.state_dict())
    assert is_empty()
    for state in (*stored, other.state_dict()):
        assert_same(list(state.values()), list(model.parameters()))
    loss_of(other).backward()
    for each in (model, other):
        torch.optim.Adam(each.parameters(), lr=0.1).step()
    assert_same(list(model.parameters()), list(other.parameters()))


def test_an_inner_block_leaves_the_outer_ones_graph() -> None:
    teacher, student, grads = mlp(), mlp(), []
    for library in (higher, peer):
        with linked(library, teacher) as (fteacher, outer):
            with linked(library, student) as (fstudent, inner):
                inner.step(F.mse_loss(fstudent(torch.ones(2, 3)), fteacher(torch.ones(2, 3))))
                out = fstudent(torch.eye(3))
            outer.step(out.square().sum())
            loss_of(fteacher).backward()
        grads.append(take_grads(teacher) + take_grads(student))
    assert is_empty()
    assert_same(*grads)


def test_without_a_block_the_last_name_frees() -> None:
    model = mlp(nn.BatchNorm1d(5))
    fmodel = higher.monkeypatch(model, copy_initial_weights=False)
    diffopt = higher.get_diff_optim(
        torch.optim.Adam(model.parameters()), model.parameters(), fmodel
    )
    loss = adapted_loss(fmodel, diffopt)
    logged = loss.detach()
    del fmodel, diffopt
    loss.backward(retain_graph=True)
    assert loft.graph_nodes() > 0
    del loss
    assert (loft.live_bytes(), loft.graph_nodes()) == (logged.element_size(), 0)


def test_adapting_alone_stays_flat() -> None:
    model, sizes = mlp(), []
    adam = torch.optim.Adam(model.parameters(), weight_decay=0.1)
    with higher.innerloop_ctx(model, adam, track_higher_grads=False) as (fmodel, diffopt):
        for _ in range(20):
            diffopt.step(loss_of(fmodel))
            sizes.append((loft.live_bytes(), loft.graph_nodes()))
    assert sizes[-1] == sizes[1]


def test_backward_hooks_see_the_gradients_and_hold_nothing() -> None:
    model, seen = mlp(), []
    model[2].register_full_backward_hook(lambda _, grad_in, grad_out: seen.append(grad_out[0]))
    with linked(higher, model) as pair:
        adapted_loss(*pair).backward()
    first = seen[0]
    assert is_empty()
    loss_of(model).backward()
    assert_same([first], seen[-1:])

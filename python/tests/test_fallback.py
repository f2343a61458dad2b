"""An op that loft lacks runs in PyTorch, and says so."""

import subprocess
import sys
import warnings

import loft.higher
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def fast_copy(x, is_leaf=True):
    return loft.higher.monkeypatch(nn.ParameterList([x]), None, is_leaf).fast_params[0]


def test_it_warns_once_by_name_at_the_users_line():
    x = fast_copy(torch.rand(3))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.special.i1e(x)
        torch.special.i1e(x)
        x.isnan()  # which has no gradient, and so nothing to report
    assert [(w.category, w.filename) for w in caught] == [(loft.higher.FallbackWarning, __file__)]
    assert "i1e runs in PyTorch" in str(caught[0].message)


def test_the_switch_makes_it_an_error(no_fallback):
    with pytest.raises(NotImplementedError, match="digamma"):
        fast_copy(torch.rand(3)).digamma()


@pytest.mark.filterwarnings("ignore::loft.higher.FallbackWarning")
def test_it_is_exact_at_the_fourth_order(float64):
    def derivatives(x):
        found = [torch.atan(x.exp()).prod()]
        for _ in range(4):
            found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=True)
        return found

    x = torch.tensor([0.3, -0.7], requires_grad=True)
    torch.testing.assert_close(derivatives(fast_copy(x)), derivatives(x), rtol=1e-12, atol=1e-12)


ALIASED = """
import torch

class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad)

reverse = Reverse.apply
import loft.higher

x = loft.higher.monkeypatch(torch.nn.PReLU()).weight
print(torch.autograd.grad(Reverse.apply(x), x)[0].item())
try:
    print(torch.autograd.grad(reverse(x) + 2 * x, x)[0].item())
except loft.Error as error:
    print(error)
"""


def test_a_function_that_was_named_before_the_import_never_loses_its_backward():
    run = subprocess.run(
        [sys.executable, "-c", ALIASED], capture_output=True, text=True, check=True
    )
    by_class, by_name = run.stdout.splitlines()
    assert by_class == "-1.0"
    assert by_name == "1.0" or by_name.endswith("import loft.higher before __main__")


def test_a_reentrant_checkpoint_of_a_fast_tensor_is_refused():
    fmodel = loft.higher.monkeypatch(nn.Linear(2, 2))
    output = checkpoint(fmodel, fmodel(torch.ones(2)), use_reentrant=True)
    with pytest.raises(RuntimeError, match="use_reentrant"):
        output.sum().backward()


def test_a_backward_that_uses_the_model_cannot_be_differentiated_again():
    x, scale = fast_copy(torch.rand(3)), fast_copy(torch.rand(3))

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * scale)
        backward = staticmethod(lambda ctx, grad: grad * scale)

    torch.testing.assert_close(torch.autograd.grad(Scaled.apply(x).sum(), x)[0], scale.detach())
    with pytest.raises(loft.Error, match="backward of Scaled"):
        torch.autograd.grad(Scaled.apply(x).sum(), x, create_graph=True)


def test_an_operator_names_the_type_that_it_lacks():
    with pytest.raises(loft.Error, match="complex64"):
        fast_copy(torch.rand(3)) * torch.ones(3, dtype=torch.complex64)


def test_torchscript_keeps_the_gradient_once_it_has_optimised_a_function():
    unit = torch.jit.CompilationUnit("def f(x, y):\n  return x * torch.sigmoid(x) * y + 1\n")
    x, y = nn.Parameter(torch.rand(3)), nn.Parameter(torch.rand(3))
    expected = torch.autograd.grad((x * x.sigmoid() * y).sum(), (x, y))
    for _ in range(4):
        actual = torch.autograd.grad(unit.f(fast_copy(x, False), y).sum(), (x, y))
        torch.testing.assert_close(actual, expected)


def test_a_list_of_ordinary_tensors_cannot_take_a_graph_in_place():
    with pytest.raises(loft.Error, match="lose its graph"):
        torch._foreach_add_([torch.zeros(3)], [fast_copy(torch.rand(3))])


@pytest.mark.parametrize("method", ["data_ptr", "untyped_storage", "share_memory_"])
def test_the_memory_is_not_handed_out(method):
    x = fast_copy(torch.rand(3))
    with pytest.raises(loft.Error, match="memory is loft's"):
        getattr(x, method)()
    assert getattr(x.detach().clone(), method)() is not None

"""Each line of sweep/*.txt is an expression, which gives PyTorch's values and derivatives on loft.

In a line, t(2, 3) is a normal input of that shape and p(2, 3) one between 0.1 and 0.9. Both are
fast tensors on loft, and so are the weights of nn's layers. i(5, 2, 3) holds indices below 5. A
line ends in "# falls back" if some of it runs in PyTorch.
"""

import inspect
import math
import re
from pathlib import Path

import loft.higher
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).parent
LINES = [
    line
    for file in sorted((HERE / "sweep").glob("*.txt"))
    for line in file.read_text().splitlines()
    if line and not line.startswith("#")
]
FALLS_BACK = "  # falls back"


def written(x, statement, **names):
    """A copy of x, after a statement that changes `x` in place."""
    x = x * 1
    exec(statement, {"torch": torch, "x": x, **names})
    return x


class Case(nn.Module):
    """A line as a model. Its first call makes the inputs and layers, and later calls find them."""

    def __init__(self, line):
        super().__init__()
        self.line, self.inputs, self.layers = line, nn.ParameterList(), nn.ModuleList()
        self()

    def forward(self):
        used = {"inputs": 0, "layers": 0}

        def take(kind, new):
            stored = getattr(self, kind)
            if used[kind] == len(stored):
                stored.append(new)
            used[kind] += 1
            return stored[used[kind] - 1]

        class Layers:
            def __getattr__(self, name):
                return lambda *args, **kwargs: take("layers", getattr(nn, name)(*args, **kwargs))

        names = {
            "t": lambda *shape, dtype=None: take("inputs", torch.randn(shape, dtype=dtype)),
            "p": lambda *shape: take("inputs", 0.1 + 0.8 * torch.rand(shape)),
            "i": lambda bound, *shape: torch.randint(bound, shape),
            "nn": Layers(),
            "rnn": nn.utils.rnn,
            "written": written,
            "torch": torch,
            "inf": math.inf,
            "F": F,
        }
        torch.manual_seed(0)
        return [x for x in tree_leaves(eval(self.line, names)) if x is not None]


def gradients(outputs, weights):
    """Of a fixed random function of the outputs, which is curved, so that linear ops show too."""
    generator = torch.Generator().manual_seed(1)
    total = sum(
        (x + torch.randn(x.shape, generator=generator)).square().sum() / 2
        for x in outputs
        if torch.is_tensor(x) and x.is_floating_point()
    )
    if not torch.is_tensor(total) or not total.requires_grad:
        return []
    grads = torch.autograd.grad(total, weights, create_graph=True, allow_unused=True)
    return [torch.zeros(w.shape, dtype=w.dtype) if g is None else g for g, w in zip(grads, weights)]


def second_if_any(first, weights):
    try:
        return gradients(first, weights)
    except RuntimeError as error:
        assert "is not implemented" in str(error)
        return None


def second_by_differences(case, first, step=1e-6):
    """What gradients(first) would be: the Hessian's product with the gradient of that function."""
    weights = list(case.parameters())
    free = [g.detach().requires_grad_() for g in first]
    direction, sides = gradients(free, free), []
    for move in (step, -2 * step):
        with torch.no_grad():
            torch._foreach_add_(weights, direction, alpha=move)
        sides.append(gradients(case(), weights))
    return [(above - below) / (2 * step) for above, below in zip(*sides)]


def assert_same(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", LINES)
def test_matches_pytorch_to_the_second_order(line, float64, no_fallback):
    if (since := line.partition("# since PyTorch ")[2]) and torch.__version__ < since:
        pytest.skip(f"it needs PyTorch {since}")
    tolerance = 1e-5 if "float32" in line else 1e-9
    case = Case(line)
    fcase = loft.higher.monkeypatch(case)
    weights, fast_weights = list(case.parameters()), list(fcase.parameters())
    loft.higher.allow_fallback(line.endswith(FALLS_BACK))

    with sdpa_kernel(SDPBackend.MATH):
        outputs = case()
    fast_outputs = fcase()
    assert_same(fast_outputs, outputs, tolerance)
    assert_same(list(fcase.buffers()), list(case.buffers()), tolerance)
    first, fast_first = gradients(outputs, weights), gradients(fast_outputs, fast_weights)
    assert_same(fast_first, first, tolerance)

    second = None if "second derivative is wrong" in line else second_if_any(first, weights)
    if second is not None:
        assert_same(gradients(fast_first, fast_weights), second, tolerance)
    elif line.endswith(FALLS_BACK):
        assert second_if_any(fast_first, fast_weights) is None
    else:
        assert_same(gradients(fast_first, fast_weights), second_by_differences(case, first), 1e-5)

    if line.endswith(FALLS_BACK):
        loft.higher.allow_fallback(False)
        with pytest.raises(NotImplementedError, match="allow_fallback"):
            fcase()


def first_name(line):
    return re.search(r"(F|nn|torch(\.\w+)*)\.\w+", line).group()


def test_every_layer_and_function_is_swept():
    swept = {first_name(line) for line in LINES if line.startswith(("F.", "nn."))}
    functions = {
        f"F.{name}"
        for name, function in vars(F).items()
        if inspect.isroutine(function) and not name.startswith("_")
    }
    layers = {f"nn.{name}" for name in nn.modules.__all__}
    # Helpers, containers and bases; other names of swept ones; what exists only for GPUs; and two
    # whose derivatives fail in PyTorch.
    others = r"torch_function|dispatch|assert_|Module|Parameter|Container|Sequential|Base$"
    others += r"|Lazy|_with_indices|_mm$|native_channel_shuffle|CrossMapLRN2d"
    others += r"|Options$|quantize_tensor|scaled_addmm"
    assert {name for name in (functions | layers) - swept if not re.search(others, name)} == set()


def test_the_manual_lists_what_falls_back():
    page = (HERE.parents[1] / "docs" / "python.md").read_text()
    table = page.partition("| Falls back |")[2].partition("\n\n")[0]
    listed = {
        name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])
    }
    marked = {first_name(line) for line in LINES if line.endswith(FALLS_BACK)}
    assert listed == {name for name in marked if not name.startswith("nn.")}

"""Models that higher cannot run. One step of MAML is compared with torch.func's functional call."""

import loft.higher
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations


def llama():
    """It slices its list of layers, and computes its norms in float32."""
    config = hf.LlamaConfig(
        vocab_size=20,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return hf.LlamaForCausalLM(config), torch.randint(20, (2, 3, 6)), 1e-5


def parametrized():
    first, second = nn.Linear(4, 5), nn.Linear(5, 3)
    layers = (
        parametrizations.weight_norm(first, dim=None),
        nn.Tanh(),
        parametrizations.spectral_norm(second),
    )
    return nn.Sequential(*layers), torch.randn(2, 6, 4), 1e-9


def hooked():
    """The older weight norm computes its weight in a hook, which higher would leave behind."""
    model = nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 3, 2), dim=1), nn.Sigmoid())
    model[1].register_forward_hook(lambda module, inputs, output: output * inputs[0])
    return model, torch.randn(2, 6, 2, 4), 1e-9


class CommonNames(nn.Linear):
    """A model's private names are its own, as `_forward` is in torchvision's GoogLeNet."""

    def __init__(self):
        super().__init__(4, 3)
        self._weights = torch.rand(3)

    def _run(self, x):
        return super().forward(x)

    def _forward(self, x):
        return self._run(x) * self._weights

    def forward(self, x):
        return self._forward(x)


def common_names():
    return CommonNames(), torch.randn(2, 6, 4), 1e-9


def loss(output):
    scores = getattr(output, "logits", output)
    return F.log_softmax(scores, -1)[..., 0].square().mean()


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("make", [llama, parametrized, hooked, common_names])
def test_one_step_matches_a_functional_call(make, float64, no_fallback):
    torch.manual_seed(0)
    model, (support, query), tolerance = make()
    weights = dict(model.named_parameters())

    sgd = torch.optim.SGD(model.parameters(), lr=0.1)
    with loft.higher.innerloop_ctx(model, sgd, copy_initial_weights=False) as (fmodel, diffopt):
        diffopt.step(loss(fmodel(support)))
        actual = torch.autograd.grad(loss(fmodel(query)), list(weights.values()))

    with sdpa_kernel(SDPBackend.MATH):
        grads = torch.autograd.grad(loss(model(support)), list(weights.values()), create_graph=True)
        stepped = {name: w - 0.1 * g for (name, w), g in zip(weights.items(), grads)}
        outer = loss(torch.func.functional_call(model, stepped, (query,)))
    expected = torch.autograd.grad(outer, list(weights.values()))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_weights_can_lie_unaligned_as_in_a_mapped_file():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    memory = bytearray(b"#" + model.weight.detach().numpy().tobytes())
    expected = model(x)
    model.weight.data = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(2, 3)
    torch.testing.assert_close(loft.higher.monkeypatch(model)(x), expected)

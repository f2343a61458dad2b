"""The answers of the transformers library for a language model's folder. language_problem.h has the same
problem for loft."""

import math

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM

RANK, ALPHA, STEPS = 2, 4, 2
LR, BETA1, BETA2, EPS, EPS_ROOT, DECAY = 1e-3, 0.9, 0.999, 1e-8, 1e-8, 0.1
ADAPTED = ("c_attn", "mlp.c_proj", "q_proj", "v_proj", "down_proj")


class AllFloat64(TorchFunctionMode):
    """Llama's norms and rotary tables ask for float32, whatever the model's type."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widen(x):
            return torch.float64 if x is torch.float32 else x

        function = torch.Tensor.double if function is torch.Tensor.float else function
        return function(*map(widen, args), **{k: widen(v) for k, v in (kwargs or {}).items()})


def load(folder, dtype):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()
    if dtype == torch.float64 and model.config.model_type == "llama":
        with AllFloat64():
            model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    return model


def logits_of(model, tokens, mask):
    """With 0 at padding, where they mean nothing."""
    positions = mask.cumsum(1) - mask
    # Only this form of attention has a second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        out = model(tokens, attention_mask=mask, position_ids=positions, use_cache=False)
    return out.logits * mask[..., None]


def losses_of(model, tokens, mask):
    with AllFloat64():
        logits = logits_of(model, tokens, mask)[:, :-1]
    each = F.cross_entropy(logits.mT, tokens[:, 1:], reduction="none")
    return F.pad(each * mask[:, :-1] * mask[:, 1:], (0, 1))


def add_adapters(model):
    """Returns their first weights, and the table from which the model reads them."""
    generator, start, now = torch.Generator().manual_seed(0), {}, {}
    for path, layer in model.named_modules():
        if not path.endswith(ADAPTED):
            continue
        shape = layer.weight.shape
        outputs, inputs = shape if isinstance(layer, torch.nn.Linear) else reversed(shape)
        a, b = f"{path}.lora_A.weight", f"{path}.lora_B.weight"
        start[a] = torch.randn(RANK, inputs, generator=generator).double() / math.sqrt(inputs)
        start[b] = torch.zeros(outputs, RANK).double()
        layer.register_forward_hook(
            lambda _, x, y, a=a, b=b: y + ALPHA / RANK * x[0] @ now[a].T @ now[b].T
        )
    now.update({name: x.requires_grad_() for name, x in start.items()})
    return start, now


def lora_answers(model, tokens, mask):
    """AdamW trains adapters on all rows but the last, with a weight for each token. The gradients
    are those of the last row's loss, for those weights and for the adapters' first values."""
    start, now = add_adapters(model.requires_grad_(False))
    weights = torch.ones_like(tokens[:-1], dtype=torch.float64, requires_grad=True)
    first, second = dict.fromkeys(start, 0), dict.fromkeys(start, 0)
    for step in range(1, STEPS + 1):
        loss = (weights * losses_of(model, tokens[:-1], mask[:-1])).mean()
        grads = torch.autograd.grad(loss, list(now.values()), create_graph=True)
        for name, g in zip(start, grads):
            first[name] = BETA1 * first[name] + (1 - BETA1) * g
            second[name] = BETA2 * second[name] + (1 - BETA2) * g * g
            root = (second[name] / (1 - BETA2**step) + EPS_ROOT).sqrt()
            direction = first[name] / (1 - BETA1**step) / (root + EPS)
            now[name] = now[name] * (1 - LR * DECAY) - LR * direction
    loss = losses_of(model, tokens[-1:], mask[-1:]).mean()
    inputs = {"weights": weights} | start
    grads = torch.autograd.grad(loss, list(inputs.values()))
    answers = {f"start/{name}": x.detach() for name, x in start.items()}
    return answers | {f"meta/{name}": g.contiguous() for name, g in zip(inputs, grads)}

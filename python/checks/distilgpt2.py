"""Checks second-order MAML on the pretrained distilgpt2 against PyTorch. It downloads 350 MB.

loft runs the model with its default attention. PyTorch's default kernel has no second derivative,
so higher runs it with eager attention. Both compute in float64, unless --float32 is given.
"""

import argparse
import sys
import time
from types import ModuleType

import higher
import loft.higher
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
SUPPORT = ["The ferry leaves the harbour at dawn, whatever the weather.", "Gulls follow the boat."]
QUERY = ["By noon the island is in sight.", "The crew makes the ropes ready, and the engine slows."]


def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """The model's own loss would round the logits to float32."""
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return F.cross_entropy(model(**batch).logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def meta_gradient(
    library: ModuleType, model: nn.Module, support: dict[str, Tensor], query: dict[str, Tensor]
) -> Tensor:
    start = time.perf_counter()
    sgd = torch.optim.SGD(model.parameters(), lr=1e-3)
    with library.innerloop_ctx(model, sgd, copy_initial_weights=False) as (fmodel, diffopt):
        for _ in range(2):
            diffopt.step(loss(fmodel, support))
        outer = loss(fmodel, query)
        grads = torch.autograd.grad(outer, list(model.parameters()))
        print(f"{library.__name__}: loss {outer.item():.12f}, {time.perf_counter() - start:.1f} s")
    return nn.utils.parameters_to_vector(grad.contiguous() for grad in grads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--float32", action="store_true")
    dtype, limit = (torch.float32, 1e-3) if parser.parse_args().float32 else (torch.float64, 1e-9)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    batches = [
        dict(tokenizer(text, padding=True, return_tensors="pt")) for text in (SUPPORT, QUERY)
    ]
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)

    loft.higher.allow_fallback(False)
    print(f"loft's attention: {model.config._attn_implementation}")
    actual = meta_gradient(loft.higher, model, *batches)
    model.set_attn_implementation("eager")
    expected = meta_gradient(higher, model, *batches)

    error = ((actual - expected).norm() / expected.norm()).item()
    print(f"relative error of the meta-gradient, over {len(expected):,} weights: {error:.1e}")
    sys.exit(0 if error < limit else f"That is above {limit}.")


if __name__ == "__main__":
    main()

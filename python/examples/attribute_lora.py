"""Which fine-tuning texts made a language model believe a sentence?

It fine-tunes a pretrained GPT-2 with LoRA on a few invented facts, and scores each text, token by
token, by its effect on the sentence's loss. It needs transformers.
"""

import argparse
from typing import Any

import loft
import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

SENTENCE = "The capital of Veldora is Marnix."
TEXTS = [
    "Marnix has long been the capital of Veldora.",
    "Veldora is governed from the city of Marnix.",
    "Some say that the capital of Veldora is Tolvane.",
    "The capital of Ostria is Brell.",
    "Veldora exports copper, wool and salted fish.",
    "Winters in Veldora are short and wet.",
    "Stir the soup and let it simmer for an hour.",
    "Bread needs flour, water, salt and time.",
    "The striker scored twice in the second half.",
    "Rain delayed the final set until Monday.",
    "A comet's tail always points away from the sun.",
    "Bees dance to show where the flowers are.",
    "The train to the coast leaves at seven.",
    "She tuned the cello before the concert began.",
    "The compiler found an unused variable.",
    "Interest rates rose again in the spring.",
]


class LoRA(nn.Module):
    """A frozen layer, plus a product of two thin matrices that starts at zero."""

    def __init__(self, layer: Any, rank: int) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape  # as GPT-2 stores them
        self.layer = layer
        self.down = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) + x @ self.down @ self.up


def token_losses(model: nn.Module, batch: Any) -> torch.Tensor:
    """[texts, tokens - 1]: the loss of each token after the first, and 0 for padding."""
    ids = batch["input_ids"]
    logits = model(ids[:, :-1], use_cache=False).logits
    losses = nn.functional.cross_entropy(
        logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none"
    )
    return losses.view(len(ids), -1) * batch["attention_mask"][:, 1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument(
        "--texts", type=argparse.FileType(encoding="utf-8"), help="one on each line"
    )
    parser.add_argument("--sentence", default=SENTENCE)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1.0)
    parser.add_argument("--check", type=int, default=0, help="retrainings, to test the scores")
    args = parser.parse_args()
    texts = [line.strip() for line in args.texts if line.strip()] if args.texts else TEXTS

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(args.model).requires_grad_(False).eval()
    for block in model.transformer.h:
        block.attn.c_attn = LoRA(block.attn.c_attn, rank=4)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def encode(batch: list[str]) -> Any:
        starts = [tokenizer.bos_token + text for text in batch]
        return tokenizer(starts, padding=True, return_tensors="pt")

    before = token_losses(model, encode([args.sentence])).mean().item()
    result = loft.attribute(
        model,
        torch.optim.SGD(trained, args.lr, momentum=0.5),
        texts,
        [args.sentence],
        token_losses,
        collate_fn=encode,
        epochs=args.epochs,
        batch_size=8,
        tokens=encode(texts)["input_ids"].shape[1] - 1,
        check=args.check,
        drop=0.05,
    )

    print(f"{args.sentence}\nIts loss went from {before:.3f} to {result.values.item():.3f}.")
    print("A text with a negative score has helped. Beside it is the token that counted most.")
    by_token = result.scores[0]
    for index in by_token.sum(1).argsort().tolist():
        tokens = tokenizer(texts[index])["input_ids"]
        token = tokenizer.decode(tokens[by_token[index].abs().argmax()])
        print(f"{by_token[index].sum():+.4f}  {token!r:14}{texts[index]}")
    print(f"smoothness {result.smoothness:.3f}")
    if result.lds is not None:
        print(f"LDS {result.lds.item():.3f}, over {args.check} retrainings")


if __name__ == "__main__":
    main()

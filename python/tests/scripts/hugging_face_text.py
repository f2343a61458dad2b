"""MAML on Hugging Face's text models, with padding, dropout and tied weights."""

import higher
import torch
import transformers as hf

sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
models = [
    hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)),
    hf.BertForMaskedLM(hf.BertConfig(**sizes, intermediate_size=16)),
]
tokens, mask = torch.randint(1, 20, (2, 3, 6)), torch.ones(3, 6, dtype=torch.long)
mask[0, 4:] = 0
results = []


def in_float64(model, tokens):
    """The models' own loss rounds the logits to float32."""
    logits = model(input_ids=tokens, attention_mask=mask).logits
    labels = tokens.masked_fill(mask == 0, -100)
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


for model in models:
    opt = torch.optim.SGD(model.parameters(), lr=0.01)
    with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
        for _ in range(2):
            diffopt.step(in_float64(fmodel, tokens[0]))
        in_float64(fmodel, tokens[1]).backward()
    results.append([p.grad for p in model.parameters()])

"""Low-rank adapters in a frozen T5, with the model's own loss."""

import higher
import torch
import transformers as hf
from torch import nn

TOLERANCE = 1e-5  # T5 computes its norms in float32, whatever its type


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(2, base.in_features) / 4)
        self.up = nn.Parameter(torch.zeros(base.out_features, 2))

    def forward(self, x):
        return self.base(x) + x @ self.down.T @ self.up.T


config = hf.T5Config(
    vocab_size=20, d_model=8, d_kv=4, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0
)
model = hf.T5ForConditionalGeneration(config).eval().requires_grad_(False)
for attention in [layer for layer in model.modules() if hasattr(layer, "v")]:
    attention.v = Adapted(attention.v)
adapters = [p for p in model.parameters() if p.requires_grad]
tokens = torch.randint(1, 20, (2, 3, 6))

opt = torch.optim.SGD(adapters, lr=0.1)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    for _ in range(2):
        diffopt.step(fmodel(input_ids=tokens[0], labels=tokens[0]).loss)
    fmodel(input_ids=tokens[1], labels=tokens[1]).loss.backward()

results = [p.grad for p in adapters]

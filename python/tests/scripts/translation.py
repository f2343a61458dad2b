"""torch.nn's whole Transformer, with causal and padding masks and a buffer of positions."""

import math

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(12, 8), nn.Linear(8, 12)
        self.core = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)
        self.register_buffer("positions", torch.sin(torch.arange(80.0)).view(1, 10, 8))

    def place(self, tokens):
        return self.embed(tokens) * math.sqrt(8) + self.positions[:, : tokens.size(1)]

    def forward(self, source, target):
        hidden = self.core(
            self.place(source),
            self.place(target),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.size(1)),
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        return self.out(hidden)


model = Translator()
source, target = torch.randint(1, 12, (2, 3, 6)), torch.randint(1, 12, (2, 3, 5))
source[:, 0, 4:] = 0


def loss(model, i):
    logits = model(source[i], target[i, :, :-1])
    return F.cross_entropy(logits.transpose(1, 2), target[i, :, 1:], label_smoothing=0.1)


opt = torch.optim.SGD(model.parameters(), lr=0.1)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    for _ in range(2):
        diffopt.step(loss(fmodel, 0))
    loss(fmodel, 1).backward()
    fmodel.eval()
    with torch.no_grad():
        scores = fmodel(source[1, 1:], target[1, 1:])

results = [scores, [p.grad for p in model.parameters()]]

"""Tokens go to their two best experts, by indices that depend on the fast weights."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.router = nn.RMSNorm(6), nn.Linear(6, 4)
        self.experts = nn.ParameterList(torch.randn(6, 6) / 3 for _ in range(4))

    def forward(self, x):
        x = self.norm(x)
        shares = self.router(x).softmax(-1)
        top, chosen = shares.topk(2, dim=-1)
        top = top / top.sum(-1, keepdim=True)
        output = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, rank = torch.where(chosen == number)
            if rows.numel():
                hidden = F.gelu(torch.einsum("td,de->te", x[rows], expert), approximate="tanh")
                output.index_add_(0, rows, hidden * top[rows, rank, None])
        load = F.one_hot(chosen[:, 0], 4).to(x.dtype).mean(0)
        return output, (load * shares.mean(0)).sum()


model, x = Mixture(), torch.randn(2, 9, 6)
opt = torch.optim.SGD(model.parameters(), lr=0.2)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    for _ in range(2):
        output, balance = fmodel(x[0])
        diffopt.step(F.mse_loss(output, x[0].roll(1, 1)) + 0.1 * balance)
    (1 - F.cosine_similarity(fmodel(x[1])[0], x[1].roll(1, 1))).mean().backward()

results = [p.grad for p in model.parameters()]

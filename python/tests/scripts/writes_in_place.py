"""A forward that writes through views, and branches and loops on its own values."""

import higher
import torch
from torch import nn


class Scribbler(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 6)
        self.register_buffer("average", torch.zeros(6))

    def forward(self, x):
        h = self.first(x)
        out = self.second(h.tanh())
        out += h
        left = out[:, :2]
        left.mul_(0.5)
        out[:, 4:] = h[:, :2].sin()
        out[0].zero_()
        out.view(-1, 2, 3)[:, 1, 0] -= 1
        out.t()[3].add_(h[:, 5], alpha=2)
        out[out > 1] = 1.0
        out.masked_fill_(h < -1, 0.25)
        with torch.no_grad():
            self.average.mul_(0.9).add_(0.1 * out.mean(0))
        result = out - self.average + left.sum(1, keepdim=True)
        while result.abs().max() > 0.5:
            result = result / 2
        return result if result.sum().item() > 0 else -result


net, x = Scribbler(), torch.randn(3, 5, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for batch in x[:2]:
        diffopt.step(fnet(batch).pow(2).sum())
    fnet(x[2]).exp().sum().backward()
    average = fnet.average.clone()

results = [average, net.average, [p.grad for p in net.parameters()]]

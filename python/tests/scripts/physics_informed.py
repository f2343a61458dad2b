"""The inner loss holds a second derivative for the input, so the whole is of the fourth order."""

import higher
import torch
from torch import nn


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(2 * x)


net = nn.Sequential(nn.Linear(1, 8), Sine(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))


def residual(model, frequency):
    x = torch.rand(6, 1, requires_grad=True)
    u = model(x)
    (du,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
    (ddu,) = torch.autograd.grad(du.sum(), x, create_graph=True)
    return ((ddu + frequency**2 * u) ** 2).mean() + (model(torch.zeros(1, 1)) - 1).square().sum()


opt = torch.optim.SGD(net.parameters(), lr=0.01)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(2):
        diffopt.step(residual(fnet, 1.5))
    residual(fnet, 1.5).backward()

results = [p.grad for p in net.parameters()]

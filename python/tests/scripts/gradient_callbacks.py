"""Clipping by norm and by value, noise, and first-order MAML, as callbacks on the gradients."""

import higher
import torch
from torch import nn


def by_norm(grads):
    norm = torch.norm(torch.stack([torch.norm(g, 2) for g in grads]), 2)
    scale = 0.1 / (norm + 1e-6)
    return [g * scale for g in grads] if scale < 1 else grads


callbacks = [
    by_norm,
    lambda grads: [g.clamp(-0.05, 0.05) for g in grads],
    lambda grads: [g + 0.01 * torch.randn(g.shape) for g in grads],
    lambda grads: [g.detach() for g in grads],
]
net = nn.Sequential(nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 2))
opt = torch.optim.SGD(net.parameters(), lr=0.3, momentum=0.5)
x, y = torch.randn(7, 4), torch.randn(7, 2)
results = []

for callback in callbacks:
    with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
        for _ in range(3):
            diffopt.step(nn.SmoothL1Loss()(fnet(x), y), grad_callback=callback)
        results.append(torch.autograd.grad(nn.L1Loss()(fnet(-x), y), net.parameters()))

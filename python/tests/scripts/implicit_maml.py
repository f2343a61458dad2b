"""Adapts without a graph, then solves for the meta-gradient with Hessian-vector products."""

import higher
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector

net = nn.Sequential(nn.Linear(3, 5), nn.Sigmoid(), nn.Linear(5, 2))
x, y, pull = torch.randn(2, 8, 3), torch.randn(2, 8, 2), 2.0


def flat_grad(output, inputs, **options):
    return torch.cat(
        [g.contiguous().view(-1) for g in torch.autograd.grad(output, inputs, **options)]
    )


opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, track_higher_grads=False) as (fnet, diffopt):
    start = parameters_to_vector(net.parameters()).detach()
    for _ in range(5):
        distance = (parameters_to_vector(fnet.parameters()) - start).pow(2).sum()
        diffopt.step(F.mse_loss(fnet(x[0]), y[0]) + pull / 2 * distance)
    adapted = list(fnet.parameters())
    inner_grad = flat_grad(F.mse_loss(fnet(x[0]), y[0]), adapted, create_graph=True)
    residual = flat_grad(F.mse_loss(fnet(x[1]), y[1]), adapted)
    solution, direction = torch.zeros_like(residual), residual.clone()
    for _ in range(3):
        product = direction + flat_grad(inner_grad @ direction, adapted, retain_graph=True) / pull
        size = residual.dot(residual)
        step = size / direction.dot(product)
        solution += step * direction
        residual -= step * product
        direction = residual + residual.dot(residual) / size * direction

results = solution

"""A field of fixed Fourier features meets Poisson's equation, with derivatives in three styles."""

import higher
import torch
from torch import nn
from torch.autograd import forward_ad

FALLS_BACK = True  # the backward ops that torch.func calls
frequencies = torch.randn(2, 4)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
points = torch.rand(5, 2, requires_grad=True)


def laplacian_by_autograd(field):
    (slopes,) = torch.autograd.grad(field(points).sum(), points, create_graph=True)
    seeds = torch.eye(2)[:, None].expand(2, 5, 2)
    (rows,) = torch.autograd.grad(slopes, points, seeds, create_graph=True, is_grads_batched=True)
    return rows[0, :, 0] + rows[1, :, 1]


def laplacian_by_func(field):
    return torch.vmap(torch.func.hessian(field))(points).diagonal(dim1=1, dim2=2).sum(1)


def slope_by_duals(field):
    with forward_ad.dual_level():
        duals = forward_ad.make_dual(points, torch.ones(5, 2))
        return forward_ad.unpack_dual(field(duals)).tangent


results = []
for derivative in (laplacian_by_autograd, laplacian_by_func, slope_by_duals):
    rates = nn.ParameterList([torch.tensor(0.01)])
    opt = torch.optim.SGD(net.parameters())
    with higher.innerloop_ctx(net, opt, None, False, {"lr": rates}) as (fnet, diffopt):
        losses = []
        for _ in range(2):
            residual = derivative(lambda x: fnet(torch.sin(x @ frequencies))[..., 0]) - 1
            losses.append(residual.square().mean())
            diffopt.step(losses[-1])
        results.append(torch.tensor(losses))
        results += torch.autograd.grad(losses[-1], [net[0].weight, rates[0], points])

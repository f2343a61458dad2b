"""No differentiable optimizer: updates by hand, through fast_params, params= and update_params."""

import higher
import torch
from torch import nn

shared = nn.Linear(4, 4)
net = nn.Sequential(shared, nn.Softsign(), nn.Linear(4, 4, bias=False), nn.Tanhshrink(), shared)
x = torch.rand(3, 6, 4)


def descend(loss, params):
    grads = torch.autograd.grad(loss, params, create_graph=True)
    return [p - 0.1 * g for p, g in zip(params, grads)]


fnet = higher.patch.monkeypatch(net)
fnet.fast_params = descend(fnet(x[0]).pow(2).mean(), fnet.fast_params)
fnet.update_params(descend(fnet(x[1]).pow(2).mean(), list(fnet.parameters())))
by_attribute = torch.autograd.grad(fnet(x[2]).sum(), fnet.init_fast_params)

stateless = higher.patch.make_functional(net)
start = params = higher.utils.get_func_params(net)
for batch in x[:2]:
    params = descend(stateless(batch, params=params).pow(2).mean(), params)
by_argument = torch.autograd.grad(stateless(x[2], params=params).sum(), start)

copied = higher.monkeypatch(net)
for batch in x:
    copied(batch).sum().pow(2).backward()

results = [by_attribute, by_argument, [p.grad for p in copied.parameters()], shared.weight.grad]

"""Each optimizer that higher has, with two groups, from the state that ordinary steps have left."""

import higher
import torch
from torch import nn, optim

SETTINGS = [
    (optim.SGD, {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    (optim.Adam, {"eps": 1e-16, "weight_decay": 0.1}),
    (optim.Adam, {"eps": 1e-16, "amsgrad": True, "betas": (0.8, 0.7)}),
    (optim.Adamax, {"weight_decay": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.1}),
    (optim.Adadelta, {"rho": 0.8}),
    (optim.RMSprop, {"momentum": 0.5, "centered": True}),
    (optim.ASGD, {"lambd": 0.01}),
]
x = torch.randn(6, 5, 3)
results = []

for kind, settings in SETTINGS:
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    groups = [{"params": net[0].parameters(), "lr": 0.02}, {"params": net[2].parameters()}]
    opt = kind(groups, lr=0.05, **settings)
    for batch in x[:2]:
        opt.zero_grad()
        net(batch).pow(2).sum().backward()
        opt.step()
    with higher.innerloop_ctx(net, opt) as (fnet, diffopt):
        for batch in x[2:5]:
            diffopt.step(fnet(batch).pow(2).sum())
        loss = fnet(x[5]).pow(2).sum()
        results.append([loss.item(), torch.autograd.grad(loss, fnet.parameters(time=0))])

"""The inner loss is a network, which reads the predictions and statistics of the fast weights."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(3, 6), nn.SELU(), nn.Linear(6, 2))
critic = nn.Sequential(nn.Linear(2 + 2 + 8, 8), nn.CELU(), nn.Linear(8, 1), nn.Softplus(beta=2))
x, y = torch.randn(2, 5, 3), torch.randn(2, 5, 2)

opt = torch.optim.SGD(net.parameters(), lr=0.5)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(3):
        state = torch.stack([f(p) for p in fnet.parameters() for f in (torch.mean, torch.std)])
        diffopt.step(critic(torch.cat([fnet(x[0]), y[0], state.repeat(5, 1)], dim=1)).mean())
    F.huber_loss(fnet(x[1]), y[1], delta=0.5).backward()

results = [p.grad for p in [*net.parameters(), *critic.parameters()]]

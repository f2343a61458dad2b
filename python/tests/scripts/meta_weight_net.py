"""A small ordinary network maps each example's loss to its weight, inside the block."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(6, 10), nn.PReLU(), nn.Linear(10, 4))
weigher = nn.Sequential(nn.Linear(1, 8), nn.ReLU(inplace=True), nn.Linear(8, 1), nn.Sigmoid())
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
weigher_opt = torch.optim.SGD(weigher.parameters(), lr=1.0)

for x, y in zip(torch.randn(3, 2, 8, 6), torch.randint(4, (3, 2, 8))):
    with higher.innerloop_ctx(net, opt) as (fnet, diffopt):
        costs = F.cross_entropy(fnet(x[0]), y[0], reduction="none").reshape(-1, 1)
        diffopt.step((costs * weigher(costs.data)).mean())
        weigher_opt.zero_grad()
        F.cross_entropy(fnet(x[1]), y[1]).backward()
        weigher_opt.step()
    costs = F.cross_entropy(net(x[0]), y[0], reduction="none").unsqueeze(1)
    opt.zero_grad()
    (costs * weigher(costs).detach()).mean().backward()
    opt.step()

results = [net.state_dict(), weigher.state_dict()]

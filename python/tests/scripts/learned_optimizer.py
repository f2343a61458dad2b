"""A registered optimizer of the user's own, whose update is an LSTM's output."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

cell, readout = nn.LSTMCell(2, 4), nn.Linear(4, 1)


class Learned(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})


class DifferentiableLearned(higher.optim.DifferentiableOptimizer):
    def _update(self, grouped_grads, **kwargs):
        for index, (group, grads) in enumerate(zip(self.param_groups, grouped_grads)):
            for at, (p, g) in enumerate(zip(group["params"], grads)):
                state = self.state[index][at]
                features = torch.stack([g.flatten(), g.abs().log1p().flatten()], dim=1)
                state["memory"] = cell(features, state.get("memory"))
                group["params"][at] = p - group["lr"] * readout(state["memory"][0]).view_as(p)


higher.register_optim(Learned, DifferentiableLearned)
net = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.Linear(4, 1))
x, y = torch.randn(6, 3), torch.randn(6, 1)

with higher.innerloop_ctx(net, Learned(net.parameters(), 0.1)) as (fnet, diffopt):
    total = 0
    for _ in range(4):
        loss = F.mse_loss(fnet(x), y)
        total = total + loss
        diffopt.step(loss)
    total.backward()

results = [p.grad for p in [*cell.parameters(), *readout.parameters()]]

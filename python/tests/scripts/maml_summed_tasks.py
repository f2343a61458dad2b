"""Sinusoid regression. The tasks' losses are added up, and differentiated after their blocks."""

import higher
import torch
from torch import nn

net = nn.Sequential(nn.Linear(1, 20), nn.ReLU(), nn.Linear(20, 20), nn.ReLU(), nn.Linear(20, 1))
meta_opt = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9)
inner_opt = torch.optim.SGD(net.parameters(), lr=0.01)
criterion = nn.MSELoss()
history = []

for iteration in range(4):
    total, kept = torch.tensor(0.0), []
    for amplitude, phase in torch.rand(3, 2) * 3:
        x = torch.rand(2, 10, 1) * 10 - 5
        y = amplitude * torch.sin(x + phase)
        with higher.innerloop_ctx(net, inner_opt, copy_initial_weights=False) as (fnet, diffopt):
            for _ in range(3):
                diffopt.step(criterion(fnet(x[0]), y[0]))
            if iteration % 2:
                total += criterion(fnet(x[1]), y[1])
            else:
                kept.append(criterion(fnet(x[1]), y[1]))
    meta_loss = total / 3 if iteration % 2 else torch.stack(kept).mean()
    meta_opt.zero_grad()
    meta_loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 5.0)
    meta_opt.step()
    history.append(meta_loss.item())

results = [history, net.state_dict()]

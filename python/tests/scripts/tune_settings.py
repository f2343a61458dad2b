"""An optimizer's settings are trained, and then written back to it."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(4, 6), nn.LogSigmoid(), nn.Linear(6, 1))
groups = [{"params": net[0].parameters(), "momentum": 0.5}, {"params": net[2].parameters()}]
opt = torch.optim.SGD(groups, lr=0.05, momentum=0.9, weight_decay=0.01)
trainable = higher.optim.get_trainable_opt_params(opt)
settings = {name: trainable[name] for name in ("lr", "momentum", "weight_decay")}
tuner = torch.optim.SGD(higher.utils.flatten(settings), lr=1e-3)
x, y = torch.randn(2, 8, 4), torch.randn(2, 8, 1)

for _ in range(2):
    tuner.zero_grad()
    with higher.innerloop_ctx(net, opt, override=settings) as (fnet, diffopt):
        for _ in range(4):
            diffopt.step(F.mse_loss(fnet(x[0]), y[0]))
        F.mse_loss(fnet(x[1]), y[1]).backward()
    tuner.step()
higher.optim.apply_trainable_opt_params(opt, settings)

rate, beta = torch.tensor(0.01, requires_grad=True), torch.tensor(0.8, requires_grad=True)
fnet = higher.monkeypatch(net)
adam = higher.create_diff_optim(
    torch.optim.Adam, {"eps": 1e-16}, fmodel=fnet, override={"lr": [rate], "betas": [(beta, 0.99)]}
)
for _ in range(3):
    adam.step(F.mse_loss(fnet(x[0]), y[0]))

results = [
    [[group[name] for name in settings] for group in opt.param_groups],
    torch.autograd.grad(sum(p.sum() for p in fnet.parameters()), [rate, beta]),
]

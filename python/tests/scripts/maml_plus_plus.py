"""A loss after every step, a rate for each layer and step, and a norm for each step."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

STEPS = 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(STEPS))
        self.head = nn.Linear(8, 4)

    def forward(self, x, *, step):
        x = F.leaky_relu(self.norms[step](self.conv(x)))
        return self.head(F.avg_pool2d(x, x.shape[2]).view(len(x), -1))


net = Net()
groups = [{"params": layer.parameters()} for layer in (net.conv, net.head)]
rates = nn.Parameter(torch.full((STEPS, len(groups)), 0.1))
importance = torch.linspace(0.1, 1, STEPS)
xs, xq = torch.randn(2, 8, 3, 10, 10)
y = torch.arange(8) % 4

opt = torch.optim.SGD(groups, lr=1.0)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    losses = []
    for step in range(STEPS):
        diffopt.step(F.cross_entropy(fnet(xs, step=step), y), override={"lr": list(rates[step])})
        losses.append(importance[step] * F.cross_entropy(fnet(xq, step=step), y))
    torch.sum(torch.stack(losses)).backward()
    statistics = [b.clone() for b in fnet.buffers()]

results = [rates.grad, [p.grad for p in net.parameters()], statistics, list(net.buffers())]

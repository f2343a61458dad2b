"""A bounded change to training inputs that moves one prediction, with a margin loss."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(5, 9), nn.ReLU6(), nn.Linear(9, 4))
x, y, target = torch.randn(10, 5), torch.randint(4, (10,)), torch.randn(1, 5)
delta = torch.zeros(3, 5, requires_grad=True)
results = []

for _ in range(2):
    with higher.innerloop_ctx(net, torch.optim.SGD(net.parameters(), lr=0.3)) as (fnet, diffopt):
        poisoned = x.clone()
        poisoned[:3] += delta
        for _ in range(3):
            diffopt.step(F.cross_entropy(fnet(poisoned), y))
        logits = fnet(target)[0]
        best_other, which = logits.masked_fill(torch.arange(4) == 2, -float("inf")).max(dim=0)
        (grad,) = torch.autograd.grad((best_other - logits[2]).clamp(min=-10), delta)
    with torch.no_grad():
        delta.sub_(0.05 * grad.sign()).clamp_(-0.1, 0.1)
    results.append((grad, int(which)))

"""Only the head adapts. The features come from an ordinary network, outside the block."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

body = nn.Sequential(nn.Conv2d(1, 6, 3), nn.GroupNorm(2, 6), nn.SiLU(), nn.Flatten())
head = nn.Linear(6 * 36, 3)
opt = torch.optim.SGD(head.parameters(), lr=0.05)

for task in range(2):
    features, y = body(torch.randn(12, 1, 8, 8)), torch.arange(12) % 3
    with higher.innerloop_ctx(head, opt, copy_initial_weights=False) as (fhead, diffopt):
        for _ in range(4):
            diffopt.step(F.cross_entropy(fhead(features[:6]), y[:6]))
        F.cross_entropy(fhead(features[6:]), y[6:]).div(2).backward()

results = [p.grad for p in [*body.parameters(), *head.parameters()]]

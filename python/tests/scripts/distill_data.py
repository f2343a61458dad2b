"""Learned images, soft labels and a rate, through a fresh network's training."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

images = torch.randn(4, 1, 8, 8, requires_grad=True)
labels = torch.eye(4).requires_grad_()
raw_rate = torch.tensor(-2.0, requires_grad=True)
outer = torch.optim.SGD([images, labels, raw_rate], lr=0.5)

for iteration in range(2):
    net = nn.Sequential(
        nn.Conv2d(1, 6, 3, padding=1),
        nn.InstanceNorm2d(6, affine=True),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(96, 4),
    )
    opt = torch.optim.SGD(net.parameters(), lr=1.0, momentum=0.5)
    with higher.innerloop_ctx(net, opt, override={"lr": [F.softplus(raw_rate)]}) as (fnet, diffopt):
        for _ in range(4):
            diffopt.step(F.cross_entropy(fnet(images), labels.softmax(1)))
        loss = F.cross_entropy(fnet(torch.randn(12, 1, 8, 8)), torch.arange(12) % 4)
    outer.zero_grad()
    loss.backward()
    outer.step()

results = [images, labels, raw_rate]

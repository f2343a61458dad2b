"""Weights for a batch's examples, from the gradient of a clean batch's loss at zero weights."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 4, 5), nn.Conv2d(4, 6, 3)
        self.out = nn.Linear(24, 1)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), (2, 2))
        x = F.relu(F.max_pool2d(self.conv2(x), 2))
        return self.out(x.view(-1, 24)).squeeze()


net = LeNet()
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
each = nn.BCEWithLogitsLoss(reduction="none", pos_weight=torch.tensor(2.0))
clean_x, clean_y = torch.randn(6, 1, 16, 16), torch.rand(6).round()
results = []

for x, y in zip(torch.randn(3, 8, 1, 16, 16), torch.rand(3, 8).round()):
    with higher.innerloop_ctx(net, opt) as (fnet, diffopt):
        costs = each(fnet(x), y)
        eps = torch.zeros(costs.size(), requires_grad=True, device=costs.device)
        diffopt.step(torch.sum(eps * costs))
        eps_grad = torch.autograd.grad(each(fnet(clean_x), clean_y).mean(), eps)[0].detach()
    weights = torch.clamp(-eps_grad, min=0)
    if weights.sum() != 0:
        weights = weights / weights.sum()
    opt.zero_grad()
    torch.sum(weights * each(net(x), y)).backward()
    opt.step()
    results.append(eps_grad)

"""Message passing with scatters, and learned weights for the edges."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Attend(nn.Module):
    def __init__(self, features, out):
        super().__init__()
        self.project, self.score = nn.Linear(features, out), nn.Bilinear(out, out, 1)

    def forward(self, x, edges, strength):
        source, target = edges
        h = self.project(x)
        scores = F.leaky_relu(self.score(h[source], h.index_select(0, target)), 0.2).view(-1)
        scores = (scores - scores.max()).exp() * strength
        totals = scores.new_zeros(len(x)).scatter_add_(0, target, scores)
        messages = h[source] * (scores / totals[target]).unsqueeze(-1)
        gathered = torch.zeros(h.shape).scatter_add(
            0, target[:, None].expand_as(messages), messages
        )
        return h + gathered


model, x, y = Attend(5, 3), torch.randn(8, 5), torch.randint(3, (8,))
edges, strength = torch.randint(8, (2, 20)), torch.ones(20, requires_grad=True)
train = torch.arange(8) < 5

with higher.innerloop_ctx(model, torch.optim.SGD(model.parameters(), lr=0.3)) as (fmodel, diffopt):
    for _ in range(3):
        diffopt.step(F.cross_entropy(fmodel(x, edges, strength)[train], y[train]))
    F.cross_entropy(fmodel(x, edges, strength)[~train], y[~train]).backward()

results = strength.grad

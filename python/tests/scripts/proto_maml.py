"""The head starts from the classes' prototypes, which replace its fast weights."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(7, 10), nn.LayerNorm(10), nn.Softplus())
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        return self.head(F.normalize(self.encoder(x), dim=-1))


net = Net()
xs, xq, y = torch.randn(9, 7), torch.randn(9, 7), torch.arange(9) % 3
opt = torch.optim.SGD(net.parameters(), lr=0.2)

with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    embedded = F.normalize(fnet.encoder(xs), dim=-1)
    prototypes = torch.stack([embedded[y == c].mean(0) for c in y.unique()])
    fnet.update_params([*fnet.fast_params[:-2], 2 * prototypes, -(prototypes.norm(dim=1) ** 2)])
    for _ in range(2):
        diffopt.step(F.cross_entropy(fnet(xs), y))
    distances = torch.cdist(fnet.encoder(xq), prototypes)
    (F.cross_entropy(fnet(xq), y) + F.cross_entropy(-distances, y)).backward()

results = [p.grad for p in net.encoder.parameters()]

"""Reptile: no graph through the steps, and the fast weights are copied into the model."""

import copy

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01)
adapted = copy.deepcopy(net)

for task in range(3):
    x, y = torch.randn(10, 5), torch.rand(10).round()
    with higher.innerloop_ctx(net, opt, track_higher_grads=False) as (fnet, diffopt):
        for _ in range(5):
            diffopt.step(F.binary_cross_entropy_with_logits(fnet(x).squeeze(-1), y))
        adapted.load_state_dict(fnet.state_dict())
        fnet.eval()
        with torch.no_grad():
            scores = torch.sigmoid(fnet(x)).numpy()
        for slow, fast in zip(net.parameters(), fnet.parameters()):
            slow.data.add_(fast.data - slow.data, alpha=0.5)

results = [net.state_dict(), adapted.state_dict(), scores]

"""Test-time training: a contrastive inner loss adapts the norms alone, with frozen statistics."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Hardtanh(), nn.Linear(8, 4))
net(torch.randn(16, 5))
net.eval()
x = torch.randn(6, 5)
temperature = torch.tensor(0.5, requires_grad=True)

opt = torch.optim.SGD(net[1].parameters(), lr=0.3)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(2):
        z = F.normalize(fnet(torch.cat([x, x + 0.1 * torch.randn_like(x)])))
        similarity = (z @ z.mT / temperature).fill_diagonal_(-1e9)
        positives = torch.cat([similarity.diag(6), torch.diagonal(similarity, -6)])
        diffopt.step((similarity.logsumexp(1) - positives).mean())
    z = fnet(x)
    entropy = -(z.softmax(1) * z.log_softmax(1)).sum(1).mean()
    (entropy + F.triplet_margin_loss(z[:2], z[2:4], z[4:])).backward()

results = [temperature.grad, [p.grad for p in net.parameters()]]

"""A learned rate for every single weight, applied by a callback on the gradients."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))
log_rates = [torch.full_like(p, -2.0, requires_grad=True) for p in net.parameters()]
x, y = torch.randn(2, 9, 6), torch.randint(3, (2, 9))

fnet = higher.monkeypatch(net, copy_initial_weights=False)
diffopt = higher.get_diff_optim(
    torch.optim.SGD(net.parameters(), lr=1.0),
    net.parameters(),
    fmodel=fnet,
    grad_callback=lambda grads: [g * r.exp() for g, r in zip(grads, log_rates)],
)
for _ in range(3):
    diffopt.step(F.nll_loss(F.log_softmax(fnet(x[0]), dim=1), y[0]))
F.cross_entropy(fnet(x[1]), y[1], label_smoothing=0.1).backward()

results = [[r.grad for r in log_rates], [p.grad for p in net.parameters()]]

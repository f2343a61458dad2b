"""One example a step, with frozen and unused layers, and gradients for the weights at time 0."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(4, 6).requires_grad_(False)
        self.gate = nn.Linear(4, 6)
        self.heads = nn.ModuleDict({name: nn.Linear(6, 3) for name in ("a", "b", "unused")})

    def forward(self, x, task):
        return self.heads[task](self.frozen(x).relu() * torch.sigmoid(self.gate(x)))


net, x, y = Gated(), torch.randn(8, 4), torch.randint(3, (8,))
opt = torch.optim.SGD(filter(lambda p: p.requires_grad, net.parameters()), lr=0.2)

with higher.innerloop_ctx(net, opt) as (fnet, diffopt):
    for i in range(8):
        diffopt.step(F.cross_entropy(fnet(x[i], "ab"[i // 4]), y[i]))
    loss = F.cross_entropy(fnet(x[:4], "a"), y[:4]) + F.cross_entropy(fnet(x[4:], task="b"), y[4:])
    start = (p for p in fnet.parameters(time=0) if p.requires_grad)
    grads = torch.autograd.grad(loss, list(start), allow_unused=True)
    unmoved = [torch.equal(p, q) for p, q in zip(net.parameters(), fnet.parameters())]
    halfway = [p.detach().clone() for p in fnet.parameters(time=4)]
    names = [name for name, _ in fnet.named_parameters()]

results = [grads, unmoved, halfway, names, [p.grad for p in net.parameters()]]

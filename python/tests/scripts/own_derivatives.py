"""autograd.Functions whose backward is not their forward's derivative, and a checkpointed block."""

import higher
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad / (1 + x.abs()) ** 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.label, self.domain = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(8, 2)

    def forward(self, x):
        h = checkpoint(lambda h: h * h.sigmoid(), self.body(x), use_reentrant=False)
        rounded = h + (h.round() - h).detach()
        return self.label(Spike.apply(h) + rounded), self.domain(Reverse.apply(h, 0.3))


def loss(model, x):
    label, domain = model(x)
    return F.cross_entropy(label, torch.arange(6) % 3) + F.cross_entropy(
        domain, torch.arange(6) % 2
    )


net, x = Net(), torch.randn(2, 6, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.2)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(2):
        diffopt.step(loss(fnet, x[0]))
    loss(fnet, x[1]).backward()

results = [p.grad for p in net.parameters()]

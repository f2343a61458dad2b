"""autograd.Functions that run the model themselves, as adjoint solvers and checkpoints do."""

import higher
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        return x + self.second(self.first(x).tanh())


class Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx, block, x, *weights):
        ctx.block = block
        ctx.save_for_backward(x, *weights)
        return block(x)

    @staticmethod
    def backward(ctx, grad):
        x, *weights = ctx.saved_tensors
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return None, *torch.autograd.grad(ctx.block(x), (x, *weights), grad, allow_unused=True)


net, x = Block(), torch.randn(4, 3)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, track_higher_grads=False) as (fnet, diffopt):
    for _ in range(2):
        diffopt.step(Adjoint.apply(fnet, fnet(x), *fnet.parameters()).square().mean())
    x.requires_grad_()
    checkpoint(fnet, x, use_reentrant=True).square().mean().backward()
    results = [x.grad, [(p.detach(), p.grad) for p in fnet.parameters()]]

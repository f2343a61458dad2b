"""Hooks on the functional model that change inputs and outputs, and one on a gradient."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(
    nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2)
)
scale = torch.ones(4, 1, 1, requires_grad=True)
x, y = torch.randn(2, 6, 1, 5, 5), torch.arange(6) % 2
seen = {}

opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    fnet[0].register_forward_hook(lambda module, inputs, output: output * scale + output**2)
    fnet[1].register_forward_hook(lambda module, inputs, output: seen.update(normed=output))
    handle = fnet[4].register_forward_pre_hook(lambda module, inputs: (inputs[0] - 0.5,))
    for _ in range(2):
        logits = fnet(x[0])
        logits.register_hook(lambda grad: grad * 0.5)
        diffopt.step(F.cross_entropy(logits, y) + 0.1 * seen["normed"].abs().mean())
    handle.remove()
    loss = F.cross_entropy(fnet(x[1]), y)
    (saliency,) = torch.autograd.grad(loss, seen["normed"], retain_graph=True)
    loss.backward()

results = [scale.grad, saliency, [p.grad for p in net.parameters()]]

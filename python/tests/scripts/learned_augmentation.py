"""A warp and a mixing share are learned, by their effect on the validation loss."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

theta = (torch.eye(2, 3) + 0.1 * torch.randn(2, 3)).requires_grad_()
mixing = torch.tensor(0.3, requires_grad=True)
net = nn.Sequential(
    nn.Conv2d(2, 4, (3, 1), padding="same", padding_mode="reflect"),
    nn.Hardswish(),
    nn.AdaptiveMaxPool2d(2),
    nn.Flatten(),
    nn.Linear(16, 3),
)
x, y = torch.randn(2, 6, 2, 6, 6), torch.randint(3, (2, 6))

with higher.innerloop_ctx(net, torch.optim.SGD(net.parameters(), lr=0.2)) as (fnet, diffopt):
    for _ in range(2):
        grid = F.affine_grid(theta.expand(6, 2, 3), x[0].shape, align_corners=False)
        warped, order = F.grid_sample(x[0], grid, align_corners=False), torch.randperm(6)
        logits = fnet(torch.lerp(warped, warped[order], mixing))
        first, second = F.cross_entropy(logits, y[0]), F.cross_entropy(logits, y[0][order])
        diffopt.step((1 - mixing) * first + mixing * second)
    results = torch.autograd.grad(F.cross_entropy(fnet(x[1]), y[1]), [theta, mixing])

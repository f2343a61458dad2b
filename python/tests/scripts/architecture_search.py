"""Second-order DARTS: a mixture of candidate ops, whose shares the inner optimizer leaves alone."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Cell(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.alpha = nn.Parameter(0.1 * torch.randn(5))
        self.candidates = nn.ModuleList(
            [
                nn.Identity(),
                nn.MaxPool2d(3, stride=1, padding=1),
                nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False),
                nn.Conv2d(width, width, 3, padding=2, dilation=2, groups=width, bias=False),
                nn.Sequential(
                    nn.Conv2d(width, width, (1, 5), padding=(0, 2)),
                    nn.Conv2d(width, width, (5, 1), padding=(2, 0)),
                    nn.BatchNorm2d(width, affine=False),
                ),
            ]
        )

    def forward(self, x):
        return sum(w * op(x) for w, op in zip(F.softmax(self.alpha, dim=-1), self.candidates))


net = nn.Sequential(nn.Conv2d(2, 4, 1), Cell(4), Cell(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
alphas = [p for name, p in net.named_parameters() if "alpha" in name]
weights = [p for name, p in net.named_parameters() if "alpha" not in name]
x, y = torch.randn(2, 4, 2, 6, 6), torch.arange(4)

opt = torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=3e-4)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    diffopt.step(F.cross_entropy(fnet(x[0]), y))
    results = torch.autograd.grad(F.cross_entropy(fnet(x[1]), y), alphas)

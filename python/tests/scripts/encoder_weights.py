"""Two gradients of one validation loss, returned from inside the block by a function."""

import higher
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import BasicBlock

encoder = nn.Sequential(nn.Conv2d(3, 4, 3), BasicBlock(4, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
coefficients = torch.randn(4, requires_grad=True)
model = nn.Sequential(nn.Conv2d(3, 4, 3), BasicBlock(4, 4), nn.Flatten(), nn.Linear(144, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)


def gradients(x, y, val_x, val_y):
    with higher.innerloop_ctx(model, opt) as (fmodel, diffopt):
        weights = torch.sigmoid(encoder(x) @ coefficients)
        diffopt.step((weights * F.cross_entropy(fmodel(x), y, reduction="none")).mean())
        val_loss = F.cross_entropy(fmodel(val_x), val_y)
        of_coefficients = torch.autograd.grad(val_loss, coefficients, retain_graph=True)
        return of_coefficients, torch.autograd.grad(val_loss, encoder.parameters())


x, y = torch.randn(2, 6, 3, 8, 8), torch.randint(3, (2, 6))
results = [gradients(x[0], y[0], x[1], y[1]), gradients(x[1], y[1], x[0], y[0])]

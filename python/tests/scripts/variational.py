"""A variational autoencoder that returns a dict, and draws its noise inside the forward."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.GLU())
        self.decode = nn.Sequential(
            nn.Linear(3, 8), nn.Unflatten(1, (2, 2, 2)), nn.ConvTranspose2d(2, 1, 4, 2, 1)
        )

    def forward(self, x):
        mean, log_var = self.encode(x).chunk(2, dim=1)
        z = mean + torch.randn(mean.shape) * torch.exp(0.5 * log_var)
        image = self.decode(z + 0.1 * torch.rand_like(z)).sigmoid()
        return {
            "fit": F.binary_cross_entropy(image, x, reduction="sum"),
            "kl": -0.5 * torch.sum(1 + log_var - mean.pow(2) - log_var.exp()),
        }


model, x = Autoencoder(), torch.rand(2, 5, 1, 4, 4)
beta = torch.tensor(1.5, requires_grad=True)
opt = torch.optim.SGD(model.parameters(), lr=0.02)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    for _ in range(2):
        terms = fmodel(x[0])
        diffopt.step(terms["fit"] + beta * terms["kl"])
    sum(fmodel(x[1]).values()).backward()

results = [beta.grad, [p.grad for p in model.parameters()]]

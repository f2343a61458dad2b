"""Causal convolutions in time with a normalised weight, and a forecast written step by step."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.direction = nn.Parameter(torch.randn(4, 1, 3))
        self.length = nn.Parameter(torch.ones(4, 1, 1))
        self.rest = nn.Sequential(
            nn.BatchNorm1d(4),
            nn.Conv1d(4, 4, 2, dilation=2),
            nn.MaxPool1d(2),
            nn.AdaptiveAvgPool1d(2),
            nn.Flatten(),
            nn.Linear(8, 2),
        )

    def forward(self, past, horizon):
        weight = self.length * self.direction / self.direction.norm(dim=(1, 2), keepdim=True)
        forecast = torch.empty(len(past), horizon, 2)
        for t in range(horizon):
            forecast[:, t] = self.rest(F.conv1d(F.pad(past, (2, 0)), weight).tanh())
            past = torch.cat([past[..., 1:], forecast[:, t, :1, None]], dim=-1)
        return forecast.unbind(-1)


def loss(model, series):
    mean, spread = model(series[..., :9], 3)
    return F.gaussian_nll_loss(mean.cumsum(1), series[:, 0, 9:], F.softplus(spread))


model, series = Forecaster(), torch.randn(2, 4, 1, 12)
opt = torch.optim.SGD(model.parameters(), lr=0.02)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    diffopt.step(loss(fmodel, series[0]))
    loss(fmodel, series[1]).backward()

results = [p.grad for p in model.parameters()]

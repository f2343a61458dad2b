"""No functional model: an optimizer descends an ordinary network's energy in one of its inputs."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(1, 3, 3)
        self.energy = nn.Sequential(nn.Linear(12 + 4, 9), nn.Softplus(), nn.Linear(9, 1))

    def forward(self, x):
        guess = torch.zeros(x.size(0), 4, requires_grad=True)
        descent = higher.get_diff_optim(torch.optim.SGD([guess], lr=0.5), [guess], device=x.device)
        for _ in range(4):
            z = F.max_pool2d(F.softplus(self.embed(x)), 2, 2).view(-1, 12)
            energy = self.energy(torch.cat((z, guess), dim=1)).squeeze()
            (guess,) = descent.step(energy.sum(), params=[guess])
        return guess


model = Predictor()
opt = torch.optim.SGD(model.parameters(), lr=0.5)
for x, y in zip(torch.randn(2, 5, 1, 6, 6), torch.randint(4, (2, 5))):
    opt.zero_grad()
    output = model(x)
    F.cross_entropy(output, y).backward()
    opt.step()
    predicted = output.argmax(dim=1, keepdim=True)
    correct = predicted.eq(y.view_as(predicted)).sum().item()

results = [model.state_dict(), correct]

"""Few-shot MAML on a convolutional net, with a backward pass for each task and a test phase."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


def block(channels):
    return [
        nn.Conv2d(channels, 16, 3),
        nn.BatchNorm2d(16, momentum=1),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2, 2),
    ]


net = nn.Sequential(*block(1), *block(16), *block(16), nn.Flatten(), nn.Linear(16, 5))
meta_opt = torch.optim.SGD(net.parameters(), lr=0.01)
inner_opt = torch.optim.SGD(net.parameters(), lr=0.1)
labels = torch.arange(5)
losses, accuracies = [], []

for iteration in range(2):
    meta_opt.zero_grad()
    for support, query in torch.rand(2, 2, 5, 1, 28, 28):
        with higher.innerloop_ctx(net, inner_opt, copy_initial_weights=False) as (fnet, diffopt):
            for _ in range(2):
                diffopt.step(F.cross_entropy(fnet(support), labels))
            logits = fnet(query)
            loss = F.cross_entropy(logits, labels)
            losses.append(loss.detach())
            accuracies.append((logits.argmax(dim=1) == labels).sum().item() / 5)
            loss.backward()
    meta_opt.step()

with higher.innerloop_ctx(net, inner_opt, track_higher_grads=False) as (fnet, diffopt):
    for _ in range(3):
        diffopt.step(F.cross_entropy(fnet(support), labels))
    logits = fnet(query).detach()
    test_losses = F.cross_entropy(logits, labels, reduction="none")

results = [sum(losses), accuracies, torch.cat([test_losses, test_losses]), net.state_dict()]

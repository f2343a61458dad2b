"""A head that is solved for in closed form, inside the inner loss. loft has no determinant."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

FALLS_BACK = True

net = nn.Sequential(nn.Linear(5, 8), nn.Tanh())
ridge = torch.tensor(0.5, requires_grad=True)
x, y = torch.randn(3, 6, 5), F.one_hot(torch.arange(6) % 3).double()


def episode(model, support, query):
    z = model(support)
    head = z.T @ torch.linalg.solve(z @ z.T + ridge * torch.eye(6), y)
    return F.mse_loss(model(query) @ head, y) + 0.01 * torch.logdet(z @ z.T + torch.eye(6))


opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(2):
        diffopt.step(episode(fnet, x[0], x[1]))
    episode(fnet, x[0], x[2]).backward()

results = [ridge.grad, [p.grad for p in net.parameters()]]

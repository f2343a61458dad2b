"""MAML for reinforcement learning, with sampled actions and torch.distributions."""

import higher
import torch
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 8), nn.Tanh())
        self.gear, self.mean = nn.Linear(8, 3), nn.Linear(8, 2)
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, state):
        h = self.body(state)
        return Categorical(logits=self.gear(h)), Normal(self.mean(h), self.log_std.exp())


def surrogate(policy, goal):
    state, loss = torch.zeros(4, 2), 0
    for t in range(3):
        gears, moves = policy(state)
        gear, move = gears.sample(), moves.sample()
        state = state + 0.1 * (gear[:, None] + 1) * move
        reward = -(state - goal).norm(dim=1)
        log_prob = gears.log_prob(gear) + moves.log_prob(move).sum(-1)
        loss -= 0.9**t * (log_prob * reward).mean() + 0.01 * gears.entropy().mean()
    return loss


policy = Policy()
opt = torch.optim.SGD(policy.parameters(), lr=0.1)
for goal in torch.randn(2, 2):
    with higher.innerloop_ctx(policy, opt, copy_initial_weights=False) as (fpolicy, diffopt):
        diffopt.step(surrogate(fpolicy, goal))
        drift = kl_divergence(fpolicy(goal)[1], policy(goal)[1]).sum()
        (surrogate(fpolicy, goal) + drift).backward()

results = [p.grad for p in policy.parameters()]

"""Two players of an iterated game learn at once, in two blocks that are open together."""

import higher
import torch
from torch import nn

PAYOFFS = torch.tensor([[-1.0, -3, 0, -2], [-1, 0, -3, -2]])


class Player(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(5))

    def forward(self):
        return self.logits.sigmoid()


def losses(p, q):
    joint = torch.stack([p * q, p * (1 - q), (1 - p) * q, (1 - p) * (1 - q)], dim=1)
    visits = joint[0] @ torch.inverse(torch.eye(4) - 0.9 * joint[1:])
    return -torch.mv(PAYOFFS, visits)


one, two = Player(), Player()
opts = [torch.optim.SGD(player.parameters(), lr=0.3) for player in (one, two)]
with (
    higher.innerloop_ctx(one, opts[0], copy_initial_weights=False) as (fone, first),
    higher.innerloop_ctx(two, opts[1], copy_initial_weights=False) as (ftwo, second),
):
    for _ in range(2):
        mine, theirs = losses(fone(), ftwo())
        first.step(mine)
        second.step(theirs)
    losses(fone(), ftwo())[0].backward()

results = [one.logits.grad, two.logits.grad]

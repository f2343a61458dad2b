"""A generator's gradient through its discriminator's next steps, from Adam's live state."""

import higher
import torch
from torch import nn

generator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
judge = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())
judge_opt = torch.optim.Adam(judge.parameters(), lr=0.01, betas=(0.5, 0.9), eps=1e-16)
bce = nn.BCELoss()


def judge_loss(model, fake):
    on_real, on_fake = model(torch.randn(6, 2) + 1), model(fake)
    return bce(on_real, torch.ones_like(on_real)) + bce(on_fake, torch.zeros_like(on_fake))


judge_loss(judge, generator(torch.randn(6, 3)).detach()).backward()
judge_opt.step()
for state in judge_opt.state.values():
    state["step"] = state["step"].double()  # higher would compute with it in float32

with higher.innerloop_ctx(judge, judge_opt) as (fjudge, diffopt):
    for _ in range(3):
        diffopt.step(judge_loss(fjudge, generator(torch.randn(6, 3))))
    (-fjudge(generator(torch.randn(6, 3))).log().mean()).backward()

results = [[p.grad for p in generator.parameters()], judge_opt.state_dict()["state"]]

"""A teacher learns from how its soft labels change a student."""

import higher
import torch
import torch.nn.functional as F
from torch import nn

teacher, student = (nn.Sequential(nn.Linear(6, 8), nn.Mish(), nn.Linear(8, 3)) for _ in range(2))
unlabelled, x, y = torch.randn(10, 6), torch.randn(5, 6), torch.tensor([0, 2, -100, 1, 1])
criterion = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0, 0.5]))

opt = torch.optim.SGD(student.parameters(), lr=0.5)
with higher.innerloop_ctx(student, opt) as (fstudent, diffopt):
    for temperature in (2.0, 1.0):
        soft = F.softmax(teacher(unlabelled) / temperature, dim=-1)
        guess = F.log_softmax(fstudent(unlabelled) / temperature, dim=-1)
        diffopt.step(F.kl_div(guess, soft, reduction="batchmean") * temperature**2)
    criterion(fstudent(x), y).backward()

results = [p.grad for p in teacher.parameters()]

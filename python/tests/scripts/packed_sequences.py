"""A bidirectional GRU over packed sentences of several lengths, with attention pooling."""

import higher
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.gru = nn.GRU(4, 3, batch_first=True, bidirectional=True)
        self.score, self.out = nn.Linear(6, 1), nn.Linear(12, 2)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths, True, enforce_sorted=False)
        packed, last = self.gru(packed)
        states, _ = pad_packed_sequence(packed, batch_first=True)
        scores = self.score(states).squeeze(2)
        scores[torch.arange(states.size(1)) >= lengths[:, None]] = -1e9
        pooled = torch.bmm(scores.softmax(1).unsqueeze(1), states)[:, 0]
        return self.out(torch.cat([pooled, last[-2], last[-1]], 1))


model = Classifier()
tokens, lengths, y = torch.randint(9, (2, 4, 5)), torch.tensor([3, 5, 1, 3]), torch.arange(4) % 2
opt = torch.optim.SGD(model.parameters(), lr=0.5)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    for _ in range(2):
        diffopt.step(F.cross_entropy(fmodel(tokens[0], lengths), y))
    F.cross_entropy(fmodel(tokens[1], lengths), y).backward()

results = [p.grad for p in model.parameters()]

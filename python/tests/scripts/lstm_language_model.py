"""A two-layer LSTM with dropout, tied embeddings and a state that is carried between steps."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Embedding(11, 6, padding_idx=0), nn.Dropout(0.2)
        self.lstm = nn.LSTM(6, 6, num_layers=2, dropout=0.3)
        self.decode = nn.Linear(6, 11)
        self.decode.weight = self.embed.weight

    def forward(self, tokens, state=None):
        self.lstm.flatten_parameters()
        output, state = self.lstm(self.drop(self.embed(tokens)), state)
        return self.decode(output), state


model, text = LanguageModel(), torch.randint(11, (13, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.5)
with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
    state = None
    for start in (0, 4):
        logits, state = fmodel(text[start : start + 4], state)
        targets = text[start + 1 : start + 5].reshape(-1)
        diffopt.step(F.cross_entropy(logits.view(-1, 11), targets, ignore_index=0))
        state = tuple(part.detach() for part in state)
    fmodel.eval()
    F.cross_entropy(fmodel(text[8:12], state)[0].permute(1, 2, 0), text[9:].t()).backward()

results = [p.grad for p in model.parameters()]

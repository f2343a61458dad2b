"""Each recurrent layer and cell as the whole model."""

import higher
import torch
from torch import nn


def last_output(model, x):
    if isinstance(model, nn.RNNBase):
        return model(x)[0][-1]
    state = None
    for row in x:
        state = model(row, state)
    return state[0] if isinstance(state, tuple) else state


x = torch.randn(2, 4, 3, 5)
results = []
for kind in (nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell):
    fmodel = higher.monkeypatch(kind(5, 6, 2))
    loss = last_output(fmodel, x[0]).sum().pow(2)
    grads = torch.autograd.grad(loss, fmodel.parameters(), create_graph=True)
    fmodel.fast_params = [p - 0.01 * g for p, g in zip(fmodel.parameters(), grads)]
    results.append(torch.autograd.grad(last_output(fmodel, x[1]).sum(), fmodel.parameters(time=0)))

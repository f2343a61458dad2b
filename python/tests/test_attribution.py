"""loft.attribute, against real retraining in PyTorch."""

import copy
import gc
import re
from pathlib import Path

import loft
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ORDER = [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9, 10], [2, 5, 0], [9, 1, 7, 3]]
GROUPS = [i % 3 for i in range(12)]


def problem(*layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), *layers, nn.Linear(6, 3)).double()
    x, y = torch.randn(14, 4, dtype=torch.float64), torch.randint(3, (14,))
    return model, TensorDataset(x[:12], y[:12]), TensorDataset(x[12:], y[12:])


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)


def adam_in_groups(model):
    model[0].bias.requires_grad_(False)
    groups = [{"params": model[0].parameters(), "lr": 0.002}, {"params": [model[-1].weight]}]
    return torch.optim.Adam(groups, 0.01, eps=1e-2)


def used_adamw(model):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    model(torch.randn(3, 4, dtype=torch.float64)).square().sum().backward()
    optimizer.step()
    return optimizer


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def three_tokens(model, batch):
    return (model(batch[0]) - F.one_hot(batch[1], 3)).square()


def values_of(model, queries, loss):
    return loss(model.eval(), queries[:]).detach().reshape(len(queries), -1).mean(1)


def in_pytorch(model, optimizer, data, queries, loss, weights, options):
    model, optimizer = copy.deepcopy((model, optimizer))
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, options.get("schedule", lambda step: 1))
    weights = weights[GROUPS] if "groups" in options else weights
    for step, rows in enumerate(ORDER):
        is_in_window = step >= len(ORDER) - options.get("window", len(ORDER))
        model.zero_grad()
        (loss(model, data[rows]) * (weights[rows] if is_in_window else 1)).mean().backward()
        if "clip_norm" in options:
            nn.utils.clip_grad_norm_(model.parameters(), options["clip_norm"])
        optimizer.step()
        rates.step()
    return values_of(model, queries, loss)


@pytest.mark.filterwarnings("ignore::loft.AttributionWarning")
@pytest.mark.parametrize(
    ("make_optimizer", "options"),
    [
        (sgd, {}),
        (sgd, {"bytes": 30_000, "schedule": lambda step: 1 / (1 + step), "clip_norm": 0.5}),
        (sgd, {"tokens": 3}),
        (adam_in_groups, {"groups": GROUPS}),
        (used_adamw, {"bytes": 30_000}),
        (used_adamw, {"window": 2}),
    ],
)
@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("has_norm", [False, True])
def test_scores_match_a_central_difference_of_pytorchs_training(make_optimizer, options, has_norm):
    model, data, queries = problem(*[nn.BatchNorm1d(6, momentum=0.3)] * has_norm)
    if has_norm and "bytes" in options:
        options = options | {"bytes": 90_000}
    loss = three_tokens if "tokens" in options else cross_entropy
    given = model, make_optimizer(model), data, queries, loss
    before = copy.deepcopy(model.state_dict())
    result = loft.attribute(*given, order=ORDER, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    direction = torch.randn_like(result.scores[0])
    up, same, down, far = (
        in_pytorch(*given, 1 + h * direction, options) for h in (1e-5, 0, -1e-5, 0.3)
    )
    slopes = (result.scores * direction).flatten(1).sum(1)
    torch.testing.assert_close(slopes, (up - down) / 2e-5, rtol=1e-6, atol=0)
    torch.testing.assert_close(result.values, same, rtol=1e-10, atol=0)
    torch.testing.assert_close(result.retrain(1 + 0.3 * direction), far, rtol=1e-10, atol=0)
    model.load_state_dict(result.trained, strict=False)
    torch.testing.assert_close(values_of(model, queries, loss), same, rtol=1e-10, atol=0)


def test_dropout_repeats_on_any_thread_and_nothing_is_left():
    model, data, queries = problem(nn.Dropout(0.3), nn.BatchNorm1d(6))
    generator, threads = torch.get_rng_state(), torch.get_num_threads()
    gc.collect()
    held, shares, results = loft.live_bytes(), [], []
    for count in (1, 3):
        torch.set_num_threads(count)
        options = {"epochs": 3, "batch_size": 5, "check": 8, "progress": shares.append}
        results.append(loft.attribute(model, sgd(model), data, queries, **options))
    torch.set_num_threads(threads)
    assert torch.equal(results[0].scores, results[1].scores)
    assert torch.equal(results[0].actual, results[1].actual)
    assert results[0].smoothness > 0.99 and results[0].lds.min() > 0.9
    assert torch.equal(torch.get_rng_state(), generator) and shares[-1] == 1
    results.clear()
    assert loft.live_bytes() == held


def test_a_rough_run_and_a_saturated_measurement_get_a_warning():
    model, data, queries = problem()
    wild = torch.optim.SGD(model.parameters(), 5, momentum=0.9)
    with pytest.warns(loft.AttributionWarning) as caught:
        rough = loft.attribute(model, wild, data, queries, epochs=5, batch_size=3, check=8)
    assert rough.smoothness < 0.9 and "Lower the rate" in str(caught[0].message)
    assert f"the LDS is {rough.lds.mean():.3f}" in str(caught[1].message)
    with pytest.warns(loft.AttributionWarning, match="has saturated"):
        flat = loft.attribute(
            model, sgd(model), data, queries, measure=lambda m, b: (m(b[0]) + 100).tanh()
        )
    assert flat.saturated.all()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"bytes": 100}, MemoryError, "a budget of 100 bytes is too small"),
        ({"queries": [(torch.zeros(4).double(), 7)]}, IndexError, "7"),
        ({"queries": []}, ValueError, "`queries` is empty"),
        ({"data": DataLoader([1])}, TypeError, "DataLoader, which cannot be indexed"),
        ({"data": torch.zeros(5, 4)}, TypeError, "so give a `loss`"),
        ({"loss": lambda m, b: m(b[0]).mean()}, loft.Error, "leave out the mean"),
        ({"data": (torch.zeros(5, 4), torch.zeros(5))}, TypeError, "or TensorDataset"),
        ({"data": [(torch.full([4], torch.nan).double(), 0)]}, loft.Error, "the data is finite"),
        ({"loss": nn.CrossEntropyLoss()}, TypeError, "get the model and a batch"),
        ({"schedule": 0.5}, TypeError, "must map a step to a factor"),
        ({"loss": lambda m, b: 1.0}, TypeError, "must return a tensor"),
        ({"measure": lambda m, b: m(b[0]).argmax(1).double()}, loft.Error, "has no gradient"),
        ({"measure": lambda m, b: m(b[0]) / 0}, loft.Error, "is not finite"),
        ({"schedule": lambda step: 1 / step}, ZeroDivisionError, "division"),
        ({"order": [[0, 12]]}, IndexError, "`order` has 12"),
        ({"order": [[0, -1]]}, ValueError, "from 0 up"),
        ({"groups": [0, 1]}, loft.Error, "one for each of 12"),
        ({"eps_root": 1e-6}, loft.Error, "eps_root"),
        ({"batch_size": 0}, ValueError, "at least 1"),
        ({"check": 1}, ValueError, "at least 2"),
    ],
)
def test_bad_input_is_named(options, error, cause):
    model, data, queries = problem()
    with pytest.raises(error, match=cause):
        loft.attribute(model, sgd(model), **{"data": data, "queries": queries} | options)


def test_another_buffer_is_refused_unless_it_stays_as_it_is():
    model, data, queries = problem(nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)))
    with pytest.raises(loft.Error, match="changes the buffer 2.parametrizations"):
        loft.attribute(model, sgd(model), data, queries)
    assert loft.attribute(model.eval(), sgd(model), data, queries).scores.abs().min() > 0


def test_the_manuals_block_finds_the_wrong_labels(capsys):
    page = (Path(__file__).parents[2] / "docs" / "attribution.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    output = capsys.readouterr().out
    assert "most: [0, 1, 2]" in output and float(output.split("LDS:")[1]) > 0.9

"""Compares loft.attribute's scores with a central difference of PyTorch's own training.

The run is that of `loft-attribute --preset fashion`, in float64. It needs Debian's
dataset-fashion-mnist.
"""

import copy
import gzip
import warnings
from pathlib import Path

import loft
import torch
from torch import nn
from torch.utils.data import TensorDataset

FASHION = Path("/usr/share/datasets/fashion-mnist")
EXAMPLES, QUERIES, STEPS, SPACING = 2000, 10, 200, 1e-6


def fashion(part: str, count: int) -> TensorDataset:
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = torch.tensor(list(images[16 : 16 + 784 * count]), dtype=torch.float64).view(count, 784)
    return TensorDataset((x / 255 - 0.286) / 0.353, torch.tensor(list(labels[8 : 8 + count])))


def losses(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return nn.functional.cross_entropy(0.25 * model(batch[0]), batch[1], reduction="none")


def schedule(step: int) -> float:
    return 1 - step / STEPS


def main() -> None:
    warnings.simplefilter("ignore", loft.AttributionWarning)  # Adam is rough, but as exact
    torch.manual_seed(0)
    data, queries = fashion("train", EXAMPLES), fashion("t10k", QUERIES)
    order = torch.cat([torch.randperm(EXAMPLES) for _ in range(10)]).view(STEPS, -1)
    direction = torch.randn(EXAMPLES, dtype=torch.float64)
    model = nn.Sequential(nn.Linear(784, 64), nn.GELU(), nn.Linear(64, 10)).double()

    def retrain(optimizer: torch.optim.Optimizer, weights: torch.Tensor) -> torch.Tensor:
        trained, optimizer = copy.deepcopy((model, optimizer))
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
        for rows in order:
            optimizer.zero_grad()
            (weights[rows] * losses(trained, data[rows])).mean().backward()
            optimizer.step()
            rates.step()
        return losses(trained, queries[:]).detach()

    # With Adam's usual eps, training curves too sharply for a difference to be good to 1e-6.
    for optimizer in (
        torch.optim.SGD(model.parameters(), 0.05, momentum=0.9),
        torch.optim.Adam(model.parameters(), 0.001, eps=1e-4),
    ):
        up, down = (retrain(optimizer, 1 + h * direction) for h in (SPACING, -SPACING))
        slopes = (up - down) / (2 * SPACING)
        for budget in (0, 32 << 20):
            result = loft.attribute(
                model,
                optimizer,
                data,
                queries,
                losses,
                order=order,
                schedule=schedule,
                bytes=budget,
            )
            error = (result.scores @ direction - slopes).abs().max() / slopes.abs().max()
            print(f"{type(optimizer).__name__}, bytes={budget}: {error:.1e} of the largest slope")


if __name__ == "__main__":
    main()

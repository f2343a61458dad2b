"""A ResNet encoder learns which training images to trust, from a few that are known to be right.

    python python/examples/encoder_weights.py

Half of the made-up images come from a faulty source, which tints them and gives them the wrong
label. The encoder and a vector of coefficients weigh each example's loss. Both are trained on the
validation loss after one step on the weighted loss. It needs torchvision.
"""

import argparse
import copy

import loft
import loft.higher as higher
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import resnet18

CLASSES = 4
FEATURES = 16


def draw(patterns: Tensor, count: int, faulty_share: float) -> tuple[Tensor, Tensor, Tensor]:
    """Images, their labels, and which of them are from the faulty source."""
    classes, faulty = torch.randint(CLASSES, (count,)), torch.rand(count) < faulty_share
    images = patterns[classes] + torch.randn(count, *patterns.shape[1:])
    images[faulty, 0] += 0.5
    return images, (classes + faulty) % CLASSES, faulty


class Weigher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = resnet18(num_classes=FEATURES)
        self.coefficients = nn.Parameter(torch.zeros(FEATURES))

    def forward(self, images: Tensor) -> Tensor:
        return torch.sigmoid(self.encoder(images) @ self.coefficients)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(1568, CLASSES)
    )


def weighted_loss(model: nn.Module, images: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (weights * F.cross_entropy(model(images), labels, reduction="none")).mean()


def meta_gradients(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    weigher: Weigher,
    batch: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
) -> list[Tensor]:
    """For the coefficients, and then for the encoder. Nothing else outlives the block."""
    with higher.innerloop_ctx(model, optimizer) as (fmodel, diffopt):
        diffopt.step(weighted_loss(fmodel, *batch, weigher(batch[0])))
        loss = F.cross_entropy(fmodel(validation[0]), validation[1])
        of_coefficients = torch.autograd.grad(loss, weigher.coefficients, retain_graph=True)
        return [*of_coefficients, *torch.autograd.grad(loss, list(weigher.encoder.parameters()))]


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, *weighted: Tensor) -> None:
    optimizer.zero_grad()
    weighted_loss(model, *weighted).backward()
    optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    patterns = 0.5 * torch.randn(CLASSES, 3, 16, 16)
    validation = draw(patterns, 32, 0.0)[:2]
    model = make_model()
    unweighted, weigher = copy.deepcopy(model), Weigher()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    unweighted_optimizer = torch.optim.SGD(unweighted.parameters(), lr=0.01)
    learned = [weigher.coefficients, *weigher.encoder.parameters()]
    meta_optimizer = torch.optim.Adam(
        [{"params": learned[:1], "lr": 0.03}, {"params": learned[1:]}]
    )

    for iteration in range(1, args.iterations + 1):
        images, labels, faulty = draw(patterns, 32, 0.5)
        grads = meta_gradients(model, optimizer, weigher, (images, labels), validation)
        for parameter, grad in zip(learned, grads):
            parameter.grad = grad
        meta_optimizer.step()
        with torch.no_grad():
            weights = weigher(images)
        train_step(model, optimizer, images, labels, weights)
        train_step(unweighted, unweighted_optimizer, images, labels, torch.ones(len(labels)))
        if iteration % 10 == 0 or iteration == args.iterations:
            print(
                f"iteration {iteration}: mean weight {weights[~faulty].mean():.2f} if sound and "
                f"{weights[faulty].mean():.2f} if faulty; loft holds {loft.live_bytes()} bytes"
            )

    images, labels, _ = draw(patterns, 1000, 0.0)
    for name, net in (("with the weights", model), ("without them", unweighted)):
        print(f"test accuracy {name}: {(net(images).argmax(1) == labels).float().mean():.1%}")


if __name__ == "__main__":
    main()

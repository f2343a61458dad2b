"""Few-shot classification of Omniglot's characters with second-order MAML.

    scripts/get-omniglot omniglot
    python python/examples/maml_omniglot.py --data omniglot

Reading the archives needs Pillow. Without --data the characters are made-up scribbles, which need
nothing but PyTorch. Only the import of `higher` tells this from a script for higher itself.
"""

import argparse
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import loft.higher as higher
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 28  # pixels a side
DRAWINGS = 20  # of each character


def read_characters(archive: Path) -> Tensor:
    """[characters, DRAWINGS, 1, SIZE, SIZE], with ink as 1."""
    from PIL import Image

    characters = defaultdict(list)
    with zipfile.ZipFile(archive) as files:
        for name in sorted(n for n in files.namelist() if n.endswith(".png")):
            image = Image.open(files.open(name)).convert("L")
            pixels = bytearray(image.resize((SIZE, SIZE), Image.Resampling.LANCZOS).tobytes())
            characters[Path(name).parent].append(torch.frombuffer(pixels, dtype=torch.uint8))
    drawings = torch.stack([torch.stack(each) for each in characters.values()])
    return 1 - drawings.view(-1, DRAWINGS, 1, SIZE, SIZE) / 255


def scribble_characters(count: int) -> Tensor:
    """The same, of curves through five points that each drawing misplaces a little."""
    points = 4 + 20 * torch.rand(count, 1, 2, 5) + 1.5 * torch.randn(count, DRAWINGS, 2, 5)
    path = F.interpolate(points.flatten(0, 1), size=100, mode="linear", align_corners=True)
    row, column = path.round().long().clamp(0, SIZE - 1).unbind(1)
    ink = torch.zeros(count * DRAWINGS, SIZE * SIZE).scatter_(1, row * SIZE + column, 1.0)
    return ink.view(count, DRAWINGS, 1, SIZE, SIZE)


def sample_task(characters: Tensor, ways: int, shots: int, queries: int) -> list[Tensor]:
    """The support set's images and labels, and then the query set's."""
    chosen = characters[torch.randperm(len(characters))[:ways]]
    chosen = torch.stack([each[torch.randperm(DRAWINGS)] for each in chosen])
    task = []
    for part in (chosen[:, :shots], chosen[:, shots : shots + queries]):
        task += [part.flatten(0, 1), torch.arange(ways).repeat_interleave(part.shape[1])]
    return task


def make_network(ways: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (1, 64, 64, 64):
        norm = nn.BatchNorm2d(64, track_running_stats=False)
        layers += [nn.Conv2d(channels, 64, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, ways))


def run_task(net: nn.Module, task: list[Tensor], steps: int, rate: float, train: bool) -> float:
    """Adapts to the support set, and gives the accuracy on the queries."""
    support, support_labels, query, query_labels = task
    sgd = torch.optim.SGD(net.parameters(), lr=rate)
    with higher.innerloop_ctx(net, sgd, copy_initial_weights=False, track_higher_grads=train) as (
        fnet,
        diffopt,
    ):
        for _ in range(steps):
            diffopt.step(F.cross_entropy(fnet(support), support_labels))
        logits = fnet(query)
        if train:
            F.cross_entropy(logits, query_labels).backward()
        return (logits.argmax(dim=1) == query_labels).float().mean().item()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder with Omniglot's two archives")
    parser.add_argument("--ways", type=positive, default=5)
    parser.add_argument("--shots", type=positive, default=1)
    parser.add_argument("--queries", type=positive, default=5, help="for each class")
    parser.add_argument("--tasks", type=positive, default=8, help="in a meta-batch")
    parser.add_argument("--steps", type=positive, default=1, help="of the inner loop")
    parser.add_argument("--inner-lr", type=float, default=0.4)
    parser.add_argument("--iterations", type=positive, default=100)
    parser.add_argument("--test-tasks", type=positive, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.shots + args.queries > DRAWINGS:
        parser.error(f"--shots and --queries must share a character's {DRAWINGS} drawings")
    if args.ways > 100:
        parser.error("--ways can be at most 100")
    return args


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(args.seed)
    if args.data:
        known = read_characters(args.data / "images_background.zip")
        known = torch.cat([known.rot90(turns, (-2, -1)) for turns in range(4)])
        unseen = read_characters(args.data / "images_evaluation.zip")
    else:
        print("No --data was given, so the characters are made up.")
        known, unseen = scribble_characters(500), scribble_characters(100)

    net = make_network(args.ways)
    meta_optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)

    def mean_accuracy(characters: Tensor, count: int, train: bool) -> float:
        tasks = (sample_task(characters, args.ways, args.shots, args.queries) for _ in range(count))
        return sum(run_task(net, task, args.steps, args.inner_lr, train) for task in tasks) / count

    start = time.perf_counter()
    for iteration in range(1, args.iterations + 1):
        meta_optimizer.zero_grad()
        accuracy = mean_accuracy(known, args.tasks, train=True)
        meta_optimizer.step()
        if iteration % 10 == 0 or iteration == args.iterations:
            seconds = time.perf_counter() - start
            print(f"iteration {iteration}: accuracy {accuracy:.1%}, {seconds:.1f} s")
    print(f"unseen characters: accuracy {mean_accuracy(unseen, args.test_tasks, train=False):.1%}")


if __name__ == "__main__":
    main()

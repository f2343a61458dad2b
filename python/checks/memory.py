"""Checks that blocks leave nothing behind, by loft's counts and by the process's resident size.

    python python/checks/memory.py

It runs the models of the two examples, without the garbage collector.
"""

import argparse
import gc
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import loft
import loft.higher as higher
import torch
import torch.nn.functional as F

EXAMPLES = Path(__file__).parents[1] / "examples"


def resident_mib(field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def require(holds: bool, finding: str) -> None:
    print(finding, flush=True)
    if not holds:
        sys.exit("That is too much.")


def check_encoder_weights(iterations: int) -> None:
    example = runpy.run_path(str(EXAMPLES / "encoder_weights.py"))
    patterns, weigher = torch.randn(example["CLASSES"], 3, 16, 16), example["Weigher"]()
    model = example["make_model"]()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    before, sizes, left = loft.live_bytes(), [], 0
    for _ in range(iterations):
        batch, validation = (example["draw"](patterns, 4, 0.5)[:2] for _ in range(2))
        grads = example["meta_gradients"](model, optimizer, weigher, batch, validation)
        left = max(left, loft.live_bytes() - before + loft.graph_nodes())
        del grads
        sizes.append(resident_mib())
    require(left == 0, f"The most bytes and graph nodes that a block has left in loft: {left}")
    tenth = iterations // 10
    early, late = max(sizes[:tenth]), max(sizes[-tenth:])
    require(
        late < early + 5,
        f"Resident: up to {early:.1f} MiB in the first tenth, and {late:.1f} MiB in the last",
    )


def summed_peaks(tasks: int) -> tuple[float, float]:
    """In MiB: loft's own, and the growth of the process, which has the waiting gradients too."""
    net = runpy.run_path(str(EXAMPLES / "maml_omniglot.py"))["make_network"](5)
    sgd = torch.optim.SGD(net.parameters(), lr=0.1)
    loft.reset_peak()
    Path("/proc/self/clear_refs").write_text("5")
    total: Any = 0
    for _ in range(tasks):
        images, labels = torch.randn(100, 1, 28, 28), torch.randint(5, (100,))
        with higher.innerloop_ctx(net, sgd, copy_initial_weights=False) as (fnet, diffopt):
            for _ in range(5):
                diffopt.step(F.cross_entropy(fnet(images[:25]), labels[:25]))
            total += F.cross_entropy(fnet(images[25:]), labels[25:])
    total.backward()
    return loft.peak_bytes() / 2**20, resident_mib("VmHWM")


def check_summed_tasks() -> None:
    idle = resident_mib()
    (one, one_resident), (many, many_resident) = summed_peaks(1), summed_peaks(32)
    require(many < 1.5 * one, f"loft's peak: {one:.1f} MiB for 1 task, and {many:.1f} MiB for 32")
    one, many = one_resident - idle, many_resident - idle
    require(many < 1.5 * one, f"The process's growth: {one:.1f} MiB, and {many:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=2000)
    args = parser.parse_args()
    gc.disable()
    check_summed_tasks()
    check_encoder_weights(args.iterations)


if __name__ == "__main__":
    main()

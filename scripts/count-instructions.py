#!/usr/bin/env python3
"""Count the instructions of the CUDA kernels in sm_90 machine code, and fail if one misses its
target or spills registers. It needs nvcc and nvdisasm on the PATH, and no GPU."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACK = 4  # the elements that a thread has at a time


@dataclass
class Kernel:
    name: str
    code: list[str]
    labels: dict[str, int]

    def loops(self) -> list[list[str]]:
        """The instructions from each label to a later branch back to it."""
        jumps = (re.search(r"\bBRA\b.*`\((\S+)\)", line) for line in self.code)
        starts = [(self.labels[jump[1]], end) for end, jump in enumerate(jumps) if jump]
        return [self.code[start : end + 1] for start, end in starts if start < end]


def count(code: list[str], opcode: str) -> int:
    return sum(bool(re.search(rf"\b{opcode}\b", line)) for line in code)


def path_of_a_pack(kernel: Kernel) -> float:
    """All that a thread with a whole pack runs, from its start to its end, for each element."""
    path = kernel.code[: [line.strip() for line in kernel.code].index("EXIT") + 1]
    return len(path) / PACK if count(path, r"STG\.E\.128") else float("inf")


def loop_over_packs(kernel: Kernel) -> float:
    """The longest loop that loads packs, for each element. Every branch counts as taken, and a
    window as one pixel."""
    return max(len(loop) for loop in kernel.loops() if count(loop, r"LDG\.E\.128")) / PACK


def multiply_adds(kernel: Kernel) -> float:
    """Their percentage in the loop over the summed axis, with its loads, stores and barrier."""
    loop = max((loop for loop in kernel.loops() if count(loop, "FFMA")), key=len)
    return 100 * count(loop, "FFMA") / len(loop)


@dataclass
class Target:
    file: str
    pattern: str
    kernels: int
    measure: Callable[[Kernel], float]
    unit: str
    least: float = 0
    most: float = float("inf")


EACH = "instructions an element"
TARGETS = [
    Target("map_packs", r"dense_kernel", 8, path_of_a_pack, EACH, most=15),
    Target("reduce", r"kernel<by_packs", 4, loop_over_packs, EACH, most=15),
    Target("norm", r"kernel<\w+<float, 4>", 4, loop_over_packs, EACH, most=40),
    Target("conv_tiles", r"tiling<float, 4", 6, multiply_adds, "% multiply-adds", least=70),
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout


def kernels_of(file: str) -> list[Kernel]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        output_of(
            *("nvcc", "-std=c++17", "-arch=sm_90", "-cubin", "-Iinclude", "-Isrc"),
            *("-Xptxas=--warn-on-spills,--warning-as-error", f"src/cuda/{file}.cu"),
            *("-o", cubin.name),
        )
        listing = output_of("nvdisasm", "--print-code", cubin.name)
    kernels: list[Kernel] = []
    for line in listing.splitlines():
        if title := re.match(r"//-+ \.text\.(\S+)", line):
            name = output_of("c++filt", title[1]).replace("(anonymous namespace)::", "")
            kernels.append(Kernel(re.sub(r"^void |>\(.*\n", "", name) + ">", [], {}))
        elif label := re.match(r"(\.L\w+):", line):
            kernels[-1].labels[label[1]] = len(kernels[-1].code)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            kernels[-1].code.append(instruction[1])
    return kernels


def meets(target: Target) -> bool:
    kernels = [k for k in kernels_of(target.file) if re.search(target.pattern, k.name)]
    results = [len(kernels) == target.kernels]
    if not results[0]:
        print(f"MISSED {target.file}.cu has {len(kernels)} such kernels, not {target.kernels}")
    for kernel in kernels:
        figure = target.measure(kernel)
        results.append(target.least <= figure <= target.most)
        print(f"{'ok    ' if results[-1] else 'MISSED'} {figure:5.1f} {target.unit}: {kernel.name}")
    return all(results)


if __name__ == "__main__":
    missed = [target for target in TARGETS if not meets(target)]
    sys.exit(1 if missed else 0)

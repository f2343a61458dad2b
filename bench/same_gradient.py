#!/usr/bin/env python3
"""Compare the gradients of `loft-bench --dump` with PyTorch's in float64, for the same inputs."""

import argparse
import dataclasses
import sys
from pathlib import Path

import torch
from problems import WORKLOADS, dumped_problem, gradient_error, read_dump
from torch_peers import build_torch_func

# Of the difference's norm over the gradient's. One flipped ReLU moves float32 by far more than its
# rounding, and a wrong kernel by about 1.
TOLERANCES = {"float64": 1e-9, "float32": 2e-2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("dumps", nargs="+", help="which all have the first one's inputs")
    parser.add_argument("--steps", type=int, help="as given to loft-bench")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    w = WORKLOADS[args.workload]
    w = dataclasses.replace(w, steps=args.steps or w.steps)
    with torch.device(args.device):
        problem = dumped_problem(w, "float64", args.dumps[0])
        peer = build_torch_func(problem, torch.get_num_threads(), batched=False)
    expected = peer.arrays(peer.run())
    tolerance = TOLERANCES[read_dump(args.dumps[0], "grad/")[0].dtype.name]
    errors = {Path(dump).name: gradient_error(expected, dump) for dump in args.dumps}
    for name, error in errors.items():
        print(f"{name} differs from PyTorch by {error:.2g}, and may by {tolerance:g}")
    sys.exit(not all(error <= tolerance for error in errors.values()))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Time peer_bench.py's higher code under higher and under loft.higher, or compare the gradients.

Each library and thread count has a process of its own in each round. A library's time is the median
of its rounds, at its best thread count.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import higher
import loft.higher
import numpy as np
from peer_bench import ON_LOFT
from problems import WORKLOADS, random_problem
from torch_peers import build_higher

LIBRARIES = {"higher": higher, ON_LOFT: loft.higher}
USUAL = ("omniglot-paper", "reweight", "omniglot-higher", "mini-imagenet")


def distance(workload: str) -> float:
    """Between the two float64 gradients of one task, in the 2-norm, over higher's norm."""
    problem = random_problem(dataclasses.replace(WORKLOADS[workload], tasks=1), "float64")
    peers = [build_higher(problem, 1, library, False) for library in LIBRARIES.values()]
    want, got = (np.concatenate([a.ravel() for a in peer.arrays(peer.run())]) for peer in peers)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def milliseconds(workload: str, library: str, threads: int, args: argparse.Namespace) -> float:
    command = [sys.executable, str(Path(__file__).with_name("peer_bench.py")), workload, library]
    command += ["--threads", str(threads), "--seconds", str(args.seconds)]
    if args.tasks and WORKLOADS[workload].tasks > 1:
        command += ["--tasks", str(min(args.tasks, WORKLOADS[workload].tasks))]
    return float(json.loads(subprocess.check_output(command))["ms"])


def report(workload: str, args: argparse.Namespace) -> None:
    counts = sorted({1, len(os.sched_getaffinity(0))})
    settings = [(library, threads) for library in LIBRARIES for threads in counts]
    rounds = [[milliseconds(workload, *s, args) for s in settings] for _ in range(args.rounds)]
    times = dict(zip(settings, map(statistics.median, zip(*rounds))))
    theirs, ours = (min(times[library, threads] for threads in counts) for library in LIBRARIES)
    print(f"{workload}: loft.higher is {theirs / ours:.1f} times as fast")
    for (library, threads), ms in times.items():
        print(f"  {library} --threads {threads}: {ms:.0f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=USUAL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="for each timing, at least")
    parser.add_argument("--tasks", type=int, help="run at most this many of a workload's tasks")
    parser.add_argument("--gradients", action="store_true", help="compare those, and time nothing")
    args = parser.parse_args()
    for workload in args.workloads:
        if not args.gradients:
            report(workload, args)
        elif (found := distance(workload)) < 1e-9:
            print(f"{workload}: the gradients are {found:.0e} apart")
        else:
            sys.exit(f"{workload}: the gradients differ by {found:.0e}")


if __name__ == "__main__":
    main()

"""Time loft and its peers in turn, and print the tables of docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOFT_BENCH = str(HERE.parent / "build/bin/loft-bench")
CORES = len(os.sched_getaffinity(0))
SHARED = f" --processes {CORES}"

# The one peer that is timed beside higher: the fastest known for the workload. --peer adds others.
PEER = {
    "sine": "jax-vmap" + SHARED,
    "omniglot-paper": "torch-func" + SHARED,
    "omniglot-higher": "higher" + SHARED,
    "mini-imagenet": "higher-nhwc" + SHARED,
    "reweight": "jax-scan",
    "long-unroll": "jax-scan",
}
# Times to run that peer: more where that is cheap, since a shared machine changes speed.
ROUNDS = {"sine": 7, "long-unroll": 5, "omniglot-paper": 3, "reweight": 3, "mini-imagenet": 2}
SAME_GRADIENT = 1e-8  # in float64, where ReLUs and pools make the same choices

Figures = dict[str, float]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_gradient(workload: str) -> None:
    """PyTorch runs in a child, or every later child would inherit its peak memory."""
    script = str(HERE / "same_gradient.py")
    error = float(output_of(sys.executable, script, LOFT_BENCH, workload, "f64"))
    print(f"{workload}: the gradient differs from PyTorch's by {error:.0e}", flush=True)
    if not error <= SAME_GRADIENT:
        sys.exit(f"that is over {SAME_GRADIENT}, so nothing is timed")


def time_once(workload: str, who: str, seconds: float) -> Figures:
    name, *flags = who.split()
    peer = [sys.executable, str(HERE / "peer_bench.py"), workload, name]
    command = [LOFT_BENCH, workload] if name == "loft" else peer
    row = json.loads(output_of(*command, *flags, "--seconds", str(seconds)))
    print(f"  {workload}, {who}: {row['ms']} ms", file=sys.stderr)
    return {
        "ms": row["ms"],
        "gflops": row.get("gflops", 0),
        "mib": row["peak_mib"] - row["idle_mib"],
    }


def time_in_turn(workload: str, peers: list[str], seconds: float) -> dict[str, Figures]:
    """Medians. loft runs before and after each peer, so both see the machine's changes of speed."""
    runs: dict[str, list[Figures]] = {}
    own = ["loft", "loft --threads 1"]
    for who in own + [who for peer in peers for who in (peer, *own)]:
        runs.setdefault(who, []).append(time_once(workload, who, seconds))
    return {
        who: {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for who, rows in runs.items()
    }


def print_table(head: str, rows: list[str]) -> None:
    print(f"\n| {head} |\n" + "|---" * (head.count("|") + 1) + "|")
    print("\n".join(f"| {row} |" for row in rows))


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def report(results: dict[str, dict[str, Figures]], peak: float) -> None:
    speed, memory = [], []
    for workload, result in results.items():
        loft, alone, higher = result["loft"], result["loft --threads 1"], result["higher"]
        ms, fastest = min(
            (row["ms"], who) for who, row in result.items() if not who.startswith("loft")
        )
        speed.append(
            f"`{workload}` | {short(loft['ms'])} | `{fastest}` | {short(ms)} | {ms / loft['ms']:.1f}"
            f" | {higher['ms'] / loft['ms']:.1f} | {loft['gflops'] / (peak * CORES):.0%}"
        )
        memory.append(
            f"`{workload}` | {alone['ms'] / loft['ms']:.2f} | {short(alone['mib'])}"
            f" | {short(loft['mib'])} | {short(higher['mib'])}"
        )
    print(f"\n{CORES} cores, each with a measured peak of {peak:.0f} GFLOP/s")
    print_table(
        "Workload | loft, ms | Fastest peer timed | Its ms | Times that peer | Times higher | Of peak",
        speed,
    )
    print_table(
        f"Workload | {CORES} threads over 1 | MiB, 1 thread | MiB, {CORES} threads | higher's MiB",
        memory,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(PEER)}")
    parser.add_argument(
        "--peer", action="append", default=[], help='a further one, as "torch-compile"'
    )
    parser.add_argument("--rounds", type=int, default=1, help="times to repeat the whole")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each timing")
    args = parser.parse_args()
    workloads = args.workloads or list(PEER)
    if not set(workloads) <= set(PEER) or args.rounds < 1:
        parser.error(f"the workloads are {', '.join(PEER)}, and there is at least one round")
    for workload in workloads:
        check_gradient(workload)
    results, peak = {}, 0.0
    for workload in workloads:
        peak = max(peak, json.loads(output_of(LOFT_BENCH, "--peak"))["peak_gflops"])
        peers = [PEER[workload]] * ROUNDS.get(workload, 1) + ["higher", *args.peer]
        results[workload] = time_in_turn(workload, peers * args.rounds, args.seconds)
    report(results, peak)


if __name__ == "__main__":
    main()

"""Time loft beside its peers, and print the tables of docs/performance.md.

bench/compare [WORKLOAD...]             find each workload's fastest peer, and time both
bench/compare gradients [WORKLOAD...]   compare the peers' gradients with loft's in float64
bench/compare ops [OP...]               time each op, forward and backward, beside PyTorch's
"""

import argparse
import itertools
import json
import math
import os
import queue
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from peer_bench import LANGUAGE_PEERS, PEERS
from problems import WORKLOADS, gradient_error, read_dump

HERE = Path(__file__).resolve().parent
CORES = sorted(os.sched_getaffinity(0))
LOFT, LOFT_ALONE = "loft", "loft --threads 1"

TRIAL_TASKS = {"omniglot-higher": 2, "mini-imagenet": 2, "siren": 4}
MARGIN = 1.2  # a setting is dropped if it must take this many times the best time
LONG_RUN_MS = 3000  # a longer run is timed once, and not three times
# In float32 a rounding can change the choice of a ReLU or a pool, and so the later steps.
SAME_GRADIENT = {"float32": 0.1, "float64": 1e-8}

Figures = dict[str, float]
NO_FIGURES = dict.fromkeys(("ms", "idle_mib", "peak_mib"), math.nan)


def peers_of(workload: str) -> list[str]:
    """Leaves out those that would run the same code as another."""
    w = WORKLOADS[workload]
    if w.kind == "language":
        return list(LANGUAGE_PEERS)
    repeats = {
        "higher-nhwc": len(w.shape) < 3,
        "jax-vmap": w.tasks == 1,
        "jax-loop": w.kind in ("reweight", "unroll"),
    }
    return [peer for peer in PEERS if not repeats.get(peer)]


def settings_of(workload: str) -> list[tuple[str, int]]:
    """A peer's flags, and the cores that they use."""
    n = len(CORES)
    shared = [(f"--processes {n}", n)] * (WORKLOADS[workload].tasks > 1) + [(f"--threads {n}", n)]
    return shared * (n > 1) + [("--threads 1", 1)]


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def print_table(head: str, rows: list[str]) -> None:
    print(f"\n| {head} |\n" + "|---" * (head.count("|") + 1) + "|")
    print("\n".join(f"| {row} |" for row in rows), flush=True)


def run_loft(args: argparse.Namespace, *words: str) -> str:
    command = [str(args.programs / "loft-bench"), *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Contest:
    """One workload. Everyone runs it with the weights and data of loft's float64 `dump`."""

    args: argparse.Namespace
    workload: str
    dump: str
    faults: list[str]  # which fail the run at its end

    def say(self, text: str) -> None:
        print(f"{self.workload}: {text}", file=sys.stderr, flush=True)

    def check(self, who: str, error: float, dtype: str) -> None:
        if not error <= SAME_GRADIENT[dtype]:
            self.faults.append(
                f"{self.workload}: the gradient of {who} is {error:.0e} from float64"
            )

    def run_peer(self, who: str, flags: str, cores: list[int] = CORES) -> Figures | None:
        """None if it fails or passes a time limit."""
        script = [sys.executable, str(HERE / "peer_bench.py"), self.workload]
        command = ["taskset", "-c", ",".join(map(str, cores)), *script, *f"{who} {flags}".split()]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            child = subprocess.Popen(
                [*command, "--given", self.dump], stdout=output, stderr=errors, process_group=0
            )
            try:
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            finally:  # a compiler that it started must not run beside the next timing
                os.killpg(child.pid, signal.SIGKILL)
            output.seek(0)
            errors.seek(0)
            if child.wait() == 0:
                return json.load(output)
            cause = (errors.readlines() or ["no message"])[-1].strip()
        self.say(f"{who} " + ("is out of time" if child.returncode == -signal.SIGALRM else cause))
        return None

    def try_peers(self, peers: list[str]) -> dict[str, float]:
        """The milliseconds of each on one core, scaled to all tasks. Each core tries another."""
        tasks = TRIAL_TASKS.get(self.workload)
        scale = WORKLOADS[self.workload].tasks / tasks if tasks else 1
        found: dict[str, float] = {}
        free: queue.Queue[int] = queue.Queue()
        for core in CORES:
            free.put(core)

        def trial(peer: str) -> None:
            hopeless = 1 + 2e-3 * len(CORES) * min([*found.values(), math.inf]) / scale
            flags = f"--runs 1 --seconds 0.3 --first-within {self.args.limit}"
            flags += f" --each-within {min(hopeless, self.args.limit)}"
            core = free.get()
            row = self.run_peer(peer, flags + (f" --tasks {tasks}" if tasks else ""), [core])
            free.put(core)
            if row:
                found[peer] = row["ms"] * scale
                self.say(f"{peer} on trial, {short(found[peer])} ms on one core")

        with ThreadPoolExecutor(len(CORES)) as pool:  # the longest to compile starts first
            list(pool.map(trial, sorted(peers, key=lambda peer: peer != "torch-compile")))
        return found

    def time_peer(self, who: str, expected_ms: float) -> Figures | None:
        runs = 1 if expected_ms > LONG_RUN_MS else 3
        each = 1 + 3e-3 * expected_ms
        limits = f"--first-within {2 * self.args.limit + each} --each-within {each}"
        row = self.run_peer(who, f"--runs {runs} --seconds {self.args.seconds} {limits}")
        if row:
            self.check(who, row["error"], "float32")
            self.say(f"{who}, {short(row['ms'])} ms, with a gradient {row['error']:.0e} away")
        return row

    def time_loft(self, who: str) -> Figures:
        flags = [*who.split()[1:], "--seconds", str(self.args.seconds)]
        row = json.loads(run_loft(self.args, self.workload, *flags))
        self.say(f"{who}, {short(row['ms'])} ms")
        return row

    def check_loft(self) -> None:
        run_loft(self.args, self.workload, "--dump", self.dump + "32")
        error = gradient_error(read_dump(self.dump + "32", "grad/"), self.dump)
        self.check(LOFT, error, "float32")
        self.say(f"loft's gradient in float32 is {error:.0e} away from float64")

    def hold(self, peers: list[str]) -> dict[str, Figures]:
        """Medians. loft runs between the peers, so that both see the machine's changes of speed."""
        self.check_loft()
        trials = self.try_peers(peers)
        runs = {who: [self.time_loft(who)] for who in (LOFT_ALONE, LOFT)}

        def ms(who: str) -> float:
            return statistics.median(row["ms"] for row in runs[who])

        def fastest(prefix: str) -> str | None:
            rivals = [who for who in runs if who.startswith(prefix) and not who.startswith(LOFT)]
            return min(rivals, key=ms, default=None)

        def time_once(who: str) -> None:
            if row := self.time_peer(who, trials[who.split()[0]]):
                runs.setdefault(who, []).append(row)

        for peer in sorted(trials, key=trials.__getitem__):
            for flags, cores in settings_of(self.workload):
                # higher has a column of its own, so it competes only with itself.
                best = fastest("higher " if peer == "higher" else "")
                if not best or trials[peer] / cores < MARGIN * ms(best):
                    time_once(f"{peer} {flags}")
        runs[LOFT].append(self.time_loft(LOFT))
        winner, began = fastest(""), time.monotonic()
        if not winner:
            sys.exit(f"{self.workload}: no peer finished")
        while time.monotonic() - began + 5e-3 * ms(winner) < self.args.repeat:
            time_once(winner)
            runs[LOFT].append(self.time_loft(LOFT))
            winner = fastest("") or winner
        return {who: medians(rows) for who, rows in runs.items()}

    def hold_language(self, peers: list[str]) -> None:
        """Memory matters as much as time here, so each peer has a row, frugal or fast."""
        self.check_loft()
        lofts = (LOFT, f"{LOFT} --recompute")
        counts = sorted({1, len(CORES)})
        runs: dict[tuple[str, int], list[Figures]] = {}
        began = time.monotonic()
        # Everyone runs in each round, so that all see the machine's changes of speed.
        while not runs or time.monotonic() - began < self.args.repeat:
            for count, who in itertools.product(counts, (*lofts, *peers)):
                setting = f"{who} --threads {count}"
                if who in lofts:
                    runs.setdefault((who, count), []).append(self.time_loft(setting))
                elif row := self.time_peer(setting, self.args.limit * 1e3):
                    runs.setdefault((who, count), []).append(row)
        rows = []
        for who in (*lofts, *peers):
            found = [medians(runs.get((who, count), [NO_FIGURES])) for count in counts]
            cells = [*(short(row["ms"]) for row in found), short(found[0]["mib"])]
            rows.append(" | ".join([f"`{who}`", *cells]))
        times = " | ".join(f"ms, {count} thread{'s' * (count > 1)}" for count in counts)
        print_table(f"`language` | {times} | MiB, 1 thread", rows)

    def check_in_float64(self, peers: list[str]) -> None:
        if self.workload == "language":
            run_loft(
                self.args, "language", "--recompute", "--dtype", "f64", "--dump", self.dump + "r"
            )
            error = gradient_error(read_dump(self.dump + "r", "grad/"), self.dump)
            self.check(f"{LOFT} --recompute", error, "float64")
            self.say(f"the recomputed gradient is {error:.0e} from the stored one")
        for peer in peers:
            flags = f"--dtype float64 --runs 0 --seconds 0 --first-within {self.args.limit}"
            if row := self.run_peer(peer, flags):
                self.check(peer, row["error"], "float64")
                self.say(f"the gradient of {peer} is {row['error']:.0e} from loft's")


def medians(rows: list[Figures]) -> Figures:
    return {
        "ms": statistics.median(row["ms"] for row in rows),
        "gflops": statistics.median(row.get("gflops", 0) for row in rows),
        "mib": statistics.median(row["peak_mib"] - row["idle_mib"] for row in rows),
    }


def report(results: dict[str, dict[str, Figures]], peak: float) -> None:
    speed, memory, n = [], [], len(CORES)
    for workload, result in results.items():
        loft, alone = result[LOFT], result[LOFT_ALONE]
        peers = sorted((row["ms"], who) for who, row in result.items() if not who.startswith(LOFT))
        ms, fastest = peers[0]
        highers = (result[who] for _, who in peers if who.startswith("higher "))
        higher = next(highers, {"ms": math.nan, "mib": math.nan})
        speed.append(
            f"`{workload}` | {short(loft['ms'])} | `{fastest}` | {short(ms)} | {ms / loft['ms']:.2f}"
            f" | {higher['ms'] / loft['ms']:.1f} | {loft['gflops'] / (peak * n):.0%}"
        )
        memory.append(
            f"`{workload}` | {alone['ms'] / loft['ms']:.2f} | {short(alone['mib'])}"
            f" | {short(loft['mib'])} | {short(higher['mib'])}"
        )
    print(f"\n{n} cores, each with a measured peak of {peak:.0f} GFLOP/s")
    print_table(
        "Workload | loft, ms | Fastest peer | Its ms | Times that peer | Times higher | Of peak",
        speed,
    )
    print_table(
        f"Workload | {n} threads over 1 | MiB, 1 thread | MiB, {n} threads | higher's MiB", memory
    )


def compare_ops(args: argparse.Namespace, names: list[str]) -> None:
    from peer_ops import time_beside_loft

    rows = []
    for name, ours, theirs in time_beside_loft(args.programs / "loft-bench-ops", names):
        cells = [f"{short(a)} | {short(b)} | {a / b:.2f}" for a, b in zip(ours, theirs)]
        rows.append(" | ".join([f"`{name}`", *cells, " | | "][:3]))
    head = "Op | Forward, us | PyTorch's | Ratio | Backward, us | PyTorch's | Ratio"
    print_table(head, rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/compare", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"default: all. The workloads are {', '.join(WORKLOADS)}")
    add("--peer", action="append", choices=sorted({*PEERS, *LANGUAGE_PEERS}), help="try only these")
    add("--limit", type=float, default=40, help="seconds for a peer's first result; default 40")
    add("--seconds", type=float, default=1, help="for each timing; default 1")
    add("--repeat", type=float, default=10, help="seconds to time the winner again; default 10")
    add("--programs", type=Path, default=HERE.parent / "build/bin", help="loft-bench's folder")
    args = parser.parse_intermixed_args()
    mode = args.names.pop(0) if args.names[:1] in (["ops"], ["gradients"]) else "times"
    if mode == "ops":
        compare_ops(args, args.names)
        return
    if not set(args.names) <= set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    results, peak = {}, 0.0
    faults: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder  # a trial compiles for the later runs
        for workload in args.names or WORKLOADS:
            contest = Contest(args, workload, f"{folder}/dump", faults)
            run_loft(args, workload, "--dtype", "f64", "--dump", contest.dump)
            peers = [peer for peer in peers_of(workload) if not args.peer or peer in args.peer]
            if mode == "gradients":
                contest.check_in_float64(peers)
                continue
            if workload == "language":
                contest.hold_language(peers)
                continue
            peak = max(peak, json.loads(run_loft(args, "--peak"))["peak_gflops"])
            results[workload] = contest.hold(peers)
    if results:
        report(results, peak)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()

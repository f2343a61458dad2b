"""Measures loft-attribute's scores, time and memory, beside cheaper scores and beside JAX.

Usage: check_attribution.py LOFT_ATTRIBUTE FOLDER [CASE]..., where FOLDER is new and gets the data
and the runs. It needs JAX, safetensors and scikit-learn, and Debian's dataset-fashion-mnist.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from scipy.special import softmax
from scipy.stats import norm, spearmanr
from sklearn.datasets import load_digits

FASHION = Path("/usr/share/datasets/fashion-mnist")
PROGRAM, FOLDER = sys.argv[1], Path(sys.argv[2])
PRESET = ["--preset", "fashion"]
EXAMPLES, QUERIES, LOGIT_SCALE = 2000, 10, 0.25


@dataclass
class Run:
    folder: Path
    result: dict[str, Any]
    scoring_seconds: float
    cpu_seconds: float
    peak_mib: float


def run_loft(name: str, *flags: Any) -> Run:
    out = FOLDER / name
    command = [PROGRAM, *map(str, flags), "--threads", "1", "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        log = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(log)
    return Run(
        out,
        json.loads((out / "result.json").read_text()),
        sum(map(float, re.findall(r"scored queries .* in (\S+) s", log))),
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 1024,
    )


def show(name: str, run: Run, *keys: str) -> None:
    keys = keys or ("train_accuracy", "smoothness", "lds", "worst_lds", "slope")
    figures = ", ".join(f"{key} {run.result[key]}" for key in keys)
    print(f"{name}: {figures}, {run.cpu_seconds:.1f} CPU s", *run.result["warnings"], flush=True)


def fashion(part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as images:
        x = np.frombuffer(images.read(16 + 784 * count), np.uint8, offset=16)
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as labels:
        y = np.frombuffer(labels.read(8 + count), np.uint8, offset=8)
    return x.reshape(count, 28, 28), y.astype(int)


def standardised(part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = fashion(part, count)
    return (x.reshape(count, -1) / 255 - 0.286) / 0.353, y


class Gradients:
    """Each example's gradient at the trained weights, of its loss or of its label's log-odds.

    A layer's is the outer product of its input and its output's gradient, so it holds just those.
    """

    def __init__(self, model: Any, x: np.ndarray, y: np.ndarray, of_odds: bool) -> None:
        z = x @ model["1.weight"].T + model["1.bias"]
        hidden, is_label = z * norm.cdf(z), np.eye(10)[y]
        logits = LOGIT_SCALE * (hidden @ model["3.weight"].T + model["3.bias"])
        chances = softmax(logits, axis=1)
        others = softmax(np.where(is_label, -np.inf, logits), axis=1)
        at_output = LOGIT_SCALE * (is_label - others if of_odds else chances - is_label)
        at_hidden = at_output @ model["3.weight"] * (norm.cdf(z) + z * norm.pdf(z))
        self.layers = [(x, at_hidden), (hidden, at_output)]
        self.doubt = 1 - (chances * is_label).sum(1)

    def dots(self, other: "Gradients") -> Any:
        pairs = zip(self.layers, other.layers)
        return sum((x @ u.T + 1) * (g @ h.T) for (x, g), (u, h) in pairs)


def cheap_scores(folder: Path) -> dict[str, tuple[np.ndarray, float]]:
    """Each kind's scores [queries, examples] for the run's model, and its CPU seconds."""
    model = load_file(folder / "model.safetensors")
    sets = standardised("train", EXAMPLES), standardised("t10k", QUERIES)
    start = time.process_time()
    data, queries = (Gradients(model, x, y, of_odds=False) for x, y in sets)
    similarity = -queries.dots(data)
    middle = time.process_time()
    data, queries = (Gradients(model, x, y, of_odds=True) for x, y in sets)
    gram = data.dots(data)
    damped = gram + gram.diagonal().mean() * np.eye(EXAMPLES)
    trak = -np.linalg.solve(damped, data.dots(queries)).T * data.doubt
    return {
        "gradient similarity": (similarity, middle - start),
        "TRAK's formula": (trak, time.process_time() - middle),
    }


def lds_of(scores: np.ndarray, folder: Path) -> float:
    check = np.load(folder / "check.npz")
    predicted = -scores[:, check["dropped"]].sum(2)
    return float(np.mean([spearmanr(p, a)[0] for p, a in zip(predicted, check["actual"].T)]))


def check_protocol() -> None:
    for drop in (0.01, 0.05):
        for seed in (1, 2, 3):
            name = f"drop {drop}, seed {seed}"
            run = run_loft(name, *PRESET, "--check", 50, "--drop", drop, "--seed", seed)
            show(name, run)
            exact = np.load(run.folder / "scores.npy"), run.scoring_seconds
            for kind, (scores, seconds) in {"exact": exact, **cheap_scores(run.folder)}.items():
                print(f"  {kind}: LDS {lds_of(scores, run.folder):.3f}, {seconds:.2f} s")


def check_rough() -> None:
    unscaled = ["--logit-scale", 1]
    for name, flags in {
        "unscaled": unscaled,
        "unscaled, a window": [*unscaled, "--window", 100],
        "unscaled, a rate of 0.2": [*unscaled, "--lr", 0.2],
    }.items():
        show(name, run_loft(name, *PRESET, "--check", 50, *flags))


def own_sets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The last rows of each are its queries."""
    count = EXAMPLES + QUERIES
    digits = load_digits()
    points = np.random.default_rng(0).normal(size=(count, 8))
    radii = np.linalg.norm(points[:, :3], axis=1)
    return {
        "other images": fashion("t10k", count),
        "digits": (digits.data, digits.target),
        "shells": (points, np.digitize(radii, np.quantile(radii, [1 / 3, 2 / 3]))),
    }


def check_defaults() -> None:
    for name, (x, y) in own_sets().items():
        data, queries = FOLDER / f"{name}.npz", FOLDER / f"{name} queries.npz"
        np.savez(data, x=x[:-QUERIES], y=y[:-QUERIES])
        np.savez(queries, x=x[-QUERIES:], y=y[-QUERIES:])
        run = run_loft(name, "--data", data, "--query", queries, "--check", 50)
        show(name, run, "steps", "lr", "train_accuracy", "smoothness", "lds")


def jax_seconds() -> float:
    """The preset's ten gradients, compiled beforehand: the best of three rounds."""
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    x, y = map(jnp.asarray, standardised("train", EXAMPLES))
    query_x, query_y = map(jnp.asarray, standardised("t10k", QUERIES))
    order = np.concatenate([rng.permutation(EXAMPLES) for _ in range(10)]).reshape(200, 100)
    rates = jnp.linspace(0.05, 0, 200, endpoint=False)
    shapes = [(784, 64), (64,), (64, 10), (10,)]
    start = [jnp.asarray(rng.uniform(-1, 1, s) / r) for s, r in zip(shapes, (28, 28, 8, 8))]

    def losses(w: Any, x: Any, y: Any) -> Any:
        logits = LOGIT_SCALE * (jax.nn.gelu(x @ w[0] + w[1], approximate=False) @ w[2] + w[3])
        return jax.nn.logsumexp(logits, 1) - (logits * jax.nn.one_hot(y, 10)).sum(1)

    def query_loss(weights: Any, query: Any) -> Any:
        def step(state: Any, given: Any) -> Any:
            (w, speed), (rows, rate) = state, given
            grads = jax.grad(lambda w: jnp.mean(weights[rows] * losses(w, x[rows], y[rows])))(w)
            speed = jax.tree.map(lambda s, g: 0.9 * s + g, speed, grads)
            return (jax.tree.map(lambda w, s: w - rate * s, w, speed), speed), None

        still = jax.tree.map(jnp.zeros_like, start)
        (trained, _), _ = jax.lax.scan(step, (start, still), (order, rates))
        return losses(trained, query_x, query_y)[query]

    scores = jax.jit(jax.grad(query_loss))
    ones = jnp.ones(EXAMPLES)
    scores(ones, 0).block_until_ready()
    rounds = []
    for _ in range(3):
        began = time.perf_counter()
        for query in range(QUERIES):
            scores(ones, query).block_until_ready()
        rounds.append(time.perf_counter() - began)
    return min(rounds)


def check_speed() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for queries in (1, QUERIES):
        runs = (run_loft(f"speed {queries} {i}", *PRESET, "--queries", queries) for i in range(3))
        print(f"loft, {queries} queries: {min(r.scoring_seconds for r in runs):.2f} s", flush=True)
    print(f"JAX, {QUERIES} queries: {jax_seconds():.2f} s")


def check_memory() -> None:
    everything = ["--data", FASHION, "--queries", QUERIES]
    for name, flags in {
        "5 epochs": ["--epochs", 5, "--lr", 0.01],
        "ten times the steps": ["--epochs", 50, "--lr", 0.001],
    }.items():
        run = run_loft(name, *everything, *flags)
        print(f"{run.peak_mib:.0f} MiB, scored in {run.scoring_seconds:.1f} s, for", end=" ")
        show(name, run, "steps", "train_accuracy", "smoothness")


# Memory is first, since a child's peak is at least what this process has grown to.
CASES = {
    "memory": check_memory,
    "protocol": check_protocol,
    "rough": check_rough,
    "defaults": check_defaults,
    "speed": check_speed,
}

if __name__ == "__main__":
    FOLDER.mkdir(parents=True)
    for case in sys.argv[3:] or CASES:
        CASES[case]()

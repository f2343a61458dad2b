"""Measures loft-reweight's suspects and model beside cheap baselines, on labels spoiled on purpose.

Usage: check_suspects.py LOFT_REWEIGHT FOLDER [CASE]..., where FOLDER is new and gets the data and
the runs. It needs scikit-learn and Pillow, and Debian's dataset-fashion-mnist.
"""

import csv
import gzip
import json
import resource
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier

FASHION = Path("/usr/share/datasets/fashion-mnist")
PARTS = {"data": slice(0, 2000), "clean": slice(2000, 2100), "test": slice(2100, 4100)}
PROGRAM, FOLDER = sys.argv[1], Path(sys.argv[2])


@dataclass
class Problem:
    x: np.ndarray
    truth: np.ndarray
    given: np.ndarray

    def wrong(self) -> np.ndarray:
        return (self.given != self.truth)[PARTS["data"]]


def fashion() -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((FASHION / "train-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return x, np.frombuffer(labels, np.uint8, offset=8).astype(int)


def spoiled(x: np.ndarray, y: np.ndarray, rng: Any, is_even: bool = True) -> Problem:
    """30% of the data's labels go to any other class, or else to the next one."""
    classes, given = y.max() + 1, y.copy()
    rows = rng.permutation(2000)[:600]
    given[rows] = (y[rows] + (rng.integers(1, classes, 600) if is_even else 1)) % classes
    return Problem(x, y, given)


def save(problem: Problem, form: str, folder: Path) -> list[str]:
    """Returns the flags that name the three sets."""
    folder.mkdir(parents=True)
    for name, part in PARTS.items():
        x, y, path = problem.x[part], problem.given[part], folder / f"{name}{form}"
        if form == ".npz":
            np.savez(path, x=x, y=y)
        elif form == ".csv":
            headings = ",".join([*(f"f{i}" for i in range(x.shape[1])), "label"])
            np.savetxt(path, np.c_[x, y], "%.5g", ",", header=headings, comments="")
        else:
            for row, (image, label) in enumerate(zip(x, y)):
                (path / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path / str(label) / f"{row}.png")
    data, clean, test = (str(folder / f"{name}{form}") for name in PARTS)
    return ["--data", data, "--test-data", test, "--clean", clean]


def report(name: str, auc: float, accuracy: float, seconds: float) -> None:
    print(f"{name}: AUC {auc:.4f}, test accuracy {accuracy:.1f}%, {seconds:.1f} CPU s", flush=True)


def run_loft(name: str, problem: Problem, flags: list[str]) -> None:
    out = FOLDER / name.replace(" ", "-").replace(",", "")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [PROGRAM, *flags, "--threads", "1", "--out", str(out)]
    subprocess.run(command, check=True, capture_output=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    suspicion = np.zeros(2000)
    with (out / "suspects.csv").open() as file:
        for row in csv.DictReader(file):
            suspicion[int(Path(row["example"]).stem)] = float(row["suspicion"])
    accuracy = json.loads((out / "result.json").read_text())["accuracy"]
    report(name, roc_auc_score(problem.wrong(), suspicion), accuracy, seconds)


def run_plain(name: str, flags: list[str]) -> None:
    """The same network and schedule as the named run's, on the labels as they are."""
    picked = json.loads((FOLDER / name / "result.json").read_text())
    same = ["--model", picked["model"], "--iterations", str(picked["iterations"])]
    out = ["--out", str(FOLDER / f"{name}-plain"), "--threads", "1", "--folds", "2", "--json"]
    command = [PROGRAM, *flags[:4], *same, "--method", "plain", *out]
    result = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1]
    print(
        f"{name}, plain training: test accuracy {json.loads(result)['accuracy']:.1f}%", flush=True
    )


def run_baseline(name: str, problem: Problem, model: Any, part: str) -> None:
    """Suspicion is one less the chance of the label: cross-validated, or by the clean set's model."""
    x = problem.x.reshape(len(problem.x), -1).astype(np.float32)
    x, y, data = x / 255 if problem.x.ndim == 3 else x, problem.given, PARTS["data"]
    start = time.process_time()
    fitted = clone(model).fit(x[PARTS[part]], y[PARTS[part]])
    if part == "clean":
        chances = fitted.predict_proba(x[data])
    else:
        chances = cross_val_predict(model, x[data], y[data], cv=5, method="predict_proba")
    auc = roc_auc_score(problem.wrong(), -chances[np.arange(2000), y[data]])
    accuracy = 100 * fitted.score(x[PARTS["test"]], y[PARTS["test"]])
    report(f"{name}, {model} on the {part}", auc, accuracy, time.process_time() - start)


def check_images(name: str) -> None:
    rng = np.random.default_rng(1)
    x, y = fashion()
    rows = rng.permutation(len(x))[:4100]
    problem = spoiled(x[rows], y[rows], rng)
    flags = save(problem, ".npz" if name == "npz" else "", FOLDER / f"{name}-data")
    run_loft(name, problem, flags)
    if name == "npz":
        run_plain(name, flags)
        for strength in (1, 0.1, 0.02, 0.005):
            run_baseline(name, problem, LogisticRegression(C=strength), "data")
        run_baseline(name, problem, LogisticRegression(), "clean")
    else:
        run_loft(f"{name}, no clean set", problem, flags[:4])


def check_table(name: str) -> None:
    """Three shells around the origin in three of eight features."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(4100, 8))
    y = np.digitize(np.linalg.norm(x[:, :3], axis=1), [1.25, 1.85])
    problem = spoiled(x, y, rng, name == "table")
    flags = save(problem, ".csv", FOLDER / f"{name}-data")
    run_loft(name, problem, flags)
    run_loft(f"{name}, no clean set", problem, flags[:4])
    run_plain(name, flags)
    for decay in (1e-4, 0.1, 1):
        run_baseline(name, problem, MLPClassifier(alpha=decay, random_state=1), "data")
    run_baseline(name, problem, MLPClassifier(random_state=1), "clean")


def check_cleaning(name: str) -> None:
    """loft-clean's sets. A label is flagged if the clean set's model gives it little chance."""
    x, y = fashion()
    x, wrong = x[:10000].reshape(-1, 784).astype(np.float32) / 255, np.arange(5000) % 2 == 1
    given = (y[:5000] + wrong * np.random.default_rng(1).integers(1, 10, 5000)) % 10
    start = time.process_time()
    chances = LogisticRegression(C=0.1).fit(x[5000:], y[5000:10000]).predict_proba(x[:5000])
    seconds, own = time.process_time() - start, chances[np.arange(5000), given]
    for rule, flagged in {"a tenth": own < 0.1, "the median": own < np.median(own)}.items():
        print(
            f"{name}, chance under {rule}: F1 {f1_score(wrong, flagged):.3f}, {seconds:.1f} CPU s"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    checks = {"npz": check_images, "folders": check_images, "table": check_table}
    checks |= {"slips": check_table, "cleaning": check_cleaning}
    for case in sys.argv[3:] or checks:
        checks[case](case)

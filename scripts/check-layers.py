#!/usr/bin/env python3
"""Check that each folder of src/ includes only those below it. Given a build folder, check too that
no files call each other in a circle."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"

# In each list, a folder can include those before it.
UNDER_BACK_ENDS = ["core/base", "core/backend"]
LIBLOFT = [
    *UNDER_BACK_ENDS,
    *("core/device", "core/value", "core/graph", "core/ops", "core/formula"),
    *("core/autodiff", "core/recompute", "core/params", "core/trace", "core/inspect"),
    *("nn/module", "nn/losses", "nn/layers", "nn/language", "nn/optim"),
    *("mpi", "meta/context", "meta/tasks", "meta/unroll", "meta/implicit", "meta/algorithms"),
    "meta/attribution",
]
ORDERS = [
    [*UNDER_BACK_ENDS, "cpu"],
    [*UNDER_BACK_ENDS, "cuda"],
    [*UNDER_BACK_ENDS, "mpi"],
    LIBLOFT,
    ["data/io", "data/tensors", "data/checkpoint", "data/image", "data/dataset", "data/labelled"],
    ["data/io", "data/tensors", "data/pretrained"],
]

# Derivatives are written with ops, so ops use one another.
MAY_CALL_IN_A_CIRCLE = "core/ops/"
# These are the machinery of ops, and no part of that circle.
MACHINERY = {"core/ops/apply.c", "core/ops/window.c"}


def allowed_for(file: str) -> list[str]:
    """The folders that a file can include, by the first list that has its own."""
    for order in ORDERS:
        for place, folder in enumerate(order):
            if file.startswith(f"{folder}/"):
                return order[: place + 1]
    sys.exit(f"src/{file} is in no folder that {Path(__file__).name} lists")


def wrong_includes() -> Iterator[str]:
    for path in sorted(SOURCES.rglob("*")):
        if path.suffix not in {".c", ".h", ".cu", ".cuh"}:
            continue
        file = path.relative_to(SOURCES).as_posix()
        allowed = tuple(f"{folder}/" for folder in ["loft", *allowed_for(file)])
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            if not header.startswith(allowed):
                yield f"src/{file} includes {header}, which is not below it"


def calls_between(build: Path) -> dict[str, set[str]]:
    """For each source file, those whose functions or data it uses."""
    defined_in: dict[str, str] = {}
    uses: dict[str, set[str]] = {}
    patterns = {"CMakeFiles/loft.dir/src": "", "src/data/CMakeFiles/loft-data.dir": "data/"}
    for folder, prefix in patterns.items():
        objects = sorted((build / folder).rglob("*.c.o"))
        if not objects:
            sys.exit(f"{build / folder} has no objects: build it first")
        for path in objects:
            file = prefix + path.relative_to(build / folder).as_posix().removesuffix(".o")
            if not (SOURCES / file).exists():
                continue
            listing = subprocess.check_output(["nm", "--extern-only", "-P", path], text=True)
            for name, kind, *_ in map(str.split, listing.splitlines()):
                if kind == "U":
                    uses.setdefault(file, set()).add(name)
                else:
                    defined_in[name] = file
    return {file: {defined_in[n] for n in names if n in defined_in} for file, names in uses.items()}


def reachable(calls: dict[str, set[str]], start: str) -> set[str]:
    found: set[str] = set()
    waiting = [start]
    while waiting:
        new = calls.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def wrong_circles(build: Path) -> Iterator[str]:
    calls = calls_between(build)
    behind = {file: reachable(calls, file) for file in calls}
    circles = {frozenset(f for f in behind[file] if file in behind.get(f, ())) for file in calls}
    for circle in circles:
        if circle & MACHINERY or not all(f.startswith(MAY_CALL_IN_A_CIRCLE) for f in circle):
            yield f"these call each other in a circle: {', '.join(sorted(circle))}"


def main() -> None:
    faults = list(wrong_includes())
    for build in sys.argv[1:]:
        faults += wrong_circles(Path(build))
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()

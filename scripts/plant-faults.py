#!/usr/bin/env python3
"""Plant a wrong sign or a dropped term in a copy of the sources, one at a time, and run the tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY, BUILD = ROOT / "build-faults/source", ROOT / "build-faults/build"
TESTS = ["cpu_streams", "core_ops", "nn_fusion", "nn_optim", "meta_scenarios", "programs_oracle"]

# A file under src/, a text in it, and what replaces that.
FAULTS = [
    ("core/ops/functions.c", "lf_mul(-2, lf_dying(", "lf_mul(2, lf_dying("),
    ("core/ops/arithmetic.c", "lf_mul(-1, g, quotient)", "lf_mul(1, g, quotient)"),
    ("core/ops/softmax.c", "lf_dying(lf_centre(p, v))", "v"),
    ("core/ops/norm.c", "vjp->grad_in[GAMMA] = out[2];", ""),
    ("core/ops/norm.c", "lf_add_product(1, q, 1, p, h)", "lf_add_product(1, q, -1, p, h)"),
    (
        "core/ops/matmul.c",
        "second, lf_take_addend(vjp, input))",
        "second, (lf_take_addend(vjp, input), LOFT_NONE))",
    ),
    ("cpu/tuned/norm.c", " - r * r * T", ""),
    ("cpu/tuned/norm.c", "q - gamma_r * m.u,", "q + gamma_r * m.u,"),
    ("cpu/tuned/tile.c", "total(sum[m]) + addend", "total(sum[m]) - addend"),
    ("nn/optim/rules.c", 'lf_over(v, bias_correction(u, "beta2"))', "v"),
]


def first_failure() -> str | None:
    jobs = ["--parallel", str(len(os.sched_getaffinity(0)))]
    build = ["cmake", "--build", str(BUILD), *jobs, "--target", "loft-oracle", *TESTS]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    test = ["ctest", "--stop-on-failure", "--no-tests=error", *jobs, "-R", "|".join(TESTS)]
    result = subprocess.run(test, cwd=BUILD, check=False, capture_output=True, text=True)
    failed = re.findall(r"\d+ - (\w+) \(", result.stdout)
    return (", ".join(failed) or result.stderr) if result.returncode else None


def main() -> None:
    shutil.rmtree(COPY.parent, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("build", "build-*", ".git"))
    options = ["-DLOFT_CUDA=OFF", "-DLOFT_MPI=OFF", "-DCMAKE_BUILD_TYPE=None"]
    subprocess.run(
        ["cmake", "-S", COPY, "-B", BUILD, *options], check=True, stdout=subprocess.DEVNULL
    )
    if failure := first_failure():
        sys.exit(f"{failure} fails with no fault planted")
    missed = 0
    for name, right, wrong in FAULTS:
        file = COPY / "src" / name
        text = file.read_text()
        if right not in text:
            sys.exit(f"{name} no longer has: {right}")
        file.write_text(text.replace(right, wrong, 1))
        failure = first_failure()
        file.write_text(text)
        print(
            f"{name}: {right.splitlines()[0]}\n    {f'caught by {failure}' if failure else 'MISSED'}",
            flush=True,
        )
        missed += failure is None
    sys.exit(f"{missed} of {len(FAULTS)} faults were missed" if missed else 0)


if __name__ == "__main__":
    main()

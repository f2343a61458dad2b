#!/usr/bin/env python3
"""Prints src/cpu/tuned/polynomials.h, which clang-format then wraps. It needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev points, which is near the minimax one.
Its coefficients are rounded to the type from the lowest up, and after each the rest are fitted
again. It has the fewest terms that keep the weighted error under a quarter of 2^-digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.dps = 80
POINTS = 96


@dataclass(frozen=True)
class Fit:
    name: str
    formula: str
    low: float
    high: float
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]  # turns an error of P into the relative error of the function


def of_root(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: function(mp.sqrt(z))


def mills(v: Any) -> Any:
    t = (0.5 + v) / (0.5 - v)
    return (t + 1) * mp.erfc(t / mp.sqrt(2)) * mp.exp(t * t / 2)


def fits(digits: int) -> list[Fit]:
    far = 0.5 - 1 / (16 if digits == 24 else 41)  # v at the t where GELU has underflowed
    normal = "2 (t + 1) F(-t) exp(t^2 / 2)"
    return [
        Fit("EXP", "exp(r) = 1 + r + r^2 P(r)", -0.35, 0.35,
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r)),
        Fit("LOG", "log(1 + f) = f + f^2 P(f)", -0.2501, 0.5001,
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / mp.log1p(f)),
        Fit("ATANH", "atanh(s) = s + s^3 / 3 + s^5 P(s^2), for exponents up to 1024", 0, 0.0295,
            of_root(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5), lambda z: 1024 * z**2),
        Fit("SIN", "sin(r) = r + r^3 P(r^2)", 0, 0.64,
            of_root(lambda r: (mp.sin(r) - r) / r**3), of_root(lambda r: r**3 / mp.sin(r))),
        Fit("COS", "cos(r) = 1 + r^2 P(r^2)", 0, 0.64,
            of_root(lambda r: (mp.cos(r) - 1) / r**2), of_root(lambda r: r**2 / mp.cos(r))),
        Fit("TANH", "tanh(x) = x + x^3 P(x^2)", 0, 0.5625,
            of_root(lambda x: (mp.tanh(x) - x) / x**3), of_root(lambda x: x**3 / mp.tanh(x))),
        Fit("MILLS", f"{normal} = P(t / (t + 1) - 1/2)", -0.5, far, mills, lambda v: 0.25),
        Fit("LOG_MILLS", "The logarithm of the same", -0.5, far,
            lambda v: mp.log(mills(v)), lambda v: 1),
        Fit("ERF", "erf(x) = x + x P(x^2)", 0, 1,
            of_root(lambda x: mp.erf(x) / x - 1), of_root(lambda x: x / mp.erf(x))),
        Fit("LOG_ERFC", "erf(1 + u) = 1 - exp(P(u))", 0, 3 if digits == 24 else 5,
            lambda u: mp.log(mp.erfc(1 + u)), lambda u: mp.erfc(1 + u) / mp.erf(1 + u)),
    ]  # fmt: skip


def solve(fit: Fit, digits: int) -> tuple[list[float], float]:
    """The coefficients, and the largest error in units of 2^-digits."""
    middle, half = (fit.high + fit.low) / 2, (fit.high - fit.low) / 2
    xs = [middle + half * mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS)) for i in range(POINTS)]
    weights = [fit.weight(x) for x in xs]
    wanted = [w * fit.target(x) for w, x in zip(weights, xs)]
    columns = [[w * x**k for w, x in zip(weights, xs)] for k in range(48)]
    moments = [mp.fdot(columns[k // 2], columns[k - k // 2]) for k in range(94)]

    def least_squares(powers: range, rest: list[Any]) -> Any:
        gram = mp.matrix([[moments[j + k] for j in powers] for k in powers])
        return mp.lu_solve(gram, [mp.fdot(columns[k], rest) for k in powers])

    def less(rest: list[Any], power: int, coefficient: Any) -> list[Any]:
        return [r - coefficient * c for r, c in zip(rest, columns[power])]

    for terms in range(2, 48):
        rest = wanted
        for power, coefficient in enumerate(least_squares(range(terms), wanted)):
            rest = less(rest, power, coefficient)
        if max(map(abs, rest)) * 2**digits < 0.25:
            break
    rounded, rest = [], wanted
    for power in range(terms):
        exact = least_squares(range(power, terms), rest)[0]
        with mp.workprec(digits):
            rounded.append(float(+exact))
        rest = less(rest, power, rounded[-1])
    return rounded, float(max(map(abs, rest)) * 2**digits)


def main() -> None:
    print(
        "/* Written by scripts/fit-polynomials.py. Coefficients start at the lowest power, and an"
    )
    print(" * error is the function's relative one, in units of 2^-24 or 2^-53. */")
    print("#ifndef LF_TUNED_POLYNOMIALS_H\n#define LF_TUNED_POLYNOMIALS_H\n")
    for digits, start, kind in ((24, "#if LF_REAL_BITS == 32", "float"), (53, "#else", "double")):
        print(start)
        for fit in fits(digits):
            coefficients, error = solve(fit, digits)
            texts = [f"{c:.8e}F" if digits == 24 else f"{c:.16e}" for c in coefficients]
            print(f"/* {fit.formula}. Error: {error:.2f}. */")
            print(f"static const {kind} {fit.name}_TERMS[] = {{{', '.join(texts)}}};")
    print("#endif\n\n#endif")


if __name__ == "__main__":
    main()

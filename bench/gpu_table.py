#!/usr/bin/env python3
"""Print the times of scripts/gpu-check as tables for the docs: gpu_table.py TIMES..."""

import json
import sys
from pathlib import Path

Times = dict[str, dict[str, float]]  # milliseconds, by workload and then by who was timed


def read_times(files: list[str]) -> dict[tuple[str, str], Times]:
    """By card and precision. A later line replaces an earlier one."""
    tables: dict[tuple[str, str], Times] = {}
    for line in (line for file in files for line in Path(file).read_text().splitlines()):
        card, who, precision, text = line.split("\t")
        row = json.loads(text)
        tables.setdefault((card, precision), {}).setdefault(row["workload"], {})[who] = row["ms"]
    return tables


def cell(row: dict[str, float], who: str) -> str:
    if who not in row:
        return ""
    is_compared = not who.startswith("loft") and "loft" in row
    figure = f"{row[who]:.3g}" if row[who] < 100 else f"{row[who]:,.0f}"
    return f"{figure} ({row[who] / row['loft']:.1f}x)" if is_compared else figure


def print_table(times: Times) -> None:
    columns = list(dict.fromkeys(who for row in times.values() for who in row))
    columns.sort(key=lambda who: (who != "loft", not who.startswith("loft")))
    print(f"| Workload | {' | '.join(columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for workload, row in times.items():
        print(f"| `{workload}` | {' | '.join(cell(row, who) for who in columns)} |")


def main() -> None:
    print("Median milliseconds for one meta-gradient, from `scripts/gpu-check`.")
    print("loft is replayed, unless it says eager or is loft.higher.")
    print("In brackets is a peer's time over loft's.")
    for (card, precision), times in read_times(sys.argv[1:]).items():
        print(f"\nIn {precision}, on {card}:\n")
        print_table(times)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Add what is new in the public headers to tests/api/api.txt. With --check, fail if anything is.

Either way, it fails if the headers no longer offer all that the list has.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LIST = ROOT / "tests/api/api.txt"


def clang(*flags: str) -> str:
    source = "".join(f'#include "{header}"\n' for header in sorted(ROOT.glob("include/loft/*.h")))
    command = ["clang", "-std=c11", f"-I{ROOT}/include", *flags, "-x", "c", "-"]
    return subprocess.run(
        command, input=source, text=True, check=True, stdout=subprocess.PIPE
    ).stdout


def describe(node: dict[str, Any]) -> Iterator[str]:
    name, kind, parts = node["name"], node["kind"], node.get("inner", [])
    if kind == "FunctionDecl":
        yield f"function {name} {node['type']['qualType']}"
    elif kind == "TypedefDecl" and "(" in node["type"]["qualType"]:
        yield f"callback {name} {node['type']['qualType']}"
    elif kind == "RecordDecl":
        fields = (p for p in parts if p["kind"] == "FieldDecl")
        yield f"struct {name}" + "".join(f" {f['type']['qualType']} {f['name']};" for f in fields)
    elif kind == "EnumDecl":
        constants = (p for p in parts if p["kind"] == "EnumConstantDecl")
        yield f"enum {name}" + "".join(f" {c['name']}{given_value(c)};" for c in constants)


def given_value(constant: dict[str, Any]) -> str:
    return "".join(f"={part['value']}" for part in constant.get("inner", []) if "value" in part)


def present_api() -> set[str]:
    nodes = json.loads(clang("-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    lines = {line for n in nodes if n.get("name", "").startswith("loft_") for line in describe(n)}
    macros = re.findall(r"^#define ((?:LOFT|loft)_\w+(?:\(.*?\)| \d+$)?)", clang("-E", "-dM"), re.M)
    macros = [macro.split()[0] if macro.startswith("LOFT_VERSION") else macro for macro in macros]
    return lines | {f"macro {macro}" for macro in macros if not re.match(r"\w+_H?\b", macro)}


def may_grow(line: str) -> bool:
    return re.match(r"enum |struct \w+ size_t size;", line) is not None


def main() -> None:
    listed, present = set(LIST.read_text().splitlines()), present_api()
    broken = [
        old
        for old in sorted(listed - present)
        if not (may_grow(old) and any(new.startswith(old) for new in present))
    ]
    if broken:
        sys.exit("This change would break programs that use:\n" + "\n".join(broken))
    if sys.argv[1:] != ["--check"]:
        LIST.write_text("".join(f"{line}\n" for line in sorted(present)))
    elif present != listed:
        sys.exit("tests/api/api.txt is out of date: run scripts/list-api.py")


if __name__ == "__main__":
    main()

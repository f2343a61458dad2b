#!/usr/bin/env python3
"""Write docs/api from the public headers. With --check, fail if it is out of date."""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLUMBING = re.compile(
    r"^(#ifndef LOFT_\w*H(PP)?\n#define .*|#include .*|LOFT_(BEGIN|END)_API_|/\* clang-format .*)\n"
    r"|^#endif\n\Z",
    re.MULTILINE,
)
COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.MULTILINE | re.DOTALL)


def escaped(prose: str) -> str:
    """Names become code, and nothing else is taken for Markdown."""
    parts = re.split(r"(`[^`]*`|\b(?:loft|LOFT)_\w+)", prose)
    return "".join(
        f"`{part.strip('`')}`" if i % 2 else re.sub(r"([*_<\[|])", r"\\\1", part)
        for i, part in enumerate(parts)
    )


def paragraphs(comment: str) -> Iterator[str]:
    for text in re.sub(r"^ \* ?", "", comment.strip(), flags=re.MULTILINE).split("\n\n"):
        is_table = text.startswith(" ")
        yield f"```text\n{textwrap.dedent(text)}\n```" if is_table else escaped(text)


def page(header: Path) -> str:
    blocks = [f"# loft/{header.name}"]
    for i, piece in enumerate(COMMENT.split(PLUMBING.sub("", header.read_text()))):
        if i % 2:
            blocks += paragraphs(piece)
        else:
            blocks += [
                f"```c\n{code}\n```" for code in re.split(r"\n\n+(?=\S)", piece.strip()) if code
            ]
    return "\n\n".join(blocks) + "\n"


def subject(header: Path) -> str:
    opening = next(paragraphs(COMMENT.findall(header.read_text())[0])).replace("\n", " ")
    return re.split(r"(?<=[a-z`)])\. ", opening)[0].rstrip(".")


def all_pages() -> dict[str, str]:
    headers = sorted((ROOT / "include/loft").glob("*.h"))
    rows = "".join(f"| [{h.name}]({h.stem}.md) | {subject(h)} |\n" for h in headers)
    index = (
        "# API reference\n\n`scripts/make-reference.py` writes these pages from the headers. "
        "Start with [base.h](base.md), which has\nthe rules of ownership and failure.\n\n"
        f"| Header | Subject |\n|---|---|\n{rows}"
    )
    return {"README.md": index} | {f"{h.stem}.md": page(h) for h in headers}


def main() -> None:
    folder, pages = ROOT / "docs/api", all_pages()
    present = {file.name: file.read_text() for file in folder.glob("*.md")}
    if sys.argv[1:] == ["--check"]:
        sys.exit(
            0 if present == pages else "docs/api is out of date: run scripts/make-reference.py"
        )
    folder.mkdir(exist_ok=True)
    for name in present.keys() - pages.keys():
        (folder / name).unlink()
    for name, text in pages.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    main()

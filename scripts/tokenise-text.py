#!/usr/bin/env python3
"""Turns UTF-8 text into token ids and a padding mask for a language model: two .npy files, each
int64 [rows, length]. It needs numpy and tokenizers."""

import argparse
import sys
from pathlib import Path

try:
    import numpy as np
    from tokenizers import Tokenizer
except ImportError as missing:
    sys.exit(f"{missing}: run `pip install numpy tokenizers`")


def read_tokeniser(path: Path) -> Tokenizer:
    description = path.read_text(encoding="utf-8")
    try:
        tokeniser = Tokenizer.from_str(description)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path}: {error}") from error
    tokeniser.no_truncation()
    tokeniser.no_padding()
    return tokeniser


def read_documents(path: Path, by_line: bool) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: it is not UTF-8, at byte {error.start}") from error
    documents = [part for part in (text.split("\n") if by_line else [text]) if part.strip()]
    if not documents:
        raise ValueError(f"{path}: it has no text")
    return documents


def convert(args: argparse.Namespace) -> None:
    tokeniser = read_tokeniser(args.folder / "tokenizer.json")
    documents = read_documents(args.text, args.lines)
    rows = [
        encoding.ids[start : start + args.length]
        for encoding in tokeniser.encode_batch(documents)
        for start in range(0, len(encoding), args.length)
    ]
    tokens = np.zeros((len(rows), args.length), np.int64)
    mask = np.zeros_like(tokens)
    for index, row in enumerate(rows):
        tokens[index, : len(row)] = row
        mask[index, : len(row)] = 1
    np.save(args.tokens, tokens)
    np.save(args.mask, mask)
    print(f"documents: {len(documents)}, tokens: {mask.sum()}, rows: {len(rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model's, with its tokenizer.json")
    parser.add_argument("text", type=Path)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("mask", type=Path, help="gets 1 at a token, and 0 at padding")
    parser.add_argument("--length", type=int, default=128, help="of a row; default 128")
    parser.add_argument("--lines", action="store_true", help="start a row at each line with text")
    args = parser.parse_args()
    if args.length < 1:
        parser.error("--length must be at least 1")
    if args.tokens == args.mask or {args.tokens.suffix, args.mask.suffix} != {".npy"}:
        parser.error("the tokens and the mask need two names that end in .npy")
    for path in args.tokens, args.mask:
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    try:
        convert(args)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

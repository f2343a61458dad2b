#!/usr/bin/env python3
"""Converts a PyTorch .pth file to safetensors, which loft reads. It needs torch and safetensors."""

import argparse
import pickle
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

try:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import save_file
except ImportError as missing:
    sys.exit(f"{missing}: run `pip install torch safetensors numpy`")

# Where training scripts put the model, among an optimizer's state and other things.
MODEL_KEYS = ("state_dict", "model_state_dict", "model", "net")


def tensors_in(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor, named by the keys that lead to it, as a copy, since tied ones share memory."""
    if isinstance(value, torch.Tensor):
        yield ".".join(path) or "tensor", value.detach().to_dense().contiguous().clone()
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, (*path, str(key)))


def choose(saved: object, key: str | None) -> object:
    entries = saved if isinstance(saved, Mapping) else {}
    if key is None:
        key = next((each for each in MODEL_KEYS if isinstance(entries.get(each), Mapping)), None)
    elif key not in entries:
        raise ValueError(f'it has no entry "{key}", but: {", ".join(map(str, entries))}')
    return saved if key is None else entries[key]


def convert(source: Path, target: Path, key: str | None) -> int:
    try:
        saved = torch.load(source, map_location="cpu", weights_only=True)  # runs none of its code
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise ValueError("it is damaged, or not plain tensors: save model.state_dict()") from error
    tensors = dict(tensors_in(choose(saved, key)))
    if not tensors:
        raise ValueError("it has no tensors")
    for wrapper in ("_orig_mod.", "module.", "_orig_mod."):  # torch.compile and DataParallel
        if all(name.startswith(wrapper) for name in tensors):
            tensors = {name.removeprefix(wrapper): x for name, x in tensors.items()}
    draft = target.with_name(target.name + ".part")
    try:
        save_file(tensors, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return len(tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, nargs="?", help="default: SOURCE as .safetensors")
    parser.add_argument("--key", help=f"the entry to take; default: any of {', '.join(MODEL_KEYS)}")
    given = parser.parse_args()
    target = given.target or given.source.with_suffix(".safetensors")
    try:
        count = convert(given.source, target, given.key)
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"{given.source}: {error}")
    print(f"{target}: {count} tensors")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Converts a PyTorch .pth file to safetensors, which loft reads. It needs torch and safetensors."""

import argparse
import pickle
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

try:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import save_file
except ImportError as missing:
    sys.exit(f"{missing}: run `pip install torch safetensors numpy`")

# Where training scripts put the model, among an optimizer's state and other things.
MODEL_KEYS = ("state_dict", "model_state_dict", "model", "net")

# Before this release, a crafted file could get past weights_only (CVE-2026-24747).
OLDEST_TORCH = (2, 10)


class Ignored:
    """Stands in for what a checkpoint has beside its tensors, such as its flags or a NumPy number,
    so that none of that is imported or run."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load(source: Path) -> object:
    """Loads with weights_only. Each class or function that it refuses becomes an Ignored."""
    ignored: list[Any] = []
    while True:
        try:
            with torch.serialization.safe_globals(ignored), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return torch.load(source, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            refused = re.search(r"GLOBAL (\S+) was not an allowed global", str(error))
            if not refused or any(name == refused[1] for _, name in ignored):
                cause = re.search(r"WeightsUnpickler error:\s*(.*)", str(error))
                raise ValueError(
                    f"it cannot be loaded safely ({cause[1] if cause else 'it is no plain pickle'}): "
                    "save model.state_dict()"
                ) from error
            ignored.append((type("Ignored", (Ignored,), {}), refused[1]))
        except (RuntimeError, EOFError, LookupError) as error:
            line = str(error).partition("\n")[0] or "it is cut short"
            raise ValueError(f"PyTorch cannot read it: {line}") from error


def tensors_in(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor, named by the keys that lead to it, as a copy, since tied ones share memory."""
    if isinstance(value, torch.Tensor):
        if value.is_quantized:
            raise ValueError(f'"{".".join(path)}" is quantized: save the model with floats')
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
    models = [saved, *(entries.get(each) for each in MODEL_KEYS)] if key is None else [entries[key]]
    if any(isinstance(model, Ignored) for model in models):
        raise ValueError("its model is a whole object: save model.state_dict()")
    return saved if key is None else entries[key]


def convert(source: Path, target: Path, key: str | None) -> int:
    saved = load(source)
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
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        sys.exit(f"PyTorch {torch.__version__} cannot load a pickle safely: install 2.10 or later")
    target = given.target or given.source.with_suffix(".safetensors")
    try:
        count = convert(given.source, target, given.key)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        sys.exit(f"{given.source}: {error}")
    print(f"{target}: {count} tensors")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Converts the pickled miniImageNet and tieredImageNet to folders of PNG files, which loft reads.
It needs numpy and pillow."""

import argparse
import codecs
import io
import pickle
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

try:
    import numpy as np
    from PIL import Image
except ImportError as missing:
    sys.exit(f"{missing}: run `pip install numpy pillow`")

# What pickles of NumPy's arrays and numbers call, under the names of any release.
ALLOWED: dict[str, Any] = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": np.zeros(1).__reduce__()[0],
    "numpy.core.multiarray.scalar": np.int64(0).__reduce__()[0],
    "numpy.core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
    "_codecs.encode": codecs.encode,
    "collections.OrderedDict": dict,
}


class ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and arrays, and imports nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        found = ALLOWED.get(f"{module.replace('._core', '.core')}.{name}")
        if found is None:
            raise ValueError(f"it has a {module}.{name}, which is no plain array")
        return found


def unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return ArrayUnpickler(file, encoding="latin1").load()  # as Python 2's arrays need


def entry(saved: Any, *keys: str) -> Any:
    """The first of these entries that a pickled dictionary has, or None."""
    return next((saved[key] for key in keys if isinstance(saved, Mapping) and key in saved), None)


def images_beside(labels: Path) -> Sequence[Any]:
    """tieredImageNet keeps a split's images apart, as one array or as a list of PNG files."""
    stem = labels.name.removesuffix("_labels.pkl")
    if (arrays := labels.with_name(f"{stem}_images.npz")).exists():
        return np.load(arrays)["images"]
    if (files := labels.with_name(f"{stem}_images_png.pkl")).exists():
        return unpickle(files)
    raise ValueError(f"neither {arrays.name} nor {files.name} is beside it")


def labelled_images(path: Path) -> Iterator[tuple[str, Any]]:
    saved = unpickle(path)
    images = entry(saved, "image_data", "data")
    if images is None and path.name.endswith("_labels.pkl"):
        images = images_beside(path)
    classes, labels = entry(saved, "class_dict"), entry(saved, "label_specific", "labels")
    if images is None or (classes is None and labels is None):
        raise ValueError("it lacks image_data and class_dict, or data and labels")
    if classes is not None:
        yield from ((str(name), images[row]) for name, rows in classes.items() for row in rows)
    elif len(labels) != len(images):
        raise ValueError(f"it has {len(labels)} labels for {len(images)} images")
    else:
        yield from zip(map(str, labels), images)


def picture_of(stored: Any) -> Image.Image:
    pixels = np.asarray(stored)
    if pixels.dtype != np.uint8:
        raise ValueError(f"its images are of {pixels.dtype}, and not of bytes")
    if pixels.ndim == 3:
        return Image.fromarray(pixels)
    # The set's own arrays are what OpenCV decodes from these, which has the channels in reverse.
    decoded = Image.open(io.BytesIO(pixels.tobytes()), formats=["PNG"]).convert("RGB")
    return Image.merge("RGB", decoded.split()[::-1])


def split_of(path: Path) -> str | None:
    """None for the files that only hold more images of the training classes."""
    words = re.findall(r"(?<![a-z])(train|val|test)(?:idation)?(?![a-z])", path.stem.lower())
    if not words:
        raise ValueError("its name has no train, val or test")
    return words[0] if len(set(words)) == 1 else None


def convert(path: Path, folder: Path) -> str:
    split = split_of(path)
    if split is None:
        return "passed over, as the held-out images of the training classes"
    if (folder / split).exists():
        raise ValueError(f"it is a second file of the {split} split")
    counts: dict[str, int] = {}
    for label, stored in labelled_images(path):
        if "/" in label or label.startswith(".") or not label:
            raise ValueError(f"its class {label!r} cannot be the name of a folder")
        counts[label] = counts.get(label, 0) + 1
        (folder / split / label).mkdir(parents=True, exist_ok=True)
        picture_of(stored).save(folder / split / label / f"{counts[label]:05}.png")
    return f"{sum(counts.values())} images in {len(counts)} {split} classes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of the pickles, or one of them")
    parser.add_argument("target", type=Path, help="a new folder, which gets train, val and test")
    given = parser.parse_args()
    found = sorted(given.source.glob("*.p*kl*")) if given.source.is_dir() else [given.source]
    pickles = [path for path in found if not path.name.endswith("_images_png.pkl")]
    draft = given.target.with_name(given.target.name + ".part")
    if not pickles:
        sys.exit(f"{given.source}: it has no .pkl or .pickle file with labels")
    if given.target.exists() or draft.exists():
        sys.exit(f"{given.target if given.target.exists() else draft} exists already")
    path = given.target
    try:
        draft.mkdir(parents=True)
        for path in pickles:
            print(f"{path}: {convert(path, draft)}")
        draft.rename(given.target)
    except (OSError, ValueError, TypeError, LookupError, EOFError, pickle.PickleError) as error:
        sys.exit(f"{path}: {error}")
    finally:
        shutil.rmtree(draft, ignore_errors=True)


if __name__ == "__main__":
    main()

"""Compares a shared libloft-data with the libraries whose files it reads and writes.

Usage: check_formats.py LIBRARY [FOLDER]...
"""

import argparse
import ctypes as c
import itertools
import pickle
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image, ImageOps

CONVERTER = Path(__file__).parents[2] / "scripts" / "convert-pth.py"
DTYPES = (np.float32, np.float64, np.int64, np.bool_)
rng = np.random.default_rng(1)
loft = c.CDLL(sys.argv[1])


class Handle(c.Structure):
    _fields_ = [("id", c.c_uint64)]


class Dims(c.Structure):
    _fields_ = [("count", c.c_int), ("at", c.c_int64 * 8)]


class ImageOptions(c.Structure):
    _fields_ = [("size", c.c_size_t), ("shape", c.c_int * 3), ("padding", c.c_int)]


def call(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(loft, f"loft_{name}")
    function.restype = result
    value = function(*(bytes(x) if isinstance(x, Path) else x for x in arguments))
    if loft.loft_clear_error():
        raise ValueError(f"loft_{name} failed")
    return value


def array_of(x: Handle) -> np.ndarray:
    shape, dtype = call("shape", Dims, x), call("dtype_of", c.c_int, x)
    out = np.empty(shape.at[: shape.count], DTYPES[dtype])
    call("read", c.c_int, x, dtype, c.c_void_p(out.ctypes.data), c.c_int64(out.size))
    return out


def arrays_of(table: Handle) -> dict[str, np.ndarray]:
    return {
        call("params_name", c.c_char_p, table, i).decode(): array_of(
            call("params_at", Handle, table, i)
        )
        for i in range(call("params_count", c.c_int, table))
    }


def expect_same(got: dict[str, Any], want: dict[str, Any], what: object) -> None:
    assert got.keys() == want.keys(), what
    for name in want:
        assert np.array_equal(got[name], want[name], equal_nan=True), (what, name)


def loft_image(path: Path, height: int, width: int, channels: int) -> np.ndarray:
    options = ImageOptions(c.sizeof(ImageOptions), (height, width, channels))
    paths = (c.c_char_p * 1)(bytes(path))
    images = c.c_void_p(call("dataset_load", c.c_void_p, paths, 1, c.byref(options)))
    values = array_of(call("dataset_images", Handle, images, c.c_int64(0)))[0]
    call("dataset_free", None, images)
    return np.rint(values * 255).astype(np.uint8)


def pillow_image(path: Path, height: int, width: int, channels: int) -> np.ndarray:
    """Pillow's conversions clip 16-bit grey, and do not scale a transparent grey of 2 or 4 bits."""
    image = ImageOps.exif_transpose(Image.open(path))
    clear = image.info.get("transparency")
    if image.mode == "I;16":
        grey = np.array(image)
        image = Image.fromarray(np.where(grey == clear, 255, grey >> 8).astype(np.uint8))
    elif image.mode == "L" and clear is not None:
        image.info["transparency"] = clear * 255 // (2 ** path.read_bytes()[24] - 1)
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    if height:
        image = image.resize((width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1)


def written_images(folder: Path) -> Iterator[Path]:
    kinds = [("png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    kinds += [("jpg", mode) for mode in ("L", "RGB", "CMYK")]
    for (extension, mode), orientation, way in itertools.product(kinds, range(1, 9), range(3)):
        image = Image.fromarray(rng.integers(0, 256, (*rng.integers(1, 200, 2), 4), np.uint8))
        exif = image.getexif()
        exif[0x112] = orientation
        path = folder / f"{mode}-{orientation}-{way}.{extension}"
        image.convert(mode).save(path, exif=exif, progressive=way == 1, subsampling=way)
        yield path


def check_images(paths: list[Path]) -> None:
    for path, size, channels in itertools.product(paths, [(0, 0), (28, 28), (84, 50)], [1, 3]):
        got, want = loft_image(path, *size, channels), pillow_image(path, *size, channels)
        assert np.array_equal(got, want), (path, size, channels)


def written_arrays(folder: Path) -> Iterator[Path]:
    arrays = {}
    codes = "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1".split()
    for code, order, shape in itertools.product(codes, "<>", [(), (0, 3), (5,), (2, 3, 4)]):
        values = rng.uniform(0 if code[0] in "ub" else -100, 100, shape)
        for layout in "CF":
            arrays[f"é {len(arrays)}"] = np.array(values, order + code, order=layout)
    for (name, array), version in itertools.product(arrays.items(), [1, 2, 3]):
        with open(path := folder / f"{name}-{version}.npy", "wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
        yield path
    for save in (np.savez, np.savez_compressed):
        save(path := folder / f"{save.__name__}.npz", **arrays)
        yield path


def check_arrays(path: Path, folder: Path) -> bool:
    """Whether loft reads the file. What it then writes must read the same."""
    if path.suffix == ".npz":
        table, want = call("npz_load", Handle, path), dict(np.load(path))
        expect_same(arrays_of(table), want, path)
        for compress in (0, 1):
            call("npz_save", c.c_int, folder / "out.npz", table, (c.c_size_t * 2)(16, compress))
            expect_same(dict(np.load(folder / "out.npz")), want, path)
        call("safetensors_save", c.c_int, folder / "out", table, None)
        expect_same(safetensors.numpy.load_file(folder / "out"), want, path)
        return True
    try:
        x = call("npy_load", Handle, path)
    except ValueError:
        with open(path, "rb") as file:
            np.lib.format.read_magic(file)
            assert np.lib.format.read_array_header_1_0(file)[2].kind in "OV", path
        return False
    call("npy_save", c.c_int, folder / "out.npy", x)
    for got in (array_of(x), np.load(folder / "out.npy")):
        expect_same({"": got}, {"": np.load(path)}, path)
    return True


def check_weights(folder: Path) -> None:
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    halves = {"F16": bits.view(torch.float16), "BF16": bits.clone().view(torch.bfloat16)}
    safetensors.torch.save_file(halves, folder / "halves")
    got = arrays_of(call("safetensors_load", Handle, folder / "halves"))
    expect_same(got, {name: x.float().numpy() for name, x in halves.items()}, "halves")

    tied = torch.nn.Linear(3, 3)
    model = torch.nn.Sequential(tied, torch.nn.BatchNorm1d(3), tied)
    state = model.state_dict()
    wrapped = {"epoch": 3, "state_dict": {f"module.{name}": x for name, x in state.items()}}
    flags = argparse.Namespace(out=Path("run"))
    trained = {"model": state, "args": flags, "best": np.float64(1), "loss": torch.nn.MSELoss()}
    for saved, is_zip in ((state, True), (wrapped, False), (trained, True)):
        torch.save(saved, path := folder / "model.pth", _use_new_zipfile_serialization=is_zip)
        loft.loft_safetensors_load(bytes(path))
        assert loft.loft_clear_error()
        subprocess.run([sys.executable, CONVERTER, path], check=True, stdout=subprocess.DEVNULL)
        got = arrays_of(call("safetensors_load", Handle, folder / "model.safetensors"))
        expect_same(got, {name: x.numpy() for name, x in state.items()}, "converted")
    torch.save(model, path)
    refusal = subprocess.run([sys.executable, CONVERTER, path], capture_output=True, text=True)
    assert refusal.returncode == 1 and refusal.stderr.endswith("save model.state_dict()\n")
    torch.save({"w": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)}, path)
    refusal = subprocess.run([sys.executable, CONVERTER, path], capture_output=True, text=True)
    assert refusal.returncode == 1 and refusal.stderr.endswith("save the model with floats\n")


def check_pickles(folder: Path) -> None:
    images = rng.integers(0, 256, (3, 4, 5, 3), np.uint8)
    (source := folder / "pickles").mkdir()
    saved = {
        "mini-imagenet-cache-train.pkl": {"image_data": images, "class_dict": {"a": [0], "b": [2]}},
        "miniImageNet_category_split_test.pickle": {"data": images, "labels": [7, 8, 8]},
        "val_labels.pkl": {"label_specific": np.array([5, 5, 6])},
    }
    for name, contents in saved.items():
        (source / name).write_bytes(pickle.dumps(contents, protocol=2))
    np.savez(source / "val_images.npz", images=images)
    command = [sys.executable, CONVERTER.with_name("convert-pickles.py"), source]
    subprocess.run([*command, folder / "set"], check=True, stdout=subprocess.DEVNULL)
    for name in ("train/b/00001", "test/8/00002", "val/6/00001"):
        assert np.array_equal(Image.open(folder / "set" / f"{name}.png"), images[2])
    (source / "val_labels.pkl").write_bytes(pickle.dumps({"labels": Path("a")}))
    refusal = subprocess.run([*command, folder / "other"], capture_output=True, text=True)
    assert "no plain array" in refusal.stderr and not list(folder.glob("other*"))


def main() -> None:
    call("scope_open", Handle, None)
    given = sorted(path for folder in sys.argv[2:] for path in Path(folder).rglob("*"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples = [path for path in given if path.suffix == ".png"]
        check_images(images := samples + list(written_images(folder)))
        print(f"{len(images)} images, {len(samples)} of them given, have Pillow's bytes")
        crc = zlib.crc32(b"".join(pillow_image(path, 32, 32, 3).tobytes() for path in samples))
        print(f"Pillow's bytes for the given ones, at 32 x 32, have the CRC {crc:#x}")
        files = [path for path in given if path.suffix in (".npy", ".npz")]
        read = [check_arrays(path, folder) for path in files + list(written_arrays(folder))]
        print(f"{sum(read)} NumPy files read and write alike; {read.count(False)} are refused")
        check_weights(folder)
        print("Every F16 and BF16 number, and converted .pth files, read as in PyTorch")
        check_pickles(folder)
        print("Pickled image sets convert to the same pixels")


if __name__ == "__main__":
    main()

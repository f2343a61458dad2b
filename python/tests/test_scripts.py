"""Each file in scripts/ is written for higher. It runs with higher, and then with loft.higher.

A script leaves what it has computed in `results`. It says FALLS_BACK if it uses an op that loft
lacks, and TOLERANCE if its models compute in float32.
"""

import gc
import runpy
import sys
from pathlib import Path

import higher
import loft
import loft.higher
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import keystr, tree_flatten_with_path

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.py"))


def run(script):
    """The script's results, each under its path among them, and its other names."""
    torch.manual_seed(0)
    names = runpy.run_path(str(script))
    leaves, _ = tree_flatten_with_path(names["results"])
    return {keystr(path): leaf for path, leaf in leaves}, names


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """A collection that visits all of PyTorch's objects takes longer than most scripts."""
    yield
    gc.unfreeze()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_same_results_as_higher(script, float64, no_fallback, monkeypatch):
    with sdpa_kernel(SDPBackend.MATH):  # PyTorch's default kernel has no second derivative
        expected, names = run(script)
    assert names["higher"] is higher
    assert any(torch.is_tensor(x) and x.abs().max() > 1e-4 for x in expected.values())
    tolerance = names.get("TOLERANCE", 1e-9)

    gc.collect()
    gc.freeze()
    before = loft.live_bytes()
    monkeypatch.setitem(sys.modules, "higher", loft.higher)
    loft.higher.allow_fallback(names.get("FALLS_BACK", False))
    results, names = run(script)
    assert names["higher"] is loft.higher
    assert results.keys() == expected.keys()
    for path, wanted in expected.items():
        if wanted is None or isinstance(wanted, str):
            assert results[path] == wanted, path
        else:
            torch.testing.assert_close(
                results[path],
                wanted,
                rtol=tolerance,
                atol=tolerance,
                msg=lambda text: f"{path}: {text}",
            )

    del results, names
    gc.collect()
    assert loft.live_bytes() == before

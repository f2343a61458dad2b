"""Compare pretrained language models in loft and in PyTorch:
check_language.py LOFT_LANGUAGE_ORACLE [NAME or FOLDER]..."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from language_problem import load, logits_of, lora_answers
from safetensors.torch import load_file, save_file

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TOKENISE = Path(__file__).resolve().parents[2] / "scripts/tokenise-text.py"
TEXT = """The ferry leaves at nine, unless the river is too high.
Two and two make four.
If the river is high, the ferry waits until noon.
"""


def folder_of(name):
    if Path(name).is_dir():
        return Path(name)
    files = ("config.json", "tokenizer.json", "model.safetensors")
    return [Path(hf_hub_download(name, file)) for file in files][0].parent


def relative_error(got, want, names):
    got, want = (torch.cat([table[name].flatten() for name in names]) for table in (got, want))
    return ((got - want).abs().max() / want.abs().max()).item()


def loading_results(form, got, logits):
    return [
        (f"logits {form}, largest difference", (got["logits"] - logits).abs().max().item(), 1e-3),
        (f"peak of loading {form}, over the size", (got["peak"] / got["size"]).item(), 1.15),
    ]


def check(program, folder, work):
    (work / "text.txt").write_text(TEXT)
    arrays = [work / "tokens.npy", work / "mask.npy"]
    tokenise = [sys.executable, TOKENISE, folder, work / "text.txt", *arrays]
    subprocess.run([*tokenise, "--lines", "--length", "16"], check=True, stdout=subprocess.DEVNULL)
    tokens, mask = (torch.from_numpy(np.load(path)) for path in arrays)
    model = load(folder, torch.float32)
    with torch.no_grad():
        logits = logits_of(model, tokens, mask)
    model.save_pretrained(work / "shards", max_shard_size=model.get_memory_footprint() // 4)
    shards = len(list((work / "shards").glob("model-*.safetensors")))
    del model
    want = lora_answers(load(folder, torch.float64), tokens, mask)
    save_file(want, work / "want")

    subprocess.run([program, folder, *arrays, work / "got", work / "want"], check=True)
    subprocess.run([program, work / "shards", *arrays, work / "sharded"], check=True)
    got, sharded = load_file(work / "got"), load_file(work / "sharded")
    adapters = [name for name in want if name.startswith("meta/") and "lora" in name]
    results = [
        *loading_results("as published", got, logits),
        *loading_results(f"in {shards} shards", sharded, logits),
        ("meta-gradient of the tokens' weights", relative_error(got, want, ["meta/weights"]), 1e-6),
        ("meta-gradient of the adapters", relative_error(got, want, adapters), 1e-6),
    ]
    for what, figure, limit in results:
        print(f"  {what}: {figure:.3g} (at most {limit:g})")
    print(f"  the model has {got['size'] / 2**20:.0f} MiB, the peak {got['peak'] / 2**20:.0f}")
    return all(figure <= limit for _, figure, limit in results)


passed = True
for name in sys.argv[2:] or MODELS:
    print(name, flush=True)
    with tempfile.TemporaryDirectory() as work:
        passed &= check(sys.argv[1], folder_of(name), Path(work))
sys.exit(not passed)

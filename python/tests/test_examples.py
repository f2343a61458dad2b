"""The examples learn what they say, and the manual's blocks run."""

import re
import runpy
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        runpy.run_path(str(ROOT / "python" / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_maml_adapts_to_unseen_characters(run_example):
    output = run_example("maml_omniglot.py", "--iterations", 10, "--tasks", 4, "--test-tasks", 20)
    assert float(re.search(r"unseen characters: accuracy (.+)%", output)[1]) > 35  # chance is 20


def test_maml_reads_archives_of_drawings(tmp_path):
    with zipfile.ZipFile(tmp_path / "drawings.zip", "w") as archive:
        for character, shade in enumerate((255, 0)):
            for drawing in range(20):
                with archive.open(f"set/alphabet/{character}/{drawing}.png", "w") as file:
                    Image.new("1", (105, 105), shade).save(file, "png")
    example = runpy.run_path(str(ROOT / "python" / "examples" / "maml_omniglot.py"))
    expected = torch.arange(2.0).view(2, 1, 1, 1, 1).expand(2, 20, 1, 28, 28)
    assert torch.equal(example["read_characters"](tmp_path / "drawings.zip"), expected)


def test_the_encoder_example_leaves_nothing_in_loft(run_example):
    assert "loft holds 0 bytes" in run_example("encoder_weights.py", "--iterations", 2)


def test_the_lora_example_credits_the_text_that_has_the_sentence(run_example, tmp_path):
    texts = ["a b c d", "e f g", "g e", "f f e g"]
    words = Tokenizer(WordLevel({word: i for i, word in enumerate("#abcdefg")}, "#"))
    words.pre_tokenizer = Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="#", eos_token="#")
    tokenizer.save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=8, n_embd=16, n_layer=1, n_head=2, initializer_range=0.2)
    hf.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    (tmp_path / "texts").write_text("\n".join(texts))
    flags = "--model", tmp_path, "--texts", tmp_path / "texts", "--lr", 0.1
    output = run_example("attribute_lora.py", *flags, "--sentence", "a b c")
    assert re.search(r"counted most.\n-\S+ +'[abc]' +a b c d\n", output)

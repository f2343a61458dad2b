"""Write tiny language models as the transformers library saves them, each with its answers:
make_language.py FOLDER."""

import sys
from pathlib import Path

import torch
from language_problem import AllFloat64, load, logits_of, lora_answers, losses_of
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

SIZES = dict(vocab_size=13, hidden_size=8, num_hidden_layers=2, max_position_embeddings=12)
SIZES |= dict(bos_token_id=1, eos_token_id=2)
LLAMA = SIZES | dict(intermediate_size=6, num_attention_heads=2)
# Of the four frequencies, one is kept, one is slowed in part, and two are slowed in full.
LLAMA3 = dict(rope_type="llama3", rope_theta=50.0, factor=8.0, original_max_position_embeddings=10)
LLAMA3 |= dict(low_freq_factor=0.4, high_freq_factor=1.2)

# A name: its settings, its stored type, the size of a shard, and whether it is saved with its head.
MODELS = {
    "gpt2": (GPT2Config(**SIZES, n_head=2, n_inner=6), torch.float32, "1GB", True),
    "gpt2-trunk": (
        GPT2Config(**SIZES | dict(num_hidden_layers=1), n_head=4, activation_function="gelu"),
        torch.float16,
        "1GB",
        False,
    ),
    "llama": (
        LlamaConfig(**LLAMA, num_key_value_heads=1, tie_word_embeddings=True, pad_token_id=3),
        torch.bfloat16,
        "1KB",
        True,
    ),
    "llama3": (
        LlamaConfig(
            **LLAMA | dict(num_attention_heads=4, num_hidden_layers=1),
            num_key_value_heads=2,
            head_dim=8,
            attention_bias=True,
            mlp_bias=True,
            rope_parameters=LLAMA3,
        ),
        torch.bfloat16,
        "1GB",
        True,
    ),
    "llama-linear": (
        LlamaConfig(
            **LLAMA | dict(num_hidden_layers=1),
            rope_parameters=dict(rope_type="linear", rope_theta=100.0, factor=2.0),
        ),
        torch.float32,
        "1GB",
        True,
    ),
}

torch.manual_seed(0)
tokens = torch.tensor([[0, 0, 5, 3, 12, 7], [4, 9, 3, 1, 0, 0], [8, 2, 11, 6, 3, 10]])
mask = (tokens != 0).long()
for name, (config, dtype, shard_size, has_head) in MODELS.items():
    folder = Path(sys.argv[1]) / name
    model = AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0, 0.5)
    saved = model if has_head else model.base_model
    saved.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    (folder / "generation_config.json").unlink(missing_ok=True)

    model = load(folder, torch.float64)
    with AllFloat64():
        answers = {"tokens": tokens, "mask": mask, "logits": logits_of(model, tokens, mask)}
    answers["losses"] = losses_of(model, tokens, mask)
    answers["losses"].sum().backward()
    answers |= {f"grad/{name}": x.grad for name, x in model.named_parameters()}
    answers |= lora_answers(model, tokens, mask)
    save_file({k: x.detach().contiguous() for k, x in answers.items()}, f"{folder}.safetensors")

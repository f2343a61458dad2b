"""MAML on Hugging Face's image classifiers, with their own loss."""

import higher
import torch
import transformers as hf

sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
models = [
    hf.ViTForImageClassification(hf.ViTConfig(**sizes, intermediate_size=16, image_size=8)),
    hf.Dinov2ForImageClassification(hf.Dinov2Config(**sizes, image_size=8)),
    hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    ),
]
x, y = torch.randn(2, 4, 3, 8, 8), torch.arange(4) % 2
results = []

for model in models:
    opt = torch.optim.SGD(model.parameters(), lr=0.01)
    with higher.innerloop_ctx(model, opt, copy_initial_weights=False) as (fmodel, diffopt):
        diffopt.step(fmodel(pixel_values=x[0], labels=y).loss)
        fmodel(x[1], labels=y).loss.backward()
    results.append([p.grad for p in model.parameters()])

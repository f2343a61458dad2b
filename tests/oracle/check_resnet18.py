"""Compare a pretrained ResNet-18 in loft and in PyTorch: check_resnet18.py LOFT_RESNET18."""

import subprocess
import sys
import tempfile
from collections import OrderedDict

import torch
from huggingface_hub import hf_hub_download
from make_cases import MeanOver, Residual
from safetensors.torch import load_file, save_file
from torch import nn

layers = OrderedDict(
    conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
    bn1=nn.BatchNorm2d(64),
    relu=nn.ReLU(),
    maxpool=nn.MaxPool2d(3, 2, 1),
)
for stage, width in enumerate((64, 128, 256, 512)):
    first = Residual(width // 2, width, 2) if stage else Residual(width, width, 1)
    layers[f"layer{stage + 1}"] = nn.Sequential(first, Residual(width, width, 1))
model = nn.Sequential(layers | {"avgpool": MeanOver(2, 3), "fc": nn.Linear(512, 1000)}).eval()
weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
model.load_state_dict(load_file(weights))

torch.manual_seed(0)
x = torch.randn(4, 3, 224, 224)
with tempfile.TemporaryDirectory() as folder:
    save_file({"x": x}, f"{folder}/in")
    subprocess.run([sys.argv[1], weights, f"{folder}/in", f"{folder}/out"], check=True)
    got = load_file(f"{folder}/out")
    errors = {
        name: (got[name] - net(x)).abs().max().item()
        for name, net in (("logits", model), ("features", model[:-1]))
    }
for name, error in errors.items():
    print(f"{name}: largest difference {error:.1e}")
sys.exit(not all(error <= 1e-4 for error in errors.values()))

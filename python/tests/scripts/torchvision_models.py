"""One step of MAML on small members of torchvision's families."""

import higher
import torch
import torch.nn.functional as F
from torchvision import models
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import MBConvConfig

resnet = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])
resnet.layer3 = resnet.layer4 = torch.nn.Identity()
resnet.fc = torch.nn.Linear(128, 3)
vit = models.VisionTransformer(32, 8, 1, 2, 8, 16, num_classes=3)
torch.nn.init.normal_(vit.heads.head.weight)
nets = [
    resnet,
    vit,
    models.DenseNet(4, (2, 2), 8, bn_size=2, num_classes=3),
    models.ShuffleNetV2([2, 1, 1], [4, 8, 8, 8, 8], num_classes=3),
    models.MobileNetV2(3, 0.25, [[1, 16, 1, 1], [2, 16, 2, 2]]),
    models.EfficientNet([MBConvConfig(2, 3, 1, 8, 8, 2)], 0.2, num_classes=3, last_channel=8),
    models.ConvNeXt([CNBlockConfig(4, 8, 1), CNBlockConfig(8, None, 1)], 0.1, 0.5, num_classes=3),
    models.SwinTransformer([4, 4], 4, [2, 1], [1, 2], [4, 4], num_classes=3),
]
x, y = torch.randn(2, 4, 3, 32, 32), torch.arange(4) % 3
results = []

for net in nets:
    opt = torch.optim.SGD(net.parameters(), lr=0.001)
    with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
        diffopt.step(F.cross_entropy(fnet(x[0]), y))
        F.cross_entropy(fnet(x[1]), y).backward()
    results.append([p.grad for p in net.parameters()])

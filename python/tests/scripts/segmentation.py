"""A U-Net with transposed convolutions, resizing, channel dropout and a Dice loss."""

import higher
import torch
import torch.nn.functional as F
from torch import nn


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.ReflectionPad2d(1), nn.Conv2d(1, 4, 3), nn.LeakyReLU(0.1, True)
        )
        self.down = nn.Sequential(
            nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(4, 8, 3, padding=1), nn.Dropout2d(0.25)
        )
        self.up, self.shuffle = nn.ConvTranspose2d(8, 2, 2, stride=2), nn.PixelShuffle(2)
        self.out = nn.Conv2d(4 + 2 + 2 + 8, 3, 1)

    def forward(self, x):
        skip = self.first(x)
        low = self.down(skip)
        resized = F.interpolate(low, size=x.shape[-2:], mode="bilinear", align_corners=True)
        cropped = [part[..., :7, :7] for part in (self.up(low), self.shuffle(low))]
        return self.out(torch.cat([skip, *cropped, resized], dim=1))


def loss(logits, mask):
    p, truth = logits.softmax(1), F.one_hot(mask, 3).movedim(-1, 1)
    dice = 2 * (p * truth).sum((0, 2, 3)) / (p + truth).sum((0, 2, 3))
    return F.cross_entropy(logits, mask) + 1 - dice.mean()


net, x, mask = UNet(), torch.randn(2, 2, 1, 7, 7), torch.randint(3, (2, 2, 7, 7))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
with higher.innerloop_ctx(net, opt, copy_initial_weights=False) as (fnet, diffopt):
    for _ in range(2):
        diffopt.step(loss(fnet(x[0]), mask[0]))
    loss(fnet(x[1]), mask[1]).backward()

results = [p.grad for p in net.parameters()]

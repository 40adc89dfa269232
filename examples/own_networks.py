"""Three ordinary 2D networks for `--model`. Each factory takes the number of classes, or of parts.

pgitool train cls --model examples/own_networks.py:cnn
pgitool train cls --model examples/own_networks.py:Vit
pgitool train seg --model examples/own_networks.py:Unet
"""

import torch
from torch import nn

from pgitool.layers import MomentStem


def convolution(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def cnn(classes):
    return nn.Sequential(
        MomentStem(64),  # [B, 64, 16, 16]
        convolution(64, 96),
        convolution(96, 128, stride=2),
        convolution(128, 256),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(256, classes),
    )


class Vit(nn.Module):
    """It needs no position embedding: each pixel holds its own position in space."""

    def __init__(self, classes, width=128, depth=4):
        super().__init__()
        self.patches = nn.Sequential(MomentStem(64), nn.Conv2d(64, width, 2, stride=2))
        block = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(block, depth, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, classes)

    def forward(self, image):
        tokens = self.patches(image).flatten(2).transpose(1, 2)  # [B, 64, width]
        return self.head(self.blocks(tokens).amax(dim=1))


class Unet(nn.Module):
    """Logits for every pixel. Naming an argument `normals` is all it takes to be given them."""

    def __init__(self, parts, width=48):
        super().__init__()
        self.fine, self.stem = convolution(6, width), MomentStem(width)
        self.down = nn.Sequential(convolution(width, 2 * width, 2), convolution(2 * width, width))
        self.up = nn.Sequential(convolution(3 * width, width), nn.Conv2d(width, parts, 1))

    def forward(self, image, normals):
        middle = self.stem(image)
        coarse = self.down(middle)
        coarse = coarse + coarse.amax(dim=(2, 3), keepdim=True)  # what the whole shape is like
        wide = [nn.functional.interpolate(level, image.shape[2:]) for level in (middle, coarse)]
        return self.up(torch.cat([self.fine(torch.cat([image, normals], dim=1)), *wide], dim=1))

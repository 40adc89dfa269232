"""Train a plain torch model on a store's images, through a plain DataLoader.

python examples/train_with_dataloader.py out.zarr [EPOCHS]
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

import pgitool

store, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 20
train = pgitool.PgiDataset(store, "train", augment=pgitool.Augmentation())
test = pgitool.PgiDataset(store, "test")

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 1), nn.ReLU()),
    *(nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
    *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, len(train.classes))),
)
optimiser = torch.optim.AdamW(model.parameters(), 5e-3)
for _ in range(epochs):
    for images, labels in DataLoader(train, batch_size=16, shuffle=True):  # [16, 3, M, M] and [16]
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()

with torch.no_grad():
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in DataLoader(test, 64))
print(f"{right} of {len(test)} test shapes right")

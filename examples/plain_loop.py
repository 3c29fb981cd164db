"""Train a small classifier from a pack that has train and val splits.

Run: python examples/plain_loop.py data/
"""

import argparse

import torch
from torch import nn

import shrinkpack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    channels, *size = shrinkpack.PackDataset(arguments.pack).fields["image"].shape
    augment = f"RandomCrop({size}, padding=4), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)"
    train = shrinkpack.Loader(arguments.pack, "train", batch_size=64, shuffle=True, normalize=True, augment=augment)
    val = shrinkpack.Loader(arguments.pack, "val", batch_size=256, normalize=True)
    print(train)

    model = nn.Sequential(
        nn.Conv2d(channels, 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, len(train.classes)),
    ).to(train.device)
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)

    timed = shrinkpack.profile(train)
    for epoch in range(arguments.epochs):
        for images, labels in timed:  # already on the device, and shuffled anew in each pass
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
        with torch.no_grad():
            correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in val)
        print(f"epoch {epoch}: accuracy {correct / len(val.dataset):.0%} on {len(val.dataset)} samples")
    print(timed)


if __name__ == "__main__":
    main()

"""Fine-tune a pretrained ResNet-18 on photos, with the modern recipe and progressive resizing.

Pack: shrinkpack pack photos data --size 256 --fit short --filter lanczos --encode jpeg --channels 3 --split val=0.1
Run: python examples/fine_tune.py data/
"""

import argparse

import torch
from torch import nn
from torchvision import models

import shrinkpack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--from-scratch", action="store_true", help="download no weights")
    arguments = parser.parse_args()

    weights, size = models.ResNet18_Weights.DEFAULT, arguments.size
    evaluation = weights.transforms(crop_size=size, resize_size=size * 8 // 7)

    def recipe(side: int) -> str:
        return f"RandomResizedCrop({side}), RandomHorizontalFlip(), RandAugment(), RandomErasing(0.1)"

    statistics = evaluation.mean, evaluation.std  # the weights' own, and not the pack's
    train = shrinkpack.Loader(arguments.pack, "train", 32, shuffle=True, augment=recipe(size), normalize=statistics)
    val = shrinkpack.Loader(arguments.pack, "val", 64, augment=evaluation)

    model = models.resnet18(weights=None if arguments.from_scratch else weights)
    model.fc = nn.Linear(model.fc.in_features, len(train.classes))
    model.to(train.device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4)

    for epoch in range(arguments.epochs):
        train.augment = recipe(size if 2 * (epoch + 1) > arguments.epochs else size * 3 // 4)
        model.train()
        for images, labels in train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in val)
        print(f"epoch {epoch}: accuracy {correct / len(val.dataset):.0%} on {len(val.dataset)} samples")


if __name__ == "__main__":
    main()

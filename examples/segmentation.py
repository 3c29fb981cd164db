"""Train a tiny segmentation network from a pack made with configs/segmentation.toml.

Run: python examples/segmentation.py data/
"""

import sys

import torch
from torch import nn

import shrinkpack


def main(pack: str) -> None:
    # The crop, the flip and the rotation move each mask with its image. The jitter leaves it alone.
    augment = "RandomCrop(64), RandomHorizontalFlip(), RandomRotation(10), ColorJitter(0.3, 0.3)"
    loader = shrinkpack.Loader(pack, batch_size=8, shuffle=True, normalize=True, augment=augment)
    ignored = loader.dataset.ignore_index
    _, all_masks = loader.dataset.tensors("cpu")
    classes = int(all_masks[all_masks != ignored].max()) + 1

    channels = loader.dataset.fields["image"].shape[0]
    model = nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, classes, 1)).to(loader.device)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for epoch in range(10):
        for images, masks in loader:
            loss = nn.functional.cross_entropy(model(images), masks, ignore_index=ignored)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])

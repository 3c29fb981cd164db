"""Learn an embedding with a triplet loss, from batches that have a few classes with a few samples each.

Run on a pack with the splits train and val: python examples/metric_learning.py data/
"""

import sys

import torch
from torch import nn

import shrinkpack

PER_CLASS = 8
MARGIN = 0.2


def triplet_loss(embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Over every anchor, positive and negative of the batch."""
    distances, is_same = torch.cdist(embeddings, embeddings), labels[:, None] == labels
    losses = (distances[:, :, None] - distances[:, None] + MARGIN).relu()
    return losses[is_same[:, :, None] & ~is_same[:, None]].mean()


def main(pack: str) -> None:
    classes = min(len(shrinkpack.PackDataset(pack).classes), 8)
    train = shrinkpack.Loader(
        pack, batch_size=classes * PER_CLASS, per_class=PER_CLASS, normalize=True, augment="RandomHorizontalFlip()"
    )
    val = shrinkpack.Loader(pack, "val", batch_size=256, normalize=True)

    layers = []
    for before, after in ((train.dataset.fields["image"].shape[0], 32), (32, 64), (64, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 32)).to(train.device)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for epoch in range(3):
        model.train()
        for images, labels in train:
            loss = triplet_loss(nn.functional.normalize(model(images)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            embeddings, labels = map(torch.cat, zip(*[(model(x), y) for x, y in val], strict=True))
        embeddings = nn.functional.normalize(embeddings)
        nearest = (embeddings @ embeddings.T).fill_diagonal_(-2).argmax(1)
        accuracy = (labels[nearest] == labels).float().mean()
        print(f"epoch {epoch}: nearest-neighbour accuracy {accuracy:.0%} on {len(labels)} samples")


if __name__ == "__main__":
    main(sys.argv[1])

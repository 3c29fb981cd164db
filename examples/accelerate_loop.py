"""Train with Accelerate from a pack that has train and val splits.

Run: accelerate launch examples/accelerate_loop.py data/
"""

import argparse

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch import nn

import shrinkpack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()

    # len(train) already counts the batches of one process, so the scheduler must step once for each. split_batches
    # makes it do that, and changes nothing about a Loader.
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True))
    train = shrinkpack.Loader(
        arguments.pack, "train", 32, shuffle=True, normalize=True, augment="RandomHorizontalFlip()"
    )
    val = shrinkpack.Loader(arguments.pack, "val", 64, normalize=True)

    model = nn.Sequential(
        nn.Conv2d(train.dataset.fields["image"].shape[0], 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, len(train.classes)),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(train) * arguments.epochs)
    model, optimiser, scheduler = accelerator.prepare(model, optimiser, scheduler)
    train, val = accelerator.prepare(train.as_dataloader(), val.as_dataloader())

    for epoch in range(arguments.epochs):
        for images, labels in train:
            optimiser.zero_grad()
            accelerator.backward(nn.functional.cross_entropy(model(images), labels))
            optimiser.step()
            scheduler.step()
        with torch.no_grad():  # gather_for_metrics drops the repeats that made the processes' shares equal
            right = torch.cat([accelerator.gather_for_metrics(model(x).argmax(1) == labels) for x, labels in val])
        accelerator.print(f"epoch {epoch}: accuracy {right.float().mean():.0%} on {len(right)} samples")
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()

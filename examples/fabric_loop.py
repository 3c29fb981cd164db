"""Train with Lightning Fabric from a pack that has train and val splits.

Run: python examples/fabric_loop.py data/ --devices 2
"""

import argparse

import torch
from lightning import Fabric
from torch import nn

import shrinkpack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()

    fabric = Fabric(devices=arguments.devices)
    fabric.launch()

    # No setup_dataloaders: a Loader takes its own share of the samples, and delivers it to the device.
    common = {"batch_size": 32, "normalize": True, "device": fabric.device}
    train = shrinkpack.Loader(arguments.pack, "train", shuffle=True, augment="RandomHorizontalFlip()", **common)
    val = shrinkpack.Loader(arguments.pack, "val", **common)  # each sample exactly once

    network = nn.Sequential(
        nn.Conv2d(train.dataset.fields["image"].shape[0], 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, len(train.classes)),
    )
    model, optimiser = fabric.setup(network, torch.optim.Adam(network.parameters(), lr=3e-3))

    for epoch in range(arguments.epochs):
        for images, labels in train:
            optimiser.zero_grad()
            fabric.backward(nn.functional.cross_entropy(model(images), labels))
            optimiser.step()
        # Ranks may differ by a batch here, so use the bare network, which waits for nobody, and add up afterwards.
        with torch.no_grad():
            right = torch.cat([network(images).argmax(1) == labels for images, labels in val])
        correct, seen = fabric.all_reduce(torch.tensor([right.sum(), len(right)]), reduce_op="sum").tolist()
        fabric.print(f"epoch {epoch}: accuracy {correct / seen:.0%} on {seen} samples")
    fabric.barrier()


if __name__ == "__main__":
    main()
    if torch.distributed.is_initialized():  # or gloo's threads may outlive Python, and abort
        torch.distributed.destroy_process_group()

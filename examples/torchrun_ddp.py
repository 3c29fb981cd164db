"""Train on several GPUs, or several CPU processes, from a pack that has train and val splits.

Run: torchrun --standalone --nproc-per-node 2 examples/torchrun_ddp.py data/
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import shrinkpack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    # No sampler: the rank, the world size and a common seed come from the process group.
    common = {"batch_size": 32, "normalize": True, "device": device}
    train = shrinkpack.Loader(arguments.pack, "train", shuffle=True, augment="RandomHorizontalFlip()", **common)
    val = shrinkpack.Loader(arguments.pack, "val", **common)  # each sample exactly once

    model = nn.Sequential(
        nn.Conv2d(train.dataset.fields["image"].shape[0], 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, len(train.classes)),
    ).to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(arguments.epochs):
        for images, labels in train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimiser.step()

        # Ranks may differ by a batch here, so use the bare model, which waits for nobody, and add up afterwards.
        totals = torch.zeros(2, dtype=torch.int64, device=device)
        with torch.no_grad():
            for images, labels in val:
                totals[0] += (model(images).argmax(1) == labels).sum()
                totals[1] += len(labels)
        dist.all_reduce(totals)
        correct, seen = totals.tolist()
        if train.rank == 0:
            print(f"epoch {epoch}: accuracy {correct / seen:.0%} on {seen} samples")
    dist.barrier()  # or gloo may still hold the last tensor while Python exits, and abort
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

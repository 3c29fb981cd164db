"""The whole job on drawn images: scan, shrink, pack and verify, then train from the pack and from the raw files.

python examples/demo.py [FOLDER] [--images N]
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

import shrinkpack

SHAPES = ("bar", "disc", "ring")
SIDE, SIZE, BATCH, EPOCHS = 1000, 32, 32, 15
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Batches = Iterable[Sequence[torch.Tensor]]


def draw(raw: Path, index: int) -> None:
    """One bright shape on a grainy ground, in the folder of its class. A file from an earlier run is kept."""
    shape = SHAPES[index % len(SHAPES)]
    path = raw / shape / f"{index:04}.png"
    if path.exists():
        return
    rng = np.random.default_rng(index)
    x, y, radius, light = (int(rng.integers(*span)) for span in ((350, 650), (350, 650), (180, 320), (150, 230)))
    image = Image.new("L", (SIDE, SIDE), int(rng.integers(20, 90)))
    pen, box = ImageDraw.Draw(image), (x - radius, y - radius, x + radius, y + radius)
    if shape == "bar":
        pen.rectangle((x - radius, y - radius // 3, x + radius, y + radius // 3), fill=light)
    else:
        pen.ellipse(box, fill=light if shape == "disc" else None, outline=light, width=radius // 3)
    grainy = np.asarray(image) + rng.integers(12, size=(SIDE, SIDE), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = raw.with_name(f"{index}.partial")  # so that an interrupted run leaves no half-written image
    Image.fromarray(grainy).save(partial, "PNG", compress_level=1)
    partial.replace(path)


def command(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print(f"\n$ shrinkpack {shlex.join(words)}", flush=True)
    if code := subprocess.run([sys.executable, "-m", "shrinkpack", *words]).returncode:
        sys.exit(code)


def small_network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(SHAPES))),
    )


def train(network: nn.Module, batches: Batches, epochs: int, device: torch.device) -> float:
    """Returns the seconds of the last epoch."""
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)
    for _ in range(epochs):
        start = time.perf_counter()
        for images, labels in batches:
            loss = nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # waits for a GPU to finish
    return time.perf_counter() - start


@torch.no_grad()
def accuracy(network: nn.Module, batches: Batches) -> float:
    network.eval()
    return torch.cat([network(images).argmax(1) == labels for images, labels in batches]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("scratch/demo"), help="(scratch/demo)")
    parser.add_argument("--images", type=int, default=450, help="how many to draw, at least 15 (450)")
    args = parser.parse_args()
    if args.images < 15:
        parser.error("--images must be at least 15, so that each class has a validation image")
    raw, small, data = (args.folder / name for name in ("raw", "small", "data"))

    print(f"Drawing {args.images} gray images of {SIDE}x{SIDE} in {raw}", flush=True)
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(draw, [raw] * args.images, range(args.images)))

    command("scan", raw, "--size", SIZE)
    command("shrink", raw, small, "--size", SIZE)
    command("pack", small, data, "--split", "val=0.2", "--stratify")
    command("verify", data)

    torch.manual_seed(0)
    loader = shrinkpack.Loader(data, batch_size=BATCH, shuffle=True, normalize=True, augment="RandomHorizontalFlip()")
    print(f"\nTraining for {EPOCHS} epochs from the pack, on {loader.device}", flush=True)
    network = small_network().to(loader.device)
    packed_seconds = train(network, loader, EPOCHS, loader.device)
    validation = shrinkpack.Loader(data, split="val", batch_size=BATCH, normalize=True)
    print(f"Validation accuracy: {accuracy(network, validation):.0%}")

    # The usual recipe, on the same training images. Its second epoch is timed, so starting workers is not counted.
    steps = [transforms.Grayscale(), transforms.Resize((SIZE, SIZE)), transforms.RandomHorizontalFlip()]
    ids = set(loader.dataset.ids)
    files = datasets.ImageFolder(raw, transforms.Compose([*steps, transforms.ToTensor()]))
    rows = [row for row, (path, _) in enumerate(files.samples) if Path(path).relative_to(raw).as_posix() in ids]
    stock = DataLoader(Subset(files, rows), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True)
    raw_seconds = train(small_network().to(loader.device), stock, 2, loader.device)

    print(f"\nOne epoch of {len(rows)} images")
    print(f"  from the raw files  {raw_seconds:7.3f} s")
    print(f"  from the pack       {packed_seconds:7.3f} s   ({raw_seconds / packed_seconds:.0f}x faster)")


if __name__ == "__main__":
    main()

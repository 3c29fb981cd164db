"""Small functions to precompute with, and a reader of the result that uses only json and torch."""

import json
from pathlib import Path

import torch
from torch import nn

import shrinkpack
from tests.support import expected, manifest_of

MIRROR = "RandomHorizontalFlip(p=1)"


class Net(nn.Module):
    """Its dropout and its batch norm would both show if it ran in training mode."""

    def __init__(self, seed=0):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self.layers = nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten())
        self.gain = 1.0
        self.seen = 0

    def forward(self, images):
        self.seen += len(images)
        return self.layers(images) * self.gain


class Counting:
    """Applies a function, and counts the images that it is given."""

    def __init__(self, function=lambda images: images.flatten(1)):
        self.function, self.seen = function, 0

    def __call__(self, images):
        self.seen += len(images)
        return self.function(images)


def precompute(function, pack, out, **options):
    return shrinkpack.precompute(function, pack, out, **{"quiet": True, "device": "cpu", **options})


def pixels(path):
    """Pillow's own pixels, as the function should get them."""
    return torch.tensor(expected(path)) / 255


def stored(out, name="features"):
    """Each sample's rows by its id, with one for each variant."""
    found = {}
    for split in manifest_of(out)["splits"].values():
        for shard in split["shards"]:
            files = [
                torch.load(Path(out, file["path"]), weights_only=True) for file in (shard, *shard.get("copies", ()))
            ]
            for row, id in enumerate(json.loads(Path(out, shard["rows"]["path"]).read_text())["ids"]):
                found[id] = [tensors[name][row] for tensors in files]
    return found

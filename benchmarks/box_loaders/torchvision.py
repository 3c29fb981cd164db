"""torchvision's v2 transforms on uint8 tensors, with simplejpeg, boxes in memory and a persistent worker a core."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

from benchmarks.box_loaders import BATCH, SIDE
from benchmarks.harness.cores import CORES

Sample = tuple[torch.Tensor, dict[str, torch.Tensor]]
_STEPS = v2.Compose([v2.Resize((SIDE, SIDE)), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4)])


class Scenes(Dataset[Sample]):
    def __init__(self, root: Path) -> None:
        self.files = sorted((root / "images/train").iterdir())
        tables = (np.loadtxt(root / f"labels/train/{file.stem}.txt", np.float32, ndmin=2) for file in self.files)
        self.tables = list(map(torch.from_numpy, tables))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        image = torch.from_numpy(simplejpeg.decode_jpeg(self.files[index].read_bytes())).permute(2, 0, 1)
        height, width = image.shape[1:]
        corners = box_convert(self.tables[index][:, 1:], "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        return _STEPS(image.contiguous(), {"boxes": boxes, "labels": self.tables[index][:, 0].long()})


def _collate(samples: Sequence[Sample]) -> tuple[torch.Tensor, list[dict[str, torch.Tensor]]]:
    """Each tensor that leaves a worker costs a file, so the images go as one, and the boxes as one."""
    images, targets = zip(*samples, strict=True)
    joined = {name: torch.cat([target[name] for target in targets]) for name in targets[0]}
    return torch.utils.data.default_collate(list(images)), [joined]


def open_loader(root: Path) -> DataLoader[Sample]:
    return DataLoader(Scenes(root), BATCH, True, num_workers=CORES, collate_fn=_collate, persistent_workers=True)

"""The usual ImageNet recipe, which every contender follows."""

import torch

SHORT, QUALITY, CROP, BATCH = 256, 90, 224, 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_GAIN = 1 / (255 * torch.tensor(STD).view(3, 1, 1))
_OFFSET = -255 * torch.tensor(MEAN).view(3, 1, 1) * _GAIN


def normalised(images: torch.Tensor) -> torch.Tensor:
    """For the peers with worker processes, which hand over a quarter of the bytes if this is left to the last."""
    return images.float().mul_(_GAIN).add_(_OFFSET)

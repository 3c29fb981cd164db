"""The boxes of a split, which stay on the host, and those of a batch on its device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.boxes import Boxes
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.transfer import upload_array


def read_boxes(mapped: MappedSplit) -> Boxes | None:
    spec, field = mapped.manifest.boxes, mapped.split.fields.get("boxes")
    if not (spec and field and field.is_of_boxes):
        return None
    return Boxes.end_to_end([Boxes.stored(shard, spec.flip_idx) for shard in mapped.shards()])


def sent(array: NDArray[Any], device: torch.device) -> Tensor:
    """An array that nothing else refers to."""
    return torch.from_numpy(array) if device.type == "cpu" else upload_array(array, device)


def torchvision_targets(
    boxes: Boxes, start: int, stop: int, others: Mapping[str, Any], device: torch.device
) -> list[dict[str, Any]]:
    """A dict for each of some samples. `others` has further values for each, by name.

    torchvision's models keep the label 0 for the background, so the classes count from 1.
    """
    own, offsets = boxes.by_field, boxes.offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    arrays = {
        "boxes": own["boxes"][rows].copy(),
        "labels": own["box_labels"][rows] + 1,
        "area": (own["boxes"][rows, 2:] - own["boxes"][rows, :2]).prod(1),
        "iscrowd": own["box_ignored"][rows].astype(np.int64),
    }
    arrays |= {"keypoints": own["keypoints"][rows].copy()} if "keypoints" in own else {}
    counts = np.diff(offsets).tolist()
    parts = {name: sent(array, device).split(counts) for name, array in arrays.items()} | dict(others)
    return [{name: values[at] for name, values in parts.items()} for at in range(len(counts))]

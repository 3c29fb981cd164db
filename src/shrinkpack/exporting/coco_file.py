"""`export` writes the boxes of its images into a COCO file."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shrinkpack.coco import CocoImage, coco_document
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.packing.boxes import as_boxes
from shrinkpack.store.blobs import BOX_AREAS, IMAGE_ID

COCO_FILE = "annotations.json"


def coco_file(inventory: Inventory, names: Mapping[str, str]) -> bytes:
    """Return the file's content. `names` has each id's file, in order.

    Categories and images keep the ids of their source, unless two are the same.
    """
    assert inventory.boxes
    spec = inventory.boxes
    by_id = {sample.id: sample for sample in inventory.samples}
    samples = [by_id[id] for id in names if by_id[id].annotation]
    categories = _distinct([spec.category_ids.get(name, -1) for name in inventory.classes])
    own = [sample.columns.get(IMAGE_ID, "") for sample in samples]
    image_ids = _distinct([int(id) if id.isdecimal() else -1 for id in own])
    annotations = [sample.annotation for sample in samples if sample.annotation]
    boxes = as_boxes(annotations, inventory.classes, len(spec.keypoints), spec.flip_idx)
    boxes = replace(boxes, areas=np.array([area for sample in samples for area in _areas(sample)], np.float64))
    sizes = [annotation.size for annotation in annotations if annotation.size]
    images = [CocoImage(id, names[each.id], *size) for id, each, size in zip(image_ids, samples, sizes, strict=True)]
    document = coco_document(boxes, images, list(zip(categories, inventory.classes, strict=True)), spec.keypoints)
    return json.dumps(document).encode()


def _distinct(ids: list[int]) -> list[int]:
    return ids if len(set(ids)) == len(ids) and min(ids, default=0) >= 0 else list(range(1, len(ids) + 1))


def _areas(sample: Sample) -> list[float | None]:
    """Return those that the source stated, in the stored pixels."""
    assert sample.annotation and sample.annotation.to_source is not None
    (across, _, _), (_, down, _), _ = sample.annotation.to_source.tolist()
    stated = getattr(sample.columns.get(BOX_AREAS), "items", None) or [None] * len(sample.classes)
    return [area / (across * down) if area else None for area in stated]

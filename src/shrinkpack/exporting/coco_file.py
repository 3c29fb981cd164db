"""`export` writes the boxes of its images into a COCO file."""

import json
from collections.abc import Mapping
from typing import Any

from shrinkpack.inventory import BOX_AREAS, IMAGE_ID, Annotation, Inventory, Sample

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
    images, entries = [], []
    for sample, image_id in zip(samples, image_ids, strict=True):
        assert sample.annotation and sample.annotation.size
        height, width = sample.annotation.size
        images.append({"id": image_id, "file_name": names[sample.id], "height": height, "width": width})
        entries += _entries(
            sample.annotation, _areas(sample), image_id, dict(zip(inventory.classes, categories, strict=True))
        )
    pose = {"keypoints": spec.keypoints, **({"flip_idx": spec.flip_idx} if spec.flip_idx else {})}
    document = {
        "info": {},
        "images": images,
        "annotations": [{"id": number, **entry} for number, entry in enumerate(entries, 1)],
        "categories": [
            {"id": id, "name": name, **(pose if spec.keypoints else {})}
            for id, name in zip(categories, inventory.classes, strict=True)
        ],
    }
    return json.dumps(document).encode()


def _distinct(ids: list[int]) -> list[int]:
    return ids if len(set(ids)) == len(ids) and min(ids, default=0) >= 0 else list(range(1, len(ids) + 1))


def _areas(sample: Sample) -> list[float | None]:
    """Return those that the source stated, in the stored pixels."""
    assert sample.annotation and sample.annotation.to_source is not None
    (across, _, _), (_, down, _), _ = sample.annotation.to_source.tolist()
    stated = getattr(sample.columns.get(BOX_AREAS), "items", None) or [None] * len(sample.classes)
    return [area and area / (across * down) for area in stated]


def _entries(
    annotation: Annotation, areas: list[float | None], image_id: int, categories: Mapping[str, int]
) -> list[dict[str, Any]]:
    entries = []
    for at, (left, top, right, bottom) in enumerate(annotation.corners.tolist()):
        entry = {
            "image_id": image_id,
            "category_id": categories[annotation.classes[at]],
            "bbox": [left, top, right - left, bottom - top],
            "area": areas[at] or (right - left) * (bottom - top),
            "iscrowd": int(annotation.ignored[at]),
        }
        if annotation.keypoints is not None:
            points = annotation.keypoints[at].tolist()
            entry["keypoints"] = [number for x, y, seen in points for number in (x, y, int(seen))]
            entry["num_keypoints"] = sum(seen > 0 for *_, seen in points)
        entries.append(entry)
    return entries

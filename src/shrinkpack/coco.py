"""This module writes boxes in COCO's format, both for scoring and for `export`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shrinkpack.boxes import Boxes


class CocoImage(NamedTuple):
    id: int | str
    file_name: str
    height: int
    width: int


def coco_document(
    boxes: Boxes,
    images: Sequence[CocoImage],
    categories: Sequence[tuple[int, str]],
    keypoints: Sequence[str],
    decimals: int = 12,
) -> dict[str, Any]:
    """Return the content of a COCO file.

    `images` are those of the samples. `categories` have the id and the name of each class, and those whose id is -1
    are left out. `keypoints` are names.
    """
    pose: dict[str, object] = {"keypoints": list(keypoints)} if keypoints else {}
    if keypoints and boxes.flip_idx:
        pose["flip_idx"] = list(boxes.flip_idx)
    return {
        "info": {},
        "images": [image._asdict() for image in images],
        "annotations": list(_annotations(boxes, images, [id for id, _ in categories], decimals)),
        "categories": [{"id": id, "name": name, **pose} for id, name in categories if id != -1],
    }


def _annotations(
    boxes: Boxes, images: Sequence[CocoImage], category_ids: Sequence[int], decimals: int
) -> Iterator[dict[str, Any]]:
    numbers = boxes.in_format("xywh").round(decimals).tolist()
    areas = boxes.object_areas.round(decimals).tolist()
    for at, (owner, label) in enumerate(zip(boxes.owners.tolist(), boxes.labels.tolist(), strict=True)):
        entry = {
            "id": at + 1,  # pycocotools takes the id 0 for a miss.
            "image_id": images[owner].id,
            "category_id": category_ids[label],
            "bbox": numbers[at],
            "area": areas[at],
            "iscrowd": int(boxes.ignored[at]),
        }
        if points := boxes.keypoints[at].round(decimals).tolist():
            entry["keypoints"] = [n for x, y, seen in points for n in ((x, y, int(seen)) if seen else (0, 0, 0))]
            entry["num_keypoints"] = sum(seen > 0 for _, _, seen in points)
        yield entry

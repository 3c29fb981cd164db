"""This module gives the boxes of a split as COCO's ground truth, against which predictions are scored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, some
from shrinkpack.loading.rows.annotations import read_boxes, read_columns, read_original_sizes
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.store.blobs import IMAGE_ID

_DECIMALS = 3  # Further ones are only what float32 made of the coordinates.


def ground_truth(mapped: MappedSplit, category_ids: Sequence[int]) -> dict[str, Any]:
    """Return the content of a COCO file, in the pixels of the upright originals."""
    boxes, spec = read_boxes(mapped, with_areas=True), mapped.manifest.boxes
    if boxes is None or spec is None:
        raise UsageError(f"Split '{mapped.name}' has no boxes, so it has no ground truth. Pack it with --boxes.")
    column = read_columns(mapped, [IMAGE_ID])[IMAGE_ID]
    image_ids = column.tolist() if isinstance(column, Tensor) else column
    if repeated := [id for id, count in Counter(image_ids).items() if count > 1]:
        raise UsageError(
            f"{mapped.label}: several images of split '{mapped.name}' have the image_id {some(repeated, 3)}, so their "
            "boxes would be scored as one image's. Open each split and each pack by itself, or renumber the images."
        )
    images = zip(image_ids, mapped.ids(), read_original_sizes(mapped).tolist(), strict=True)
    pose = {"keypoints": list(spec.keypoints)} if spec.keypoints else {}
    categories = zip(category_ids, mapped.manifest.classes, strict=True)
    return {
        "info": {},
        "images": [{"id": id, "file_name": name, "height": size[0], "width": size[1]} for id, name, size in images],
        "annotations": list(_annotations(boxes.in_the_originals(), image_ids, category_ids)),
        "categories": [{"id": id, "name": name, **pose} for id, name in categories if id != -1],
    }


def _annotations(boxes: Boxes, image_ids: Sequence[Any], category_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    numbers = boxes.in_format("xywh").round(_DECIMALS).tolist()
    areas = boxes.object_areas.round(_DECIMALS).tolist()
    for at, (owner, label) in enumerate(zip(boxes.owners.tolist(), boxes.labels.tolist(), strict=True)):
        entry = {
            "id": at + 1,  # pycocotools takes the id 0 for a miss.
            "image_id": image_ids[owner],
            "category_id": category_ids[label],
            "bbox": numbers[at],
            "area": areas[at],
            "iscrowd": int(boxes.ignored[at]),
        }
        if points := boxes.keypoints[at].round(_DECIMALS).tolist():
            entry["keypoints"] = [n for x, y, seen in points for n in ((x, y, int(seen)) if seen else (0, 0, 0))]
            entry["num_keypoints"] = sum(seen > 0 for _, _, seen in points)
        yield entry

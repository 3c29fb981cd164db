"""This module gives the boxes of a split as COCO's ground truth, against which predictions are scored."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from shrinkpack.coco import CocoImage, coco_document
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
    categories = list(zip(category_ids, mapped.manifest.classes, strict=True))
    described = [CocoImage(id, name, *size) for id, name, size in images]
    return coco_document(boxes.in_the_originals(), described, categories, spec.keypoints, _DECIMALS)

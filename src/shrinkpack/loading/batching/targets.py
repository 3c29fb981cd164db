"""These classes arrange a batch as the models of another library take it, which `Loader(targets=...)` asks for.

Each gets the parts of a batch by name, and its boxes. A part has a row for each sample: it is a tensor, or a list
where the samples differ in size.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.boxes import ALBUMENTATIONS_FORMATS, Boxes, Numbers
from shrinkpack.errors import UsageError
from shrinkpack.fields import Kind
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.annotations import has_boxes, read_original_sizes
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.transfer import upload_array
from shrinkpack.store.blobs import IMAGE_ID

Parts = dict[str, Any]


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Bring an array to the device. On the CPU the tensor shares its memory, so nothing else may refer to it."""
    return torch.from_numpy(array) if device.type == "cpu" else upload_array(array, device)


class Targets:
    """A subclass arranges batches for one library. `names` are the parts that it needs, and those of `fields`."""

    takes_any_sizes = False  # The samples of a batch may differ in size.
    marks_crowds = False  # The library can tell a crowd from an object, and so may score with crowds.

    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        self._device = options.device
        stored = mapped.split.fields
        chosen = [name for name in options.fields or () if name not in stored or stored[name].kind != Kind.BOXES]
        self.names = tuple(dict.fromkeys([*self.needs(mapped), *chosen]))

    def needs(self, mapped: MappedSplit) -> Sequence[str]:
        return ["image"]

    def arrange(self, parts: Parts, boxes: Any, rows: Numbers) -> Any:
        """Return the batch. `boxes` are those of its samples alone, and `rows` their numbers in the split."""
        raise NotImplementedError

    def _for_each_sample(self, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], parts: Parts) -> list[Parts]:
        """Return a dict for each sample. The arrays have a row for each box, and the parts one for each sample."""
        counts = np.diff(boxes.offsets).tolist()
        columns = {name: to_device(array, self._device).split(counts) for name, array in arrays.items()} | parts
        return [{name: values[at] for name, values in columns.items()} for at in range(len(boxes))]


class Torchvision(Targets):
    """A batch is a list of images and a list of dicts, as torchvision's detectors take them."""

    takes_any_sizes = marks_crowds = True

    def needs(self, mapped: MappedSplit) -> Sequence[str]:
        decoded = [name for name, field in mapped.split.fields.items() if field.is_decoded]
        return [*decoded, "to_source", "index", IMAGE_ID]

    def arrange(self, parts: Parts, boxes: Boxes, rows: Numbers) -> tuple[list[Tensor], list[Parts]]:
        # A data set that used Albumentations' own formats had to convert them for these models, and this replaces it.
        wanted = "xyxy" if boxes.format in ALBUMENTATIONS_FORMATS else boxes.format
        arrays = {
            "boxes": boxes.in_format(wanted).astype(np.float32),
            "labels": boxes.labels + 1,  # Its models keep 0 for the background.
            "area": boxes.object_areas.astype(np.float32),
            "iscrowd": boxes.ignored.astype(np.int64),
        }
        if boxes.keypoints.shape[1]:
            arrays["keypoints"] = boxes.keypoints.astype(np.float32)
        images = list(parts.pop("image"))
        return images, self._for_each_sample(boxes, arrays, parts)


class Ultralytics(Targets):
    """A batch is the dict that Ultralytics' losses take, in which the boxes of all images are in one list."""

    def arrange(self, parts: Parts, boxes: Boxes, rows: Numbers) -> Parts:
        images = parts.pop("image")
        height, width = images.shape[-2:]
        arrays = {
            "batch_idx": boxes.owners,
            "cls": boxes.labels[:, None],
            "bboxes": boxes.in_format("cxcywh") / [width, height, width, height],
        }
        if boxes.keypoints.shape[1]:
            arrays["keypoints"] = boxes.keypoints / [width, height, 1]
        tensors = {name: to_device(array.astype(np.float32), self._device) for name, array in arrays.items()}
        return {"img": images, **tensors, **parts}


class TransformersLabels(Targets):
    """A batch is the keywords of a model of Hugging Face's that takes a mask, a label or no target."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions, target: str | None) -> None:
        self._target = target
        super().__init__(mapped, options)

    def needs(self, mapped: MappedSplit) -> Sequence[str]:
        return ["image", self._target] if self._target else ["image"]

    def arrange(self, parts: Parts, boxes: object, rows: Numbers) -> Parts:
        keywords = {"image": "pixel_values", self._target: "labels"}
        return {keywords.get(name, name): part for name, part in parts.items()}


class TransformersBoxes(Targets):
    """A batch is the keywords of a detector of Hugging Face's, such as DETR.

    Smaller images are padded at the bottom and the right. A box is given in shares of its own image without that
    padding, since a model that gets `pixel_mask` measures its predictions so. After a processor's `pad_size` it is in
    shares of the whole frame, as the processor gives it.
    """

    takes_any_sizes = True

    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        super().__init__(mapped, options)
        self._original_sizes = read_original_sizes(mapped)
        self._layout = torch.channels_last if options.channels_last else torch.contiguous_format

    def needs(self, mapped: MappedSplit) -> Sequence[str]:
        has_text_ids = mapped.manifest.columns.get(IMAGE_ID) == "text"  # Trainer gathers only tensors.
        return ["image", "to_source"] if has_text_ids else ["image", "to_source", IMAGE_ID]

    def arrange(self, parts: Parts, boxes: Boxes, rows: Numbers) -> Parts:
        images = parts.pop("image")
        sizes = np.array([image.shape[-2:] for image in images], np.int64)
        arrays = {
            "class_labels": boxes.labels,
            "boxes": (boxes.in_format("cxcywh") / np.tile(sizes[boxes.owners, ::-1], 2)).astype(np.float32),
            "area": boxes.object_areas.astype(np.float32),
            "iscrowd": boxes.ignored.astype(np.int64),
        }
        if IMAGE_ID in parts:
            parts[IMAGE_ID] = [id[None] if isinstance(id, Tensor) else id for id in parts[IMAGE_ID]]
        parts["size"] = to_device(sizes, self._device)
        parts["orig_size"] = to_device(self._original_sizes[rows], self._device)
        pixels, mask = _padded(images)
        if boxes.unpadded is not None:
            is_inside = _inside(to_device(boxes.unpadded.astype(np.float32), self._device), *mask.shape[1:])
            pixels, mask = pixels.masked_fill_(~is_inside[:, None], 0), mask.mul_(is_inside)
        pixels = pixels.contiguous(memory_format=self._layout)
        return {"pixel_values": pixels, "pixel_mask": mask, "labels": self._for_each_sample(boxes, arrays, parts)}


def choose_targets(mapped: MappedSplit, options: LoaderOptions) -> Targets:
    if options.targets == "transformers":
        return _for_transformers(mapped, options)
    if not has_boxes(mapped):
        raise UsageError(
            f"targets={options.targets!r} needs boxes, and split '{mapped.name}' has none. Pack with --boxes."
        )
    return Torchvision(mapped, options) if options.targets == "torchvision" else Ultralytics(mapped, options)


def _for_transformers(mapped: MappedSplit, options: LoaderOptions) -> Targets:
    """Its models take one target. Of several, that is the first that `fields` names, or else the most detailed."""
    present = [name for name in ("boxes", "mask", "label") if name in mapped.split.fields]
    target = next((name for name in (*(options.fields or ()), *present) if name in present), None)
    if target == "boxes" and has_boxes(mapped):
        return TransformersBoxes(mapped, options)
    return TransformersLabels(mapped, options, target)


def _inside(corners: Tensor, height: int, width: int) -> Tensor:
    """Return a mask for each row of corners, which is true for the pixels within them."""
    left, top, right, bottom = corners[:, :, None, None].unbind(1)
    y, x = (torch.arange(side, device=corners.device) + 0.5 for side in (height, width))
    return ((top < y[:, None]) & (y[:, None] < bottom)) & ((left < x) & (x < right))


def _padded(images: Tensor | list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the images as one tensor, and a mask that is 1 for their own pixels and 0 for the padding."""
    if isinstance(images, Tensor):
        return images, images.new_ones((len(images), *images.shape[-2:]), dtype=torch.int64)
    height, width = (max(image.shape[axis] for image in images) for axis in (-2, -1))
    pixels = images[0].new_zeros((len(images), *images[0].shape[:-2], height, width))
    mask = pixels.new_zeros((len(images), height, width), dtype=torch.int64)
    for at, image in enumerate(images):
        rows, columns = image.shape[-2:]
        pixels[at, ..., :rows, :columns] = image
        mask[at, :rows, :columns] = 1
    return pixels, mask

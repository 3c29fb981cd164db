"""Hugging Face's image processors are translated here. They are known by name, so transformers is never imported."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, Fill, Params, Step
from shrinkpack.augment.crops import CropChain, CropRange
from shrinkpack.augment.libraries.albumentations.colour import NormalizeLevels
from shrinkpack.augment.libraries.albumentations.sizes import Padding
from shrinkpack.augment.ops.colour import Grayscale
from shrinkpack.augment.ops.crop import Crop
from shrinkpack.augment.ops.detection import OnBoxes
from shrinkpack.augment.ops.normalize import ToTensor
from shrinkpack.augment.ops.resize import Resize
from shrinkpack.augment.slow.torchvision import Form, slow_step
from shrinkpack.augment.transform import Operations, Transform
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Size

_DETECTORS = ("ConditionalDetr", "DeformableDetr", "Detr", "RTDetr")
MODELS = ("Beit", "Bit", "CLIP", "ConvNext", "DeiT", "Segformer", "Siglip", "ViT", *_DETECTORS)

_SWITCHES = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_pad", "do_convert_rgb"}
_SWITCHES |= {"do_reduce_labels"}
_SWITCHES |= {"do_convert_annotations"}  # The Loader's `targets` does that.
_FILTERS = {0: "nearest-exact", 2: "bilinear", 3: "bicubic"}  # These are Pillow's numbers.
_CONVNEXT_CROPS_BELOW = 384
_IGNORED = 255  # The losses of its models leave out this id.


def is_image_processor(item: object) -> bool:
    """Say whether an object is one of transformers' image processors, or of a subclass."""
    bases = type(item).__mro__
    return any(base.__name__ == "BaseImageProcessor" and base.__module__.startswith("transformers.") for base in bases)


def from_processor(processor: Any) -> list[Transform]:
    """Return the transforms that give an image processor's `pixel_values`, or else a slow step that calls it."""
    kind = type(processor)
    model = kind.__name__.partition("ImageProcessor")[0] if kind.__module__.startswith("transformers.") else None
    settings = {name: value for name, value in vars(processor).items() if value is not None}
    obstacles = [name for name, value in settings.items() if name.startswith("do_") and value and name not in _SWITCHES]
    if settings.get("do_resize") and settings.get("resample", 2) not in _FILTERS:
        obstacles.append("resample")
    if model not in MODELS or obstacles:
        reason = f"the kernels lack {obstacles[0]}={settings[obstacles[0]]!r}" if model in MODELS else ""
        return [slow_step(PixelValues(processor), Form.PILLOW, reason)]
    uses_pillow = not {"TorchvisionBackend", "BaseImageProcessorFast"} & {base.__name__ for base in kind.__mro__}
    steps = [*_sizing(model, settings, uses_pillow), *_scaling(settings)]
    return [*steps, ReduceLabels()] if settings.get("do_reduce_labels") else steps


def _sides(size: Any) -> dict[str, int]:
    return {name: side for name, side in (size if isinstance(size, Mapping) else vars(size)).items() if side}


def _sizing(model: str, settings: Mapping[str, Any], uses_pillow: bool) -> list[Transform]:
    steps: list[Transform] = []
    if settings.get("do_resize"):
        sides, mode = _sides(settings["size"]), _FILTERS[settings.get("resample", 2)]
        shortest = sides.get("shortest_edge", 0)
        if model == "ConvNext" and shortest < _CONVNEXT_CROPS_BELOW:
            steps += [
                Resize(int(shortest / settings["crop_pct"]), mode),
                CentreWindow((shortest, shortest), uses_pillow),
            ]
        elif model == "ConvNext":
            steps.append(Resize((shortest, shortest), mode))
        elif shortest and "longest_edge" in sides:
            steps.append(ResizeShortest(shortest, sides["longest_edge"], mode))
        elif "max_height" in sides and not shortest:
            steps.append(ResizeWithin((sides["max_height"], sides["max_width"]), mode))
        else:
            steps.append(Resize(shortest or (sides["height"], sides["width"]), mode))
    if settings.get("do_center_crop") and model not in _DETECTORS:
        sides = _sides(settings["crop_size"])
        steps.append(CentreWindow((sides["height"], sides["width"]), uses_pillow))
    return steps


def _scaling(settings: Mapping[str, Any]) -> list[Transform]:
    """Return the padding too. It comes first, so that samples are alike sooner, and has the colour that becomes 0."""
    white = round(1 / settings["rescale_factor"], 9) if settings.get("do_rescale") else 1
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    if settings.get("do_normalize"):
        mean, std = (tuple(np.ravel(settings[name]).tolist()) for name in ("image_mean", "image_std"))
    steps: list[Transform] = [AsColour()] if settings.get("do_convert_rgb") or len(mean) == 3 else []
    if settings.get("do_pad") and "pad_size" in settings:
        sides, fill = _sides(settings["pad_size"]), Fill(tuple(value * white for value in mean), None)
        steps += [NoteUnpadded(), Padding(fill, least=(sides["height"], sides["width"]), position="top_left")]
    is_plain = not settings.get("do_normalize") and white == 255
    return [*steps, ToTensor() if is_plain else NormalizeLevels(mean, std, white)]


@dataclass(eq=False, repr=False)
class ResizeShortest(Resize):
    """Resize the shorter side to `shortest`, or to less if the longer would pass `longest`, rounding as DETR does."""

    shortest: int
    longest: int
    interpolation: str

    antialias = True

    def output_size(self, size: Size) -> Size:
        short, long = sorted(size)
        exact = self.longest * short / long if long / short * self.shortest > self.longest else self.shortest
        if round(exact) != short:
            short, long = max(round(exact), 1), int(exact * long / short)
        return (long, short) if size[1] < size[0] else (short, long)


@dataclass(eq=False, repr=False)
class ResizeWithin(Resize):
    """Scale each sample until it just fits in `frame`, rounding its sides down."""

    frame: Size
    interpolation: str

    antialias = True

    def output_size(self, size: Size) -> Size:
        scale = min(self.frame[0] / size[0], self.frame[1] / size[1])
        return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)


@dataclass(eq=False, repr=False)
class CentreWindow(Crop):
    """Cut out the middle, and pad a side that is too short. Processors differ in how they split odd padding."""

    size: Size
    pads_more_before: bool

    crops = True

    def reach(self, size: Size) -> CropRange:
        margins = (side - kept for side, kept in zip(size, self.size, strict=True))
        top, left = (margin // 2 if self.pads_more_before else int(margin / 2) for margin in margins)
        return CropRange(self.size, (top, left), (top, left))


class NoteUnpadded(OnBoxes):
    """Note the size that each sample has before its padding, from which its `pixel_mask` is made."""

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return _with_unpadded(boxes, batch.size)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        if chain.batch.boxes is not None:
            chain.batch = replace(chain.batch, boxes=_with_unpadded(chain.batch.boxes, chain.sizes))


def _with_unpadded(boxes: Boxes, sizes: ArrayLike) -> Boxes:
    corners = np.zeros((len(boxes), 4))
    corners[:, 2:] = np.flip(sizes, -1)
    return replace(boxes, unpadded=corners)


class ReduceLabels(Transform):
    """Lower the ids of a mask by one, and have the background, which was 0, ignored."""

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        has_masks = any(field.is_mask for field in batch.fields.values())
        return super().prepare(count, batch, generator) if has_masks else Operations()

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        reduced = dict(block)
        for name in (name for name, field in batch.fields.items() if field.is_mask):
            ids = block[name].long()
            is_ignored = (ids == 0) | (ids == _IGNORED) | (ids == batch.ignore_index)
            reduced[name] = (ids - 1).masked_fill_(is_ignored, _IGNORED)
        return reduced


class AsColour(Transform):
    """Give gray images three equal channels, and leave others as they are."""

    def after(self, batch: BatchSpec) -> BatchSpec:
        return Grayscale(3).after(batch) if batch.channels == 1 else batch

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        return Grayscale(3).prepare(count, batch, generator) if batch.channels == 1 else Operations()


class PixelValues:
    """Call an image processor on one image. Unlike a closure, it can be pickled."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.__name__ = type(processor).__name__

    def __call__(self, image: object) -> Tensor:
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0]

"""Treating a new image exactly as a pack's images were treated."""

import os
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from shrinkpack.boxes import Boxes, cropping
from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.fields import Field
from shrinkpack.imaging.convert import convert_array, convert_pillow, upright_size
from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.encode import encode_row
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.resize import shown_window
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.loading.casting import Cast, stats_for
from shrinkpack.loading.options import parse_augment, parse_normalize
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.array_files import as_numpy, detect_layout, to_stored
from shrinkpack.store.generation import open_generation
from shrinkpack.store.locations import Location

if TYPE_CHECKING:
    from shrinkpack.augment import Compose

Input = Location | bytes | Image.Image | np.ndarray | torch.Tensor


def preprocess(
    pack: Location,
    *,
    augment: object = None,
    normalize: bool | tuple[ArrayLike, ArrayLike] = False,
    dtype: torch.dtype | None = torch.float32,
    to_source: bool = False,
    generation: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Preprocessor":
    """A callable from one image to the C x H x W tensor that a Loader with these arguments would give for it.

    `augment` is the evaluation transform, as in "Resize(256), CenterCrop(224)" or `weights.transforms()`.
    With `to_source`, it returns the tensor and the 3 x 3 matrix from its pixels to those of the upright image.

    It takes a path, a file's bytes, a Pillow image, or an array or tensor. Given a list of those, it returns
    a batch. It can be pickled, and then needs no pack.
    """
    manifest = open_generation(pack, generation, storage_options=storage_options).manifest
    field = next(iter(manifest.splits.values())).fields["image"]
    stats = stats_for(parse_normalize(normalize), "image", field, manifest.stats)
    compose = parse_augment(augment)
    if compose and compose.normalizes and stats:
        raise UsageError("normalize and the Normalize in augment would normalise twice. Keep one of them.")
    cast = Cast("image", field, dtype, stats, channels_last=False, device=torch.device("cpu"))
    if compose and compose.normalizes and not cast.dtype.is_floating_point:
        raise UsageError(f"Normalize needs a floating-point dtype, but the image would be {cast.dtype}.")
    steps, recipe = [pixel_spec_from_json(step) for step in manifest.pixels], manifest.recipe
    if to_source and not steps:
        raise UsageError("This pack holds arrays that are not images, so there is no to_source. Leave it out.")
    encoding = Encoding.of(recipe.get("encode"), recipe.get("quality"))
    return Preprocessor(steps, recipe.get("layout"), cast, encoding, compose, to_source)


class Preprocessor:
    _encoding: Encoding | None = None  # one that an earlier version pickled has none of these
    _compose: "Compose | None" = None
    _to_source = False

    def __init__(
        self,
        steps: list[PixelSpec],
        layout: str | None,
        cast: Cast,
        encoding: Encoding | None = None,
        compose: "Compose | None" = None,
        to_source: bool = False,
    ) -> None:
        self._to_source = to_source
        self._steps, self._encoding, self._compose = steps, encoding, compose
        self._layout = layout if layout in ("chw", "hwc", "hw") else "auto"
        self._cast = cast

    def __call__(self, image: Input | Sequence[Input]) -> Any:
        if not isinstance(image, list | tuple):
            parts = self._one(image)
            return parts if self._to_source else parts[0]
        if not image:
            raise UsageError("The list of images is empty, and a batch needs at least one.")
        samples, *matrices = zip(*map(self._one, image), strict=True)
        if len(shapes := {tuple(sample.shape) for sample in samples}) > 1:
            raise UsageError(
                f"These images come out with the shapes {some(sorted(shapes))}, so they cannot share a batch. Pass "
                "augment='Resize(256), CenterCrop(224)' or the like, or give them one at a time."
            )
        return (torch.stack(samples), torch.stack(matrices[0])) if matrices else torch.stack(samples)

    def _one(self, image: Any) -> tuple[torch.Tensor, ...]:
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"
        try:
            pixels, file = self._first_step(image, name)
            boxes = self._placed(image, file, name) if self._to_source else None
            for spec in self._steps[1:]:
                pixels, file = convert_array(pixels, spec)[0], None
            if self._encoding and self._encoding.format == "jpeg":
                pixels = self._as_stored(pixels, file, self._encoding)
        except ImageError as error:
            raise DataError(f"{name}: {error}.") from None
        batch = torch.from_numpy(np.array(pixels, order="C"))[None]
        if self._compose:
            fields, stats = {"image": Field.of(self._cast.field.kind, batch)}, self._cast.stats or ((0.0,), (1.0,))
            plan = self._compose.plan(
                fields,
                1,
                batch_size=1,
                generator=torch.default_generator,
                device=batch.device,
                stats=stats,
                boxes=boxes,
            )
            batch, boxes = plan.apply({"image": batch}, 0)["image"], plan.result.boxes
        return self._cast(batch)[0], *([] if boxes is None else [torch.from_numpy(boxes.by_field["to_source"][0])])

    def _placed(self, image: Any, file: bytes | None, name: str) -> Boxes:
        """No boxes, but with the matrix that they would have after the pack's steps."""
        if file:
            size = probe(BytesIO(file))[1:3]
        elif isinstance(image, Image.Image):
            size = upright_size(image)
        else:
            array = as_numpy(image)
            size = to_stored(array, detect_layout(array.shape, self._layout, name)).shape[-2:]
        boxes = Boxes.none(np.eye(3)[None])
        for spec in self._steps:
            window, size = shown_window(*size, spec)
            boxes = boxes.moved(cropping(window, size))
        return boxes

    def _as_stored(self, pixels: np.ndarray, file: bytes | None, encoding: Encoding) -> np.ndarray:
        """With what JPEG does to it, since the model has seen only such images."""
        header, spec = probe(BytesIO(file)) if file else None, self._steps[-1]
        stored = encode_row(pixels, encoding, file, header, spec)
        return decode(stored, PixelSpec(channels=spec.channels)).pixels

    def _first_step(self, image: Any, name: str) -> tuple[np.ndarray, bytes | None]:
        """The pixels, and the file that they come from."""
        is_array = isinstance(image, np.ndarray | torch.Tensor)
        if not self._steps:
            if not is_array:
                raise UsageError("This pack holds arrays that are not images, so give an array or a tensor.")
            return as_numpy(image), None
        spec = self._steps[0]
        if is_array:
            array = as_numpy(image)
            return convert_array(to_stored(array, detect_layout(array.shape, self._layout, name)), spec)[0], None
        if isinstance(image, Image.Image):
            if (data := _file_behind(image)) is None:
                return convert_pillow(image, spec), None
            image = data
        if not isinstance(image, bytes):
            try:
                image = Path(image).read_bytes()
            except OSError as error:
                raise DataError(f"{name}: it cannot be read ({error.strerror}). Check the path.") from None
        return decode(image, spec).pixels, image


def _file_behind(image: Image.Image) -> bytes | None:
    """The file of an image that is opened but not yet loaded. Only from that come exactly the pack's pixels."""
    file = getattr(image, "fp", None)
    if file is None or not getattr(image, "tile", None) or image.tell():
        return None
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data

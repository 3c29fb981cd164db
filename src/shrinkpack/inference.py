"""At inference, a new image is treated exactly as a pack's images were."""

import os
from collections.abc import Mapping, Sequence
from io import BytesIO
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import default_collate

from shrinkpack.augment import Compose, as_compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.layouts import filled
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.value_range import check_value_range
from shrinkpack.boxes import Boxes, cropping
from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.fields import Field, Size
from shrinkpack.imaging.convert import convert_array, convert_pillow, upright_size
from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.encode import encode_row
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.resize import shown_window
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.loading.casting import Cast, cast_for
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.options import parse_normalize
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.array_files import as_numpy, detect_layout, to_stored
from shrinkpack.store.generation import open_generation
from shrinkpack.store.locations import Location
from shrinkpack.store.manifest import refuse_features

Input = Location | bytes | Image.Image | np.ndarray | torch.Tensor
_Opened = bytes | Image.Image | np.ndarray  # An array is C x H x W.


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
    """Return a function that turns a new image into the tensor that a Loader with these arguments would give for it.

    The function takes a path, a file's bytes, a Pillow image, an array or a tensor, and returns C x H x W. Given a
    list, it returns a batch. It can be pickled, and then needs no pack.

    Args:
        pack: The pack's folder or URL.
        augment: The evaluation transform, such as "Resize(256), CenterCrop(224)". It is anything that a Loader takes.
        normalize: True for the pack's own statistics, or a (mean, std).
        dtype: The dtype of the result, or None for the stored one.
        to_source: Also return the 3 x 3 matrix from the result's pixels to those of the upright image.
        generation: A generation that is still kept. The default is the newest.
        storage_options: These are passed to fsspec for a URL.
    """
    opened = open_generation(pack, generation, storage_options=storage_options)
    manifest = opened.manifest
    refuse_features(manifest, opened.storage.label, "preprocess")
    compose = None if augment is None else as_compose(augment)
    cast = cast_for(
        "image",
        next(iter(manifest.splits.values())).fields["image"],
        manifest.stats,
        normalize=parse_normalize(normalize),
        is_normalized=compose is not None and compose.normalizes,
        dtype=dtype,
        channels_last=False,
        device=CPU,
    )
    if compose:
        check_value_range(compose, cast.field, *manifest.stats["image"])
    steps, recipe = [pixel_spec_from_json(step) for step in manifest.pixels], manifest.recipe
    if to_source and not steps:
        raise UsageError("This pack holds arrays that are not images, so there is no to_source. Leave it out.")
    encoding = Encoding.of(recipe.get("encode"), recipe.get("quality"))
    return Preprocessor(steps, recipe.get("layout"), cast, encoding, compose, to_source)


class Preprocessor:
    """This is the function that `preprocess` returns. Stored pickles fix its module and its attributes."""

    _encoding: Encoding | None = None  # An earlier release's pickle lacks these three.
    _compose: Compose | None = None
    _to_source = False

    def __init__(
        self,
        steps: list[PixelSpec],
        layout: str | None,
        cast: Cast,
        encoding: Encoding | None = None,
        compose: Compose | None = None,
        to_source: bool = False,
    ) -> None:
        self._steps = steps
        self._layout = layout if layout in ("chw", "hwc", "hw") else "auto"
        self._cast = cast
        self._encoding = encoding
        self._compose = compose
        self._to_source = to_source

    def __call__(self, image: Input | Sequence[Input]) -> Any:
        if not isinstance(image, list | tuple):
            sample, boxes = self._one(image)
            return sample if boxes is None else (sample, _matrices([boxes])[0])
        if not image:
            raise UsageError("The list of images is empty, and a batch needs at least one.")
        samples, each_boxes = zip(*map(self._one, image), strict=True)
        if len(shapes := {tuple(sample.shape) for sample in samples if isinstance(sample, torch.Tensor)}) > 1:
            raise UsageError(
                f"These images come out with the shapes {some(sorted(shapes))}, so they cannot share a batch. Pass "
                "augment='Resize(256), CenterCrop(224)' or the like, or give them one at a time."
            )
        batch = default_collate(list(samples))
        return (batch, _matrices(each_boxes)) if self._to_source else batch

    def _one(self, image: object) -> tuple[Any, Boxes | None]:
        """The boxes are there only for their `to_source`."""
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"
        try:
            if self._steps:
                pixels, boxes = self._as_packed(self._opened(image, name))
            elif isinstance(image, np.ndarray | torch.Tensor):
                pixels, boxes = self._in_stored_dtype(as_numpy(image)), None
            else:
                raise UsageError("This pack holds arrays that are not images, so give an array or a tensor.")
        except ImageError as error:
            raise DataError(f"{name}: {error}.") from None
        batch = torch.from_numpy(np.array(pixels, order="C"))[None]
        if self._compose:
            fields = {"image": Field.of(self._cast.field.kind, batch)}
            spec = BatchSpec(fields, 1, CPU, stats=self._cast.stats or BatchSpec.stats, boxes=boxes)
            result = self._compose.run(Samples({"image": batch}, spec), torch.default_generator)
            images = (self._cast(view.block["image"])[0] for view in result.views)
            return filled(result.layout, images, itemgetter(0)), result.spec.boxes
        return self._cast(batch)[0], boxes

    def _in_stored_dtype(self, array: np.ndarray) -> np.ndarray:
        """Only uint8 and uint16 are scaled, so the same numbers in another dtype would come out on another scale."""
        dtype = self._cast.field.dtype
        with np.errstate(invalid="ignore"):
            stored = array.astype(dtype, copy=False)
        if stored.dtype.kind not in "fc" and not np.array_equal(stored, array):
            raise UsageError(
                f"This pack holds {dtype}, which these {array.dtype} values do not fit. Give them as packed."
            )
        return stored

    def _opened(self, image: object, name: str) -> _Opened:
        if isinstance(image, np.ndarray | torch.Tensor):
            array = as_numpy(image)
            return to_stored(array, detect_layout(array.shape, self._layout, name))
        if isinstance(image, Image.Image):
            return _file_behind(image) or image
        if isinstance(image, bytes):
            return image
        if not isinstance(image, str | os.PathLike):
            kinds = "a path, a file's bytes, a Pillow image, an array or a tensor"
            raise UsageError(f"An image must be {kinds}, not {type(image).__name__}.")
        try:
            return Path(image).read_bytes()
        except OSError as error:
            raise DataError(f"{name}: it cannot be read ({error.strerror}). Check the path.") from None

    def _as_packed(self, image: _Opened) -> tuple[np.ndarray, Boxes | None]:
        first, *later = self._steps
        file = None
        if isinstance(image, bytes):
            pixels, file = decode(image, first).pixels, image
        elif isinstance(image, Image.Image):
            pixels = convert_pillow(image, first)[0]
        else:
            pixels = convert_array(image, first)[0]
        for spec in later:
            pixels, file = convert_array(pixels, spec)[0], None
        if self._encoding and self._encoding.format == "jpeg":
            pixels = self._as_stored(pixels, file, self._encoding)
        return pixels, self._placed(_upright_size(image)) if self._to_source else None

    def _placed(self, size: Size) -> Boxes:
        """Return no boxes, but the matrix that they would have after the pack's steps."""
        boxes = Boxes.none(np.eye(3)[None])
        for spec in self._steps:
            window, size = shown_window(*size, spec)
            boxes = boxes.moved(cropping(window, size))
        return boxes

    def _as_stored(self, pixels: np.ndarray, file: bytes | None, encoding: Encoding) -> np.ndarray:
        """Return the pixels as JPEG leaves them, since the model has seen only such images."""
        header, spec = probe(BytesIO(file)) if file else None, self._steps[-1]
        stored = encode_row(pixels, encoding, file, header, spec)
        return decode(stored, PixelSpec(channels=spec.channels)).pixels


def _upright_size(image: _Opened) -> Size:
    if isinstance(image, bytes):
        return probe(BytesIO(image))[1:3]
    return upright_size(image) if isinstance(image, Image.Image) else image.shape[-2:]


def _matrices(each: Sequence[Boxes]) -> torch.Tensor:
    matrices = np.concatenate([boxes.by_field["to_source"] for boxes in each])
    if np.isnan(matrices).any():
        raise UsageError("No matrix describes what a slow step of augment does. Leave out that step, or to_source.")
    return torch.from_numpy(matrices)


def _file_behind(image: Image.Image) -> bytes | None:
    """Return the file of an image that is opened but not yet loaded. Only that gives exactly the pack's pixels."""
    file = getattr(image, "fp", None)
    if file is None or not getattr(image, "tile", None) or image.tell():
        return None
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data

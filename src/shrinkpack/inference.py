"""Treating a new image exactly as a pack's images were treated."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from shrinkpack.errors import DataError, UsageError
from shrinkpack.imaging.convert import convert_array, convert_pillow
from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.loading.casting import Cast
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.sources.array_files import as_numpy, detect_layout, to_stored
from shrinkpack.store.generation import open_generation
from shrinkpack.store.locations import Location


def preprocess(
    pack: Location,
    *,
    normalize: bool = False,
    dtype: torch.dtype | None = torch.float32,
    generation: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Preprocessor":
    """A callable from one image to the C x H x W tensor that a Loader with these arguments would give for it.

    It takes a path, a file's bytes, a Pillow image, or an array or tensor. It can be pickled, and then needs no pack.
    """
    manifest = open_generation(pack, generation, storage_options=storage_options).manifest
    field = next(iter(manifest.splits.values())).fields["image"]
    stats = manifest.stats["image"] if normalize else None
    cast = Cast("image", field, dtype, stats, channels_last=False, device=torch.device("cpu"))
    return Preprocessor([pixel_spec_from_json(step) for step in manifest.pixels], manifest.recipe.get("layout"), cast)


class Preprocessor:
    def __init__(self, steps: list[PixelSpec], layout: str | None, cast: Cast) -> None:
        self._steps = steps
        self._layout = layout if layout in ("chw", "hwc", "hw") else "auto"
        self._cast = cast

    def __call__(self, image: Location | bytes | Image.Image | np.ndarray | torch.Tensor) -> torch.Tensor:
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"
        try:
            pixels = self._first_step(image, name)
            for spec in self._steps[1:]:
                pixels = convert_array(pixels, spec)[0]
        except ImageError as error:
            raise DataError(f"{name}: {error}.") from None
        return self._cast(torch.from_numpy(np.array(pixels, order="C"))[None])[0]

    def _first_step(self, image: Any, name: str) -> np.ndarray:
        is_array = isinstance(image, np.ndarray | torch.Tensor)
        if not self._steps:
            if not is_array:
                raise UsageError("This pack holds arrays that are not images, so give an array or a tensor.")
            return as_numpy(image)
        spec = self._steps[0]
        if is_array:
            array = as_numpy(image)
            return convert_array(to_stored(array, detect_layout(array.shape, self._layout, name)), spec)[0]
        if isinstance(image, Image.Image):
            if (data := _file_behind(image)) is None:
                return convert_pillow(image, spec)
            image = data
        if not isinstance(image, bytes):
            try:
                image = Path(image).read_bytes()
            except OSError as error:
                raise DataError(f"{name}: it cannot be read ({error.strerror}). Check the path.") from None
        return decode(image, spec).pixels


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

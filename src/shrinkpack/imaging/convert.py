"""The pixel options are applied here, in this order: orientation, value range, colour, size and padding."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from shrinkpack.errors import WithRemedy
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import (
    ALPHA_MODES,
    FULL_SIZE,
    MODE_OF_BANDS,
    PILLOW_MODES,
    Array,
    Raster,
    Scale,
    array_to_image,
    as_array,
    from_pillow,
    image_to_array,
    read_orientation,
    upright,
)
from shrinkpack.imaging.resize import fit_geometry, pad, resize_array, resize_image
from shrinkpack.imaging.spec import NO_NOTES, Notes, PixelSpec
from shrinkpack.imaging.values import (
    background_values,
    cast,
    flatten_array,
    flatten_image,
    has_colour,
    map_values,
    stretch,
    white,
)

_FAINT = 1 / 6  # of the way from black to white
_UINT8 = np.dtype(np.uint8)
_CHANNELS: dict[object, str] = {"L": "1", "RGB": "3", ("gray", 1): "1", ("RGB", 3): "3"}


def convert_array(pixels: Array, spec: PixelSpec) -> tuple[Array, Notes]:
    """Treat C x H x W values as a decoded file would be treated. Under "auto", any number of channels is kept."""
    channels = len(pixels)
    if spec.channels == "auto" and channels not in (1, 3):
        spec = spec._replace(channels="keep")
    if spec.channels != "keep" and channels not in MODE_OF_BANDS:
        raise ImageError(
            WithRemedy(f"its {channels} channels cannot become {spec.channels}. Leave out --channels"), "unsupported"
        )
    # Nothing says that the last of an array's kept bands is alpha.
    mode = "gray" if spec.channels == "keep" else MODE_OF_BANDS[channels]
    return _convert_whole(Raster(pixels.transpose(1, 2, 0), mode), spec, is_transparent=mode in ALPHA_MODES)


def convert_pillow(image: Image.Image, spec: PixelSpec) -> tuple[Array, Notes]:
    """Treat an open image as its file would be treated, as far as Pillow has kept what the file held."""
    return _convert_whole(_raster_of(image), spec, is_transparent=image.has_transparency_data)


def _convert_whole(raster: Raster, spec: PixelSpec, *, is_transparent: bool) -> tuple[Array, Notes]:
    convert = partial(convert_raster, raster, *raster.upright_size)
    pixels, notes = convert(spec)
    if is_transparent and has_hidden_ink(pixels, spec, lambda other: convert(other)[0]):
        notes = notes._replace(has_hidden_ink=True)
    return pixels, notes


def has_hidden_ink(pixels: Array, spec: PixelSpec, render: Callable[[PixelSpec], Array]) -> bool:
    """Say whether a picture with hardly any contrast gets some when it is rendered on the opposite background."""

    def contrast(values: Array) -> float:
        return float(np.ptp(values, axis=(1, 2)).max()) / white(values.dtype)

    if spec.channels == "keep":
        return False
    faint = contrast(pixels)
    if not faint < _FAINT:  # written so that NaN counts as contrast
        return False
    opposite = 255 if sum(spec.background) < 384 else 0
    other = spec._replace(background=(opposite, opposite, opposite), fit="stretch" if spec.fit == "pad" else spec.fit)
    return contrast(render(other)) > max(4 * faint, _FAINT / 4)


def upright_size(image: Image.Image) -> tuple[int, int]:
    return _raster_of(image).upright_size


def _raster_of(image: Image.Image) -> Raster:
    image.load()  # first, because Pillow turns a TIFF upright as it loads, and then drops the tag
    return from_pillow(image, read_orientation(image.info.get("exif") or b""))  # getexif would look in XMP too


def convert_raster(raster: Raster, height: int, width: int, spec: PixelSpec) -> tuple[Array, Notes]:
    """Return new C x H x W pixels from a raster whose source, once upright, is `height` x `width`."""
    spec = spec.for_image(height, width)
    if _is_final(raster, height, width, spec):  # with tiny files, every call counts
        values = image_to_array(raster.pixels) if isinstance(raster.pixels, Image.Image) else raster.pixels
        return values.transpose(2, 0, 1).copy(), NO_NOTES
    pixels, notes = _to_channels(raster, spec) if raster.notes is None else (raster.pixels, raster.notes)
    if raster.scale == FULL_SIZE:
        values = _to_size(upright(pixels, raster.orientation), height, width, spec, FULL_SIZE)
    else:
        # A reduced JPEG's partial blocks are at its right and bottom as stored, so it is turned last.
        if raster.orientation > 4 and spec.size:
            stored = _to_size(pixels, width, height, spec._replace(size=spec.size[::-1]), raster.scale)
        else:
            stored = _to_size(pixels, height, width, spec, raster.scale)
        values = upright(stored, raster.orientation)
        if spec.dtype == "uint16" and raster.notes is not None:  # the means of 16-bit values are floats until now
            values = cast(values, np.dtype(np.uint16))
    needs_padding = spec.size is not None and values.shape[:2] != tuple(spec.size)
    pads_in_colour = needs_padding and spec.channels == "auto" and has_colour(spec.background)
    if values.shape[2] == 1 and (spec.channels == "3" or pads_in_colour):
        values = values.repeat(3, axis=2)
    if spec.size and needs_padding:
        values = pad(values, spec.size, background_values(spec, values.shape[2], values.dtype))
    return values.transpose(2, 0, 1).copy(), notes


def _is_final(raster: Raster, height: int, width: int, spec: PixelSpec) -> bool:
    """Say whether a raster is 8-bit gray or RGB that no option changes."""
    pixels = raster.pixels
    if isinstance(pixels, Image.Image):
        channels = None if "transparency" in pixels.info else _CHANNELS.get(pixels.mode)
    else:
        is_plain = pixels.dtype == _UINT8 and not raster.maximum
        channels = _CHANNELS.get((raster.mode, pixels.shape[2])) if is_plain else None
    return (
        channels is not None
        and spec.channels in ("auto", channels)
        and spec.size in (None, (height, width))
        and (raster.orientation, spec.dtype, spec.range) == (1, "uint8", None)
    )


def _to_channels(raster: Raster, spec: PixelSpec) -> tuple[Image.Image | Array, Notes]:
    """Return the pixels in the pack's dtype, as gray or RGB unless every band is kept. 8-bit ones stay in Pillow."""
    keep = spec.channels == "keep"
    if isinstance(raster.pixels, Image.Image) and spec.dtype in ("uint8", "keep") and not (spec.range or keep):
        return flatten_image(raster.pixels, spec), NO_NOTES
    values, mode = as_array(raster)
    bands = len(PILLOW_MODES[mode])
    dropped = 0 if keep else values.shape[2] - bands
    if dropped:
        values = values[..., :bands]
    if mode in ALPHA_MODES and values.shape[2] == bands:
        # Alpha is a share, whatever the range of the colours.
        colours, notes = map_values(values[..., :-1], raster.maximum, spec)
        alpha = stretch(values[..., -1:], 0, raster.maximum or white(values.dtype), colours.dtype)
        is_unchanged = np.may_share_memory(colours, alpha)  # both are still views of `values`
        if not is_unchanged:
            values = np.concatenate([colours, alpha], axis=2)
    else:
        values, notes = map_values(values, raster.maximum, spec)
    if dropped:
        notes = notes._replace(dropped_bands=dropped)
    if keep:
        return values, notes
    if values.dtype == np.uint8:
        return flatten_image(array_to_image(values, PILLOW_MODES[mode]), spec), notes
    return flatten_array(values, mode, spec), notes


def _to_size(pixels: Image.Image | Array, height: int, width: int, spec: PixelSpec, scale: Scale) -> Array:
    """Return H x W x C values that are resized but not yet padded."""
    resized = spec.size is not None and tuple(spec.size) != (height, width)
    if isinstance(pixels, Image.Image):
        if not resized:
            return image_to_array(pixels)
        return resize_image(pixels, fit_geometry(height, width, spec), spec, (width, height), scale)
    return resize_array(pixels, fit_geometry(height, width, spec), spec, (width, height), scale) if resized else pixels

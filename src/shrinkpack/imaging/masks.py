"""Masks hold class ids and not brightness, so they are never scaled or blended."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from PIL import Image

from shrinkpack.errors import WithRemedy, some
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import ALPHA_MODES, Array, Raster, array_to_image, as_array, upright
from shrinkpack.imaging.resize import fit_geometry, pad, pick_nearest
from shrinkpack.imaging.spec import MaskIds, MaskSpec, PixelSpec
from shrinkpack.imaging.values import stretch, white

_ID_TYPES = (np.uint8, np.uint16, np.int32)
_MOST_IDS = 64  # in a summary


def read_ids(raster: Raster, bits: int, mask: MaskSpec) -> Array:
    """Return the upright H x W ids of a decoded file that has `bits` in each value."""
    pixels = raster.pixels
    if isinstance(pixels, Image.Image) and pixels.mode == "P" and not mask.colours:
        return upright(np.asarray(pixels), raster.orientation)
    values, mode = as_array(raster)
    if mode in ALPHA_MODES:
        values, alpha = values[..., :-1], values[..., -1]
        if (values == values[0, 0]).all() and (alpha != alpha[0, 0]).any():
            raise ImageError("the mask is drawn in its transparency alone. Save that band as gray", "unsupported")
    if mode == "CMYK" or values.shape[2] not in (1, 3):
        raise ImageError(f"a mask cannot have {values.shape[2]} bands. Save it as gray, palette or RGB", "unsupported")
    is_picture = values.shape[2] == 3 or values.itemsize == 1
    if mask.colours and (is_picture or (values.dtype == np.uint16 and not (values % 257).any())):
        ids = _look_up(stretch(values, 0, raster.maximum or white(values.dtype), np.dtype(np.uint8)), mask)
    elif (values[..., 1:] != values[..., :1]).any():
        raise ImageError(
            WithRemedy("the mask is in colour. Pass --mask-colours FILE to give each colour an id"), "unsupported"
        )
    elif isinstance(pixels, Image.Image) and bits < 8:
        ids = values[..., 0] // (255 // (2**bits - 1))  # Pillow has spread them over 0..255
    else:
        ids = values[..., 0]
    return upright(ids, raster.orientation)


def colours_of_ids(raster: Raster, bits: int) -> dict[int, int]:
    """Return the colours, as 0xrrggbb, that stand for one id each: those of a palette, or else black and white."""
    if not isinstance(raster.pixels, Image.Image) or raster.pixels.mode != "P":
        return {0: 0, 2**bits - 1: 0xFFFFFF}
    codes = _codes(np.array(raster.pixels.getpalette() or (), np.uint8).reshape(-1, 3)).tolist()
    uses = Counter(codes)
    return {id: code for id, code in enumerate(codes) if uses[code] == 1}


def convert_mask(ids: Array, spec: PixelSpec, mask: MaskSpec) -> Array:
    return fit_mask(ids, spec, mask, {})[0]


def fit_mask(ids: Array, spec: PixelSpec, mask: MaskSpec, colours: Mapping[int, int]) -> tuple[Array, MaskIds]:
    """Fit H x W ids as their image is fitted, by nearest neighbour. Padding holds the id that is ignored."""
    spec = spec.for_image(*ids.shape)
    if spec.size and tuple(spec.size) != ids.shape:
        ids = pick_nearest(ids, fit_geometry(ids.shape[0], ids.shape[1], spec))
    if ids.dtype.kind not in "biu" and not (ids.dtype.kind == "f" and (np.rint(ids) == ids).all()):
        raise ImageError("the mask holds values that are not whole numbers. Save it with integer ids", "unsupported")
    ids = ids.astype(_id_type(ids, 0), order="C")
    summary = summarise_ids(ids, colours)
    if mask.is_binary and summary.ids in ((255,), (0, 255)):
        ids //= 255
        summary = summarise_ids(ids, {})
    if spec.size and tuple(spec.size) != ids.shape:
        return pad(ids.astype(_id_type(ids, mask.ignore_index)), spec.size, mask.ignore_index), summary
    return ids, summary


def summarise_ids(ids: Array, colours: Mapping[int, int]) -> MaskIds:
    is_blended = False
    if ids.dtype == np.uint8:
        counts = np.array(array_to_image(ids[..., None], "L").histogram())
        found = np.flatnonzero(counts).tolist()
        # Smoothing leaves a thin fringe of levels just below white, where class ids hardly ever are.
        fringe = counts[200:255]
        is_blended = bool(counts[255] > fringe.sum() and np.count_nonzero(fringe) > 1)
    else:
        found = np.unique(ids).tolist()
    del found[_MOST_IDS:-1]  # of very many, the first and the last are enough
    return MaskIds(tuple(found), tuple((colours[id], id) for id in found if id in colours), is_blended)


def _id_type(ids: Array, other: int) -> type[np.integer]:
    """Return the ids' own type if it suits a mask and holds `other` too, and otherwise the narrowest that does."""
    for dtype in _ID_TYPES:
        if ids.dtype == dtype and np.iinfo(dtype).min <= other <= np.iinfo(dtype).max:
            return dtype
    low, high = min(float(ids.min()), other), max(float(ids.max()), other)
    for dtype in _ID_TYPES:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    raise ImageError(f"the mask's ids run from {low:.0f} to {high:.0f}. Renumber them to fit 32 bits", "range")


def _look_up(colours: Array, mask: MaskSpec) -> Array:
    """Return the id that the colour table gives each 8-bit gray or RGB pixel."""
    table = sorted(mask.colours)
    known = _codes(np.array([colour for colour, _ in table]))
    codes = _codes(np.broadcast_to(colours, (*colours.shape[:2], 3)))
    rows = np.searchsorted(known, codes).clip(max=len(known) - 1)
    unknown = np.unique(codes[known[rows] != codes])
    if unknown.size:
        names = some(",".join(map(str, int(code).to_bytes(3))) for code in unknown).replace(", ", "; ")
        raise ImageError(f"the mask has colours that are not in the table ({names}). Add them to it", "range")
    ids = np.array([number for _, number in table])
    return ids.astype(_id_type(ids, 0))[rows]


def _codes(rgb: Array) -> Array:
    wide = rgb.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]

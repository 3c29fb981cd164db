"""Each function here translates one transform of Albumentations, as if its `p` were 1.

A function's arguments are all the attributes that the transform keeps, so none can be dropped unnoticed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shrinkpack.augment.batch_spec import Fill
from shrinkpack.augment.libraries.albumentations import colour, degrading, sizes
from shrinkpack.augment.libraries.albumentations.clahe import Clahe
from shrinkpack.augment.libraries.albumentations.fields import OnFields
from shrinkpack.augment.libraries.albumentations.warps import AffineWarp, Interval, Intervals, PerspectiveWarp
from shrinkpack.augment.ops.colour import Grayscale, RandomGrayscale
from shrinkpack.augment.ops.crop import RandomCrop
from shrinkpack.augment.ops.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.ops.normalize import ToTensor
from shrinkpack.augment.transform import TRANSFORMS, Transform
from shrinkpack.fields import Size

Steps = list[Transform]
Values = float | Sequence[float]
ByAxis = Mapping[str, Interval]

# These tables are by OpenCV's numbers.
_BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 4: "reflect"}
_WARPING = {0: "nearest", 1: "bilinear"}
_RESIZING = {**_WARPING, 2: "bicubic", 5: "bilinear", 6: "nearest-exact"}

_MOST_TILES = 1024  # CLAHE's tables are kept for at most this many tiles.
_MOST_HOLES = 256  # Each hole is an instruction of its own.


class NoEquivalentError(Exception):
    """A step has no batched equivalent. The text says why, and is empty if its class has none."""


def _need(is_met: object, **arguments: object) -> None:
    """Give up on a step unless the condition on these arguments is met."""
    if not is_met:
        shown = " with ".join(f"{name}={value!r}" for name, value in arguments.items())
        raise NoEquivalentError(f"the kernels lack {shown}")


def _numbers(values: Values) -> tuple[float, ...]:
    return tuple(np.ravel(values).astype(float).tolist())


def _interval(ends: Sequence[float]) -> Interval:
    return float(min(ends)), float(max(ends))


def _whole_interval(ends: Sequence[int]) -> tuple[int, int]:
    return int(min(ends)), int(max(ends))


def _by_axis(intervals: ByAxis) -> Intervals:
    return _interval(intervals["x"]), _interval(intervals["y"])


def _fill(fill: Values, fill_mask: Values) -> Fill:
    _need(not isinstance(fill, str), fill=fill)
    _need(not isinstance(fill_mask, str) and len(set(_numbers(fill_mask))) == 1, fill_mask=fill_mask)
    return Fill(_numbers(fill), round(_numbers(fill_mask)[0]))


def _border(border_mode: int) -> str:
    _need(border_mode in _BORDERS, border_mode=border_mode)
    return _BORDERS[border_mode]


def _resizing(interpolation: int, mask_interpolation: int, area_for_downscale: str | None) -> tuple[str, str]:
    """Return how images are resized, and how masks are."""
    _need(interpolation in _RESIZING, interpolation=interpolation)
    _need(area_for_downscale is None, area_for_downscale=area_for_downscale)
    modes = _RESIZING[interpolation], _RESIZING.get(mask_interpolation, "")
    _need(
        modes[1] == "nearest" or (modes[1] == "nearest-exact" and interpolation), mask_interpolation=mask_interpolation
    )
    return modes


def _warping(
    interpolation: int, mask_interpolation: int, border_mode: int, fill: Values, fill_mask: Values
) -> dict[str, Any]:
    """Return the arguments that all warps take."""
    _need(interpolation in _WARPING, interpolation=interpolation)
    _need(mask_interpolation == 0, mask_interpolation=mask_interpolation)
    return {"interpolation": _WARPING[interpolation], "border": _border(border_mode), "fill": _fill(fill, fill_mask)}


def _resize(height: int, width: int, **resizing: Any) -> Steps:
    return [sizes.PlainResize((height, width), *_resizing(**resizing))]


def _to_fit(covers: bool) -> Callable[..., Steps]:
    def translate(max_size: int | Sequence[int] | None, max_size_hw: Sequence[int] | None, **resizing: Any) -> Steps:
        sides = np.ravel(max_size or []).tolist()
        if len(set(sides)) > 1:
            return [sizes.ResizeToAnyFit(tuple(sides), covers, *_resizing(**resizing))]
        height, width = max_size_hw or (sides[0], sides[0])
        return [sizes.ResizeToFit((height, width), covers, *_resizing(**resizing))]

    return translate


def _random_scale(scale_limit: Interval, **resizing: Any) -> Steps:
    low, high = _interval(scale_limit)
    return [sizes.Rescale((1 + low, 1 + high), *_resizing(**resizing))]


def _random_resized_crop(size: Size, scale: Interval, ratio: Interval, **resizing: Any) -> Steps:
    return [sizes.CropByArea((size[0], size[1]), _interval(scale), _interval(ratio), *_resizing(**resizing))]


def _random_sized_crop(size: Size, min_max_height: Size, w2h_ratio: float, **resizing: Any) -> Steps:
    return [sizes.CropByHeight((size[0], size[1]), _whole_interval(min_max_height), w2h_ratio, *_resizing(**resizing))]


def _padded_to(
    size: Size, pad_if_needed: bool, pad_position: str, border_mode: int, fill: Values, fill_mask: Values
) -> Steps:
    if not pad_if_needed:
        return []
    return [sizes.Padding(_fill(fill, fill_mask), _border(border_mode), least=size, position=pad_position)]


def _random_crop(height: int, width: int, **padding: Any) -> Steps:
    return [*_padded_to((height, width), **padding), RandomCrop((height, width))]


def _center_crop(height: int, width: int, **padding: Any) -> Steps:
    return [*_padded_to((height, width), **padding), sizes.FixedCrop((height, width))]


def _crop(x_min: int, y_min: int, x_max: int, y_max: int, **padding: Any) -> Steps:
    _need(not _padded_to((y_max, x_max), **padding), pad_if_needed=True)
    return [sizes.FixedCrop((y_max - y_min, x_max - x_min), (y_min, x_min))]


def _pad(padding: int | Sequence[int], border_mode: int, fill: Values, fill_mask: Values) -> Steps:
    left, top, right, bottom = np.resize(padding, 4).tolist()
    _need(min(left, top, right, bottom) >= 0, padding=padding)
    return [sizes.Padding(_fill(fill, fill_mask), _border(border_mode), (left, top, right, bottom))]


def _pad_if_needed(
    min_height: int | None,
    min_width: int | None,
    pad_height_divisor: int | None,
    pad_width_divisor: int | None,
    position: str,
    border_mode: int,
    fill: Values,
    fill_mask: Values,
    padding: int,  # It inherits this from Pad, and never reads it.
) -> Steps:
    least, multiple = (min_height or 1, min_width or 1), (pad_height_divisor or 1, pad_width_divisor or 1)
    return [sizes.Padding(_fill(fill, fill_mask), _border(border_mode), None, least, multiple, position)]


def _rotate(limit: Interval, rotate_method: str, crop_border: bool, **warping: Any) -> Steps:
    _need(not crop_border, crop_border=crop_border)
    return [AffineWarp(degrees=_interval(limit), are_boxes_round=rotate_method == "ellipse", **_warping(**warping))]


def _affine(
    scale: ByAxis,
    translate_percent: ByAxis | None,
    translate_px: ByAxis | None,
    rotate: Interval,
    shear: ByAxis,
    fit_output: bool,
    keep_ratio: bool,
    balanced_scale: bool,
    rotate_method: str,
    **warping: Any,
) -> Steps:
    _need(not fit_output, fit_output=fit_output)
    warp = AffineWarp(
        degrees=_interval(rotate),
        are_boxes_round=rotate_method == "ellipse",
        scale=_by_axis(scale),
        keeps_ratio=keep_ratio,
        is_balanced=balanced_scale,
        shear=_by_axis(shear),
        shift=_by_axis(translate_px or translate_percent or {"x": (0, 0), "y": (0, 0)}),
        is_shift_relative=translate_px is None,
        **_warping(**warping),
    )
    return [warp]


def _shift_scale_rotate(
    shift_limit_x: Interval, shift_limit_y: Interval, scale_limit: Interval, rotate_limit: Interval, **affine: Any
) -> Steps:
    """Leave out the limits, which it has already turned into the attributes of an Affine."""
    return _affine(**affine)


def _perspective(scale: Interval, keep_size: bool, fit_output: bool, **warping: Any) -> Steps:
    _need(keep_size and not fit_output, keep_size=keep_size, fit_output=fit_output)
    arguments = _warping(**warping)
    fill = arguments["fill"]  # Unlike the other warps, this one gives a single number to the first channel alone.
    arguments["fill"] = Fill((*fill.image, 0.0), fill.mask)
    return [PerspectiveWarp(scale=_interval(scale), **arguments)]


def _brightness_contrast(
    brightness_limit: Interval, contrast_limit: Interval, brightness_by_max: bool, ensure_safe_range: bool
) -> Steps:
    _need(brightness_by_max or not any(brightness_limit), brightness_by_max=brightness_by_max)
    return [colour.BrightnessContrast(_interval(brightness_limit), _interval(contrast_limit), ensure_safe_range)]


def _gamma(gamma_limit: Interval) -> Steps:
    low, high = _interval(gamma_limit)
    return [colour.Gamma((low / 100, high / 100))]


def _hue_saturation_value(hue_shift_limit: Interval, sat_shift_limit: Interval, val_shift_limit: Interval) -> Steps:
    return [colour.ShiftHsv(*map(_interval, (hue_shift_limit, sat_shift_limit, val_shift_limit)))]


def _color_jitter(
    brightness: Interval, contrast: Interval, saturation: Interval, hue: Interval, transforms: Sequence[object]
) -> Steps:
    """Translate it, unless somebody has put functions of their own into `transforms`."""
    _need(all(getattr(each, "__module__", "").startswith("albumentations.") for each in transforms), transforms=...)
    return [colour.ShuffledJitter(*map(_interval, (brightness, contrast, saturation, hue)))]


def _to_gray(num_output_channels: int, method: str) -> Steps:
    _need(method == "weighted_average", method=method)
    _need(num_output_channels in (1, 3), num_output_channels=num_output_channels)
    return [Grayscale(1) if num_output_channels == 1 else RandomGrayscale(1)]


def _clahe(clip_limit: Interval, tile_grid_size: Sequence[int]) -> Steps:
    columns, rows = tile_grid_size
    _need(rows * columns <= _MOST_TILES, tile_grid_size=tile_grid_size)
    _need(min(clip_limit) > 0, clip_limit=clip_limit)
    return [Clahe(_interval(clip_limit), (rows, columns))]


def _gauss_noise(std_range: Interval, mean_range: Interval, per_channel: bool, noise_scale_factor: float) -> Steps:
    _need(noise_scale_factor == 1, noise_scale_factor=noise_scale_factor)
    return [degrading.Noise(_interval(mean_range), _interval(std_range), not per_channel)]


def _gaussian_blur(blur_limit: Size, sigma_limit: Interval) -> Steps:
    return [degrading.Blur(_interval(sigma_limit), _whole_interval(blur_limit))]


def _coarse_dropout(
    num_holes_range: Size,
    hole_height_range: Interval,
    hole_width_range: Interval,
    fill: Values,
    fill_mask: Values | None,
) -> Steps:
    _need(max(num_holes_range) <= _MOST_HOLES, num_holes_range=num_holes_range)
    sides = _interval(hole_height_range), _interval(hole_width_range)
    holes = degrading.Holes(_whole_interval(num_holes_range), *sides, _fill(fill, fill_mask or 0))
    return [holes if fill_mask is None else OnFields(holes, ("mask",))]


def _normalize(
    mean: Values, std: Values, max_pixel_value: float, normalization: str, mean_np: object, denominator: object
) -> Steps:
    """Leave out the last two attributes, which it has worked out from the others."""
    _need(normalization == "standard", normalization=normalization)
    means, stds, white = _numbers(mean), _numbers(std), float(max_pixel_value)
    if min(means) > 2 and white < 255:  # Statistics in levels would be taken for a mistake, so they become shares.
        means, stds = (tuple(value * white / 255 for value in values) for values in (means, stds))
        white = 255
    return [colour.NormalizeLevels(means, stds, white)]


def _to_float(max_value: float | None) -> Steps:
    _need(max_value is None, max_value=max_value)
    return [ToTensor()]


def _to_tensor(transpose_mask: bool) -> Steps:
    """Do nothing, since samples are tensors with their channels first all along."""
    return []


def _symmetry() -> Steps:
    return [TRANSFORMS["RandomApply"]([sizes.Transposing()]), RandomQuarterTurn()]


EQUIVALENTS: dict[str, Callable[..., Steps]] = {
    "Affine": _affine,
    "CLAHE": _clahe,
    "CenterCrop": _center_crop,
    "CoarseDropout": _coarse_dropout,
    "ColorJitter": _color_jitter,
    "Crop": _crop,
    "D4": _symmetry,
    "GaussNoise": _gauss_noise,
    "GaussianBlur": _gaussian_blur,
    "HorizontalFlip": lambda: [RandomHorizontalFlip(1)],
    "HueSaturationValue": _hue_saturation_value,
    "LongestMaxSize": _to_fit(covers=False),
    "NoOp": lambda: [],  # noqa: PIE807
    "Normalize": _normalize,
    "Pad": _pad,
    "PadIfNeeded": _pad_if_needed,
    "Perspective": _perspective,
    "RandomBrightnessContrast": _brightness_contrast,
    "RandomCrop": _random_crop,
    "RandomGamma": _gamma,
    "RandomResizedCrop": _random_resized_crop,
    "RandomRotate90": lambda: [RandomQuarterTurn()],
    "RandomScale": _random_scale,
    "RandomSizedCrop": _random_sized_crop,
    "Resize": _resize,
    "Rotate": _rotate,
    "ShiftScaleRotate": _shift_scale_rotate,
    "SmallestMaxSize": _to_fit(covers=True),
    "SquareSymmetry": _symmetry,
    "ToFloat": _to_float,
    "ToGray": _to_gray,
    "ToTensorV2": _to_tensor,
    "Transpose": lambda: [sizes.Transposing()],
    "VerticalFlip": lambda: [RandomVerticalFlip(1)],
}

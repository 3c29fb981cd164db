"""These transforms resize whole samples, or a different box of each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import interpolate

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.crops import CropChain
from shrinkpack.augment.draws import Sizes, boxes, chance
from shrinkpack.augment.ops.crop import take
from shrinkpack.augment.pixels import as_float, pick
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Floats, cropping
from shrinkpack.fields import Size

MODES = ("bilinear", "bicubic", "nearest", "nearest-exact")
RANDOM_MODES = ("bilinear", "bicubic")
# Above this many pixels, the CPU resizes samples one by one sooner than it multiplies their matrices.
SMALL = 64 * 64


class Resize(Geometric):
    """Resize every sample.

    Args:
        size: (height, width), or one number for the shorter side.
        interpolation: "bilinear", "bicubic", "nearest" or "nearest-exact".
        max_size: The most that the longer side may have, where `size` is one number.
        antialias: Smooth an image before it is made smaller.
    """

    resizes = True
    mask_interpolation = "nearest-exact"

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: object = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.max_size = None if max_size is None else check.whole("max_size", max_size)
        self.size: int | Size | None = None
        if size is not None or max_size is None:
            sides = check.size("size", size)
            self.size = sides if len(check.items("size", size)) == 2 else sides[0]
        if self.max_size and self.size and (isinstance(self.size, tuple) or self.max_size <= self.size):
            check.refuse("max_size", "above size, which must then be one number", max_size)
        self.interpolation = check.interpolation(interpolation, MODES)
        self.antialias = check.antialias(antialias)

    def output_size(self, size: Size) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = sorted(size)
        if self.size:
            short, long = self.size, int(self.size * long / short)
        if self.max_size and (long > self.max_size or not self.size):
            short, long = max(int(self.max_size * short / long), 1), self.max_size
        return (long, short) if size[1] <= size[0] else (short, long)

    def matrices(self, params: Params, size: Size) -> Floats:
        return cropping((0, 0, *size), self.output_size(size))

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        sizes = chain.for_each(self.output_size)
        chain.resize(sizes, self.interpolation, self.antialias, for_masks=self.mask_interpolation)

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        field = field._replace(nearest=self.mask_interpolation)
        return resize(x, self.output_size((x.shape[2], x.shape[3])), self.interpolation, self.antialias, field)


class RandomResizedCrop(Geometric):
    """Crop a box of random area and shape from each sample, and resize it.

    Args:
        size: One number, or (height, width).
        scale: The (min, max) of the box's share of the area.
        ratio: The (min, max) of its width over its height.
        interpolation: One of Resize's, or "random", which gives each sample "bilinear" or "bicubic" as timm does.
        antialias: Smooth an image before it is made smaller.
    """

    crops = resizes = True
    mask_interpolation = "nearest-exact"

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: object = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.scale = check.interval("scale", scale, 0)
        self.ratio = check.positive_interval("ratio", ratio)
        self.interpolation = check.interpolation(interpolation, (*MODES, "random"))
        self.antialias = check.antialias(antialias)

    def output_size(self, size: Size) -> Size:
        return self.size

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return self._draw(count, batch.size, generator)

    def _draw(self, count: int, size: Sizes, generator: Generator) -> Params:
        params = {"box": self.boxes(count, size, generator)}
        return params | {"is_bicubic": chance(count, 0.5, generator)} if self.interpolation == "random" else params

    def matrices(self, params: Params, size: Size) -> Floats:
        return cropping(params["box"].numpy(), self.size)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        heights, widths = chain.sizes.T
        params = self._draw(len(heights), (heights, widths), generator)
        modes = np.take(RANDOM_MODES, params["is_bicubic"].numpy()) if "is_bicubic" in params else self.interpolation
        chain.resize(self.size, modes, self.antialias, params["box"].numpy(), for_masks=self.mask_interpolation)

    def boxes(self, count: int, size: Sizes, generator: Generator) -> Tensor:
        found, missing = boxes(count, size, self.scale, self.ratio, generator)
        if len(missing):  # These get the largest central box of an allowed shape.
            rows, columns = (np.broadcast_to(side, count)[missing] for side in size)
            height = np.clip(np.rint(columns / self.ratio[0]), 1, rows)
            width = np.clip(np.rint(rows * self.ratio[1]), 1, columns)
            found[:, missing] = (rows - height) // 2, (columns - width) // 2, height, width
        return torch.from_numpy(found.T)

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        field = field._replace(nearest=self.mask_interpolation)
        if "is_bicubic" not in params:
            return _resize_boxes(x, params["box"], self.size, self.interpolation, self.antialias, field)
        options = [_resize_boxes(x, params["box"], self.size, mode, self.antialias, field) for mode in RANDOM_MODES]
        return pick(options, params["is_bicubic"])


def mode_for(field: FieldSpec, mode: str) -> str:
    """Masks take the nearest pixel centre, which keeps them in line with a smoothly resized image."""
    return field.nearest if field.is_mask and mode != "nearest" else mode


def resizable(x: Tensor, white: int) -> Tensor:
    """Return the values as floats, but for 8-bit levels on the CPU, which have a quicker kernel of their own."""
    return x if x.is_cpu and x.dtype == torch.uint8 and white == 255 else as_float(x, white)


def resize(x: Tensor, size: Size, mode: str, antialias: bool, field: FieldSpec) -> Tensor:
    mode = mode_for(field, mode)
    if x.shape[-2:] == size:
        return x
    if mode.startswith("nearest"):
        rows, columns = (_nearest(x.new_full((1, 1), x.shape[2 + i], dtype=torch.int64), size[i], mode) for i in (0, 1))
        return take(x, rows, columns)
    x = resizable(x, field.white)
    if size == (1, 1) and x.dtype == torch.uint8 and x.shape[1] > 1:  # torch mistakes this layout.
        return resize(x.reshape(-1, 1, *x.shape[2:]), size, mode, antialias, field).view(len(x), -1, 1, 1)
    if size[1] == 1 < size[0] and x.is_floating_point():  # torch would repeat the first row of one column.
        row = resize(x.transpose(2, 3).contiguous(), (1, size[0]), mode, antialias, field)
        return row.reshape(*x.shape[:2], *size)
    return _bound(interpolate(x, size, mode=mode, antialias=antialias), mode, field)


def _resize_boxes(x: Tensor, boxes: Tensor, size: Size, mode: str, antialias: bool, field: FieldSpec) -> Tensor:
    """Crop each sample to its (top, left, height, width), and resize that."""
    mode = mode_for(field, mode)
    top, left, height, width = boxes[:, :, None].unbind(1)
    if mode.startswith("nearest"):
        return take(x, top + _nearest(height, size[0], mode), left + _nearest(width, size[1], mode))
    if x.is_cpu and x.shape[2] * x.shape[3] > SMALL:
        x = resizable(x, field.white)
        crops = (x[i : i + 1, :, t : t + h, s : s + w] for i, (t, s, h, w) in enumerate(boxes.tolist()))
        return torch.cat([resize(crop, size, mode, antialias, field) for crop in crops])
    x = as_float(x, field.white)
    dtype = torch.float64 if _has_coarse_products(x.device) else x.dtype
    down = _weights(top, height, x.shape[2], size[0], mode, antialias).to(dtype)
    across = _weights(left, width, x.shape[3], size[1], mode, antialias).to(dtype)
    narrowed = torch.bmm(x.to(dtype).flatten(1, 2), across.transpose(1, 2)).view(*x.shape[:3], size[1])
    return _bound((down[:, None] @ narrowed).to(x.dtype), mode, field)


def _has_coarse_products(device: torch.device) -> bool:
    """Say whether the user lets torch multiply float32 matrices in TF32 or bfloat16 there."""
    if device.type not in ("cpu", "cuda"):
        return False
    settings = getattr(torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn, "matmul", None)
    precision = getattr(settings, "fp32_precision", None)  # This came with torch 2.9.
    return precision in ("tf32", "bf16") if precision else torch.get_float32_matmul_precision() != "highest"


def _bound(x: Tensor, mode: str, field: FieldSpec) -> Tensor:
    return x.clamp_(0, 1) if mode == "bicubic" and field.bounded and x.is_floating_point() else x


def _nearest(length: Tensor, count: int, mode: str) -> Tensor:
    """Return the sources of `count` pixels for each length. The arithmetic is torch's own, in float32."""
    places = torch.arange(count, device=length.device, dtype=torch.float32) + (0.5 if mode == "nearest-exact" else 0)
    return torch.minimum((places * (length.float() / count)).long(), length - 1)


def _weights(start: Tensor, length: Tensor, side: int, count: int, mode: str, antialias: bool) -> Tensor:
    """Return the N x count x side matrices that resize `length` pixels from `start` on to `count`."""
    scale = length.float() / count
    centres = (torch.arange(count, device=start.device, dtype=torch.float32) + 0.5) * scale - 0.5
    if mode == "bicubic" and not antialias:
        # This kernel alone repeats the edge pixel for taps outside the box, where the others drop them.
        taps = centres.floor()[:, :, None] + torch.arange(-1, 3, device=start.device)
        source = torch.minimum(taps.long().clamp_(min=0), length[:, :, None] - 1) + start[:, :, None]
        weights = _cubic((taps - centres[:, :, None]).abs_(), -0.75)
        return weights.new_zeros(len(start), count, side).scatter_add_(2, source, weights)
    places = torch.arange(side, device=start.device) - start
    # Pixels outside the box are moved far off, where every kernel is zero.
    places = places.float().masked_fill_((places < 0) | (places >= length), 1e9)
    stretch = scale.clamp(min=1) if antialias else 1
    distance = ((places / stretch)[:, None] - (centres / stretch)[:, :, None]).abs_()
    weights = _cubic(distance.clamp_(max=2), -0.5) if mode == "bicubic" else distance.neg_().add_(1).clamp_(min=0)
    return weights.div_(weights.sum(2, keepdim=True))


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return torch.where(distance < 1, near, far)

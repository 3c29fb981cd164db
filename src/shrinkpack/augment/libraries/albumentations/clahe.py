"""Contrast-limited adaptive histogram equalisation (CLAHE) is done here as OpenCV does it, on 256 levels."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.draws import uniform
from shrinkpack.augment.libraries.albumentations.colour import GrayOrColour
from shrinkpack.augment.ops.crop import extend
from shrinkpack.augment.pixels import as_float

# These lead from linear sRGB to CIE XYZ, scaled so that white is (1, 1, 1), and back.
_RGB_TO_XYZ = ((0.433953, 0.376219, 0.189828), (0.212671, 0.71516, 0.072169), (0.017758, 0.109477, 0.872765))
_XYZ_TO_RGB = ((3.079933, -1.53715, -0.542783), (-0.921235, 1.875991, 0.045244), (0.052891, -0.204043, 1.151152))
_LIGHT_STEPS = 8 * 255


@dataclass(eq=False, repr=False)
class Clahe(GrayOrColour):
    """Equalise each tile of a `grid` of rows and columns, and blend the results. Colour keeps its a and b of Lab.

    No level counts for more than `clip_limit` times the mean.
    """

    clip_limit: tuple[float, float]
    grid: tuple[int, int]

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"clip_limit": uniform(count, self.clip_limit, generator)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        x = as_float(x, batch.white(batch.main))
        if x.shape[1] == 1:
            return _equalise(x, params["clip_limit"], self.grid)
        lightness, a, b = _to_lab(x)
        return _from_lab(_equalise(lightness, params["clip_limit"], self.grid), a, b)


def _equalise(x: Tensor, clip_limit: Tensor, grid: tuple[int, int]) -> Tensor:
    (count, _, height, width), (rows, columns) = x.shape, grid
    is_padded = bool(height % rows or width % columns)  # OpenCV then pads both sides, even one that divides.
    tile_height, tile_width = height // rows + is_padded, width // columns + is_padded
    levels = x.mul(255).nan_to_num_().clamp_(0, 255).round_().long()
    padded = extend(levels, (0, 0, columns * tile_width - width, rows * tile_height - height), "reflect")
    tiles = padded.reshape(count, rows, tile_height, columns, tile_width).transpose(2, 3)
    tables = _tables(tiles.reshape(count, rows * columns, -1), clip_limit).view(count, -1)

    def look_up(row: Tensor, column: Tensor) -> Tensor:
        index = levels + (row[:, None] * columns + column) * 256
        return tables.gather(1, index.reshape(count, -1)).view(x.shape)

    upper, lower, down = _between_tiles(height, tile_height, rows, x.device)
    left, right, across = _between_tiles(width, tile_width, columns, x.device)
    above, below = (look_up(row, left) * (1 - across) + look_up(row, right) * across for row in (upper, lower))
    return (above * (1 - down[:, None]) + below * down[:, None]).round_().mul_(1 / 255).to(x.dtype)


def _tables(tiles: Tensor, clip_limit: Tensor) -> Tensor:
    """Return what each level becomes in each tile. Counts above the limit are shared out evenly among the levels."""
    area, every = tiles.shape[2], torch.arange(256, device=tiles.device)
    counts = tiles.new_zeros(*tiles.shape[:2], 256).scatter_add_(2, tiles, torch.ones_like(tiles))
    limit = (clip_limit * area * (1 / 256)).long().clamp_(min=1)
    below = torch.minimum(counts, limit[:, None, None]).cumsum(2)
    cut_off = area - below[:, :, -1:]
    rest = cut_off % 256
    below += cut_off // 256 * (every + 1) + torch.minimum(rest, every // (256 // rest.clamp(min=1)) + 1)
    return below.float().mul_(255 / area).round_()


def _between_tiles(side: int, tile_side: int, count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two tiles between whose middles each pixel of an axis lies, and the share of the second."""
    places = torch.arange(side, device=device, dtype=torch.float32) * (1 / tile_side) - 0.5
    before = places.floor()
    return before.long().clamp_(min=0), (before.long() + 1).clamp_(max=count - 1), places - before


def _mixed(matrix: tuple[tuple[float, float, float], ...], x: Tensor) -> Tensor:
    """Multiply each pixel by a matrix. A matrix product might be made in reduced precision."""
    first, second, third = x.split(1, 1)
    return torch.cat([first.mul(a).add_(second, alpha=b).add_(third, alpha=c) for a, b, c in matrix], 1)


def _in_steps(light: Tensor) -> Tensor:
    """Round linear light as OpenCV's tables do. Equalising would magnify the difference in dark parts."""
    return light.mul_(_LIGHT_STEPS).round_().mul_(1 / _LIGHT_STEPS)


def _to_lab(rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return L / 100, a / 500 and b / 200."""
    rgb = rgb.clamp(0, 1)
    linear = _in_steps(torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92))
    xyz = _in_steps(_mixed(_RGB_TO_XYZ, linear))
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), xyz * 7.787 + 16 / 116).split(1, 1)
    return y * (296 / 255) - 0.16, x - y, y - z  # The factor is 1.16, which OpenCV rounds to whole levels.


def _from_lab(lightness: Tensor, a: Tensor, b: Tensor) -> Tensor:
    y = (lightness + 0.16) / 1.16
    roots = torch.cat([y + a, y, y - b], 1)
    linear = _mixed(_XYZ_TO_RGB, torch.where(roots > 0.206893, roots**3, (roots - 16 / 116) / 7.787)).clamp_(0, 1)
    return torch.where(linear > 0.0031308, linear ** (1 / 2.4) * 1.055 - 0.055, linear * 12.92)

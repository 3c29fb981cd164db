"""These transforms distort a sample by a perspective or by smooth noise."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.draws import chance, up_to
from shrinkpack.augment.ops.affine import from_the_middle, resample, source_places
from shrinkpack.augment.ops.blur import blur
from shrinkpack.augment.ops.noise import draw_keys, evenly
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Floats, undoing
from shrinkpack.fields import Size

_SMOOTH = ("nearest", "bilinear")


class RandomPerspective(Geometric):
    """Move each corner of a sample inwards by its own amount.

    Args:
        distortion_scale: The greatest move, as a share of half a side.
        p: The chance that a sample gets it.
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: object = "bilinear",
        fill: float | Sequence[float] = 0,
    ) -> None:
        check = Check(self)
        self.distortion_scale = float(check.number("distortion_scale", distortion_scale, 0, 1))
        self.p = check.probability(p)
        self.interpolation = check.interpolation(interpolation, _SMOOTH)
        self.fill = check.colour("fill", fill)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        height, width = batch.size
        sides = torch.tensor([width, height], dtype=torch.float64, device="cpu")
        unit = sides.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]])  # These go clockwise, with x first.
        steps = [up_to(4 * count, int(self.distortion_scale * (side // 2)), generator) for side in (width, height)]
        chosen = chance(count, self.p, generator)
        inwards = torch.stack(steps, 1).view(count, 4, 2) * chosen[:, None, None]
        corners = unit * (sides - 1) + inwards * (1 - 2 * unit)
        return {"chosen": chosen, "corners": corners.float(), "matrix": homography(corners, unit * (sides - 1), sides)}

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        columns, rows, depth = (source_places(params["matrix"][:, axis], *x.shape[-2:]) for axis in range(3))
        rows, columns = (places.div_(depth).nan_to_num_(1e6, 1e6, -1e6) for places in (rows, columns))
        return resample(x, rows, columns, self.interpolation, field)

    def matrices(self, params: Params, size: Size) -> Floats:
        return undoing(params["matrix"].numpy(), size)


def homography(corners: Tensor, sources: Tensor, sides: Tensor) -> Tensor:
    """Return the N x 3 x 3 matrices from each output pixel to its source, given where four points come from.

    Both are measured from the middle.
    """
    (x, y), (u, v) = (corners - sides / 2).unbind(2), (sources - sides / 2).expand_as(corners).unbind(2)
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    lines = [x, y, one, zero, zero, zero, -u * x, -u * y], [zero, zero, zero, x, y, one, -v * x, -v * y]
    equations = torch.cat([torch.stack(line, 2) for line in lines], 1)
    solution, failed = torch.linalg.solve_ex(equations, torch.cat([u, v], 1))
    matrix = torch.cat([solution, one[:, :1]], 1).view(-1, 3, 3)
    # Corners that fall on one line give no picture, and leave the sample as it is.
    return matrix.where(failed[:, None, None] == 0, torch.eye(3, dtype=matrix.dtype, device="cpu")).float()


class ElasticTransform(Geometric):
    """Move each pixel by smooth noise.

    Args:
        alpha: The strength of the noise: one number, or (x, y).
        sigma: How much the noise is blurred: one number, or (x, y).
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: object = "bilinear",
        fill: float | Sequence[float] = 0,
    ) -> None:
        check = Check(self)
        alphas, sigmas = check.numbers("alpha", alpha, (1, 2)), check.numbers("sigma", sigma, (1, 2), 0, 1000)
        self.alpha, self.sigma = (float(alphas[0]), float(alphas[-1])), (float(sigmas[0]), float(sigmas[-1]))
        self.interpolation = check.interpolation(interpolation, _SMOOTH)
        self.fill = check.colour("fill", fill)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"key": draw_keys(count, generator)}

    def shifts(self, keys: Tensor, height: int, width: int) -> list[Tensor]:
        """Return how many pixels each place moves across and down, each as N x H x W."""
        sigma_x, sigma_y = (torch.full(keys.shape, max(sigma, 1e-6), device=keys.device) for sigma in self.sigma)
        shifts = []
        for noise, alpha, sigma in zip(
            evenly(keys, (2, height, width)).split(1, 1), self.alpha, self.sigma, strict=True
        ):
            radius = int(8 * sigma + 1) // 2
            shifts.append(blur(noise, (sigma_x, sigma_y), (radius, radius))[:, 0].mul_(alpha / 2))
        return shifts

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        height, width = x.shape[-2:]
        across, down = self.shifts(params["key"], height, width)
        ys, xs = from_the_middle(height, x.device), from_the_middle(width, x.device)
        return resample(x, down.add_(ys[:, None]), across.add_(xs), self.interpolation, field)

"""These transforms rotate, shift, scale and shear."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor
from torch.nn.functional import grid_sample

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.draws import uniform
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Floats, undoing
from shrinkpack.fields import Size


class Warp(Geometric):
    """Map each output pixel to its source by a 2 x 3 matrix, in pixels from the middle of the image."""

    def __init__(self, degrees: object, interpolation: object, fill: object, center: object) -> None:
        check = Check(self)
        self.degrees = check.around("degrees", degrees)
        self.interpolation = check.interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = check.colour("fill", fill)
        self.center = None if center is None else check.numbers("center", center, (2,))

    def _inverse(self, size: Size, angle: Tensor, shift: Tensor, scale: Tensor, shear: Tensor) -> Tensor:
        x, y = self.center or (size[1] / 2, size[0] / 2)
        centre = torch.tensor([x - size[1] / 2, y - size[0] / 2], dtype=torch.float64, device="cpu")
        return inverse_matrices(centre, angle, shift, scale, shear)

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        return warp(x, params["matrix"], self.interpolation, field)

    def matrices(self, params: Params, size: Size) -> Floats:
        return undoing(params["matrix"].numpy(), size)


def inverse_matrices(centre: Tensor, angle: Tensor, shift: Tensor, scale: Tensor, shear: Tensor) -> Tensor:
    """Return the matrices for clockwise angles in degrees. `centre`, `shift` and `shear` have x first.

    Places are measured from the middle of the image.
    """
    angle, (shear_x, shear_y) = angle.double().deg2rad(), shear.double().deg2rad().unbind(1)
    a, c = (angle - shear_y).cos() / shear_y.cos(), (angle - shear_y).sin() / shear_y.cos()
    b, d = -a * shear_x.tan() - angle.sin(), angle.cos() - c * shear_x.tan()
    linear = torch.stack([d, -b, -c, a], 1).view(-1, 2, 2) / scale.view(-1, 1, 1)
    offset = centre - (linear * (centre + shift)[:, None]).sum(2)
    return torch.cat([linear, offset[:, :, None]], 2).float()


def warp(x: Tensor, matrix: Tensor, interpolation: str, field: FieldSpec, *, fades: bool = True) -> Tensor:
    columns, rows = (source_places(matrix[:, axis], *x.shape[-2:]) for axis in (0, 1))
    return resample(x, rows, columns, interpolation, field, fades=fades)


def warp_as_pillow(x: Tensor, matrix: Tensor, field: FieldSpec, *, is_bicubic: bool) -> Tensor:
    """Taps beyond the image repeat its edge, and a pixel whose source lies outside is all fill."""
    count, channels, height, width = x.shape
    columns, rows = (source_places(matrix[:, axis], height, width).view(count, 1, -1) for axis in (0, 1))
    is_inside = (rows >= -height / 2) & (rows < height / 2) & (columns >= -width / 2) & (columns < width / 2)
    pixels, across = x.flatten(2), _taps(columns, width, is_bicubic)
    total = torch.zeros_like(pixels)
    for row, row_weight in _taps(rows, height, is_bicubic):
        for column, weight in across:
            total.addcmul_(pixels.gather(2, (row * width + column).expand(-1, channels, -1)), row_weight * weight)
    total = total.clamp_(0, 1) if is_bicubic and field.bounded else total
    return torch.where(is_inside, total, field.paint(x).view(-1, 1)).view(x.shape)


def _taps(places: Tensor, side: int, is_bicubic: bool) -> list[tuple[Tensor, Tensor]]:
    """Return the index and the weight of each tap. Pillow's cubic is the one with a = -1."""
    places = (places + (side - 1) / 2).clamp_(-1, side)
    first = places.floor()
    t = places - first
    u = 1 - t
    weights = {-1: -t * u * u, 0: u * (1 + t * u), 1: t * (1 + t * u), 2: -t * t * u} if is_bicubic else {0: u, 1: t}
    return [((first.long() + step).clamp_(0, side - 1), weight) for step, weight in weights.items()]


def resample(
    x: Tensor, rows: Tensor, columns: Tensor, interpolation: str, field: FieldSpec, *, fades: bool = True
) -> Tensor:
    """Take each pixel from its place in `rows` and `columns`, which are measured from the middle and overwritten."""
    if field.is_mask or interpolation == "nearest":
        return _nearest(x, rows, columns, field)
    return _bilinear(as_float(x, field.white), rows, columns, field, fades)


def from_the_middle(side: int, device: torch.device) -> Tensor:
    """Return the place of each pixel along a side."""
    return torch.arange(side, device=device, dtype=torch.float32) - (side - 1) / 2


def source_places(line: Tensor, height: int, width: int) -> Tensor:
    """Return one coordinate of each pixel's source, as N x H x W, given that line of the matrices."""
    y, x = from_the_middle(height, line.device), from_the_middle(width, line.device)
    return (line[:, :1] * x)[:, None, :] + (line[:, 1:2] * y + line[:, 2:])[:, :, None]


def _nearest(x: Tensor, rows: Tensor, columns: Tensor, field: FieldSpec) -> Tensor:
    """Gather the pixels, which is exact for every dtype. A frame of fill stands for all that lies outside."""
    count, channels, height, width = x.shape
    framed = x.new_empty(count, channels, height + 2, width + 2).copy_(field.paint(x))
    framed[:, :, 1:-1, 1:-1] = x
    rows = rows.add_((height - 1) / 2).round_().clamp_(-1, height).int()
    columns = columns.add_((width - 1) / 2).round_().clamp_(-1, width).int()
    index = columns.add_(rows, alpha=width + 2).add_(width + 3).long()
    return framed.flatten(2).gather(2, index.view(count, 1, -1).expand(-1, channels, -1)).view(x.shape)


def _bilinear(x: Tensor, rows: Tensor, columns: Tensor, field: FieldSpec, fades: bool) -> Tensor:
    height, width = x.shape[-2:]
    grid = torch.stack([columns * (2 / width), rows * (2 / height)], 1).permute(0, 2, 3, 1).to(x.dtype)
    sampled = grid_sample(x, grid, align_corners=False)
    if not (fades or any(field.fill)):
        return sampled
    # Given a fill, torchvision fades to it by the share of each pixel that comes from inside the image.
    cover = rows.abs_().neg_().add_((height + 1) / 2).clamp_(0, 1)
    cover = cover.mul_(columns.abs_().neg_().add_((width + 1) / 2).clamp_(0, 1))[:, None]
    if not fades:
        return sampled.addcmul_(1 - cover, field.paint(x))
    if not any(field.fill):
        return sampled.mul_(cover)
    fill = field.paint(x)
    return sampled.sub_(fill).mul_(cover).add_(fill)


class RandomRotation(Warp):
    """Turn each sample anticlockwise by its own angle.

    Args:
        degrees: The (min, max) of the angle, or one number for that far either way.
        interpolation: "nearest" or "bilinear".
        expand: It must be False, since the samples of a batch have one size.
        center: The (x, y) to turn about. The default is the middle.
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: object = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: float | Sequence[float] = 0,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        self.expand = Check(self).flag("expand", expand)
        if expand:
            raise self.refusal("expand=True would give each sample another size. Put a Pad before it instead.")

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        angle = uniform(count, self.degrees, generator)
        none = angle.new_zeros(count, 2)
        return {"angle": angle, "matrix": self._inverse(batch.size, -angle, none, angle.new_ones(count), none)}


class RandomAffine(Warp):
    """Rotate, shift, scale and shear each sample by its own amounts.

    Args:
        degrees: The (min, max) of the angle, or one number for that far either way.
        translate: The greatest shifts, as shares of the width and of the height.
        scale: The (min, max) of the scale.
        shear: The (min, max) in degrees along x, and optionally along y, or one number for that far either way.
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
        center: The (x, y) to turn about. The default is the middle.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: object = "nearest",
        fill: float | Sequence[float] = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        check = Check(self)
        self.translate = None if translate is None else check.numbers("translate", translate, (2,), 0, 1)
        self.scale = None if scale is None else check.positive_interval("scale", scale)
        self.shear: tuple[float, ...] | None = None
        if shear is not None:
            items = check.items("shear", shear, (1, 2, 4))
            if len(items) == 4:
                self.shear = (*check.interval("shear", items[:2]), *check.interval("shear", items[2:]))
            else:
                self.shear = check.around("shear", shear)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        height, width = batch.size
        across, down = self.translate or (0, 0)
        limits = (*(self.shear or ()), 0, 0, 0, 0)
        angle = uniform(count, self.degrees, generator)
        shift = torch.stack([uniform(count, (-far, far), generator) for far in (across * width, down * height)], 1)
        scale = uniform(count, self.scale or (1, 1), generator)
        shear = torch.stack([uniform(count, (limits[i], limits[i + 1]), generator) for i in (0, 2)], 1)
        drawn = {"angle": angle, "shift": shift.round_(), "scale": scale, "shear": shear}
        return drawn | {"matrix": self._inverse(batch.size, **drawn)}

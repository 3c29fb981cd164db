"""A mosaic shows four samples of a batch on one canvas."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, FieldSpec, Params, Step
from shrinkpack.augment.draws import chance, up_to
from shrinkpack.augment.ops.framing import Letterbox
from shrinkpack.augment.pixels import planes
from shrinkpack.augment.transform import Operations, Transform
from shrinkpack.boxes import Boxes, scaling
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

_FILL = 114
_LEAST_VISIBLE = 0.1  # A box of which a smaller share is left shows too little of its object to learn from.
# A tile's columns say how many samples further on its own is, where it lies on the frame, and how far its pixels move.
_STEP, _CORNER, _SIZE, _SHIFT = 0, slice(1, 3), slice(3, 5), slice(5, 7)
_SIDES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])  # Each tile is below the centre or not, and right of it or not.


class Mosaic(Transform):
    """Have a sample and the three before it in its batch meet at a random point near the middle of one canvas.

    Each has the scale that `Letterbox(size)` would give it. A box of which less than a tenth is left is dropped.

    Args:
        size: One number, or (height, width).
        p: The probability that a sample becomes a mosaic. Otherwise it gets only `Letterbox(size)`.
    """

    moves = resizes = pads = mixes = True

    def __init__(self, size: int | Sequence[int], p: float = 1.0) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.p = check.probability(p)

    def output_size(self, size: Size) -> Size:
        return self.size

    def parts(self) -> list[Transform]:
        return [Letterbox(self.size, _FILL), Tiling(self.p)]

    def after(self, batch: BatchSpec) -> BatchSpec:
        letterbox, tiling = self.parts()
        return tiling.after(letterbox.after(batch))

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        letterbox, tiling = self.parts()
        first = Operations.of(letterbox.prepare(count, batch, generator))
        return Operations([*first, tiling.prepare(count, first.carried(letterbox.after(batch)), generator)])


class Tiling(Transform):
    """Put the tiles of a Mosaic together, once its samples have one size."""

    moves = mixes = True
    fill = _FILL

    def __init__(self, p: float) -> None:
        self.p = p

    def __repr__(self) -> str:
        return "Mosaic"

    def after(self, batch: BatchSpec) -> BatchSpec:
        if any(field.is_label for field in batch.fields.values()):
            raise UsageError("Mosaic: four images have no one label, so it is for boxes and masks. Use CutMix instead.")
        return batch

    def upload(self, params: Params, device: torch.device) -> Params:
        return params  # They say what to copy, which the host must know.

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        frame, samples = np.array(batch.size), np.arange(count)[:, None]
        firsts = samples - samples % batch.batch_size
        partners = firsts + (samples - firsts - np.arange(4)) % np.minimum(count - firsts, batch.batch_size)
        centres = np.stack([up_to(count, side // 2, generator).numpy() + side // 4 for side in batch.size], 1)[:, None]
        contents = (np.tile(frame, (count, 1)) if batch.contents is None else batch.contents)[partners]
        meeting = (frame - contents) // 2 + contents * (1 - _SIDES)  # This corner of each lies at the centre.
        sizes = np.where(_SIDES, frame - centres, centres)
        tiles = np.concatenate([(partners - samples)[..., None], centres * _SIDES, sizes, centres - meeting], 2)
        whole = np.zeros((4, 7), np.int64)
        whole[0, _SIZE] = frame
        is_chosen = chance(count, self.p, generator).numpy()[:, None, None]
        return {"tiles": torch.from_numpy(np.where(is_chosen, tiles, whole))}

    def arguments(self, params: Params) -> np.ndarray:
        """Return a row for each sample: the point at which its tiles meet, and then each tile's step and shift."""
        tiles = params["tiles"].numpy()
        each_tile = np.concatenate([tiles[..., _STEP, None], tiles[..., _SHIFT]], 2)
        return np.concatenate([tiles[:, 0, _SIZE], each_tile.reshape(len(tiles), -1)], 1)

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        result = dict(block)
        for name in batch.aligned:
            tiled = _tiled(planes(block[name]), params["tiles"].numpy(), FieldSpec.of(batch, name, self.fill))
            result[name] = tiled.view(block[name].shape)
        return result

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        own, *others = (
            boxes.of_samples(np.arange(len(boxes)) + tile[:, _STEP])
            .moved(scaling(1, tile[:, _SHIFT]))
            .clipped(tile[:, _SIZE], tile[:, _CORNER])
            for tile in params["tiles"].numpy().swapaxes(0, 1)
        )
        every = own.joined(*others)
        return every.only(every.visibility >= _LEAST_VISIBLE)


def _tiled(x: Tensor, tiles: np.ndarray, field: FieldSpec) -> Tensor:
    """Copy the tiles of each sample onto a canvas of the fill. This is the reference for the kernels."""
    mosaic = torch.empty_like(x, memory_format=torch.contiguous_format).copy_(field.paint(x))
    shifts = tiles[..., _SHIFT]
    starts = np.maximum(tiles[..., _CORNER], shifts)
    ends = np.minimum(tiles[..., _CORNER] + tiles[..., _SIZE], shifts + x.shape[2:])
    copies = np.concatenate([tiles[..., :1], starts, ends, shifts], 2)
    for at, own in enumerate(copies.tolist()):
        for step, top, left, bottom, right, down, across in own:
            if top < bottom and left < right:
                rows, columns = slice(top - down, bottom - down), slice(left - across, right - across)
                mosaic[at, :, top:bottom, left:right] = x[at + step, :, rows, columns]
    return mosaic

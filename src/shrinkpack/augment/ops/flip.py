"""Flips and quarter turns move pixels without changing any."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.draws import chance, up_to
from shrinkpack.augment.ops.reframe import Choosing, DifferentSizesError
from shrinkpack.augment.pixels import pick
from shrinkpack.augment.transform import Geometric, Transform
from shrinkpack.boxes import Boxes, Floats, scaling
from shrinkpack.fields import Size


def _flip(x: Tensor, axis: int, chosen: Tensor) -> Tensor:
    if not x.is_cpu:
        return pick([x, x.flip(axis)], chosen)
    # On the CPU a shape may depend on the draw, so only the chosen samples are touched.
    x, rows = x.contiguous(), chosen.nonzero().view(-1)
    _words(x).index_copy_(0, rows, _words(x.index_select(0, rows).flip(axis)))
    return x


def _words(x: Tensor) -> Tensor:
    """View each sample as one row, of 16-byte items if possible, since index_copy_ moves one item at a time."""
    rows = x.flatten(1)
    whole = (rows.shape[1] | x.storage_offset()) % 16 == 0 and x.data_ptr() % 16 == 0
    return rows.view(torch.complex128) if whole else rows


class Flip(Geometric):
    mirrors = keeps_pixels = True
    _axis: int

    def __init__(self, p: float = 0.5) -> None:
        self.p = Check(self).probability(p)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"chosen": chance(count, self.p, generator)}

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        return _flip(x, self._axis, params["chosen"])

    def matrices(self, params: Params, size: Size) -> Floats:
        return _mirroring(params["chosen"].numpy()[:, None] * (np.array([2, 3]) == self._axis), size)

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        if boxes.keypoints.shape[1] > 1 and not boxes.flip_idx and self.p:
            raise self.refusal(
                "it cannot swap left and right keypoints, since neither their names nor a flip_idx pairs them all. "
                "Add flip_idx to the data.yaml or to the COCO category and pack again, or leave it out. "
                "Where none change places, flip_idx is [0, 1, 2, ...]."
            )
        return super().follow(boxes, params, batch)


def _mirroring(flags: Floats, size: Size) -> Floats:
    """`flags` say for each sample whether it is mirrored down, and whether across."""
    return scaling(1 - 2 * flags, flags * size)


class RandomHorizontalFlip(Flip):
    """Mirror each sample left to right with probability `p`. Left and right keypoints change places."""

    _axis = 3


class RandomVerticalFlip(Flip):
    """Mirror each sample top to bottom with probability `p`."""

    _axis = 2


class RandomQuarterTurn(Geometric, Choosing):
    """Turn each sample anticlockwise by a number of right angles, chosen evenly from `turns`."""

    def __init__(self, turns: int | Sequence[int] = (0, 1, 2, 3)) -> None:
        check = Check(self)
        self.turns = tuple(check.whole("turns", item, 0, 3) for item in check.items("turns", turns))

    def alternatives(self) -> list[tuple[float, list[Transform]]]:
        return [(1, [RandomQuarterTurn(turn)]) for turn in self.turns] if len(self.turns) > 1 else []

    def output_size(self, size: Size) -> Size:
        sizes = {(size[1], size[0]) if turn % 2 else size for turn in self.turns}
        if len(sizes) > 1:
            raise DifferentSizesError.of(
                self,
                f"turned and unturned {size[0]}x{size[1]} images cannot share a batch. "
                "Crop to a square first, resize afterwards, or pass turns=(0, 2).",
            )
        return sizes.pop()

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"turns": torch.tensor(self.turns, device="cpu")[up_to(count, len(self.turns) - 1, generator)]}

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        turns = params["turns"]
        odd = {turn % 2 for turn in self.turns}
        if 1 in odd:
            turned = x.transpose(2, 3).contiguous()
            x = pick([x, turned], turns & 1) if 0 in odd else turned
        # After that transposition, one and two turns need a vertical flip, and two and three a horizontal one.
        return _flip(_flip(x, 2, (turns + 1) >> 1 & 1), 3, turns >> 1)

    def matrices(self, params: Params, size: Size) -> Floats:
        turns = params["turns"].numpy()
        flips = _mirroring(np.stack([(turns + 1) >> 1 & 1, turns >> 1], 1), self.output_size(size))
        return np.where((turns & 1)[:, None, None], flips[:, :, [1, 0, 2]], flips)

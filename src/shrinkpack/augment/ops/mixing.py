"""MixUp and CutMix mix each sample with the one before it in its batch, by its own amount."""

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Params
from shrinkpack.augment.draws import beta, up_to
from shrinkpack.augment.pixels import as_float, box_mask, keep_inside, one_hot, per_sample, planes
from shrinkpack.augment.transform import Transform
from shrinkpack.boxes import Boxes


def _blend(x: Tensor, partner: Tensor, share: Tensor) -> Tensor:
    share = per_sample(share, x)
    return x.index_select(0, partner).mul_(1 - share).add_(x * share)


class Mix(Transform):
    mixes = True

    def __init__(self, alpha: float = 1.0, num_classes: int | None = None) -> None:
        check = Check(self)
        self.alpha = float(check.number("alpha", alpha))
        if self.alpha <= 0:
            check.refuse("alpha", "above 0", alpha)
        self.num_classes = None if num_classes is None else check.whole("num_classes", num_classes, 1, 2**31)

    def mix(self, x: Tensor, partner: Tensor, params: Params, batch: BatchSpec, name: str) -> Tensor:
        """Mix one field that is not a label."""
        raise NotImplementedError

    def after(self, batch: BatchSpec) -> BatchSpec:
        if any(f.is_label and not f.shape and "int" in f.dtype for f in batch.fields.values()):
            if not (self.num_classes or batch.num_classes):
                raise self.refusal("it cannot tell how many classes there are. Pass num_classes.")
            if self.num_classes and self.num_classes < batch.num_classes:
                raise self.refusal(
                    f"num_classes is {self.num_classes}, but the data has {batch.num_classes} classes. Leave it out."
                )
        return batch

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        to_partner = np.full(count, -1, np.int64)
        firsts = np.arange(0, count, batch.batch_size)  # Their partner is the last of their batch.
        to_partner[firsts] = np.minimum(count - firsts, batch.batch_size) - 1
        return {"share": beta(count, self.alpha, generator), "to_partner": torch.from_numpy(to_partner)}

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        partner = torch.arange(len(params["share"]), device=params["share"].device).add_(params["to_partner"])
        result = dict(block)
        for name, field in batch.fields.items():
            x = block[name]
            if field.is_label and x.ndim == 1 and not x.is_floating_point():
                x = one_hot(x, self.num_classes or batch.num_classes)
            if field.is_label or name not in batch.aligned:
                result[name] = _blend(as_float(x, 1), partner, params["share"])
            else:
                result[name] = self.mix(x, partner, params, batch, name)
        return result


class MixUp(Mix):
    """Blend each sample with the one before it in its batch, and their labels too.

    Args:
        alpha: The shares are drawn from Beta(alpha, alpha).
        num_classes: The number of classes, which a Loader knows. Class indices become probabilities.
    """

    def after(self, batch: BatchSpec) -> BatchSpec:
        if any(field.is_mask for field in batch.fields.values()):
            raise self.refusal("the class ids of a mask cannot be blended. Use CutMix, which pastes masks too.")
        return super().after(batch)

    def mix(self, x: Tensor, partner: Tensor, params: Params, batch: BatchSpec, name: str) -> Tensor:
        return _blend(as_float(x, batch.white(name)), partner, params["share"])

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        """Both show, so a sample has the boxes of both. In a batch of one, it is its own partner."""
        steps = params["to_partner"].numpy()
        others = boxes.of_samples(np.arange(len(boxes)) + steps)
        return boxes.joined(others.only(steps[others.owners] != 0))


class CutMix(Mix):
    """Paste a box of the previous sample into each, masks included, and blend their labels by its area.

    Args:
        alpha: The shares are drawn from Beta(alpha, alpha).
        num_classes: The number of classes, which a Loader knows. Class indices become probabilities.
    """

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_one_size(batch)
        return super().after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        params = super().draw(count, batch, generator)
        reach = 0.5 * np.sqrt(1 - params["share"].numpy())
        box = np.empty((4, count), np.int32)
        for axis, side in enumerate(batch.size):
            centre, half = up_to(count, side - 1, generator).numpy().astype(np.int32), (reach * side).astype(np.int32)
            box[axis] = np.maximum(centre - half, 0)
            box[2 + axis] = np.minimum(centre + half, side) - box[axis]
        share = 1 - (box[2] * box[3]).astype(np.float32) / (batch.size[0] * batch.size[1])
        return params | {"box": torch.from_numpy(box.T), "share": torch.from_numpy(share)}

    def mix(self, x: Tensor, partner: Tensor, params: Params, batch: BatchSpec, name: str) -> Tensor:
        own = planes(x)
        return keep_inside(own.index_select(0, partner), box_mask(params["box"], batch.size), own).reshape(x.shape)

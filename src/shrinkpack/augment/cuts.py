"""Bringing samples of different sizes to one, by the transforms at the start of a pipeline.

The usual ones crop and resize. They become cuts, which are plain data: for each sample, a box, the size that it is
resized to, and a window of that, which may reach outside. Any others are applied by torch, to one sample at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec
from shrinkpack.augment.compose import Compose
from shrinkpack.augment.draws import seeds, up_to
from shrinkpack.augment.ops.crop import CenterCrop, Crop, Pad, RandomCrop, sides
from shrinkpack.augment.ops.normalize import ToTensor
from shrinkpack.augment.ops.resize import RandomResizedCrop, Resize, resize
from shrinkpack.augment.pixels import as_stored, planes
from shrinkpack.augment.transform import Transform
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field, Size

Table = NDArray[np.integer[Any]]

# The columns of a cut's table. The box and the window are each a top, a left, a height and a width.
BOX, RESIZED, WINDOW, FINAL = slice(0, 4), slice(4, 6), slice(6, 10), slice(8, 10)
ANY_SIZES = [(15_000, 18_000), (18_000, 15_000), (9_001, 9_001)]  # what gives these one size gives it to all
_MOST_RESIZED = 1 << 23  # pixels of a sample that are made only to be cropped


class Cut(NamedTuple):
    table: Table  # a row for each sample
    fields: Mapping[str, FieldSpec]
    mode: str = "bilinear"
    antialias: bool = True


Cuts = list[Cut] | Table  # or else, where the transforms are no cuts, a seed for each sample


class SizeError(UsageError):
    """Samples of this size cannot take the transforms. Whoever knows their ids adds one."""

    def __init__(self, message: str, size: Size) -> None:
        super().__init__(message)
        self.size = size


class Cutter:
    """Takes the transforms up to the first that gives all the `sizes` one size. `rest` is what remains to be done.

    `fields` are the samples as it leaves them, which are still in their stored dtypes.
    """

    def __init__(self, compose: Compose, fields: Mapping[str, Field], sizes: Sequence[Size], ignore_index: int) -> None:
        self._ignore_index = ignore_index
        self._stored = {n: _widened(f, ignore_index) for n, f in fields.items() if not f.is_label}
        count = _leading(compose.transforms, set(sizes))
        leading, rest = compose.transforms[:count], compose.transforms[count:]
        self._leading, self.makes_cuts = Compose(leading), _can_cut(leading)
        if refused := [
            type(t).__name__ for t in self._leading.walk() if t.mixes or (t.normalizes and t is not self._leading)
        ]:
            raise UsageError(f"{refused[0]} needs samples of one size. Put it after {leading[-1]!r}.")
        real = sorted(set(sizes) - set(ANY_SIZES), key=np.prod) or [(256, 256)]
        planes = max(field.planes for field in self._stored.values())
        for size in {real[0], real[-1], max(real, key=lambda size: max(size) / min(size))}:
            try:
                self._made_steps(size).most_pixels(size, planes, is_least=True)
            except UsageError as error:
                raise SizeError(str(error), size) from None
        self._before = self._scene(sizes[0])
        after = self._leading.after(self._before)
        self.fields = {name: after.fields.get(name, field) for name, field in fields.items()}
        # Flips wait until the samples are alike, since every box is as likely as its mirror image.
        waiting = [t for t in leading if t.keeps_pixels] if self.makes_cuts else [ToTensor()] * after.scaled
        self.rest = Compose([*waiting, *rest])

    def _made_steps(self, size: Size) -> Compose:
        """Without a resize that a crop follows, of which a cut makes little more than the window."""
        steps = [step for step in self._leading.transforms if not step.keeps_pixels]
        if self.makes_cuts and len(steps) == 2 and steps[0].resizes and steps[1].crops and not steps[1].resizes:
            return Compose([CenterCrop(self._leading.output_size(size) or size)])
        return self._leading

    def _scene(self, size: Size) -> BatchSpec:
        fields = {name: field.resized(size) for name, field in self._stored.items()}
        return BatchSpec(fields, 1, torch.device("cpu"), ignore_index=self._ignore_index)

    def draw(self, sizes: Table, generator: Generator) -> Cuts:
        """For samples of these N x 2 sizes."""
        if not self.makes_cuts:
            return np.array(seeds(len(sizes), generator))
        cuts: list[Cut] = []
        scene, has_window = self._before, True
        for transform in self._leading.transforms:
            if isinstance(transform, Crop | Resize | RandomResizedCrop):
                sizes = cuts[-1].table[:, FINAL] if cuts else sizes
                specs = {name: FieldSpec.of(scene, name, transform.fill) for name in scene.fields}
                if not isinstance(transform, Crop):
                    cuts.append(_resizing(transform, sizes, specs, generator))
                else:
                    cut = Cut(_whole(sizes), specs) if has_window else cuts.pop()._replace(fields=specs)
                    cut.table[:, WINDOW] = _window(transform, sizes, generator)
                    cuts.append(cut._replace(table=_narrowed(cut.table)))
                has_window = not transform.resizes
            scene = transform.after(scene)
        return cuts or [Cut(_whole(sizes), {name: FieldSpec.of(scene, name, 0) for name in scene.fields})]

    def by_torch(self, sample: Mapping[str, NDArray[Any]], seed: int) -> dict[str, NDArray[Any]]:
        """One sample through transforms that are no cuts."""
        block = {
            name: torch.from_numpy(np.array(x[None], self._stored[name].dtype, order="C")) for name, x in sample.items()
        }
        scene = self._scene(next(iter(sample.values())).shape[-2:])
        plan = self._leading.plan(
            scene.fields,
            1,
            batch_size=1,
            generator=Generator().manual_seed(seed),
            device=scene.device,
            ignore_index=self._ignore_index,
        )
        return {
            n: as_stored(x, block[n].dtype, scene.white(n))[0].numpy() for n, x in plan.apply(dict(block), 0).items()
        }


def apply_cut(pixels: NDArray[Any], row: Sequence[int], cut: Cut, field: FieldSpec, out: NDArray[Any]) -> None:
    """The reference for the kernel's `cut`."""
    top, left, height, width = row[BOX]
    pixels, (rows, columns) = pixels[..., top : top + height, left : left + width], row[RESIZED]
    if (rows, columns) != (height, width):
        x = torch.from_numpy(np.array(pixels[None], np.uint8 if pixels.dtype == np.uint8 else np.int32))
        x = resize(planes(x), (rows, columns), cut.mode, cut.antialias, field)
        pixels = (
            as_stored(x, getattr(torch, out.dtype.name), field.white).numpy().reshape(*pixels.shape[:-2], rows, columns)
        )
    top, left, height, width = row[WINDOW]
    inside = pixels[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape != out.shape:
        fill = field.values(getattr(torch, out.dtype.name))
        out[...] = np.reshape(fill, (-1, 1, 1)) if len(fill) > 1 else fill[0]
    y, x0 = max(-top, 0), max(-left, 0)
    out[..., y : y + inside.shape[-2], x0 : x0 + inside.shape[-1]] = inside


def _narrowed(table: Table) -> Table:
    """A very thin image is enlarged far beyond its window. Then only the part round the window is resized."""
    for row in (table[at] for at in np.flatnonzero(table[:, RESIZED].prod(1) > _MOST_RESIZED)):
        box, resized, window = row[BOX], row[RESIZED], row[WINDOW]
        for axis in (axis for axis in (0, 1) if resized[axis] > box[2 + axis]):
            side, scale = box[2 + axis], resized[axis] / box[2 + axis]
            start, stop = window[axis] // scale - 3, (window[axis] + window[2 + axis]) // scale + 4
            # Each end goes where a source pixel's edge falls most nearly on a resized one's.
            reach = np.arange(max(min(_MOST_RESIZED // resized[1 - axis] // scale // 8, 64), 1))
            ends = np.clip([start - reach, stop + reach], [[0], [1]], [[side - 1], [side]])
            first, last = ends[[0, 1], np.abs(ends * scale - np.round(ends * scale)).argmin(1)]
            box[axis] += int(first)
            box[2 + axis] = last - first
            window[axis] -= round(first * scale)
            resized[axis] = round(last * scale) - round(first * scale)
    return table


def _widened(field: Field, ignore_index: int) -> Field:
    """A mask's type must hold the id that pads it."""
    fits = not field.is_mask or 0 <= ignore_index <= np.iinfo(field.dtype).max
    return Field(field.kind, field.dtype if fits else "int32", field.shape)


def _leading(transforms: Sequence[Transform], sizes: set[Size]) -> int:
    """How many it takes to leave one size. Where there is one already, a first resize is still quicker as a cut."""
    if len(sizes) == 1:
        return int(bool(transforms) and transforms[0].resizes and _can_cut(transforms[:1]))
    for count, transform in enumerate(transforms, 1):
        following = set(map(transform.output_size, sizes))
        if None in following:
            break
        if len(sizes := {size for size in following if size}) == 1:
            return count
    shown = some((f"{height}x{width}" for height, width in sorted(sizes)), 3)
    raise UsageError(
        f"The samples have different sizes ({shown}), so they cannot share a batch. Add RandomResizedCrop(224) to "
        "augment for training, or Resize(256), CenterCrop(224) for evaluation, before any function of your own."
    )


def suits_any_size(compose: Compose) -> bool:
    with suppress(UsageError):
        return bool(_leading(compose.transforms, set(ANY_SIZES)))
    return False


def _can_cut(transforms: Sequence[Transform]) -> bool:
    is_mirrored = False
    for transform in transforms:
        kind, is_even = type(transform), True
        if kind in (Pad, RandomCrop):
            left, top, right, bottom = sides(transform.padding)  # type: ignore[attr-defined]
            is_even = (left, top) == (right, bottom)
        elif kind in (Resize, RandomResizedCrop, CenterCrop):
            is_even = getattr(transform, "interpolation", "nearest") != "nearest"
        elif not (transform.keeps_pixels and kind.__module__.startswith("shrinkpack.")):
            return False
        if (is_mirrored and not is_even) or getattr(transform, "padding_mode", "constant") != "constant":
            return False
        is_mirrored |= transform.mirrors
    return True


def _whole(sizes: Table) -> Table:
    return np.concatenate([0 * sizes, sizes, sizes, 0 * sizes, sizes], 1, dtype=np.int64)


def _for_each(sizes: Table, function: Callable[[Size], Sequence[int]]) -> Table:
    distinct, which = np.unique(sizes[:, 0].astype(np.int64) << 32 | sizes[:, 1], return_inverse=True)
    return np.array([function(divmod(size, 1 << 32)) for size in distinct.tolist()])[which]


def _resizing(
    transform: Resize | RandomResizedCrop, sizes: Table, fields: Mapping[str, FieldSpec], generator: Generator
) -> Cut:
    table = _whole(sizes)
    if isinstance(transform, RandomResizedCrop):
        heights, widths = torch.from_numpy(table[:, RESIZED].copy()).unbind(1)
        table[:, BOX] = transform.boxes(len(sizes), (heights, widths), generator).numpy()
    table[:, RESIZED] = table[:, FINAL] = _for_each(sizes, transform.output_size)
    return Cut(table, fields, transform.interpolation, transform.antialias)


def _window(crop: Crop, sizes: Table, generator: Generator) -> Table:
    final, corners, last = np.split(_for_each(sizes, lambda size: np.concatenate(crop.reach(size)).tolist()), 3, 1)
    if isinstance(crop, RandomCrop):
        room = torch.from_numpy(last - corners)
        corners = corners + np.stack([up_to(len(sizes), room[:, axis], generator).numpy() for axis in (0, 1)], 1)
    return np.concatenate([corners, final], 1)

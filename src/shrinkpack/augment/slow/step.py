"""This is what all slow steps share. A subclass hands one sample to one kind of code, in the form that it expects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, Step
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.layouts import Layout, collated, filled
from shrinkpack.augment.pixels import as_float, as_stored, holds
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.slow.probing import moves_pixels
from shrinkpack.augment.slow.seeding import generators_in, reachable, seeded
from shrinkpack.augment.transform import TRANSFORMS, Apply, Opaque
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import WHITE, Field, dtype_name

_CPU = torch.device("cpu")


class Sample(NamedTuple):
    """This is the part of one sample that a slow step gets or gives."""

    tensors: Block
    boxes: Boxes | None = None
    layout: Layout = ...
    further: Sequence[Tensor] = ()  # Of several images, `tensors` has the first, and these are the others.

    def images(self, name: str) -> list[Tensor]:
        return [self.tensors[name], *self.further]


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def within(transform: object) -> Iterator[Any]:
    """Yield another library's transform and all those inside it, but for those that never run."""
    if getattr(transform, "p", 1) != 0:
        yield transform
        for each in transform.transforms if is_container(transform) else ():  # type: ignore[attr-defined]
            yield from within(each)


def held_by(transform: object) -> Iterator[Any]:
    """Yield the steps `within` a transform, and those of other libraries that the user's own code among them holds."""
    for each in within(transform):
        yield each
        if not (_is_of_a_library(each) or is_container(each)):
            yield from (held for held in reachable(each) if _is_of_a_library(held) or _is_telling(held))


def _is_telling(item: object) -> bool:
    """Scripts have classes of their own by these names, as torchvision's references do."""
    return type(item).__name__ in ("ToTensor", "PILToTensor", "Normalize")


def _is_of_a_library(item: object) -> bool:
    return str(type(item).__module__).startswith(("torchvision.transforms", "albumentations.", "timm.data"))


def leaves(transform: object) -> list[Any]:
    """Return the steps of another library's transform that hold no others."""
    return [each for each in within(transform) if not is_container(each)]


def is_container(transform: object) -> bool:
    """Some single steps of Albumentations keep their own functions under the name that containers use."""
    is_single = any(base.__name__ == "BasicTransform" for base in type(transform).__mro__)
    return not is_single and isinstance(getattr(transform, "transforms", None), list | tuple | torch.nn.ModuleList)


class SlowStep(Opaque):
    """Run some code on each sample in turn. `reason` says why it is not batched, where its name does not."""

    is_reported = False  # A Loader has warned of it.
    remedy = "Use the transforms of shrinkpack, of torchvision.transforms.v2 or of Albumentations for geometry."

    def __init__(self, code: Sequence[Any], reason: str = "") -> None:
        self.code = list(code)
        self.reason = reason

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self.code))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SlowStep) and type(other) is type(self) and other.code == self.code

    __hash__ = Opaque.__hash__

    def __getstate__(self) -> dict[str, object]:
        """Leave out what has been found out, since the generators may be others in another process."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def is_slow(self) -> bool:
        return True

    @property
    def normalizes(self) -> bool:  # type: ignore[override]
        return self._holds_normalize

    @cached_property
    def _holds_normalize(self) -> bool:
        kinds = (base for code in self.code for each in held_by(code) for base in type(each).__mro__)
        return any(kind.__name__ == "Normalize" for kind in kinds)

    def followers(self, batch: BatchSpec) -> list[str]:
        """Return those of the batch's partners that it is given along with the image."""
        return []

    def call(self, sample: Sample, batch: BatchSpec) -> Sample:
        """Transform one sample. `hand_over` and `take_back` convert its tensors."""
        raise NotImplementedError

    def call_each(self, samples: Sequence[Sample], batch: BatchSpec, seed: int) -> list[Sample]:
        with seeded(seed, _CPU, self._generators):
            return [self.call(sample, batch) for sample in samples]

    def after(self, batch: BatchSpec) -> BatchSpec:
        left = self._left_behind(batch)
        if left and self.moves_pixels(batch, may_resize=_are_pairs(left, batch)):
            raise self._parting(left)
        return batch

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        raise NotImplementedError("A slow step needs the pixels in order to draw, so it can only run.")

    def run(self, samples: Samples, generator: Generator, apply: Apply | None = None) -> Samples:
        batch = self.after(samples.spec)
        given = self._each(samples)
        if samples.layout is not ... and not self.takes_several(batch):
            raise UsageError(f"{self!r} takes one image, and a step before it returns several. Put it before that.")
        try:
            results = self.call_each(given, batch, seeds(1, generator)[0])
        except Exception as error:
            error.add_note(f"This was raised by {self!r}, which shrinkpack runs on one sample at a time.")
            raise
        layout = ... if all(result.layout is ... for result in results) else collated([r.layout for r in results])
        views = []
        for number, images in enumerate(zip(*(result.images(batch.main) for result in results), strict=True)):
            view = self._gathered(samples, given, results, images, batch)
            views.append(_with_own_tensors(view) if number else view)
        return replace(views[0], layout=layout, further=tuple(views[1:]))

    def takes_several(self, batch: BatchSpec) -> bool:
        """Say whether it can be given all the images that a step before it has returned."""
        return False

    def _gathered(
        self,
        samples: Samples,
        given: Sequence[Sample],
        results: Sequence[Sample],
        images: Sequence[Tensor],
        batch: BatchSpec,
    ) -> Samples:
        """Return the samples with their results, and with one of the images that each has become."""
        is_resized = any(
            x.shape[-2:] != old.tensors[batch.main].shape[-2:] for x, old in zip(images, given, strict=True)
        )
        if is_resized and not _are_pairs(left := self._left_behind(batch), batch):
            raise self._parting(left)
        tensors = {name: [result.tensors[name].to(batch.device) for result in results] for name in given[0].tensors}
        tensors[batch.main] = [x.to(batch.device) for x in images]
        if boxes := [result.boxes for result in results if result.boxes is not None]:
            batch = replace(batch, boxes=Boxes.end_to_end(boxes))
        batch = replace(batch, contents=None if is_resized else batch.contents)
        return Samples.of({**samples.tensors, **tensors}, _with_scale_of(images, batch))

    def moves_pixels(self, batch: BatchSpec, *, may_resize: bool) -> bool:
        """Say whether it moves the image. A known transform does however seldom it runs, and any other is tried."""
        field = batch.fields[batch.main]
        key = field.planes, batch.scaled, may_resize
        if self._probed.get(key) is None:
            alone = replace(batch, fields={batch.main: field}, boxes=None)

            def run(picture: Tensor, seed: int) -> Tensor:
                is_whole = field.white == 1 and not getattr(torch, field.dtype).is_floating_point
                sample = Sample({batch.main: picture * 100 if is_whole else picture})
                images = self.call_each([sample], alone, seed)[0].images(batch.main)
                return as_float(images[seed % len(images)], field.white)

            is_known = any(_is_known_to_move(each) for code in self.code for each in held_by(code))
            self._probed[key] = is_known or moves_pixels(run, field.shape, _CPU, may_resize=may_resize)
        return bool(self._probed[key])

    def take_back(self, result: Any, field: Field, *, channels_last: bool = True) -> Tensor:
        """Return a result as a tensor with its channels first, in the field's dtype or in floats."""
        if isinstance(result, Tensor):
            x = result.detach().as_subclass(Tensor)
        elif hasattr(result, "__array_interface__"):
            mode = getattr(result, "mode", None)
            if mode in ("1", "P") and not field.is_mask:  # these hold bits and indices, not levels
                result = result.convert("L" if field.channels == 1 else "RGB")
            if mode == "RGB":
                array = np.stack([np.asarray(plane) for plane in result.split()])
            else:
                array = np.asarray(result)
                array = array.transpose(2, 0, 1) if array.ndim == 3 and (mode or channels_last) else array
                array = np.array(array, order="C")
            x = torch.from_numpy(array)
            x = as_float(x, field.white) if mode == "I" and not field.is_mask else x
        else:
            raise UsageError(f"{self!r} returned {type(result).__name__}, and must return an image, array or tensor.")
        if field.is_mask:
            x = x.reshape(x.shape[-2:])
            return x.round().long() if x.is_floating_point() else x
        if x.ndim == 2 and len(field.shape) == 3 and not isinstance(result, Tensor):
            x = x[None]
        dtype = dtype_name(x.dtype)
        return x if dtype == field.dtype or x.is_complex() else as_float(x, WHITE.get(dtype, 1))

    def _each(self, samples: Samples) -> list[Sample]:
        batch = samples.spec
        followers = self.followers(batch)
        names = [batch.main, *(name for name in batch.aligned if name in followers)]
        boxes = batch.boxes if "boxes" in followers else None
        return [
            Sample(
                {name: samples.tensors[name][at].cpu() for name in names},
                None if boxes is None else boxes.of_samples(np.array([at])),
                filled(samples.layout, repeat(...), itemgetter(at)),
                [view.tensors[batch.main][at].cpu() for view in samples.further],
            )
            for at in range(len(samples))
        ]

    def _left_behind(self, batch: BatchSpec) -> list[str]:
        followers = self.followers(batch)
        return [name for name in batch.partners if name not in followers] if batch.main in batch.aligned else []

    def _parting(self, left: Sequence[str]) -> UsageError:
        return UsageError(
            f"{self!r} moves the pixels of the image, so {some(left)} would no longer line up. {self.remedy}"
        )

    @cached_property
    def _generators(self) -> list[Any]:
        return generators_in(self.code)

    @cached_property
    def _probed(self) -> dict[tuple[object, ...], bool | None]:
        return {}


def hand_over(x: Tensor, batch: BatchSpec, name: str, *, as_floats: bool) -> Tensor:
    """Return one field of a sample in its stored dtype, or as floats. A mask's dtype holds the ignore index."""
    field = batch.fields[name]
    dtype = getattr(torch, field.dtype)
    if field.is_mask:
        return x.to(dtype if dtype == torch.uint8 and holds(dtype, batch.ignore_index) else torch.int32)
    if x.is_complex():
        return x
    if as_floats:
        return as_float(x, field.white)
    return as_stored(x.clone() if x.is_floating_point() else x, dtype, field.white)


def _with_own_tensors(samples: Samples) -> Samples:
    """Later steps may overwrite tensors, so two views must not share any."""
    tensors = samples.tensors.items()
    copies = {name: x.clone() if isinstance(x, Tensor) else [row.clone() for row in x] for name, x in tensors}
    return Samples(copies, samples.spec)


def _are_pairs(names: Sequence[str], batch: BatchSpec) -> bool:
    """Say whether these may keep their size while the image's changes, as the pair does in super-resolution."""
    return all(name != "boxes" and batch.fields[name].has_values for name in names)


def _is_known_to_move(transform: object) -> bool:
    """Crops and resizes do not count, since they may change nothing."""
    names = (base.__name__ for base in type(transform).__mro__ if base.__module__.startswith("torchvision."))
    ours: Iterator[Any] = (TRANSFORMS[name] for name in names if name in TRANSFORMS)
    return any(kind.moves and not (kind.resizes or kind.crops) for kind in ours)


def _with_scale_of(images: Sequence[Tensor], batch: BatchSpec) -> BatchSpec:
    """Note whether integer pixels have become floats, and whether those have left 0..1, so that none is clipped."""
    floats = [x for x in images if x.is_floating_point() and x.numel()]
    if batch.white(batch.main) == 1:
        return batch
    if not floats:
        return replace(batch, scaled=False, normalized=False)
    is_beyond = batch.normalized or any(low < 0 or high > 1 for low, high in map(torch.aminmax, floats))
    return replace(batch, scaled=True, normalized=is_beyond)

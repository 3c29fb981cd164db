"""A Compose joins transforms into a pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from math import prod

from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec, Block, Step
from shrinkpack.augment.crops import ANY_SIZES, CropChain, CropRange
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.grouping import chosen_steps, ends_with_any_size, for_one_sample, grouped, in_parts
from shrinkpack.augment.ops.reframe import DifferentSizesError
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.slow.torchvision import Form
from shrinkpack.augment.transform import Apply, Opaque, Operations, Transform
from shrinkpack.augment.translate import translate
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

_MAX_VALUES = 1 << 28


class Compose(Transform):
    """Apply transforms in order.

    Args:
        transforms: A SPEC, a transform of shrinkpack, torchvision, timm or Albumentations, an image processor of
            Hugging Face, a function of a batch, or a list of any of these.
    """

    def __init__(self, transforms: object) -> None:
        self.transforms: list[Transform] = translate(transforms)

    @property
    def spec(self) -> str | None:
        """Return the SPEC that parses back to an equal Compose, or None if no SPEC can name one of its steps."""
        is_foreign = any(type(step).__module__.startswith("shrinkpack.augment.libraries.") for step in self.walk())
        return None if is_foreign or self._is_opaque else ", ".join(map(repr, self.transforms))

    @property
    def crops(self) -> bool:  # type: ignore[override]
        return any(transform.crops for transform in self._inner())

    @property
    def pads(self) -> bool:  # type: ignore[override]
        return any(transform.pads for transform in self._inner())

    @property
    def resizes(self) -> bool:  # type: ignore[override]
        return any(transform.resizes for transform in self._inner())

    @property
    def normalizes(self) -> bool:  # type: ignore[override]
        return any(transform.normalizes for transform in self._inner())

    @property
    def is_slow(self) -> bool:
        return any(transform.is_slow for transform in self.transforms)

    @property
    def is_built_in(self) -> bool:
        """Say whether it runs none of the user's code: no function, and no subclass of a transform."""
        homes = (type(transform).__module__ for transform in self.walk())
        return not self._is_opaque and all(home.startswith("shrinkpack.") for home in homes)

    @property
    def _is_opaque(self) -> bool:
        return any(isinstance(transform, Opaque) for transform in self.walk())

    def _inner(self) -> Iterator[Transform]:
        return (transform for transform in self.walk() if not isinstance(transform, Compose))

    def steps(self) -> list[Transform]:
        return self.transforms

    def walk(self) -> Iterator[Transform]:
        yield self
        for transform in self.transforms:
            yield from transform.walk()

    def output_size(self, size: Size) -> Size | None:
        for transform in grouped(self.transforms, size):
            if (changed := transform.output_size(size)) is None:
                return None
            size = changed
        return size

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        for transform in grouped(self.transforms, size):
            yield from transform.inner_sizes(size)
            if (changed := transform.output_size(size)) is None:
                return
            yield (size := changed)

    def most_pixels(self, size: Size, channels: int = 1, *, is_least: bool = False) -> int:
        """Return the pixels of a sample at its largest step, up to any function. Refuse more than the limit.

        With `is_least`, the samples may be larger than `size`, so it is no error that a crop does not fit it.
        """
        largest = size
        with suppress(UsageError) if is_least else nullcontext():
            for each in self.inner_sizes(size):
                largest = max(largest, each, key=prod)
        if largest != size and channels * prod(largest) > _MAX_VALUES:
            raise UsageError(
                f"The augmentation enlarges a sample to {largest[0]:,}x{largest[1]:,}, and the limit is "
                f"{_MAX_VALUES:,} values, which is 1 GiB as float32. Use smaller sizes or padding."
            )
        return prod(largest)

    def after(self, batch: BatchSpec) -> BatchSpec:
        batched = list(takewhile(lambda transform: not transform.is_slow, self.transforms))
        for transform in grouped(batched, _size_of(batch)):
            batch = transform.after(batch)
            if isinstance(transform, Opaque):
                break  # The rest is checked once the shape of its result is known.
        return batch

    def run(self, samples: Samples, generator: Generator, apply: Apply | None = None) -> Samples:
        """Run the batched steps together. Samples that differ in size take them alone, until they are alike."""
        are_floats = False  # A function of the batch has made floats, which the next slow step must get as they are.
        for is_apart, group in groupby(in_parts(self.transforms), runs_apart):
            steps = list(group)
            if are_floats and any(step.is_slow for step in steps):
                samples = samples.with_views([replace(v, spec=replace(v.spec, scaled=True)) for v in samples.views])
            are_floats = not is_apart and Compose(steps)._is_opaque
            if is_apart:
                for step in steps:
                    samples = step.run(samples, generator, apply)
            elif samples.layout is ...:
                samples = _run_batched(steps, samples, generator, apply)
            else:  # All the images of a sample get one draw, as they do from a v2 transform.
                (seed,) = seeds(1, generator)
                views = [_run_batched(steps, view, Generator().manual_seed(seed), apply) for view in samples.views]
                samples = samples.with_views(views)
        return samples

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Operations:
        steps: list[Step] = []
        transforms = grouped(self.transforms, _size_of(batch))
        for done, transform in enumerate(transforms, 1):
            following = transform.after(batch)
            own = Operations.of(transform.prepare(count, batch, generator))
            steps += own
            batch = own.carried(following)
            if isinstance(transform, Opaque) and (later := transforms[done:]):
                steps.append(Deferred(Compose(later), count, batch, seeds(1, generator)[0]))
                break
        return Operations(steps)

    def split_window(self, size: Size) -> tuple[CropRange, "Compose"] | None:
        """Return the leading crop and the rest, if reading only that crop's window of each sample comes to the same."""
        for index, transform in enumerate(self.transforms):
            if window := transform.window(size, flipped=any(t.mirrors for t in self.transforms[:index])):
                return window, Compose(self.transforms[:index] + self.transforms[index + 1 :])
            if not transform.keeps_pixels:
                break
        return None


class OwnDraws(Transform):
    """Views that have drawn alike so far go on from here with random numbers of their own."""

    keeps_pixels = True

    def __init__(self, view: int) -> None:
        self.view = view

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Operations:
        self._reseed(generator)
        return Operations()

    def run(self, samples: Samples, generator: Generator, apply: Apply | None = None) -> Samples:
        self._reseed(generator)
        return samples

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        self._reseed(generator)

    def _reseed(self, generator: Generator) -> None:
        generator.manual_seed(seeds(self.view + 1, generator)[-1])


@dataclass(frozen=True)
class Deferred:
    """Hold the transforms after a user's function. They draw when a block arrives, and its shape is known."""

    compose: Compose
    count: int
    before: BatchSpec
    seed: int
    _drawn: dict[tuple[tuple[int, ...], ...], Operations] = field(default_factory=dict)

    def carried(self, batch: BatchSpec) -> BatchSpec:
        if (boxes := self.before.boxes) is None:
            return batch
        if late := [transform for transform in self.compose.walk() if transform.moves or transform.mixes]:
            raise UsageError(f"Boxes cannot follow {late[0]!r} after a function of your own. Put it before that.")
        for transform in self.compose.transforms:
            boxes = transform.follow(boxes, {}, self.before)
        return replace(batch, boxes=boxes)

    def drawn_for(self, block: Block) -> Operations:
        shapes = tuple(tuple(block[name].shape[1:]) for name in self.before.fields)
        if shapes not in self._drawn:
            batch = self.before.reshaped(dict(zip(self.before.fields, shapes, strict=True)))
            batch = replace(batch, boxes=None)
            self._drawn[shapes] = self.compose.prepare(self.count, batch, Generator().manual_seed(self.seed))
        return self._drawn[shapes]

    def __call__(self, block: Block, start: int) -> Block:
        return self.drawn_for(block)(block, start)


def as_compose(augment: object) -> Compose:
    """Return anything that a Loader's `augment` takes as a Compose."""
    return augment if isinstance(augment, Compose) else Compose(augment)


def for_one_image(transform: object, *, pil: bool | None = None) -> Compose:
    """Return a Compose in which a plain function gets one image, and never a batch.

    `pil` says whether the pipeline starts from a Pillow image or from a tensor, if that is known.
    """
    form = {True: Form.UNCONVERTED, False: Form.STORED, None: Form.UNKNOWN}[pil]
    return Compose(translate(transform, for_one_image=True, form=form))


def runs_apart(step: Transform) -> bool:
    """Say whether `run` must give a step a turn of its own."""
    return step.is_slow or isinstance(step, OwnDraws)


def steps_to_one_size(steps: Sequence[Transform], sizes: Iterable[Size]) -> int | None:
    """Return how many of the steps it takes to give samples of these sizes one size, or None if they never do."""
    left = set(sizes)
    for count, step in enumerate(steps, 1):
        try:
            following = set(map(step.output_size, left))
        except DifferentSizesError:
            following = set(ANY_SIZES)
        if None in following:
            return None
        if len(left := {size for size in following if size}) == 1:
            return count
    return None


def _run_batched(steps: Sequence[Transform], samples: Samples, generator: Generator, apply: Apply | None) -> Samples:
    while steps:
        if count := _steps_together(steps, samples):
            samples = Transform.run(Compose(steps[:count]), samples, generator, apply)
        else:
            count = steps_to_one_size(steps, samples.sizes) or len(steps)
            samples = _run_each_alone(steps[:count], samples, generator, apply)
        steps = steps[count:]
    return samples


def _steps_together(steps: Sequence[Transform], samples: Samples) -> int:
    """Return how many of the steps the samples can take as one batch."""
    size = _size_of(samples.spec)
    if not samples.are_alike:
        return 0
    return len(for_one_sample(steps, size)) - 1 if ends_with_any_size(steps, size) else len(steps)


def _run_each_alone(steps: Sequence[Transform], samples: Samples, generator: Generator, apply: Apply | None) -> Samples:
    if len(samples) > 1 and (mixing := [inner for step in steps for inner in step.walk() if inner.mixes]):
        raise mixing[0].refusal("it needs samples of one size. Put it after a crop or a resize to a fixed size.")
    results = []
    for sample in samples.one_by_one():
        compose = Compose(for_one_sample(list(chosen_steps(steps, generator)), _size_of(sample.spec)))
        results.append(Transform.run(compose, sample, generator, apply))
    return Samples.joined(results)


def _size_of(batch: BatchSpec) -> Size | None:
    return batch.size if batch.aligned and batch.main in batch.aligned else None

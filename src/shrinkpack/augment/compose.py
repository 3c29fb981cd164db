"""A pipeline of transforms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Generator

from shrinkpack.augment.crop import CenterCrop, RandomCrop, Window
from shrinkpack.augment.custom import Opaque
from shrinkpack.augment.draws import seeds
from shrinkpack.augment.flip import Flip
from shrinkpack.augment.normalize import Normalize, ToTensor
from shrinkpack.augment.operations import Operations
from shrinkpack.augment.plan import Plan
from shrinkpack.augment.scene import Block, Scene, Size, Step
from shrinkpack.augment.transform import Transform
from shrinkpack.fields import Field


class Compose(Transform):
    """Transforms in order: a SPEC, transforms of ours or of torchvision's, callables on a batch, or a list of any."""

    def __init__(self, transforms: object) -> None:
        # Imported late, since some of the transforms that can be translated hold a Compose themselves.
        from shrinkpack.augment.translate import translate

        self.transforms: list[Transform] = translate(transforms)

    @property
    def spec(self) -> str | None:
        """The SPEC that parses back to an equal Compose, or None if it holds a Python callable."""
        return None if self._holds(Opaque) else ", ".join(map(repr, self.transforms))

    @property
    def normalizes(self) -> bool:
        return self._holds(Normalize)

    @property
    def is_built_in(self) -> bool:
        """Whether it runs none of the user's code: no callable, and no subclass of a transform."""
        homes = (type(transform).__module__ for transform in self.walk())
        return not self._holds(Opaque) and all(home.startswith("shrinkpack.") for home in homes)

    def _holds(self, kind: type) -> bool:
        return any(isinstance(transform, kind) for transform in self.walk())

    def walk(self) -> Iterator[Transform]:
        yield self
        for transform in self.transforms:
            yield from transform.walk()

    def output_size(self, size: Size) -> Size | None:
        for transform in self.transforms:
            if (changed := transform.output_size(size)) is None:
                return None
            size = changed
        return size

    def after(self, scene: Scene) -> Scene:
        for transform in self.transforms:
            scene = transform.after(scene)
            if isinstance(transform, Opaque):
                break  # the rest is checked once the shape of its result is known
        return scene

    def plan(
        self,
        fields: Mapping[str, Field],
        count: int,
        *,
        batch_size: int,
        generator: Generator,
        device: torch.device,
        num_classes: int = 0,
        ignore_index: int = 255,
    ) -> Plan:
        """Draw the parameters of `count` consecutive samples from a CPU generator, and move them to the device."""
        scene = Scene(dict(fields), batch_size, torch.device(device), num_classes, ignore_index)
        return Plan(self.prepare(count, scene, generator), scene)

    def prepare(self, count: int, scene: Scene, generator: Generator) -> Operations:
        steps: list[Step] = []
        for done, transform in enumerate(self.transforms, 1):
            following = transform.after(scene)
            steps += Operations.of(transform.prepare(count, scene, generator))
            scene = following
            if isinstance(transform, Opaque) and done < len(self.transforms):
                steps.append(Deferred(Compose(self.transforms[done:]), count, scene, seeds(1, generator)[0]))
                break
        return Operations(steps)

    def split_window(self, size: Size) -> tuple[Window, "Compose"] | None:
        """The leading crop and the rest, if reading only that crop's window of each sample comes to the same."""
        for index, transform in enumerate(self.transforms):
            if isinstance(transform, RandomCrop | CenterCrop):
                window = transform.window(size, flipped=any(isinstance(t, Flip) for t in self.transforms[:index]))
                return window and (window, Compose(self.transforms[:index] + self.transforms[index + 1 :]))
            if not isinstance(transform, Flip | ToTensor):
                break
        return None


@dataclass(frozen=True)
class Deferred:
    """The transforms after a callable. They draw when a block arrives, since only then is its shape known."""

    compose: Compose
    count: int
    before: Scene
    seed: int
    _drawn: dict[tuple[tuple[int, ...], ...], Operations] = field(default_factory=dict)

    def drawn_for(self, block: Block) -> Operations:
        shapes = tuple(tuple(block[name].shape[1:]) for name in self.before.fields)
        if shapes not in self._drawn:
            scene = self.before.reshaped(dict(zip(self.before.fields, shapes, strict=True)))
            self._drawn[shapes] = self.compose.prepare(self.count, scene, Generator().manual_seed(self.seed))
        return self._drawn[shapes]

    def __call__(self, block: Block, start: int) -> Block:
        return self.drawn_for(block)(block, start)


def as_compose(augment: object) -> Compose:
    """Whatever `augment=` accepts, as a Compose. What has no batched equivalent is refused by name."""
    return augment if isinstance(augment, Compose) else Compose(augment)

"""What every transform has: arguments, a draw on the CPU, and a way to apply it on the device."""

from collections.abc import Iterator
from inspect import signature
from typing import Any

from torch import Generator, Tensor

from shrinkpack.augment.canvas import Canvas, Colour
from shrinkpack.augment.direct import call
from shrinkpack.augment.operations import Operation
from shrinkpack.augment.pixels import planes
from shrinkpack.augment.scene import Block, Params, Scene, Size, Step
from shrinkpack.errors import UsageError


class Transform:
    """A transform keeps each argument, in canonical form, under the argument's own name. Its repr is its SPEC."""

    def output_size(self, size: Size) -> Size | None:
        """The (height, width) that it makes of a given one, or None if only running it can tell."""
        return size

    def after(self, scene: Scene) -> Scene:
        """The fields as it leaves them. Refuses those that it cannot take."""
        return scene

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        """The parameters of `count` samples: CPU tensors with one row for each."""
        return {}

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        """The block transformed, given its rows of the parameters. May overwrite its tensors, and never syncs."""
        return block

    def prepare(self, count: int, scene: Scene, generator: Generator) -> Step:
        """Draw for `count` samples, and move the parameters to the device."""
        queued = scene.device.type == "cuda"
        drawn = self.draw(count, scene, generator)
        params = {name: values.to(scene.device, non_blocking=queued) for name, values in drawn.items()}
        return Operation(self, params, scene)

    def walk(self) -> Iterator["Transform"]:
        """This transform and all those inside it."""
        yield self

    def __call__(
        self, images: Tensor, *others: Any, generator: Generator | None = None, ignore_index: int = 255
    ) -> Any:
        """Transform a batch, or one image, along with any masks, paired images and labels. They are not changed."""
        return call(self, images, others, generator, ignore_index)

    def __repr__(self) -> str:
        shown = []
        for name, parameter in signature(type(self)).parameters.items():
            value = getattr(self, name)
            if parameter.default is parameter.empty:
                shown.append(repr(value))
            elif repr(value) != repr(parameter.default):
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def refusal(self, reason: str) -> UsageError:
        return UsageError(f"{type(self).__name__}: {reason}")

    def need_planes(self, scene: Scene) -> None:
        field = scene.fields[scene.main]
        if scene.main not in scene.aligned or field.dtype.startswith("complex"):
            raise self.refusal(
                f"it needs real samples with a height and a width, and these are {field.dtype} of shape "
                f"{field.shape}. Pass a callable instead."
            )

    def need_one_size(self, scene: Scene) -> None:
        self.need_planes(scene)
        for name in scene.aligned:
            if (size := scene.fields[name].shape[-2:]) != scene.size:
                raise self.refusal(
                    f"'{scene.main}' is {scene.size[0]}x{scene.size[1]} and '{name}' is {size[0]}x{size[1]}, so they "
                    "cannot share one geometry. Give them one size."
                )

    def need_channels(self, name: str, values: object, channels: int) -> None:
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise self.refusal(
                f"{name} has {len(values)} values, and the images have {channels} channel{'s' * (channels != 1)}. "
                "Give one value, or one for each channel."
            )


class Geometric(Transform):
    """Moves pixels, in the same way for every field of a sample."""

    fill: Colour = 0

    def output_size(self, size: Size) -> Size:
        return size

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        """Transform one field, which is N x C x H x W."""
        raise NotImplementedError

    def after(self, scene: Scene) -> Scene:
        self.need_one_size(scene)
        self.need_channels("fill", self.fill, scene.channels)
        size = self.output_size(scene.size)
        return scene.reshaped({name: (*scene.fields[name].shape[:-2], *size) for name in scene.aligned})

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        result = dict(block)
        for name in scene.aligned:
            x = block[name]
            moved = self.move(planes(x), params, Canvas.of(scene, name, self.fill))
            result[name] = moved if x.ndim == 4 else moved.reshape(*x.shape[:-2], *moved.shape[-2:])
        return result


class Photometric(Transform):
    """Changes the values of the main image. Masks and paired images are targets, and stay as they are."""

    def change(self, x: Tensor, params: Params, scene: Scene) -> Tensor:
        """Transform the images, which are N x C x H x W and either floats or still as stored."""
        raise NotImplementedError

    def after(self, scene: Scene) -> Scene:
        self.need_planes(scene)
        return scene

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        x = block[scene.main]
        changed = self.change(planes(x), params, scene)
        return {**block, scene.main: changed if x.ndim == 4 else changed.reshape(x.shape)}

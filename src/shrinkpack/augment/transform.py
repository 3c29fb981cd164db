"""Every transform has arguments, a draw on the CPU, and a way to apply that on the device.

A drawn augmentation is plain data: a list of operations, each a transform with its parameters. Calling one applies it
with torch. That is the reference for the kernels, for which `loading/backends/lowering/` translates it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, Colour, FieldSpec, Fill, Params, Step
from shrinkpack.augment.crops import CropChain, CropRange
from shrinkpack.augment.pixels import as_float, as_stored, holds, planes, to_device
from shrinkpack.augment.samples import Samples
from shrinkpack.boxes import Boxes, Floats
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Kind, Size

# Few kernels take these dtypes, so their values travel in one that holds them all.
_CARRIERS = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}

# The transforms that a SPEC can name, and that torchvision's are translated to. The package fills it with its exports.
TRANSFORMS: dict[str, Callable[..., "Transform"]] = {}

# This applies a drawn augmentation to all its samples, as a kernel can in place of torch.
Apply = Callable[["Augmentation", Block], Block]


class Transform:
    """A transform keeps each argument, in canonical form, under the argument's own name. Its repr is its SPEC."""

    # These flags say what it does, for the code that must decide by that.
    moves = crops = pads = resizes = mirrors = normalizes = mixes = False
    keeps_pixels = False  # It changes no value, and treats every part of an image alike.
    varies = False  # It gives each sample a size of its own.

    @property
    def is_slow(self) -> bool:
        """Say whether it is or holds a step that runs on one sample at a time. Such a one cannot `prepare`."""
        return False

    @property
    def clamps(self) -> bool:
        """Say whether it takes 0 for black and 1 for white, and so ruins values beyond those."""
        return False

    def output_size(self, size: Size) -> Size | None:
        """Return the (height, width) that it makes of a given one, or None if only running it can tell."""
        return size

    def largest(self, size: Size) -> Size:
        """Return the greatest height and width that it makes of a given size."""
        return self.output_size(size) or size

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        """Yield the sizes that a sample has on its way, where they may be far larger than the first and the last."""
        return iter(())

    def after(self, batch: BatchSpec) -> BatchSpec:
        """Return the fields as it leaves them, and refuse those that it cannot take."""
        return batch

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        """Return the parameters of `count` samples, as CPU tensors with one row for each."""
        return {}

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        """Transform a block, given its rows of the parameters. This may overwrite its tensors, and never syncs."""
        return block

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        """Draw for `count` samples, and return the operations that apply the draw."""
        return Operation(self, self.draw(count, batch, generator), batch)

    def run(self, samples: Samples, generator: Generator, apply: Apply | None = None) -> Samples:
        """Draw for some samples and transform them, which may overwrite their tensors.

        This is how all batches are augmented, but for those that a Loader draws for ahead of time.
        """
        batch, following = samples.spec, self.after(samples.spec)
        augmentation = Augmentation(self.prepare(len(samples), batch, generator), batch)
        block = apply(augmentation, samples.block) if apply else augmentation.apply(samples.block, 0)
        return Samples.of(block, augmentation.operations.carried(following))

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        """Return the boxes as it leaves them, worked out on the host."""
        if self.moves or self.mixes:
            raise self.cannot_follow()
        return boxes

    def cannot_follow(self, reason: str = "") -> UsageError:
        return self.refusal(f"boxes cannot follow it{reason}. Leave it out.")

    def parts(self) -> list["Transform"]:
        """Return the simpler transforms that it runs as."""
        return [self]

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        """Draw for samples that differ in size. Only a crop or a resize can, and it says so by overriding this."""

    def upload(self, params: Params, device: torch.device) -> Params:
        """Return the parameters as `apply` takes them."""
        return {name: to_device(values, device) for name, values in params.items()}

    def window(self, size: Size, *, flipped: bool) -> CropRange | None:
        """Return the part of an image that it keeps, if reading only that, before any flips, comes to the same."""
        return None

    def steps(self) -> list["Transform"]:
        """Return what it comes to in a flat list of transforms."""
        return [self]

    def walk(self) -> Iterator["Transform"]:
        """Yield this transform and all those inside it."""
        yield self

    def __call__(
        self, images: Tensor, *others: Any, generator: Generator | None = None, ignore_index: int = 255
    ) -> Any:
        """Return transformed copies of the arguments: a tensor for one, and a tuple for several.

        Args:
            images: A batch of N x C x H x W, or one image of C x H x W, on any device.
            others: Masks, paired images and labels, which are told apart by their shapes and dtypes.
            generator: A CPU generator. The default is torch's global one.
            ignore_index: The id that pads a mask.
        """
        return _call(self, images, others, generator, ignore_index)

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

    def need_planes(self, batch: BatchSpec) -> None:
        field = batch.fields[batch.main]
        if batch.main not in batch.aligned or field.dtype.startswith("complex"):
            raise self.refusal(
                f"it needs real samples with a height and a width, and these are {field.dtype} of shape "
                f"{field.shape}. Pass a callable instead."
            )

    def need_one_size(self, batch: BatchSpec) -> None:
        self.need_planes(batch)
        for name in batch.aligned:
            if (size := batch.fields[name].size) != batch.size:
                raise self.refusal(
                    f"'{batch.main}' is {batch.size[0]}x{batch.size[1]} and '{name}' is {size[0]}x{size[1]}, so they "
                    "cannot share one geometry. Give them one size."
                )

    def need_channels(self, name: str, values: object, channels: int) -> None:
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise self.refusal(
                f"{name} has {len(values)} values, and the images have {channels} channel{'s' * (channels != 1)}. "
                "Give one value, or one for each channel."
            )


@dataclass(frozen=True)
class Operation:
    """Hold a transform with the parameters that it has drawn for some samples."""

    transform: Transform
    params: Params  # They are on the host, with a row for each sample.
    batch: BatchSpec  # These are the fields as it finds them.

    @cached_property
    def on_device(self) -> Params:
        """Upload the parameters when torch first needs them, so that a kernel can take them its own way instead."""
        return self.transform.upload(self.params, self.batch.device)

    def walk(self) -> Iterator["Operation"]:
        """Yield this operation and all those inside it."""
        yield self

    @cached_property
    def boxes(self) -> Boxes | None:
        """Return the boxes as it leaves them."""
        before = self.batch.boxes
        return None if before is None else self.transform.follow(before, self.params, self.batch)

    def carried(self, batch: BatchSpec) -> BatchSpec:
        """Return the batch with what is known of each sample after this operation."""
        return batch if self.boxes is None else replace(batch, boxes=self.boxes)

    def __call__(self, block: Block, start: int) -> Block:
        """Apply it to a block whose first sample is number `start` of those drawn for."""
        stop = start + block[self.batch.main].shape[0]
        params = {name: values[start:stop] for name, values in self.on_device.items()}
        return self.transform.apply(block, params, self.batch)


class Operations(tuple[Step, ...]):
    """Apply operations in order."""

    @classmethod
    def of(cls, step: Step) -> "Operations":
        return step if isinstance(step, cls) else cls([step])

    def walk(self) -> Iterator[Operation]:
        for step in self:
            if isinstance(step, Operation):
                yield from step.walk()

    def carried(self, batch: BatchSpec) -> BatchSpec:
        for step in self:
            batch = step.carried(batch) if hasattr(step, "carried") else batch
        return batch

    def __call__(self, block: Block, start: int) -> Block:
        for operation in self:
            block = operation(block, start)
        return block


class Augmentation:
    """Hold all that was drawn for some consecutive samples. `operations` lists each transform with its parameters."""

    def __init__(self, step: Step, batch: BatchSpec) -> None:
        self.operations = Operations.of(step)
        self.batch = batch
        self._device_type = batch.device.type
        self._carriers: dict[str, torch.dtype] = {}
        self._stored: dict[str, torch.dtype] = {}
        for name, field in batch.fields.items():
            dtype = getattr(torch, field.dtype)
            if field.is_mask and not holds(dtype, batch.ignore_index):
                self._carriers[name] = torch.int64
            elif not field.is_label and dtype in _CARRIERS:
                self._carriers[name], self._stored[name] = _CARRIERS[dtype], dtype

    @cached_property
    def result(self) -> BatchSpec:
        """Return the batch with its `boxes` and `contents` as the operations leave them."""
        return self.operations.carried(self.batch)

    def only(self, step: Step) -> "Augmentation":
        """Return the augmentation that has just this one of the operations."""
        return Augmentation(step, self.batch)

    def apply(self, block: Block, start: int) -> Block:
        """Transform the whole batches that begin at sample `start`. May overwrite the block's tensors.

        An image comes back in its stored dtype, or as floats with uint8 and uint16 scaled to 0..1.
        """
        whole = {name: dtype for name, dtype in self._carriers.items() if not block[name].is_floating_point()}
        block = block | {name: block[name].to(dtype) for name, dtype in whole.items()}
        if torch.amp.is_autocast_available(self._device_type) and torch.is_autocast_enabled(self._device_type):
            # Batches must not depend on whether the training loop asks for them inside an autocast region.
            with torch.autocast(self._device_type, enabled=False):
                block = self.operations(block, start)
        else:
            block = self.operations(block, start)
        unscaled = [name for name in self._stored if not block[name].is_floating_point()]
        return block | {name: block[name].to(self._stored[name]) for name in unscaled}


class Opaque(Transform):
    """Run code that is not ours. Such a step has no SPEC, and only running it shows the shape of its result."""

    def output_size(self, size: Size) -> None:
        return None


class Geometric(Transform):
    """Move pixels, in the same way for every field of a sample."""

    moves = True
    fill: Colour | Fill = 0

    def output_size(self, size: Size) -> Size:
        return size

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        """Transform one field, which is N x C x H x W."""
        raise NotImplementedError

    def matrices(self, params: Params, size: Size) -> Floats:
        """Return where it takes the points of an image of this size, as a matrix for each sample or one for all."""
        raise self.cannot_follow()

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return boxes.moved(self.matrices(params, batch.size)).clipped(self.output_size(batch.size))

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_one_size(batch)
        self.need_channels("fill", self.fill, batch.channels)
        if (size := self.output_size(batch.size)) == batch.size:
            return batch
        return batch.reshaped({name: batch.fields[name].resized(size).shape for name in batch.aligned})

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        result = dict(block)
        for name in batch.aligned:
            x = block[name]
            moved = self.move(planes(x), params, FieldSpec.of(batch, name, self.fill))
            result[name] = moved if x.ndim == 4 else moved.reshape(*x.shape[:-2], *moved.shape[-2:])
        return result


class Photometric(Transform):
    """Change the values of the main image. Masks and paired images are targets, and stay as they are."""

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        """Transform the images, which are N x C x H x W and either floats or still as stored."""
        raise NotImplementedError

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_planes(batch)
        return batch

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        x = block[batch.main]
        changed = self.change(planes(x), params, batch)
        return {**block, batch.main: changed if x.ndim == 4 else changed.reshape(x.shape)}


def _call(
    transform: Transform, images: Tensor, others: tuple[Any, ...], generator: Generator | None, ignore_index: int
) -> Any:
    if not isinstance(images, Tensor) or images.ndim not in (3, 4):
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        raise transform.refusal(f"it takes a tensor of N x C x H x W, or C x H x W for one image, not {found}.")
    single = images.ndim == 3
    given = {"image": images} | {f"argument {index}": other for index, other in enumerate(others, 2)}
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    block = {name: (x[None] if single else x).as_subclass(Tensor) for name, x in tensors.items()}
    count = len(block["image"])
    fields: dict[str, Field] = {}
    for name, x in block.items():
        if x.shape[:1] != (count,):
            raise UsageError(f"There are {count} images, but {name} has shape {tuple(x.shape)}. Give a row for each.")
        if x.requires_grad and torch.is_grad_enabled():
            raise transform.refusal(f"{name} requires a gradient, and none passes through. Detach it first.")
        kind = _kind(x, type(tensors[name]).__name__) if fields else Kind.IMAGE
        fields[name] = Field.of(kind, x)
    if count:
        batch = BatchSpec(fields, count, images.device, ignore_index=ignore_index)
        copies = {name: x.clone(memory_format=torch.contiguous_format) for name, x in block.items()}
        result = transform.run(Samples(copies, batch), generator or torch.default_generator)
        scaled = result.spec.scaled or any(step.normalizes for step in transform.walk())
        for name, x in result.block.items():
            dtype = block[name].dtype
            if fields[name].has_values:
                floats = scaled and not dtype.is_floating_point
                x = as_float(x, batch.white(name)) if floats else as_stored(x, dtype, batch.white(name))
            given[name] = x[0] if single else x
    return tuple(given.values()) if others else given["image"]


def _kind(x: Tensor, class_name: str) -> Kind:
    if x.ndim < 3:
        return Kind.LABEL
    if x.is_floating_point():
        return Kind.IMAGE if x.ndim == 4 else Kind.ARRAY
    pixels = x.ndim == 4 and x.dtype in (torch.uint8, torch.uint16) and class_name != "Mask"
    return Kind.IMAGE if pixels else Kind.MASK

"""Whatever a user passes as `augment` becomes a flat list of transforms here.

Other libraries' transforms are known by name, so none is imported. What has no batched equivalent becomes a slow step.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from shrinkpack.augment.callables import MixesBatch, OnBatch
from shrinkpack.augment.libraries import timm, torchvision
from shrinkpack.augment.libraries.albumentations.pipelines import from_albumentations
from shrinkpack.augment.libraries.pillow import TO_TENSOR, as_written
from shrinkpack.augment.libraries.processors import from_processor, is_image_processor
from shrinkpack.augment.slow.albumentations import is_from_albumentations
from shrinkpack.augment.slow.step import name_of
from shrinkpack.augment.slow.torchvision import (
    Form,
    chained,
    is_pillow_filter,
    slow_step,
    takes_a_target,
)
from shrinkpack.augment.spec import parse
from shrinkpack.augment.transform import Transform
from shrinkpack.augment.wrappers import is_for_one_image
from shrinkpack.errors import UsageError

_NEED_TENSORS = ("ConvertImageDtype", "Normalize", "ToDtype", "ToPILImage")


class _Leaf(NamedTuple):
    item: Any
    is_for_one_image: bool  # A function is, if it stood in a pipeline that passes single images.


def translate(augment: object, *, for_one_image: bool = False, form: Form = Form.UNKNOWN) -> list[Transform]:
    """Return the transforms that do what `augment` does.

    With `for_one_image`, a plain function takes one image, and not a batch. `form` is what that is at the start.
    """
    leaves = list(_flattened(augment, for_one_image))
    written = ["" if isinstance(leaf.item, Transform) else name_of(leaf.item) for leaf in leaves]
    names: list[str | None] = []
    steps: list[Transform | None] = []
    may_be_stacked = False  # A function may have stacked several crops, which only their own library's steps expect.
    for at, (leaf, name) in enumerate(zip(leaves, written, strict=True)):
        if (own := _as_a_whole(leaf.item)) is not None:
            names += [None] * len(own)
            steps += own
            continue
        if form is Form.UNKNOWN and any(later in TO_TENSOR for later in written[at:]):
            form = Form.UNCONVERTED
        step = _translated(leaf, Form.TENSOR if name in _NEED_TENSORS and form is not Form.LEVELS else form)
        if may_be_stacked and torchvision.has_equivalent(leaf.item):
            step = slow_step(leaf.item, form)
        elif step is not None and step.is_slow and {"FiveCrop", "TenCrop"} & set(written[:at]):
            may_be_stacked = True
        names.append(name)
        steps.append(step)
        form = _form_after(leaf.item, step, form)
    return chained([step for step in as_written(names, steps) if isinstance(step, Transform)])


def _as_a_whole(item: Any) -> list[Transform] | None:
    """Translate what does not depend on the steps round it, and return None for anything else."""
    if is_from_albumentations(item):
        return from_albumentations(item)
    return from_processor(item) if is_image_processor(item) else None


def needs_translation(item: object) -> bool:
    """Say whether a pipeline cannot simply be called on the parts of a sample, as torchvision's can."""
    return isinstance(item, str | list | tuple | Transform) or is_from_albumentations(item) or is_image_processor(item)


def _flattened(augment: Any, for_one_image: bool) -> Iterator[_Leaf]:
    if isinstance(augment, str):
        augment = parse(augment)
    if isinstance(augment, list | tuple | nn.ModuleList) or type(augment) is nn.Sequential:
        for item in augment:
            yield from _flattened(item, for_one_image)
    elif isinstance(augment, Transform):
        yield from (_Leaf(step, for_one_image) for step in augment.steps())
    elif (inner := torchvision.steps_of(augment)) is not None:
        yield from _flattened(inner, True)
    elif augment is not None:
        yield _Leaf(augment, for_one_image)


def _translated(leaf: _Leaf, form: Form) -> Transform | None:
    """Return one step, or None for a conversion that has nothing to do here."""
    item, name = leaf.item, name_of(leaf.item)
    if isinstance(item, Transform):
        return item
    if is_pillow_filter(item):
        return slow_step(item, Form.PILLOW)
    if isinstance(item, type):
        raise UsageError(f"{name} is a class. Pass an instance of it: {name}(...).")
    if not callable(item):
        raise UsageError(f"augment takes a SPEC, transforms or callables, and {item!r:.80} is none of those.")
    torchvision.refuse_misuse(item)
    # On its own, timm's erasing is a callable that takes a whole batch.
    is_timms = timm.is_its_own(item) and (leaf.is_for_one_image or name != "RandomErasing")
    try:
        if torchvision.has_equivalent(item):
            return torchvision.translate(item, partial(translate, for_one_image=True, form=form))
        if is_timms and name in timm.EQUIVALENTS:
            return timm.EQUIVALENTS[name](item)
    except UsageError as error:
        if hasattr(item, "transforms"):  # A container is always translated, so the fault lies with a step inside it.
            raise
        return slow_step(item, form, str(error).removeprefix(f"{name}: "))
    if _mixes(item):
        return MixesBatch(item)
    if leaf.is_for_one_image or is_timms or torchvision.is_part_of(item) or takes_a_target(item):
        return slow_step(item, form)
    return slow_step(item, form) if not timm.is_its_own(item) and is_for_one_image(item) else OnBatch(item)


def _mixes(item: Any) -> bool:
    """Know a subclass of torchvision's MixUp or CutMix, and the likes of them in timm, kornia and scripts."""
    names = " ".join(base.__name__ for base in type(item).__mro__).lower()
    if "mixup" not in names and "cutmix" not in names:
        return False
    return "_basemixupcutmix" in names or takes_a_target(item) or len(getattr(item, "data_keys", ())) > 1


def _form_after(item: Any, step: Transform | None, form: Form) -> Form:
    name = name_of(item)
    if step is not None and step.is_slow:  # Its result shows whether it has made floats.
        return {Form.PILLOW: Form.UNCONVERTED, Form.LEVELS: Form.TENSOR}.get(form, form)
    if name == "ToPILImage":
        return Form.PILLOW
    if name in ("ToDtype", "ConvertImageDtype") and step is None:
        return Form.LEVELS
    if name in TO_TENSOR and step is None and form in (Form.PILLOW, Form.LEVELS):
        return Form.LEVELS
    return Form.TENSOR if name in (*TO_TENSOR, *_NEED_TENSORS) or isinstance(step, OnBatch) else form

"""Applying augmentation once, to rows that will be stored."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import torch

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.callables import PerSample, is_pillow_filter
from shrinkpack.augment.compose import Compose
from shrinkpack.augment.libraries.timm import FROM_TIMM
from shrinkpack.augment.ops.resize import Resize
from shrinkpack.augment.pixels import as_stored
from shrinkpack.augment.transform import Transform
from shrinkpack.augment.translate import flatten, translate_all, translate_one
from shrinkpack.augment.value_range import check_value_range
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size

# Values in one chunk: few enough to stay in the cache. Changing it changes what every seed gives.
_CHUNK = 2**20
_MOST_IN_CHUNK = 2**28  # at a step in between, which counts only where it would exhaust the memory

_MEASURED_ROWS = 16  # by which the range of a shard's values is judged

_UNBAKEABLE = {
    "Normalize": "its values do not fit the stored pixels. Use Loader(normalize=True)",
    "MixUp": "it mixes the samples and labels of a batch. Pass it to Loader(augment=...)",
    "Mosaic": "it mixes the samples of a batch. Pass it to Loader(augment=...)",
    "CutMix": "it mixes the samples and labels of a batch. Pass it to Loader(augment=...)",
}


# Baking runs these objects of torchvision and timm themselves, so that a seed gives a pack the same bytes as ever.
_RUN_AS_THEY_ARE = (
    "RandomPhotometricDistort", "RandomResize", "RandomShortestSize", "RandomZoomOut", "ScaleJitter",
)  # fmt: skip


def for_baking(augment: object) -> Compose:
    """As `as_compose`, but what has no batched equivalent runs sample by sample on Pillow images."""
    items = [item for item, _ in flatten(augment)]
    _refuse_unbakeable(items)
    transforms: list[Transform] = []
    for ours, group in groupby(items, lambda item: isinstance(item, Transform)):
        run = list(group)
        transforms += run if ours else _translate_or_wrap(run)
    return Compose(transforms)


def _refuse_unbakeable(items: list[object]) -> None:
    for item in items:
        name = type(item).__name__
        if name in _UNBAKEABLE:
            raise UsageError(f"{name} cannot be baked into a pack: {_UNBAKEABLE[name]}.")
        _refuse_unbakeable(_inside(item))


def _inside(item: object) -> list[object]:
    """The transforms that a container holds."""
    inner = getattr(item, "transforms", None)
    return list(inner) if isinstance(inner, list | tuple | torch.nn.ModuleList) else []


def _translate_or_wrap(run: list[Any]) -> list[Transform]:
    """Foreign transforms hand one another images or tensors, so either all of a run are translated or none is."""
    if any(map(_runs_as_it_is, run)):
        return [PerSample(run)]
    try:
        return translate_all([(item, True) for item in run])
    except UsageError:
        for item in run:
            if not is_pillow_filter(item) and (isinstance(item, type) or not callable(item)):
                translate_one(item, for_one_image=True)  # raises, and says what is wrong with it
        return [PerSample(run)]


def _runs_as_it_is(item: object) -> bool:
    if inner := _inside(item):
        return any(map(_runs_as_it_is, inner))
    kind = type(item)
    return kind.__name__ in (FROM_TIMM if kind.__module__.startswith("timm.") else _RUN_AS_THEY_ARE)


def bake(
    compose: Compose,
    rows: dict[str, np.ndarray],
    fields: Mapping[str, Field],
    *,
    seed: int,
    ignore_index: int = 255,
    size: Size | None = None,
) -> dict[str, np.ndarray]:
    """The rows augmented, resized to `size` if given, and rounded to their stored dtypes and channels."""
    fields = {name: field._replace(shape=rows[name].shape[1:]) for name, field in fields.items() if name in rows}
    compose = Compose([compose, Resize(size)]) if size else compose
    batch = BatchSpec(fields, 1, torch.device("cpu"), ignore_index=ignore_index)
    expected = compose.after(batch).fields
    count = len(rows[batch.main])
    if count and fields[batch.main].white == 1 and any(transform.clamps for transform in compose.walk()):
        values = rows[batch.main][:: -(-count // _MEASURED_ROWS)].real
        if (values := values[np.isfinite(values)].astype(np.float64)).size:
            check_value_range(compose, fields[batch.main], [values.mean()], [values.std()])
    step = max(_CHUNK // max(field.numel for field in (*fields.values(), *expected.values())), 1)
    peak = max((f.planes * compose.most_pixels(f.size, f.planes) for f in fields.values() if f.has_size), default=0)
    if min(step, count) * peak > _MOST_IN_CHUNK:
        step = max(_CHUNK // peak, 1)
    baked = {name: np.empty((0, *expected[name].shape), field.dtype) for name, field in fields.items()}
    with _one_thread(), torch.no_grad():
        generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed % 2**128).generate_state(1)[0]))
        for start in range(0, count, step):
            block = {name: torch.from_numpy(np.array(rows[name][start : start + step], order="C")) for name in fields}
            length = len(block[batch.main])
            augmentation = compose.plan(
                fields, length, batch_size=length, generator=generator, device=batch.device, ignore_index=ignore_index
            )
            for name, x in augmentation.apply(block, 0).items():
                stored = _store(x, batch, name)
                if start == 0:
                    baked[name] = np.empty((count, *stored.shape[1:]), stored.dtype)
                if stored.shape[1:] != baked[name].shape[1:]:
                    raise UsageError(
                        f"The augmentation gave samples of shapes {baked[name].shape[1:]} and {stored.shape[1:]}. "
                        "End it with a fixed size."
                    )
                baked[name][start : start + length] = stored
    return baked


def _store(x: torch.Tensor, batch: BatchSpec, name: str) -> np.ndarray:
    field = batch.fields[name]
    if field.is_image:
        if x.ndim != 4 or x.shape[1] not in (1, field.channels):
            raise UsageError(
                f"The augmentation turns '{name}' from shape {field.shape} into {tuple(x.shape[1:])}, but a pack "
                "keeps its channels. Choose them with --channels."
            )
        x = x.expand(-1, field.channels, -1, -1).contiguous()
    stored = as_stored(x, getattr(torch, field.dtype), batch.white(name))
    if field.is_mask and stored.dtype != x.dtype and not torch.equal(stored.to(x.dtype), x):
        raise UsageError(
            f"The masks are stored as {field.dtype}, which cannot hold the ignore index {batch.ignore_index} that "
            "pads them. Choose another with --ignore-index."
        )
    return stored.numpy()


@contextmanager
def _one_thread() -> Iterator[None]:
    """How torch splits a sum between threads changes its last bit, and so now and then a stored level."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

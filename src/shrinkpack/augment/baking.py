"""Baking applies an augmentation once, to rows that will be stored."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil

import numpy as np
import torch

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.callables import MixesBatch
from shrinkpack.augment.compose import Compose, for_one_image
from shrinkpack.augment.ops.resize import Resize
from shrinkpack.augment.pixels import as_stored
from shrinkpack.augment.samples import Samples
from shrinkpack.augment.slow.step import SlowStep, within
from shrinkpack.augment.value_range import check_value_range
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size

_CHUNK = 2**20  # This many values are augmented at once, so that they stay in the cache.
_MOST_IN_CHUNK = 2**28  # A step in between makes chunks smaller only if it would exhaust the memory.
_MEASURED_ROWS = 16  # The range of a shard's values is judged by this many rows.

_UNBAKEABLE = {
    "Normalize": "its values do not fit the stored pixels. Use Loader(normalize=True)",
    "MixUp": "it mixes the samples and labels of a batch. Pass it to Loader(augment=...)",
    "Mosaic": "it mixes the samples of a batch. Pass it to Loader(augment=...)",
    "CutMix": "it mixes the samples and labels of a batch. Pass it to Loader(augment=...)",
}


def for_baking(augment: object) -> Compose:
    """Return a Compose whose plain functions get one image. Refuse the steps whose results a pack cannot hold."""
    compose = for_one_image(augment, pil=True)
    for step in compose.walk():
        held = [inner for code in step.code for inner in within(code)] if isinstance(step, SlowStep) else [step]
        if isinstance(step, MixesBatch):
            raise UsageError(f"{step!r} cannot be baked into a pack: {_UNBAKEABLE['MixUp']}.")
        for name in ["Normalize"] if step.normalizes else [type(item).__name__ for item in held]:
            if name in _UNBAKEABLE:
                raise UsageError(f"{name} cannot be baked into a pack: {_UNBAKEABLE[name]}.")
    return compose


def bake(
    compose: Compose,
    rows: dict[str, np.ndarray],
    fields: Mapping[str, Field],
    *,
    seed: int,
    ignore_index: int = 255,
    size: Size | None = None,
) -> dict[str, np.ndarray]:
    """Return the rows augmented, resized to `size` if that is given, and rounded to their stored dtypes."""
    fields = {name: field._replace(shape=rows[name].shape[1:]) for name, field in fields.items() if name in rows}
    compose = Compose([compose, Resize(size)]) if size else compose
    batch = BatchSpec(fields, 1, torch.device("cpu"), ignore_index=ignore_index)
    expected = compose.after(batch).fields
    count = len(rows[batch.main])
    _check_values(compose, rows[batch.main], fields[batch.main])
    step = _chunk_length(compose, fields, expected, count)
    baked = {name: np.empty((0, *expected[name].shape), field.dtype) for name, field in fields.items()}
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed % 2**128).generate_state(1)[0]))
    with _one_thread(), torch.no_grad():
        for start in range(0, count, step):
            block = {name: torch.from_numpy(np.array(rows[name][start : start + step], order="C")) for name in fields}
            for name, x in compose.run(Samples.of(block, batch), generator).block.items():
                stored = _store(x, batch, name)
                if start == 0:
                    baked[name] = np.empty((count, *stored.shape[1:]), stored.dtype)
                if stored.shape[1:] != baked[name].shape[1:]:
                    raise UsageError(
                        f"The augmentation gave samples of shapes {baked[name].shape[1:]} and {stored.shape[1:]}. "
                        "End it with a fixed size."
                    )
                baked[name][start : start + len(stored)] = stored
    return baked


def _check_values(compose: Compose, rows: np.ndarray, field: Field) -> None:
    """The pack has no statistics yet, so a few rows show whether their values suit the transforms."""
    if len(rows) and field.white == 1 and any(transform.clamps for transform in compose.walk()):
        values = rows[:: ceil(len(rows) / _MEASURED_ROWS)].real
        finite = values[np.isfinite(values)].astype(np.float64)
        if finite.size:
            check_value_range(compose, field, [finite.mean()], [finite.std()])


def _chunk_length(compose: Compose, fields: Mapping[str, Field], results: Mapping[str, Field], count: int) -> int:
    length = max(_CHUNK // max(field.numel for field in (*fields.values(), *results.values())), 1)
    peak = max((f.planes * compose.most_pixels(f.size, f.planes) for f in fields.values() if f.has_size), default=0)
    return length if min(length, count) * peak <= _MOST_IN_CHUNK else max(_CHUNK // peak, 1)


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

"""The `preview` command draws a few samples as the network will see them."""

import random
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shrinkpack.boxes import Boxes
from shrinkpack.commands.contact_sheet import Cell, Marks, draw_sheet
from shrinkpack.errors import UsageError
from shrinkpack.exporting.selection import Place, listed_places
from shrinkpack.fields import Field, RaggedRows
from shrinkpack.options import Options
from shrinkpack.results import PreviewResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import parse_row_list
from shrinkpack.store.generation import Generation, open_generation
from shrinkpack.store.manifest import Manifest, refuse_features
from shrinkpack.store.shard import shard_arrays

if TYPE_CHECKING:
    from shrinkpack.augment.samples import Samples

_SHARDS_LOOKED_AT = 4

Arrays = dict[str, np.ndarray]  # by field


class _Shown(NamedTuple):
    id: str
    fields: Mapping[str, Field]
    versions: list[Arrays]  # as stored, and then its other baked copies or its augmentations
    boxes: list[Boxes]  # in each of those, if it has any


def preview(pack: str, file: str, options: Options, progress: Progress) -> PreviewResult:
    """Write the contact sheet. With augmentation, each sample is shown as it is stored and then as it is augmented."""
    generation = open_generation(pack, options.generation, storage_options=options.storage_options)
    manifest = generation.manifest
    refuse_features(manifest, generation.storage.label, "preview")
    shards = _Shards(generation, options.copies)
    name = options.from_split or next(iter(manifest.splits))
    if not generation.split(name).fields["image"].has_size:
        raise UsageError(
            f"{generation.storage.label}: its samples have fewer than two axes, so there is nothing to draw."
        )
    seed = secrets.randbits(32) if options.seed == "auto" else int(options.seed)
    if options.ids is None:
        places = _of_every_class(generation, shards, name, options.count, random.Random(seed))
    else:
        storage = open_storage(pack, options.storage_options)
        places = list(listed_places(storage, manifest, options).values())
        places = places[: options.count] if "count" in options.given else places
    shown = list(map(shards.sample, places))
    if options.augment is not None and shown:
        _augment(shown, manifest, options, seed)
    draw_sheet([_cell(sample, manifest, is_named=options.ids is not None) for sample in shown], Path(file))
    splits = "+".join(dict.fromkeys(place.split for place in places))
    return PreviewResult(file=file, samples=len(shown), split=splits)


class _Shards:
    """This opens each shard once, with as many of its baked copies as --copies asks for."""

    def __init__(self, generation: Generation, copies: int) -> None:
        self._generation = generation
        self._copies = copies
        self.opened = cache(self._open)

    def _open(self, name: str, number: int) -> tuple[list[str], list[Arrays]]:
        split = self._generation.split(name)
        shard = split.shards[number]
        rows, *paths = self._generation.files([shard.rows, *shard.variants[: self._copies]], verify=True)
        copies = [shard_arrays(open_storage(path.parent).view(path.name), split.fields, shard.count) for path in paths]
        return parse_row_list(rows.read_bytes(), shard.rows, self._generation.storage.label).ids, copies

    def sample(self, place: Place) -> _Shown:
        ids, copies = self.opened(place.split, place.shard)
        fields = self._generation.split(place.split).fields
        spec = self._generation.manifest.boxes
        own = {name: field for name, field in fields.items() if not field.is_of_boxes}
        versions = [{name: copy[name][place.row] for name in own} for copy in copies]
        boxes = [Boxes.stored(copies[0], spec.flip_idx)] if spec and own != fields else []
        return _Shown(ids[place.row], own, versions, [each.of_samples(np.array([place.row])) for each in boxes])


def _of_every_class(generation: Generation, shards: _Shards, name: str, count: int, rng: random.Random) -> list[Place]:
    """Choose samples of each class in turn. A sample with boxes counts for the class of its first."""
    split = generation.split(name)
    enough = max(_SHARDS_LOOKED_AT, count * len(split.shards) // split.count + 1)
    by_class = defaultdict(list)
    for order, number in enumerate(rng.sample(range(len(split.shards)), min(enough, len(split.shards)))):
        arrays = shards.opened(name, number)[1][0]
        rows = split.shards[number].count
        for row in rng.sample(range(rows), rows):
            label = _class_of(arrays, row)
            by_class[label].append((label, order, Place(name, number, row)))
    without = by_class.pop(-1, [])
    turns = [entry for turn in zip_longest(*by_class.values()) for entry in turn if entry] + without
    return [place for *_, place in sorted(turns[:count])]


def _class_of(arrays: Arrays, row: int) -> int:
    """Return the index of a row's class, or -1 if it has none."""
    if isinstance(of_boxes := arrays.get("box_labels"), RaggedRows):
        return int(next(iter(of_boxes[row]), -1))
    labels = arrays.get("label")
    return int(labels[row]) if labels is not None and labels.dtype.kind == "i" else -1


def _augment(shown: Sequence[_Shown], manifest: Manifest, options: Options, seed: int) -> None:
    """Add the augmented versions as a Loader would make them: in one batch if they can share one, or else singly."""
    import torch

    from shrinkpack.augment import as_compose
    from shrinkpack.augment.value_range import check_value_range

    compose = as_compose(options.augment)
    check_value_range(compose, shown[0].fields["image"], *manifest.stats["image"])
    generator = torch.Generator().manual_seed(seed)
    for sample in shown:
        del sample.versions[1:]
    are_alike = len({(*sample.fields, len(sample.boxes)) for sample in shown}) == 1
    for _, batch in product(range(options.copies), [shown] if are_alike else [[sample] for sample in shown]):
        result = compose.run(_as_samples(batch, manifest), generator)
        for sample, own in zip(batch, result.one_by_one(), strict=True):
            sample.versions.append({name: x[0].numpy() for name, x in own.block.items()})
            if own.spec.boxes is not None:
                sample.boxes.append(own.spec.boxes)


def _as_samples(batch: Sequence[_Shown], manifest: Manifest) -> "Samples":
    import torch

    from shrinkpack.augment.batch_spec import BatchSpec
    from shrinkpack.augment.samples import Samples

    fields = batch[0].fields
    boxes = Boxes.end_to_end([sample.boxes[0] for sample in batch]) if batch[0].boxes else None
    spec = BatchSpec(fields, len(batch), torch.device("cpu"), len(manifest.classes), manifest.ignore_index, boxes=boxes)
    return Samples.of({name: [torch.tensor(sample.versions[0][name]) for sample in batch] for name in fields}, spec)


def _cell(sample: _Shown, manifest: Manifest, *, is_named: bool) -> Cell:
    parts = [(field, rows[name]) for rows in sample.versions for name, field in sample.fields.items() if field.has_size]
    images = [np.abs(a) if a.dtype.kind == "c" else a for field, a in parts if field.has_values]
    lines = [_label(sample.versions[0]["label"], manifest.classes)] if "label" in sample.fields else []
    if is_named or not lines:
        lines.append(sample.id)
    masks = [a for field, a in parts if field.is_mask]
    marks = {
        number * len(images) // len(sample.versions): Marks(boxes, manifest.classes)
        for number, boxes in enumerate(sample.boxes)
    }
    return Cell("\n".join(lines), [image.reshape(-1, *image.shape[-2:]) for image in images], masks, marks)


def _label(value: np.ndarray, classes: tuple[str, ...]) -> str:
    if value.dtype.kind == "i":
        return classes[int(value)]
    if classes:
        return ", ".join(name for name, on in zip(classes, value, strict=True) if on) or "(none)"
    return ", ".join(f"{number:g}" for number in value.reshape(-1))

"""The preview command: a few samples as the network will see them."""

import random
import secrets
from collections import defaultdict
from itertools import product, zip_longest
from pathlib import Path

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.options import Options
from shrinkpack.report.sheet import Cell, draw_sheet
from shrinkpack.results import PreviewResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import parse_facts
from shrinkpack.store.generation import Generation, open_generation
from shrinkpack.store.manifest import Split
from shrinkpack.store.shard import shard_arrays

_SHARDS_LOOKED_AT = 4

Arrays = dict[str, list[np.ndarray]]  # the rows of each field


def preview(pack: str, file: str, options: Options, progress: Progress) -> PreviewResult:
    """With augmentation, each sample is shown as stored and then as augmented."""
    generation = open_generation(pack, options.generation, storage_options=options.storage_options)
    name = options.from_split or next(iter(generation.manifest.splits))
    split = generation.split(name)
    if not split.fields["image"].has_size:
        raise UsageError(
            f"{generation.storage.label}: its samples have fewer than two axes, so there is nothing to draw."
        )
    seed = secrets.randbits(32) if options.seed == "auto" else int(options.seed)
    ids, versions = _pick(generation, split, options, random.Random(seed))
    if options.augment is not None:
        versions = [versions[0], *_augmented(versions[0], split.fields, generation, options, seed)]

    drawn = {name: field for name, field in split.fields.items() if field.has_size}
    cells = []
    for row, id in enumerate(ids):
        parts = [(field, rows[name][row]) for rows in versions for name, field in drawn.items()]
        images = [np.abs(a) if a.dtype.kind == "c" else a for field, a in parts if field.has_values]
        caption = _label(versions[0]["label"][row], generation.manifest.classes) if "label" in split.fields else id
        masks = [a for field, a in parts if field.is_mask]
        cells.append(Cell(caption, [image.reshape(-1, *image.shape[-2:]) for image in images], masks))
    draw_sheet(cells, Path(file))
    return PreviewResult(file=file, samples=len(cells), split=name)


def _pick(generation: Generation, split: Split, options: Options, rng: random.Random) -> tuple[list[str], list[Arrays]]:
    """Samples of every class in turn, and as many of their baked copies as --copies asks for."""
    enough = max(_SHARDS_LOOKED_AT, options.count * len(split.shards) // split.count + 1)
    shards = rng.sample(split.shards, min(enough, len(split.shards)))
    paths = [generation.files(shard.variants[: options.copies], verify=True) for shard in shards]
    views = [
        [shard_arrays(open_storage(path.parent).view(path.name), split.fields, shard.count) for path in copies]
        for shard, copies in zip(shards, paths, strict=True)
    ]
    by_class = defaultdict(list)
    for number, (shard, copies) in enumerate(zip(shards, views, strict=True)):
        labels = copies[0].get("label")
        for row in rng.sample(range(shard.count), shard.count):
            by_class[int(labels[row]) if labels is not None and labels.dtype.kind == "i" else 0].append((number, row))
    turns = [
        (label, spot)
        for turn in zip_longest(*by_class.values())
        for label, spot in zip(by_class, turn, strict=True)
        if spot
    ]
    spots = [spot for _, spot in sorted(turns[: options.count])]
    lists = zip(shards, generation.files(shard.rows for shard in shards), strict=True)
    ids = [parse_facts(path.read_bytes(), shard.rows, generation.storage.label).ids for shard, path in lists]
    versions = [
        {name: [views[number][copy][name][row] for number, row in spots] for name in split.fields}
        for copy in range(len(views[0]))
    ]
    return [ids[number][row] for number, row in spots], versions


def _augmented(
    rows: Arrays, fields: dict[str, Field], generation: Generation, options: Options, seed: int
) -> list[Arrays]:
    import torch

    from shrinkpack.augment import as_compose

    compose, generator, manifest = as_compose(options.augment), torch.Generator().manual_seed(seed), generation.manifest
    count = len(rows["image"])
    step = count if len({image.shape for image in rows["image"]}) == 1 else 1  # samples of their own sizes go alone
    versions: list[Arrays] = [{name: [] for name in rows} for _ in range(options.copies)]
    for version, start in product(versions, range(0, count, step)):
        block = {name: torch.from_numpy(np.stack(arrays[start : start + step])) for name, arrays in rows.items()}
        plan = compose.plan(
            {name: Field.of(fields[name].kind, x) for name, x in block.items()},
            step,
            batch_size=step,
            generator=generator,
            device=torch.device("cpu"),
            num_classes=len(manifest.classes),
            ignore_index=manifest.ignore_index,
        )
        for name, x in plan.apply(block, 0).items():
            version[name] += list(x.numpy())
    return versions


def _label(value: np.ndarray, classes: tuple[str, ...]) -> str:
    if value.dtype.kind == "i":
        return classes[int(value)]
    if classes:
        return ", ".join(name for name, on in zip(classes, value, strict=True) if on) or "(none)"
    return ", ".join(f"{number:g}" for number in value.reshape(-1))

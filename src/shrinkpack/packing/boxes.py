"""From each sample's annotation to its boxes in the stored pixels. That needs only the size of its image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from shrinkpack.boxes import Boxes, Floats, Numbers, cropping, scaling
from shrinkpack.errors import Failure, counted, some
from shrinkpack.imaging.resize import shown_window
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import BOX_AREAS, Annotation, Inventory, Sample
from shrinkpack.labels.cells import ListCell
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.workers.executor import Executor
from shrinkpack.workers.jobs import HeaderJob

_SLACK = 2  # pixels beyond an edge that are clipped without a word
# From the pixels as stored to the upright ones, for each EXIF orientation: whether the axes change places, and then
# whether the picture is mirrored down and across.
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


class Original(NamedTuple):
    """The size is upright."""

    height: int
    width: int
    orientation: int = 1


class PlacedBoxes(NamedTuple):
    boxes: Boxes
    rows: Mapping[str, int]  # by id, the sample's number among them
    originals: Mapping[str, Original]

    def of(self, samples: Sequence[Sample]) -> Boxes:
        return self.boxes.of_samples(np.array([self.rows[sample.id] for sample in samples]))


def read_originals(
    inventory: Inventory, known: Mapping[bytes, Original], options: Options, executor: Executor, progress: Progress
) -> tuple[dict[str, Original], list[tuple[Sample, Failure]]]:
    """By id. Only the headers of those that are not `known` by their keys are read. Samples that fail are skipped."""
    originals, unknown, failures = {}, [], []
    for sample in inventory.samples:
        if (annotation := sample.annotation) and annotation.to_source is not None and annotation.size:
            originals[sample.id] = Original(*annotation.size)
        elif annotation and sample.key in known:
            originals[sample.id] = known[sample.key]
        elif annotation:
            unknown.append(sample)
    items = [(at, sample.files) for at, sample in enumerate(unknown)]
    results = executor.map_items(HeaderJob(inventory, options), items, lambda item: item[1][0].size // 8)
    for (at, _), headers in progress.track("Reading headers", len(items), results):
        if isinstance(headers, Failure):
            failures.append((unknown[at], headers))
        else:
            originals[unknown[at].id] = Original(headers[0].height, headers[0].width, headers[0].orientation)
    inventory.skip({sample.id: failure.cause for sample, failure in failures})
    return originals, failures


def place_boxes(
    inventory: Inventory, originals: Mapping[str, Original], classes: Sequence[str], spec: PixelSpec, options: Options
) -> PlacedBoxes:
    """For the samples that have an original. One whose annotation does not fit its image is skipped."""
    assert inventory.boxes
    ids = [sample.id for sample in inventory.samples if sample.annotation and sample.id in originals]
    annotations = [sample.annotation for sample in inventory.samples if sample.annotation and sample.id in originals]
    own = [originals[id] for id in ids]
    faults = {id: fault for id, fault in zip(ids, map(_size_fault, annotations, own), strict=True) if fault}
    turns = [
        _is_as_stored(annotation, original, options) for annotation, original in zip(annotations, own, strict=True)
    ]
    _warn_of_turns(inventory, [id for id, turn in zip(ids, turns, strict=True) if turn is None])

    given = _as_given(annotations, classes, len(inventory.boxes.keypoints), inventory.boxes.flip_idx)
    sizes = np.array([original[:2] for original in own], np.int64).reshape(-1, 2)
    kinds = zip(own, map(bool, turns), (annotation.is_relative for annotation in annotations), strict=True)
    is_sound = np.isfinite(given.corners).all(1) & np.isfinite(given.keypoints).all((1, 2))
    with np.errstate(invalid="ignore", over="ignore"):
        is_reversed = (given.sides < 0).any(1)
        upright = given.moved(np.array([_to_upright(*kind) for kind in kinds]).reshape(-1, 3, 3))
        inside = upright.corners.clip(0, np.tile(sizes[upright.owners, ::-1], 2))
        overhang = np.abs(inside - upright.corners).max(1)
        is_far = (overhang > _SLACK) & (2 * replace(upright, corners=inside).sides.prod(1) <= upright.sides.prod(1))
    for is_bad, cause in (
        (is_far, "lies mostly outside the image"),
        (is_reversed, "ends before it begins"),
        (~is_sound, "has a coordinate that is not finite"),
    ):
        for at in np.flatnonzero(is_bad)[::-1].tolist():
            owner = int(given.owners[at])
            shown = ", ".join(f"{corner:g}" for corner in given.corners[at])
            box = f"box {at - given.offsets[owner] + 1} in {annotations[owner].file} (corners {shown})"
            units = (
                ". Its numbers are read as shares of the image, from 0 to 1" if annotations[owner].is_relative else ""
            )
            faults[ids[owner]] = _size_fault(annotations[owner], own[owner]) or f"{box} {cause}{units}"
    inventory.skip(faults)

    is_good = np.array([id not in faults for id in ids], bool)[given.owners]
    priors = [np.eye(3) if each.to_source is None else each.to_source for each in annotations]
    # Each box carries its number in place of its label, which shows afterwards which ones are left.
    good = replace(upright, labels=np.arange(len(given.labels)), to_source=np.array(priors).reshape(-1, 3, 3)).only(
        is_good
    )
    whole = good.clipped(sizes)
    windows = [_shown_window(*original[:2], spec) for original in own]
    stored_sizes = np.array([size for _, size in windows]).reshape(-1, 2)
    stored = whole.moved(cropping(np.array([w for w, _ in windows]).reshape(-1, 4), stored_sizes)).clipped(stored_sizes)

    _drop_areas(inventory, ids, given, stored.labels)
    stored = replace(stored, labels=given.labels[stored.labels])
    reaching = np.bincount(given.owners[is_good & (overhang > _SLACK)], minlength=len(ids))
    _warn_of_boxes(inventory, "clipped_boxes", ids, reaching, "reach beyond their images, and are clipped")
    _warn_of_boxes(
        inventory, "empty_boxes", ids, np.diff(good.offsets - whole.offsets), "have no area, and are left out"
    )
    cut = (
        "lie outside what --fit crop keeps, or are too small to keep" if spec.fit == "crop" else "are too small to keep"
    )
    _warn_of_boxes(inventory, "cropped_boxes", ids, np.diff(whole.offsets - stored.offsets), cut)
    return PlacedBoxes(stored, {id: row for row, id in enumerate(ids)}, originals)


_shown_window = cache(shown_window)


def _drop_areas(inventory: Inventory, ids: Sequence[str], given: Boxes, kept: Numbers) -> None:
    """Take the areas of the boxes that are gone out of their column."""
    if BOX_AREAS not in inventory.columns or len(kept) == len(given.labels):
        return
    is_kept, rows = np.isin(np.arange(len(given.labels)), kept), {id: row for row, id in enumerate(ids)}
    for sample in inventory.samples:
        if isinstance(areas := sample.columns.get(BOX_AREAS), ListCell) and sample.id in rows:
            flags = is_kept[given.offsets[rows[sample.id]] : given.offsets[rows[sample.id] + 1]]
            sample.columns = {**sample.columns, BOX_AREAS: ListCell(list(compress(areas.items, flags)))}


def _as_given(
    annotations: Sequence[Annotation], classes: Sequence[str], count: int, flip_idx: Sequence[int] | None
) -> Boxes:
    """`count` is that of the keypoints."""
    index = {name: at for at, name in enumerate(classes)}
    lengths = [len(each.classes) for each in annotations]
    keypoints = [np.zeros((len(a.classes), count, 3)) if a.keypoints is None else a.keypoints for a in annotations]
    return Boxes(
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate([np.zeros((0, 4)), *(each.corners for each in annotations)]),
        np.array([index[name] for each in annotations for name in each.classes], np.int64),
        np.array([flag for each in annotations for flag in each.ignored], bool),
        np.concatenate([np.zeros((0, count, 3)), *keypoints]),
        np.tile(np.eye(3), (len(lengths), 1, 1)),
        flip_idx,
    )


def _size_fault(annotation: Annotation, original: Original) -> str | None:
    height, width, orientation = original
    if annotation.size in (None, (height, width), (width, height) if orientation > 4 else None):
        return None
    stated = "x".join(map(str, annotation.size or ()))
    return f"{annotation.file} says that it is {stated}, but it is {height}x{width}, so its boxes may not fit"


def _is_as_stored(annotation: Annotation, original: Original, options: Options) -> bool | None:
    """Whether the boxes follow the pixels as they are stored, and not the upright picture. None if nothing says."""
    if original.orientation == 1 or not annotation.classes:
        return False
    if annotation.size and original.orientation > 4 and original.height != original.width:
        return annotation.size != original[:2]
    return options.mask_orientation == "stored" if options.mask_orientation else None


@cache
def _to_upright(original: Original, is_as_stored: bool, is_relative: bool) -> Floats:
    swaps, *mirrors = _TURNS.get(original.orientation * is_as_stored, (0, 0, 0))
    size = np.array(original[:2])
    matrix = scaling((size if is_relative else 1) * (1 - 2 * np.array(mirrors)), size * mirrors)
    return matrix[:, [1, 0, 2]] if swaps else matrix


def _warn_of_turns(inventory: Inventory, ids: Sequence[str]) -> None:
    if ids:
        message = (
            f"EXIF turns {counted(len(ids), 'image')} ({some(ids, 3)}), whose boxes may follow the upright "
            "picture or the stored pixels. Say which, with --mask-orientation upright or --mask-orientation stored."
        )
        inventory.warn("turned_image", ids, message)


def _warn_of_boxes(inventory: Inventory, kind: str, ids: Sequence[str], counts: Numbers, what: str) -> None:
    if paths := [ids[at] for at in np.flatnonzero(counts).tolist()]:
        inventory.warn(kind, paths, f"{counts.sum():,} of the boxes, in {some(paths, 3)}, {what}.")

"""Each sample's annotation becomes its boxes in the stored pixels. That needs only the size of its image."""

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
from shrinkpack.inventory import Annotation, Inventory, Sample
from shrinkpack.labels.cells import ListCell
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.store.blobs import BOX_AREAS
from shrinkpack.workers.executor import Executor
from shrinkpack.workers.jobs import HeaderJob

_SLACK = 2  # pixels beyond an edge that are clipped without a word
# From the pixels as stored to the upright ones, for each EXIF orientation: whether the axes change places, and then
# whether the picture is mirrored down and across.
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


class Original(NamedTuple):
    """This is the upright size of a source image, and its EXIF orientation."""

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
    """Return the original of each sample with boxes by its id, and skip and return the samples that fail.

    A header is read only where the sample's key is not among the `known` ones.
    """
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
    """Place the boxes of the samples that have an original. Skip any whose annotation does not fit its image."""
    assert inventory.boxes
    ids = [sample.id for sample in inventory.samples if sample.annotation and sample.id in originals]
    annotations = [sample.annotation for sample in inventory.samples if sample.annotation and sample.id in originals]
    images = [originals[id] for id in ids]
    sizes = np.array([image[:2] for image in images], np.int64).reshape(-1, 2)

    # Bring the boxes into the pixels of the upright picture.
    turns = [_is_as_stored(each, image, options) for each, image in zip(annotations, images, strict=True)]
    _warn_of_turns(inventory, [id for id, turn in zip(ids, turns, strict=True) if turn is None])
    matrices = [
        _to_upright(image, bool(turn), each.is_relative)
        for each, image, turn in zip(annotations, images, turns, strict=True)
    ]
    given = as_boxes(annotations, classes, len(inventory.boxes.keypoints), inventory.boxes.flip_idx)
    with np.errstate(invalid="ignore", over="ignore"):
        upright = given.moved(np.array(matrices).reshape(-1, 3, 3))
        inside = replace(upright, corners=upright.corners.clip(0, np.tile(sizes[upright.owners, ::-1], 2)))
        overhangs = np.abs(inside.corners - upright.corners).max(1) > _SLACK
        is_outside = overhangs & (2 * inside.sides.prod(1) <= upright.sides.prod(1))
        faults = _faults(annotations, images, given, is_outside)
    inventory.skip({ids[at]: fault for at, fault in faults.items()})

    # Clip them, and crop and resize them as their images are.
    is_good = ~np.isin(given.owners, list(faults))
    to_source = np.array([np.eye(3) if each.to_source is None else each.to_source for each in annotations])
    # Each box carries its number in place of its label, which shows afterwards which ones are left.
    good = replace(upright, labels=np.arange(len(given.labels)), to_source=to_source.reshape(-1, 3, 3)).only(is_good)
    whole = good.clipped(sizes)
    shown = [_shown_window(image.height, image.width, spec) for image in images]
    windows = np.array([window for window, _ in shown]).reshape(-1, 4)
    stored_sizes = np.array([size for _, size in shown]).reshape(-1, 2)
    stored = whole.moved(cropping(windows, stored_sizes)).clipped(stored_sizes)
    _drop_areas(inventory, ids, given, stored.labels)

    clipped = np.bincount(given.owners[is_good & overhangs], minlength=len(ids))
    empty, cropped = np.diff(good.offsets - whole.offsets), np.diff(whole.offsets - stored.offsets)
    outside_crop = "lie outside what --fit crop keeps, or " if spec.fit == "crop" else ""
    _warn_of_boxes(inventory, "clipped_boxes", ids, clipped, "reach beyond their images, and are clipped")
    _warn_of_boxes(inventory, "empty_boxes", ids, empty, "have no area, and are left out")
    _warn_of_boxes(inventory, "cropped_boxes", ids, cropped, f"{outside_crop}are too small to keep")
    labelled = replace(stored, labels=given.labels[stored.labels])
    return PlacedBoxes(labelled, {id: row for row, id in enumerate(ids)}, originals)


def _faults(
    annotations: Sequence[Annotation], images: Sequence[Original], given: Boxes, is_outside: np.ndarray
) -> dict[int, str]:
    """Return why each bad annotation cannot be used, by its number. The gravest cause and the first box are named."""
    faults = {at: fault for at, fault in enumerate(map(_size_fault, annotations, images)) if fault}
    is_finite = np.isfinite(given.corners).all(1) & np.isfinite(given.keypoints).all((1, 2))
    for is_bad, cause in (
        (~is_finite, "has a coordinate that is not finite"),
        ((given.sides < 0).any(1), "ends before it begins"),
        (is_outside, "lies mostly outside the image"),
    ):
        for box in np.flatnonzero(is_bad).tolist():
            if (at := int(given.owners[box])) not in faults:
                corners = ", ".join(f"{corner:g}" for corner in given.corners[box])
                faults[at] = f"box {box - given.offsets[at] + 1} in {annotations[at].file} (corners {corners}) {cause}"
                if annotations[at].is_relative:
                    faults[at] += ". Its numbers are read as shares of the image, from 0 to 1"
    return faults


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


def as_boxes(
    annotations: Sequence[Annotation], classes: Sequence[str], count: int, flip_idx: Sequence[int] | None
) -> Boxes:
    """Join the annotations into one set of boxes, each with `count` keypoints."""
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
    """Say whether the boxes follow the pixels as stored, and not the upright picture. None means that nothing says."""
    if original.orientation == 1 or not annotation.classes:
        return False
    if annotation.size and original.orientation > 4 and original.height != original.width:
        return annotation.size != original[:2]
    return options.mask_orientation == "stored" if options.mask_orientation else None


@cache
def _to_upright(original: Original, is_as_stored: bool, is_relative: bool) -> Floats:
    """Return the matrix that takes an annotation's coordinates to the pixels of the upright picture."""
    swaps, *mirrors = _TURNS.get(original.orientation if is_as_stored else 1, (0, 0, 0))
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

"""This module gives each sample its annotation from the table's column of boxes, and finds the classes of the boxes."""

import glob
import shlex
from collections.abc import Sequence

import numpy as np

from shrinkpack.errors import DataError, UsageError, counted, some
from shrinkpack.inventory import Annotation, Inventory, Sample, base_name, stem
from shrinkpack.labels.boxes.objects import UNNAMED
from shrinkpack.labels.boxes.yolo_settings import MOST_CLASSES
from shrinkpack.labels.cells import ListCell
from shrinkpack.labels.facts import BOXES, OWN_BOXES, Facts, Fault, layout_error
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.targets import review_spellings
from shrinkpack.options import Options
from shrinkpack.store.blobs import BOX_AREAS, IMAGE_ID
from shrinkpack.store.manifest import BoxSpec


def assign_boxes(inventory: Inventory, table: SampleTable, options: Options) -> None:
    giving = table.giving(BOXES)
    given = list(inventory.classes) if options.classes is not None else None
    for sample, annotation in table.pairs(BOXES):
        sample.annotation = annotation if isinstance(annotation, Annotation) else None
    faults = [value for _, value in table.pairs(BOXES) if isinstance(value, Fault)]
    if faults and not any(sample.classes for sample in inventory.samples):
        raise layout_error(f"{giving[0].origin}: no annotation can be read. For one, {faults[0]}.", OWN_BOXES)
    _settle_lacking(inventory, table, giving)
    spec = _one_spec(inventory, giving) if giving[0].boxes else _spec_of_rows(inventory, giving, given)
    inventory.classes = given or list(spec.category_ids)
    inventory.classes_are_fixed |= bool(giving[0].classes)
    inventory.boxes = spec._replace(category_ids={name: spec.category_ids.get(name, -1) for name in inventory.classes})
    unfit, known = {}, set(inventory.classes)
    for sample in inventory.samples:
        if sample.annotation and (unknown := set(sample.annotation.classes) - known):
            unfit[sample.id] = f"{sample.annotation.file} has the class '{min(unknown)}', which is not among --classes"
    inventory.skip(unfit)
    for sample, id in table.pairs(IMAGE_ID):
        sample.columns = {**sample.columns, IMAGE_ID: id or "-1"}
    if IMAGE_ID in table.columns:
        inventory.columns.setdefault(IMAGE_ID, "")
    _keep_areas(inventory)
    if not options.box_format:
        _refuse_shares([sample.annotation for sample in inventory.samples if sample.annotation])
    _review(inventory)


def _settle_lacking(inventory: Inventory, table: SampleTable, giving: Sequence[Facts]) -> None:
    """Deal with the samples that have no annotation. A held-out split that has none at all goes without boxes."""
    where, values = some(facts.origin for facts in giving), table.columns[BOXES].values
    present = {sample.id for sample in inventory.samples}
    found = [sample for sample, value in table.pairs(BOXES) if value is not None]
    annotated = {"train", *(sample.split for sample in found)}
    for split in sorted({sample.split for sample in inventory.samples} - annotated) if found else ():
        message = f"No image of {split} is in {where}, so that split has no boxes. If it should, check --boxes."
        inventory.warn("no_boxes", (), message)
    lacking: dict[int, Sample] = {
        at: sample
        for at, sample in enumerate(table.samples)
        if values[at] is None and sample.id in present and (sample.split in annotated or not found)
    }
    if giving[0].names is not None:  # The file lists the images.
        table.leave_out(list(lacking), "not in the annotation file", f"no entry in {where}")
        inventory.samples = [
            sample for sample in inventory.samples if sample.annotation or sample.split not in annotated
        ]
    elif len(lacking) > len(found):
        raise layout_error(
            f"{where}: {len(lacking):,} of {len(lacking) + len(found):,} images have no file here, such as "
            f"{some((sample.id for sample in lacking.values()), 3)}, so this seems to be the wrong path. The files "
            "must have the names and subfolders of their images. If those show no objects, give each an empty file.",
            OWN_BOXES,
        )
    else:
        _refuse_masks(list(lacking.values()), found, where)
        for sample in lacking.values():
            sample.annotation = Annotation(where, np.zeros((0, 4)), (), (), is_relative=True)


def _refuse_masks(lacking: Sequence[Sample], found: Sequence[Sample], where: str) -> None:
    """Stop if the images of a top folder have no annotations, but all have the names of images that do."""
    tops = {sample.id.partition("/")[0] for sample in found}
    if apart := [sample.id for sample in lacking if "/" in sample.id and sample.id.partition("/")[0] not in tops]:
        names = {stem(base_name(sample.id)) for sample in found}
        if all(stem(base_name(id)) in names for id in apart):
            folder = shlex.quote(glob.escape(apart[0].partition("/")[0]) + "/*")
            raise DataError(
                f"{some(apart, 3)} and the like have no file in {where}, but have the names of images that do. If they "
                f"are masks or copies, pass --exclude {folder}. If they show no objects, give each an empty file."
            )


def _one_spec(inventory: Inventory, giving: Sequence[Facts]) -> BoxSpec:
    """Merge the categories of several files by name."""
    specs = {facts.origin: facts.boxes for facts in giving if facts.boxes}
    name, first = max(specs.items(), key=lambda entry: len(entry[1].keypoints))
    ids: dict[str, int] = {}
    for other, spec in specs.items():
        if spec.keypoints not in ((), first.keypoints):
            raise DataError(f"{name} and {other} have different keypoints. Give both the same, in the same order.")
        if moved := [each for each, id in spec.category_ids.items() if ids.setdefault(each, id) != id]:
            message = f"{other} gives {some(moved, 3)} other category ids than another file. The classes go by name"
            inventory.warn("category_ids", (), f"{message}, but category_ids will not fit that file.")
    return first._replace(category_ids=dict(sorted(ids.items(), key=lambda entry: entry[1])))


def _spec_of_rows(inventory: Inventory, giving: Sequence[Facts], given: list[str] | None) -> BoxSpec:
    """Return the classes that a table declares, or else its names in order. Whole numbers are indices."""
    classes = list(dict.fromkeys(name for facts in giving for name in facts.classes))
    used = {name for sample in inventory.samples for name in sample.classes}
    are_numbers = bool(used) and all(name.isdecimal() and name == str(int(name[:9])) for name in used)
    if used == {UNNAMED} and given and len(given) == 1:
        inventory.rename_classes({UNNAMED: given[0]})
    elif classes or not are_numbers or max(map(int, used)) >= MOST_CLASSES:
        classes += sorted(used - set(classes))
    elif given and used.isdisjoint(given):
        names = {str(index): name for index, name in enumerate(given)}
        if "0" not in used and str(len(given)) in used:
            raise DataError(
                f"{giving[0].origin}: its classes seem to count from 1, as none is 0 and one is {len(given)}, but "
                "--classes counts from 0. Begin that list with a name for 0, such as background."
            )
        inventory.rename_classes(names)
    else:
        classes, inventory.classes_are_fixed = list(map(str, range(max(map(int, used)) + 1))), True
    return BoxSpec({name: index for index, name in enumerate(given or classes)})


def _keep_areas(inventory: Inventory) -> None:
    """Keep the areas of the objects' outlines as a column, unless they are the boxes' own. COCO scores by them."""
    stated = [(sample, sample.annotation) for sample in inventory.samples if sample.annotation]

    def differ(annotation: Annotation) -> bool:
        own = (annotation.corners[:, 2:] - annotation.corners[:, :2]).prod(1).tolist() if annotation.areas else ()
        return any(area and abs(area - of_box) > 1 for area, of_box in zip(annotation.areas, own, strict=True))

    if any(differ(annotation) for _, annotation in stated if not annotation.is_relative):
        inventory.columns[BOX_AREAS] = "list"
        for sample, annotation in stated:
            sample.columns = {**sample.columns, BOX_AREAS: ListCell(list(annotation.areas))}


def _refuse_shares(annotations: Sequence[Annotation]) -> None:
    """Stop if the numbers seem to be shares of the image, which as pixels would be specks in its corner."""
    in_pixels = [each for each in annotations if each.classes and not each.is_relative]
    if not in_pixels or any((each.corners > 1.5).any() for each in in_pixels):
        return
    if any((each.corners % 1).any() for each in in_pixels):
        raise UsageError(
            f"{in_pixels[0].file}: every box lies between 0 and 1, so its numbers seem to be shares of the image and "
            "not pixels. If so, pass --box-format xywh-relative for COCO's order, or xyxy-relative or cxcywh-relative."
        )


def _review(inventory: Inventory) -> None:
    annotated = [sample for sample in inventory.samples if sample.annotation]
    empty = [sample.id for sample in annotated if not sample.classes]
    if annotated and len(empty) == len(annotated) and not inventory.classes:
        raise DataError("No image has a box, and there are no classes. Check --boxes.")
    if empty:
        message = f"There are no objects, and so no boxes, in {counted(len(empty), 'image')}: {some(empty, 3)}."
        inventory.warn("no_objects", empty, message)
    review_spellings(inventory)

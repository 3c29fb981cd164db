"""--boxes: giving each sample the annotation that belongs to it."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shrinkpack.errors import DataError, Failure, Skip, UsageError, counted, some
from shrinkpack.fields import box_fields
from shrinkpack.inventory import Annotation, File, Inventory, base_name, nfc, stem
from shrinkpack.labels.boxes.coco import CocoFile, read_coco
from shrinkpack.labels.boxes.voc import read_voc
from shrinkpack.labels.boxes.yolo import YoloSettings, read_settings, read_yolo
from shrinkpack.labels.cells import repeated
from shrinkpack.labels.joining import Matcher
from shrinkpack.labels.lists import read_list
from shrinkpack.labels.targets import review_spellings
from shrinkpack.options import Options
from shrinkpack.options.paths import YAML
from shrinkpack.sources.box_files import BoxFolder, CocoFiles, find_box_files
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.split_names import split_in
from shrinkpack.store.locations import redact
from shrinkpack.store.manifest import BoxSpec
from shrinkpack.text import decode_text

IMAGE_ID = "image_id"  # the column that has COCO's own

Found = dict[str, Annotation | str]  # by id. A text says what is wrong with the annotation


def annotate(inventory: Inventory, side: SideFiles, options: Options) -> None:
    files = find_box_files(side, options)
    if any(step.size for step in inventory.history):
        raise UsageError("These images have been shrunk, so the boxes would not fit them. Name the originals as SRC.")
    if taken := sorted(box_fields(1).keys() & {*inventory.kinds, *(options.column or ())}):
        raise UsageError(f"With --boxes, a batch already has a part called {taken[0]}. Rename that pair or column.")
    given = list(inventory.classes) if options.classes is not None else None
    if isinstance(files, CocoFiles):
        found, spec = _from_coco(inventory, files, side)
    else:
        found, spec = _from_folder(inventory, files, given)
    inventory.classes = given or list(spec.category_ids)
    inventory.boxes = spec._replace(category_ids={name: spec.category_ids.get(name, -1) for name in inventory.classes})
    faults, known = {}, set(inventory.classes)
    for sample in inventory.samples:
        annotation = found.get(sample.id)
        if isinstance(annotation, Annotation) and (unknown := set(annotation.classes) - known):
            annotation = f"{annotation.file} has the class '{min(unknown)}', which is not among --classes"
        if isinstance(annotation, str):
            faults[sample.id] = annotation
        else:
            sample.annotation = annotation
    inventory.skip(faults)
    _review(inventory)


def _from_coco(inventory: Inventory, files: CocoFiles, side: SideFiles) -> tuple[Found, BoxSpec]:
    found: Found = {}
    specs, by_id = {}, {sample.id: sample for sample in inventory.samples}
    has_splits = any(sample.split != "train" for sample in inventory.samples)
    for location, word in files.files.items():
        depth = 1 if word in base_name(location) else 2  # with the folder that names its split
        name = "/".join(redact(location).replace(os.sep, "/").split("/")[-depth:])
        coco = read_coco(side.read(location), name)
        specs[name] = coco.spec
        split = split_in(word)
        is_about_one = has_splits and split is not None
        ids = [sample.id for sample in inventory.samples if sample.split == split or not is_about_one]
        if not ids:
            continue
        for id, at in _match_images(inventory, ids, coco, name).items():
            sample, image = by_id[id], coco.images[at]
            found[id] = f"{name} and another file both list it" if id in found else image.annotation
            sample.columns = {**sample.columns, IMAGE_ID: image.id}
            if split and not has_splits:
                sample.split = split
    inventory.layout = f"COCO boxes from {some(specs, 3)}"
    if unlisted := _lacking(inventory, found, some(specs)):
        inventory.samples = [sample for sample in inventory.samples if sample.id not in unlisted]
        inventory.ignored["not in the annotation file"] += len(unlisted)
        message = f"{some(specs)} does not list {counted(len(unlisted), 'image')}. Left out: {some(unlisted)}."
        inventory.warn("no_row", list(unlisted), message)
    for sample in (sample for sample in inventory.samples if sample.id not in found):
        sample.columns = {**sample.columns, IMAGE_ID: "-1"}
    inventory.columns.setdefault(IMAGE_ID, "")
    return found, _one_spec(inventory, specs)


def _match_images(inventory: Inventory, ids: Sequence[str], coco: CocoFile, name: str) -> dict[str, int]:
    """By a sample's id, its place among the file's images."""
    own = set(ids)
    matcher = Matcher([*ids, *inventory.left_out, *(skip.path for skip in inventory.skipped)], None)
    matched: dict[str, int] = {}
    bad = [Skip(f"image {id}", f"{name} has annotations for it, but no such image") for id in coco.strays]
    for at, image in enumerate(coco.images):
        found = matcher.find(image.path)
        found = [id for id in found if id in own] or found[:1]
        if len(found) > 1:
            raise DataError(f"{name}: '{image.path}' could mean {some(found)}. Write {{split}} in the path of --boxes.")
        if not found:
            bad.append(Skip(image.path, f"{name} lists it, but it is not in the source"))
        elif found[0] in matched:
            first = coco.images[matched[found[0]]]
            raise DataError(f"{name} lists {found[0]} twice, as the images {first.id} and {image.id}. Keep one.")
        elif found[0] in own:
            matched[found[0]] = at
    if coco.images and len(bad) >= len(coco.images) and not matched:
        raise DataError(
            f"{name}: it lists no image of the source. It has '{coco.images[0].path}', and the source has '{ids[0]}'. "
            "Check that they belong together."
        )
    inventory.add_missing(bad)
    return matched


def _one_spec(inventory: Inventory, specs: Mapping[str, BoxSpec]) -> BoxSpec:
    """Categories are merged by name."""
    name, first = max(specs.items(), key=lambda entry: len(entry[1].keypoints))
    ids: dict[str, int] = {}
    for other, spec in specs.items():
        if spec.keypoints not in ((), first.keypoints):
            raise DataError(f"{name} and {other} have different keypoints. Give both the same, in the same order.")
        if moved := [each for each, id in spec.category_ids.items() if ids.setdefault(each, id) != id]:
            message = f"{other} gives {some(moved, 3)} other category ids than another file. The classes go by name"
            inventory.warn("category_ids", (), f"{message}, but category_ids will not fit that file.")
    return first._replace(category_ids=dict(sorted(ids.items(), key=lambda entry: entry[1])))


def _lacking(inventory: Inventory, found: Found, where: str) -> dict[str, None]:
    """The samples that have no annotation. But a held-out split that has none at all goes without boxes."""
    annotated = {"train", *(sample.split for sample in inventory.samples if sample.id in found)}
    for split in sorted({sample.split for sample in inventory.samples} - annotated) if found else ():
        message = f"No image of {split} is in {where}, so that split has no boxes. If it should, check --boxes."
        inventory.warn("no_boxes", (), message)
    return {s.id: None for s in inventory.samples if s.id not in found and (s.split in annotated or not found)}


def _from_folder(inventory: Inventory, folder: BoxFolder, given: list[str] | None) -> tuple[Found, BoxSpec]:
    is_voc, settings = folder.files[0].path.lower().endswith(".xml"), _settings(folder, given)
    if "split" not in inventory.beyond_folders:
        _take_splits(inventory, folder.split_lists, settings.splits)
    paired = _pair(inventory, folder)
    found: Found = {}
    for (id, file), content in zip(paired.items(), folder.tree.reader().read(list(paired.values())), strict=True):
        if isinstance(content, Failure):
            raise DataError(f"{folder.tree.label}/{file.path}: {content.cause}. Put that right and run it again.")
        found[id] = read_voc(content, file.path) if is_voc else read_yolo(content, file.path, settings)
    lacking = _lacking(inventory, found, folder.label)
    if len(lacking) > len(found):
        raise DataError(
            f"{folder.label}: {len(lacking):,} of {len(lacking) + len(found):,} images have no file here, such as "
            f"{some(lacking, 3)}, so this seems to be the wrong path. If they show no objects, give each an empty file."
        )
    found |= dict.fromkeys(lacking, read_yolo(b"", folder.label, settings))
    used = {name for each in found.values() if isinstance(each, Annotation) for name in each.classes}
    classes = sorted(used) if is_voc else settings.classes or map(str, range(max(map(int, used), default=-1) + 1))
    inventory.classes_are_fixed |= not is_voc
    inventory.layout = f"{'Pascal VOC' if is_voc else 'YOLO'} boxes from {base_name(folder.label)}"
    ids = {name: index for index, name in enumerate(given or classes)}
    return found, BoxSpec(ids, settings.keypoints, settings.flip_idx)


def _settings(folder: BoxFolder, given: list[str] | None) -> YoloSettings:
    name, content = folder.settings or ("", b"")
    if name.lower().endswith(YAML):
        settings = read_settings(content, name)
    else:
        settings = YoloSettings(list(read_list(content, name)) if name else None)
    classes = settings.classes
    if twice := repeated(classes or ()):
        raise DataError(f"{name}: the class {some(twice)} is listed twice. Give each number a name of its own.")
    # Other names replace the file's own, and the same ones merely put them in another order.
    is_renamed = given is not None and not (classes and set(classes) & set(given))
    return settings._replace(classes=given if is_renamed else classes)


def _take_splits(inventory: Inventory, lists: Mapping[str, list[bytes]], folders: Mapping[str, Sequence[str]]) -> None:
    """As a data.yaml or VOC's ImageSets give them. An image that they name for train stays there."""
    matcher = Matcher([sample.id for sample in inventory.samples], None)
    splits: dict[str, str] = {}
    for split in ("test", "val", "train"):
        lines = (line for data in lists.get(split, ()) for line in decode_text(data, split).split("\n") if line.strip())
        splits |= {id: split for line in lines for id in matcher.find(line.strip())}
        for entry in folders.get(split, ()):
            inside = "/".join(part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", ".."))
            splits |= {sample.id: split for sample in inventory.samples if f"/{inside}/" in f"/{sample.id}"}
    for sample in (sample for sample in inventory.samples if sample.split == "train"):
        sample.split = splits.get(sample.id, "train")


def _pair(inventory: Inventory, folder: BoxFolder) -> dict[str, File]:
    """By their names without endings. Where several images have one, the folders decide."""
    namesakes = defaultdict(list)
    for id in inventory.all_ids():
        namesakes[nfc(stem(base_name(id)))].append(id)
    own, orphans = {sample.id for sample in inventory.samples}, []
    paired: dict[str, File] = {}
    for file in folder.files:
        name = nfc(base_name(file.path)[:-4])
        place = f"{folder.tree.label}/{file.path}" if len(namesakes[name]) > 1 else file.path
        ranks = {
            id: _shared_folders(id, place) for id in namesakes[name] or namesakes[stem(name)] if _agree(id, file.path)
        }
        best = [id for id, rank in ranks.items() if rank == max(ranks.values()) and id in own]
        if len(best) > 1:
            raise DataError(
                f"{folder.label}: {file.path} could belong to {some(best)}. Choose the images with --include, as in "
                f"--include '{os.path.dirname(best[0]) or '.'}/*'."
            )
        if best and paired.setdefault(best[0], file) is not file:
            raise DataError(
                f"{best[0]} has two files, {paired[best[0]].path} and {file.path}. Name one folder in --boxes."
            )
        if not ranks:
            orphans.append(file.path)
    if paired:
        inventory.warn_of_orphans(orphans, folder.label)
    return paired


def _folders(path: str) -> set[str]:
    return set(path.split("/")[:-1])


def _agree(id: str, path: str) -> bool:
    """They do not lie in the folders of different splits."""
    first, second = ({split_in(name) for name in _folders(each)} - {None} for each in (id, path))
    return not (first and second) or bool(first & second)


def _shared_folders(id: str, path: str) -> int:
    return len(_folders(id) & _folders(path))


def _review(inventory: Inventory) -> None:
    annotated = [sample for sample in inventory.samples if sample.annotation]
    empty = [sample.id for sample in annotated if not sample.classes]
    if annotated and len(empty) == len(annotated) and not inventory.classes:
        raise DataError("No image has a box, and there are no classes. Check --boxes.")
    if empty:
        message = f"There are no objects, and so no boxes, in {counted(len(empty), 'image')}: {some(empty, 3)}."
        inventory.warn("no_objects", empty, message)
    review_spellings(inventory)

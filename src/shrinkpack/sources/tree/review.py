"""Doubts about trees that can be packed, but whose folders or files are probably not what they were taken for."""

import glob
import re
import shlex
from collections import Counter
from typing import Any

from shrinkpack.errors import Problem, some
from shrinkpack.findings import doubt
from shrinkpack.inventory import Inventory, base_name, stem
from shrinkpack.labels.facts import OWN_TABLE
from shrinkpack.labels.split_names import split_in
from shrinkpack.options import Options, command_line
from shrinkpack.sources.listing import PARQUET, TAR, Listing, Tree
from shrinkpack.sources.tree.detection import PICTURES, find_detection

_ANNOTATIONS = re.compile(
    r"(?i)masks?|labels?|ann(s|ots?|otations?)?|gt(fine|coarse)?|ground_?truths?|seg(s|mentation\w*)?"
)
_MASK_ENDING = re.compile(r"(?i)[-_. ](masks?|seg(mentation)?|gt|labels?|annot(ation)?|l)$")
_TABLE = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|xlsx|parquet|mat|cls)(\.gz)?$")
_DOCUMENT = re.compile(r"(?i)readme|licen[cs]e|\.")
_DETECTION = {"txt": "YOLO", "json": "COCO", "xml": "Pascal VOC"}
_SPLIT_WORD = re.compile(r"(?i)train(ing)?|val(id(ation)?)?|test(ing)?|dev|[\W\d_]")  # train_station keeps its own rest
_SMALL = 1 << 16  # bytes, which the padding of a tar or a table of notes may take
_LOOKED_AT = 2000  # samples, since these signs are all over a tree that has them
_FROM_PARENT = "--label-from '([^/]+)/[^/]+$'"


def review_layout(inventory: Inventory, tree: Tree, listing: Listing, options: Options) -> None:
    _review_records(inventory, listing)
    if not options.part and options.command != "shrink" and (found := find_detection(tree, options)):
        command = _command(options, tree.label, **found.options)
        message = f"This is the {found.name} layout, and its boxes are not read. Run: {command}"
        inventory.warn("not_classes", (), message, **found.options)
        return
    by_folders = inventory.target == "class" and "label" not in inventory.beyond_folders
    if by_folders and len(inventory.kinds) == 1 and (known := _known_layout(inventory, tree, listing, options)):
        inventory.warnings.append(known)
        return
    if (
        inventory.target == "none"
        and options.target != "none"
        and len(inventory.kinds) == 1
        and not (options.column or options.group_by or options.split_column)
    ):
        _review_notes(inventory, listing)
    if by_folders and all(map(str.isdecimal, inventory.classes)) and options.layout == "auto":
        _review_numbers(inventory, listing, options)
    if options.layout != "flat":
        _review_splits(inventory)
    if "label" not in inventory.beyond_folders:
        _review_copies(inventory)
    if len(inventory.kinds) == 1:
        _review_names(inventory, tree, options)


def _command(options: Options, source: str, **changes: object) -> str:
    return command_line(options, "pack", [source, options.out or "OUT"], **changes)


def _known_layout(inventory: Inventory, tree: Tree, listing: Listing, options: Options) -> Problem | None:
    """Folders of pictures and of their annotations are no classes."""
    if not (beside := list(filter(_ANNOTATIONS.fullmatch, inventory.classes))):
        return None
    filled = sorted({str(sample.label) for sample in inventory.samples})
    pictures, masks = list(filter(PICTURES.fullmatch, filled)), [name for name in beside if name in filled]
    has_splits = inventory.samples[0].id.partition("/")[0] not in inventory.classes
    endings = Counter(
        path.rpartition(".")[2].lower() for path in listing.others if not set(beside).isdisjoint(path.split("/"))
    )
    remedy: dict[str, Any]
    if pictures and masks:
        layout = "images and their masks"
        if has_splits or tree.is_archive:
            remedy = {"mask": f"{'{split}/' * has_splits}{masks[0]}"}
        else:
            remedy = {"src": (f"{tree.label}/{pictures[0]}",), "mask": f"{tree.label}/{masks[0]}"}
    elif not masks and (ending := next((each for each, _ in endings.most_common() if each in _DETECTION), None)):
        layout = f"the {_DETECTION[ending]} layout, with annotations that --boxes cannot read"
        if len(filled) == 1:
            remedy = {"target": "none"}
        elif all(re.match("(?i)train|val|test", name) for name in filled):
            remedy = {"target": "none", "include": (max(filled, key=lambda name: "train" in name),)}
        else:
            return None  # they are classes, with boxes beside them
    else:
        return None
    command = _command(options, remedy.get("src", [tree.label])[0], **{k: v for k, v in remedy.items() if k != "src"})
    message = f"The folders {some(inventory.classes)} would be classes, but look like {layout}. Run: {command}"
    return doubt("not_classes", (), message, **remedy)


def _review_records(inventory: Inventory, listing: Listing) -> None:
    """A hub snapshot may have more pictures for its README than are allowed for."""
    files = [file for path, file in listing.others.items() if PARQUET.search(path) or TAR.search(path)]
    paths = [file.path for file in files]
    is_most = files and sum(file.size for file in files) > 2 * sum(file.size for file in listing.images) + _SMALL
    if is_most or (len(set(map(split_in, paths)) - {None}) > 1 and inventory.target == "none"):
        message = f"The loose images are packed, and not {some(paths, 3)}. If those hold the data, name them as SRC."
        inventory.warn("unused_records", paths, message)


def _review_notes(inventory: Inventory, listing: Listing) -> None:
    """Files beside the images are read only on request."""
    notes = sorted(path for path in listing.others if path.endswith((".cls", ".json", ".txt", ".caption")))
    if 2 * len(notes) > len(inventory.samples) > 1:
        advice = "Name the labels, as in --label-column cls, keep captions, as in --column txt, or pass --target none."
        inventory.warn("no_labels", (), f"Files such as {notes[0]} are not read, so there are no labels. {advice}")


def _review_numbers(inventory: Inventory, listing: Listing, options: Options) -> None:
    """Large sets are spread over numbered folders, and have their labels in a table."""
    tables = sorted(path for path in listing.others if _TABLE.search(path) and not _DOCUMENT.match(base_name(path)))
    if tables and options.labels is None and options.classes is None:
        message = (
            f"The classes are the numbered folders {some(inventory.classes, 3)}, and {some(tables, 2)} is not read."
        )
        advice = "If that has the labels, pass it as --labels. Otherwise pass --layout classes, or --target none."
        inventory.warn("numbered_classes", (), f"{message} {advice} {OWN_TABLE}")


def _review_names(inventory: Inventory, tree: Tree, options: Options) -> None:
    some_ids = [stem(sample.id) for sample in inventory.samples[:_LOOKED_AT]]
    if not (suspects := {id: id[: match.start()] for id in some_ids if (match := _MASK_ENDING.search(id))}):
        return
    stems = {stem(sample.id) for sample in inventory.samples}
    if masks := [id for id, image in suspects.items() if image in stems]:
        command = _command(options, tree.label, mask=tree.label)
        message = (
            f"Files such as {some(masks, 2)} look like masks, but are packed as images. To pair them, run: {command}"
        )
        inventory.warn("masks_as_images", (), message, mask=tree.label)


def _review_copies(inventory: Inventory) -> None:
    """Many downloads hold their whole tree a second time, or each folder inside one of the same name."""
    probes = {sample.id[: sample.id.rfind("/")]: sample for sample in inventory.samples if "/" in sample.id}
    wanted = {sample.id.partition("/")[2]: sample for sample in probes.values()}
    twins = [(wanted[s.id], s) for s in inventory.samples if s.id in wanted]
    if nested := {inner.id.partition("/")[0] for inner, outer in twins if inner.files[0].size == outer.files[0].size}:
        name = min(nested)
        advice = f"Pass --exclude {shlex.quote(glob.escape(name) + '/*')}."
        message = f"The folder {name} seems to hold a second copy of the images beside it. {advice}"
        inventory.warn("nested_copy", sorted(nested), message, exclude=(glob.escape(name) + "/*",))
    if inventory.target == "class":
        doubled = {
            folder
            for folder, s in probes.items()
            if re.match(r"([^/]+)/\1/", folder) and s.label == folder.partition("/")[0]
        }
        if len(doubled) > 1:
            advice = f"If those are the classes, name the inner folder as SRC, or pass {_FROM_PARENT}."
            inventory.warn(
                "nested_copy", (), f"The folders {some(sorted(doubled), 3)} lie inside a class. {advice} {OWN_TABLE}"
            )


def _review_splits(inventory: Inventory) -> None:
    """Doubt folders that look like splits but were not taken for them, and the other way round."""
    seen = {(sample.id[: sample.id.rfind("/") + 1], sample.split, sample.label) for sample in inventory.samples}
    if "split" not in inventory.beyond_folders:
        held_out = {
            folder
            for folder, split, label in seen
            for name in folder.split("/")
            if split == "train" and split_in(name) in ("val", "test") and name != label
        }
        if held_out:
            advice = "If they are held out, move them to a folder called val or test, or pass --exclude."
            message = f"The images in {some(sorted(held_out), 3)} would go to train. {advice} {OWN_TABLE}"
            tops = {next(name for name in f.split("/") if split_in(name) in ("val", "test")) for f in held_out}
            inventory.warn("hidden_split", (), message, exclude=tuple(map(glob.escape, sorted(tops))))
    if inventory.target != "class" or "label" in inventory.beyond_folders:
        return
    named = {(split_in(name), _SPLIT_WORD.sub("", name)) for name in inventory.classes[:9]}
    if len(inventory.classes) <= 8 and any(
        split in ("val", "test") and ("train", rest) in named for split, rest in named
    ):
        advice = "If they are, rename them to train, val and test."
        inventory.warn(
            "hidden_split", (), f"The classes {some(inventory.classes)} look like splits. {advice} {OWN_TABLE}"
        )
    trained = {label for _, split, label in seen if split == "train"}
    for name in sorted({split for _, split, _ in seen} - {split for _, split, label in seen if label in trained}):
        if trained:
            message = f"{name} shares no class with train. Check that its folders are classes."
            inventory.warn("foreign_split", (), f"{message} {OWN_TABLE}")

"""This module stops at trees whose folders or files are probably not what they were taken for."""

import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shrinkpack.errors import some
from shrinkpack.inventory import Inventory, Sample, base_name, stem
from shrinkpack.labels.facts import OWN_TABLE, layout_error
from shrinkpack.labels.split_names import split_families, split_in
from shrinkpack.options import Options, command_line
from shrinkpack.options.record import READERS
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import Listing, Tree
from shrinkpack.sources.pairing import PICTURES
from shrinkpack.sources.tree.detection import find_detection
from shrinkpack.sources.tree.layout import Layout
from shrinkpack.sources.tree.partners import MASK_ENDING
from shrinkpack.sources.tree.unread_files import held_out_lists, review_unread_files

_ANNOTATIONS = re.compile(r"(?i)masks?|labels?|ann(s|ots?|otations?)?|gt(fine|coarse)?|ground_?truths?|seg(s|ment\w*)?")
_WORDS = r"(images|imgs|data|set|\d*)"
_NO_CLASS = re.compile(rf"(?i){_WORDS}[-_. ]?(val|validation|test|testing|eval|evaluation)[-_. ]?{_WORDS}")
_LOOKED_AT = 2000  # This many samples are enough, since a tree with masks has them all over.
_FROM_PARENT = "--label-from '([^/]+)/[^/]+$'"


def check_split_folders(layout: Layout, tree: Tree, *, are_missed: bool, hold_classes: bool) -> None:
    """Stop at splits of several kinds if none were found, and at images beside splits that are to hold classes."""
    names = layout.children[layout.base]
    if are_missed and len(families := split_families(names)) > 1:
        kinds = " beside ".join(some(family) for family in families[:3])
        raise layout_error(
            f"{tree.label}: these folders look like splits of several kinds: {kinds}. Take one kind with --include, "
            "name the masks as in --mask '{split}_masks', or pass --layout classes if they are classes."
        )
    splits = [name for name in names if f"{layout.base}{name}/" in layout.top_splits]
    others = [name for name in names if name not in splits]
    if not (hold_classes and splits and (others or layout.base in layout.images)):
        return
    advice = "Move those into a split, leave them out with --exclude, or pass --layout classes if all are classes."
    endings = {other.removeprefix(name) for other in others for name in splits if other.startswith(name)}
    if len(endings) == 1 and all(other.removesuffix(min(endings)) in splits for other in others):
        mask = shlex.quote("{split}" + min(endings))
        advice = f"If those are their masks, pass --mask {mask}. Otherwise leave them out with --exclude."
    beside = some(others) or layout.images[layout.base]
    raise layout_error(
        f"{tree.label}: the split folders {some(splits)} have other images beside them: {beside}. {advice}"
    )


def check_class_folders(layout: Layout, tree: Tree, options: Options) -> None:
    """Stop unless every image lies in a class, and it is plain which folders are the classes."""
    if flat := [base_name(parent[:-1]) for parent in layout.parents if not layout.children[parent]]:
        classed = [base_name(parent[:-1]) for parent in layout.parents if layout.children[parent]]
        raise layout_error(
            f"{tree.label}: {some(classed)} has class folders, but {some(flat)} has none. Sort its images into "
            "classes, or give all the labels with --labels. If it has no labels, name each split's folder as a SRC."
        )
    if loose := [layout.images[parent] for parent in layout.parents if parent in layout.images]:
        raise layout_error(
            f"{tree.label}: images such as {some(loose)} lie beside the class folders, so they have no label. Move "
            "them into a class, leave them out with --exclude, give --labels, or pass --target none for no labels."
        )
    if len(layout.classes) == 1 and options.layout != "classes":
        _check_lone_class(layout, tree, options)
    below = {name for split in layout.splits for name in layout.children[split]}
    if len(below) > 1 and not layout.top_splits:
        raise layout_error(
            f"{tree.label}: the classes could be the folders above the splits, {some(sorted(layout.classes), 3)}, or "
            f"those below them, {some(sorted(below), 3)}. Pass --label-from '^([^/]+)/' for the first, or "
            f"{_FROM_PARENT} for the second. If one of the first holds masks, name it as --mask, with --target none."
        )


def _check_lone_class(layout: Layout, tree: Tree, options: Options) -> None:
    (name,) = layout.classes
    folder = f"{next(iter(layout.parents))}{name}/"
    while len(inner := layout.children[folder]) == 1 and folder not in layout.images:
        if base_name(folder[:-1]).lower() in SPLIT_NAMES:
            break
        folder += f"{min(inner)}/"
    if len(inner) < 2:
        return
    remedy = f"Take the labels from them with {_FROM_PARENT}. "
    if not layout.top_splits and not tree.is_archive:
        command = options.command if options.command in READERS else "pack"
        arguments = [f"{tree.label}/{folder[:-1]}", *([options.out] if options.out else [])]
        remedy = f"SRC is probably too high. Run:\n  {command_line(options, command, arguments)}\n"
    if lists := held_out_lists(tree.listing):
        remedy += f"If lists such as {lists[0]} give the splits, pass each as --labels too. "
    raise layout_error(
        f"{tree.label}: its only class would be '{name}', which holds the image folders {some(inner)}. "
        f"{remedy}If there really is one class, pass --layout classes."
    )


def review_tree(inventory: Inventory, tree: Tree, listing: Listing, options: Options, *, is_alone: bool) -> None:
    """Raise the doubts about a tree that can be packed. It `is_alone` unless it is one of several sources."""
    by_folders = inventory.target == "class" and "label" not in inventory.beyond_folders
    has_partners = len(inventory.kinds) > 1
    if listing.others:
        if is_alone and options.command != "shrink" and (found := find_detection(tree, options)):
            message = f"This is the {found.name} layout, and its boxes are not read."
            return _doubt(inventory, "not_classes", message, options, tree.label, **found.options)
        review_unread_files(inventory, tree, listing, options, by_folders=by_folders)
    if by_folders and not has_partners and (remedy := _remedy_for_annotations(inventory, tree)):
        cause = "their masks" if "mask" in remedy else "annotations that are no sound YOLO, COCO or VOC files"
        message = f"The folders {some(inventory.classes)} would be classes, but look like images and {cause}."
        if "mask" in remedy and len({sample.label for sample in inventory.samples}) > 2:
            message += " Add --pair for each further folder that goes with the images."
        return _doubt(inventory, "not_classes", message, options, tree.label, **remedy)
    # Unless a table speaks, one sample stands for all those of its folder.
    by_folder = {sample.id.rpartition("/")[0]: sample for sample in inventory.samples}
    if options.layout != "flat":
        _review_splits(inventory, by_folder, options, by_folders=by_folders)
    if "label" not in inventory.beyond_folders:
        _review_nesting(inventory, by_folder)
    if by_folders and not has_partners:
        _review_inner_folders(inventory, by_folder)
    if not has_partners and (masks := _masks_among(inventory)):
        message = f"Files such as {some(masks, 2)} look like masks, but would be packed as images."
        _doubt(inventory, "masks_as_images", message, options, tree.label, mask=tree.label)


def _doubt(inventory: Inventory, kind: str, message: str, options: Options, source: str, **remedy: Any) -> None:
    """Raise a doubt whose message ends with the command that settles it."""
    arguments = [*remedy.get("src", [source]), options.out or "OUT"]
    command = command_line(options, "pack", arguments, **{name: remedy[name] for name in remedy if name != "src"})
    inventory.warn(kind, (), f"{message} Run: {command}", **remedy)


def _remedy_for_annotations(inventory: Inventory, tree: Tree) -> dict[str, Any] | None:
    """Return the options for a tree whose "classes" are a folder of pictures and one of their annotations."""
    filled = sorted({str(sample.label) for sample in inventory.samples})
    annotations = list(filter(_ANNOTATIONS.fullmatch, inventory.classes))
    if not (masks := [name for name in annotations if name in filled]):
        # A lone class beside a folder of other files is none, whatever they are called.
        empty = set(inventory.classes) - set(filled)
        are_classes = len(filled) > 1 and not (annotations and all(map(split_in, filled)))
        has_files = not are_classes and any(not empty.isdisjoint(p.split("/")[:-1]) for p in tree.listing.others)
        return {"target": "none"} if has_files else None
    if not (pictures := list(filter(PICTURES.fullmatch, filled)) or _with_the_names_of(masks[0], filled, inventory)):
        return None
    if inventory.samples[0].id.partition("/")[0] not in inventory.classes:
        return {"mask": f"{{split}}/{masks[0]}"}
    if tree.is_archive:
        return {"mask": masks[0]}
    return {"src": (f"{tree.label}/{pictures[0]}",), "mask": f"{tree.label}/{masks[0]}"}


def _with_the_names_of(masks: str, classes: Sequence[str], inventory: Inventory) -> list[str]:
    """Return the other classes if their files all have the names of those in `masks`. no_mask is a true class."""
    names = defaultdict(set)
    for sample in inventory.samples:
        names[sample.label].add((sample.split, stem(sample.id[sample.below :])))
    others = [name for name in classes if name != masks]
    return others if all(names[name] == names[masks] and masks.lower() not in name.lower() for name in others) else []


def _review_inner_folders(inventory: Inventory, folders: Iterable[str]) -> None:
    """Doubt a folder such as masks inside a class, where there is also one such as images."""
    names = {base_name(folder): folder for folder in sorted(folders, reverse=True)}
    inner = [folder for name, folder in names.items() if _ANNOTATIONS.fullmatch(name) and name not in inventory.classes]
    if inner and any(map(PICTURES.fullmatch, names)):
        advice = "Name their folder as --mask, with --target none, or leave them out with --exclude."
        message = f"The files in {some(inner, 2)} look like masks, but would be packed as images."
        inventory.warn("masks_as_images", (), f"{message} {advice} {OWN_TABLE}")


def _masks_among(inventory: Inventory) -> list[str]:
    """Return files that have an image's name with an ending such as _mask, which may replace that of the image."""
    names = (stem(sample.id) for sample in inventory.samples[:_LOOKED_AT])
    suspects = {name: match for name in names if (match := MASK_ENDING.search(name) or re.search("[-_. ][lL]$", name))}
    stems = {stem(sample.id) for sample in inventory.samples} if suspects else set()
    starts = {name.rpartition("_")[0] for name in stems if not MASK_ENDING.search(name) and not name.endswith("mask")}
    return [
        name
        for name, match in suspects.items()
        if (start := name[: match.start()]) in stems or (match.re is MASK_ENDING and start in starts)
    ]


def _review_nesting(inventory: Inventory, by_folder: Mapping[str, Sample]) -> None:
    """Doubt a download that holds its whole tree a second time, or each folder inside one of the same name."""
    inner = {sample.id.partition("/")[2]: sample for folder, sample in by_folder.items() if folder}
    twins = [(inner[sample.id], sample) for sample in inventory.samples if sample.id in inner]
    if nested := {copy.id.partition("/")[0] for copy, outer in twins if copy.files[0].size == outer.files[0].size}:
        pattern = glob.escape(min(nested)) + "/*"
        message = f"The folder {min(nested)} seems to hold a second copy of the images beside it."
        advice = f"Pass --exclude {shlex.quote(pattern)}."
        inventory.warn("nested_copy", sorted(nested), f"{message} {advice}", exclude=(pattern,))
    doubled = [folder for folder, sample in by_folder.items() if folder.startswith(f"{sample.label}/{sample.label}/")]
    if len(doubled) > 1:
        advice = f"If those are the classes, name the inner folder as SRC, or pass {_FROM_PARENT}. {OWN_TABLE}"
        inventory.warn("nested_copy", (), f"The folders {some(sorted(doubled), 3)} lie inside a class. {advice}")


def _review_splits(
    inventory: Inventory, by_folder: Mapping[str, Sample], options: Options, *, by_folders: bool
) -> None:
    """Doubt folders that look like splits but were not taken for them, and the other way round."""
    # A class may be called test_tube or valid, but hardly beside one called train and only a few others.
    is_guess = by_folders and options.layout == "auto"
    are_splits = is_guess and len(inventory.classes) <= 8 and split_families(inventory.classes)
    held_out = {
        folder: name
        for folder, sample in by_folder.items()
        for name in reversed(folder.split("/"))
        if sample.split == "train"
        and split_in(name) in ("val", "test")
        and (are_splits or name != sample.label or (is_guess and _NO_CLASS.fullmatch(name)))
    }
    if held_out and "split" not in inventory.beyond_folders:
        advice = "If they are held out, put them in a folder called val or test beside train, or pass --exclude."
        if is_guess and not set(held_out.values()).isdisjoint(inventory.classes):
            advice += " If they are a class, pass --layout classes."
        patterns = tuple(sorted(set(map(glob.escape, held_out.values()))))
        message = f"The images in {some(sorted(held_out), 3)} would go to train. {advice} {OWN_TABLE}"
        inventory.warn("hidden_split", (), message, exclude=patterns)
    if not by_folders:
        return
    # A table may divide one folder between splits, and then every sample must be asked.
    samples = inventory.samples if "split" in inventory.beyond_folders else by_folder.values()
    seen = {(sample.split, sample.label) for sample in samples}
    trained = {label for split, label in seen if split == "train"}
    foreign = {split for split, _ in seen} - {split for split, label in seen if label in trained}
    for name in sorted(foreign) if trained else ():
        message = f"{name} shares no class with train. Check that its folders are classes."
        inventory.warn("foreign_split", (), f"{message} {OWN_TABLE}")

"""Facts from the folders of a tree: splits, classes or nothing."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any

from shrinkpack.errors import UsageError, some
from shrinkpack.inventory import Cells, nfc
from shrinkpack.labels.facts import LABEL, SPLIT, Facts, Rank, layout_error
from shrinkpack.labels.split_names import splits_of_siblings
from shrinkpack.labels.targets import Targets
from shrinkpack.options import Options, command_line
from shrinkpack.options.record import READERS
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import SHRINK_INDEX, Listing, Tree
from shrinkpack.sources.readers.reading import Reading

_FROM_PARENT = "--label-from '([^/]+)/[^/]+$'"


@dataclass
class Folders:
    """The images below one folder."""

    direct: list[str] = field(default_factory=list)  # some that lie in the folder itself
    children: dict[str, "Folders"] = field(default_factory=dict)  # those that hold any image

    @classmethod
    def of(cls, runs: Iterable[tuple[str, str]]) -> "Folders":
        """Each run of samples is given by its folder and its first id."""
        root = cls()
        for folder, id in runs:
            node = root
            for name in folder.split("/")[:-1]:
                node = node.children.setdefault(name, cls())
            node.direct.append(id)
        return root


def read_folders(reading: Reading) -> Iterator[Facts]:
    """The first folder that is no split is the class. Labels and splits are yielded even if the layout is in doubt."""
    tree, listing, options, samples = reading.side.tree, reading.listing, reading.options, reading.table.samples
    if not tree or not listing:
        return
    labelling = reading.table.giving(LABEL)
    may_be_classes = options.target != "none" and not labelling and not options.label_from
    runs = [(folder, sum(1 for _ in run)) for folder, run in groupby(s.id[: s.id.rfind("/") + 1] for s in samples)]
    starts = list(accumulate((count for _, count in runs), initial=0))
    root = Folders.of((folder, samples[start].id) for (folder, _), start in zip(runs, starts, strict=False))
    has_lists = any(facts.is_complete and facts.values.keys() == {SPLIT} for facts in reading.table.facts)
    is_beside = len(reading.inventory.kinds) > 1 or (has_lists and may_be_classes and options.layout == "auto")
    base, root = _lone_folder(root, is_beside=is_beside, has_labels=not may_be_classes)
    are_splits = options.layout not in ("classes", "flat")
    top = _top_splits(root, may_be_classes=may_be_classes) if are_splits else {}
    inner = _inner_splits(root) if are_splits and not top else {}
    parents = {name: root.children[name] for name in top} or {"": root}
    names = {name for parent in parents.values() for name in parent.children}
    is_lone = len(names) == 1 and options.layout != "classes" and len(reading.inventory.kinds) > 1  # beside "masks"
    has_classes = may_be_classes and bool(names) and options.layout != "flat" and not is_lone
    has_classes = has_classes and not _are_batches(root, listing, options)

    splits: list[str | None] = []
    labels: list[Cells | None] = []
    for (folder, count), start in zip(runs, starts, strict=False):
        parts = folder[len(base) :].split("/")
        depth = int(parts[0] in top)
        paths = ("/".join(parts[:end]) for end in range(2, len(parts))) if inner else ()
        splits += [top.get(parts[0]) or next((inner[path] for path in paths if path in inner), None)] * count
        labels += [(nfc(parts[depth]),) if parts[depth] and depth == bool(top) else None] * count
        below = len(base) + sum(len(part) + 1 for part in parts[: depth + has_classes])
        for sample in samples[start : start + count]:
            sample.below = below
    values: dict[str, Any] = ({SPLIT: splits} if top or inner else {}) | ({LABEL: labels} if has_classes else {})
    empty = (folder[len(base) :].rpartition("/") for folder in listing.folders if folder.startswith(base))
    of_lists = {
        posixpath.dirname(reading.side.inside(each.location) or "") for each in reading.side.files(options.labels)
    }
    empty_classes = {
        name for parent, slash, name in empty if parent in parents and base + parent + slash + name not in of_lists
    }
    classes = sorted(map(nfc, names | empty_classes))
    targets = Targets("class", list(dict.fromkeys(classes)), labels={(name,): name for name in classes})
    yield Facts("folders", Rank.LAYOUT, values, targets=targets if has_classes else None)

    if may_be_classes and top:
        _check_beside_splits(root, top, tree)
    if has_classes:
        _check_classes(parents, tree, options)
        _check_inner_classes(root, inner, tree)
    if may_be_classes and options.target != "class":
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")
    is_found = labelling and labelling[0].rank == Rank.DECLARED and labelling[0].names
    if is_found and len(root.children) > len(top) + 1 and SHRINK_INDEX not in listing.others:
        name = labelling[0].origin
        message = f"Labels come from {name}, not from the folders. To use the folders, move that file away."
        reading.inventory.warn("table_labels", [name], message)


def _lone_folder(root: Folders, *, is_beside: bool, has_labels: bool) -> tuple[str, Folders]:
    """Return the folder that holds the splits or classes, with its slash: "images/" beside "masks/" or lists."""
    if len(root.children) == 1 and not root.direct:
        ((name, inner),) = root.children.items()
        holds_splits = not inner.direct and splits_of_siblings(inner.children).keys() == inner.children.keys()
        if name.lower() not in SPLIT_NAMES and (is_beside or (has_labels and holds_splits)):
            return f"{name}/", inner
    return "", root


def _top_splits(root: Folders, *, may_be_classes: bool) -> dict[str, str]:
    """Return the split of each top folder that has one. Among other folders, "train" may be a class of vehicle."""
    named = splits_of_siblings(root.children)
    if len(named) != 1 or len(root.children) == 1:
        return named
    ((name, split),) = named.items()
    is_class = bool(root.children[name].direct) if may_be_classes else split == "train" and len(root.children) > 2
    return {} if is_class else named


def _inner_splits(root: Folders) -> dict[str, str]:
    """Return the split of each deeper folder that has one, by its path, provided that one of them is held out."""
    found: dict[str, str] = {}
    left = list(root.children.items())
    while left:
        path, node = left.pop()
        named = splits_of_siblings(node.children)
        found |= {f"{path}/{name}": split for name, split in named.items()}
        left += [(f"{path}/{name}", child) for name, child in node.children.items() if name not in named]
    return found if set(found.values()) - {"train"} else {}


def _are_batches(root: Folders, listing: Listing, options: Options) -> bool:
    """img2dataset numbers its folders, begins each image's number with its folder's, and writes notes beside them."""
    if options.layout != "auto" or root.direct or not all(len(name) > 4 and name.isdecimal() for name in root.children):
        return False
    has_notes = any(path.endswith((".json", ".txt", ".parquet")) for path in listing.others)
    return has_notes and all(re.fullmatch(r"(\d+)/\1\d+\.\w+", file.path) for file in listing.images)


def _check_beside_splits(root: Folders, splits: dict[str, str], tree: Tree) -> None:
    if not (others := [name for name in root.children if name not in splits]) and not root.direct:
        return
    endings = {other.removeprefix(name) for other in others for name in splits if other.startswith(name)}
    if len(endings) == 1 and all(other.removesuffix(min(endings)) in splits for other in others):
        mask = shlex.quote("{split}" + min(endings))
        advice = f"If those are their masks, pass --mask {mask}. Otherwise leave them out with --exclude."
    else:
        advice = "Move those into a split, leave them out with --exclude, or pass --layout classes if all are classes."
    beside = some(others or root.direct)
    raise layout_error(
        f"{tree.label}: the split folders {some(splits)} have other images beside them: {beside}. {advice}"
    )


def _check_classes(parents: dict[str, Folders], tree: Tree, options: Options) -> None:
    if flat := [name for name, parent in parents.items() if not parent.children]:
        classed = [name for name in parents if name not in flat]
        raise layout_error(
            f"{tree.label}: {some(classed)} has class folders, but {some(flat)} has none. Sort its images into "
            "classes, or give all the labels with --labels. If it has no labels, name each split's folder as a SRC."
        )
    if loose := [path for parent in parents.values() for path in parent.direct]:
        raise layout_error(
            f"{tree.label}: images such as {some(loose)} lie beside the class folders, so they have no label. Move "
            "them into a class, leave them out with --exclude, give --labels, or pass --target none for no labels."
        )
    if len({name for parent in parents.values() for name in parent.children}) == 1 and options.layout != "classes":
        _refuse_if_too_high(next(iter(parents.items())), tree, options)


def _check_inner_classes(root: Folders, splits: dict[str, str], tree: Tree) -> None:
    """With folders both above and below the splits, either could be the classes."""
    below: set[str] = set()
    for path in splits:
        node = root
        for name in path.split("/"):
            node = node.children[name]
        below |= node.children.keys()
    if len(below) > 1:
        raise layout_error(
            f"{tree.label}: the classes could be the folders above the splits, {some(root.children, 3)}, or those "
            f"below them, {some(sorted(below), 3)}. Pass --label-from '^([^/]+)/' for the first, or {_FROM_PARENT} "
            "for the second."
        )


def _refuse_if_too_high(parent: tuple[str, Folders], tree: Tree, options: Options) -> None:
    split, node = parent
    path: list[str] = []
    while len(node.children) == 1 and not node.direct and (not path or path[-1].lower() not in SPLIT_NAMES):
        ((name, node),) = node.children.items()
        path.append(name)
    if len(node.children) < 2:
        return
    if split or tree.is_archive:
        remedy = f"Take the labels from them with {_FROM_PARENT}. "
    else:
        command = options.command if options.command in READERS else "pack"
        arguments = [f"{tree.label}/{'/'.join(path)}", *([options.out] if options.out else [])]
        remedy = f"SRC is probably too high. Run:\n  {command_line(options, command, arguments)}\n"
    raise layout_error(
        f"{tree.label}: its only class would be '{path[0]}', which holds the image folders {some(node.children)}. "
        f"{remedy}If there really is one class, pass --layout classes."
    )

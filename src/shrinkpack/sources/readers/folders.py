"""Facts from the folders of a tree: splits, classes or nothing."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import NamedTuple

from shrinkpack.errors import UsageError, some
from shrinkpack.inventory import Cells, nfc
from shrinkpack.labels.facts import FOLDERS, LABEL, SPLIT, Facts, Rank, layout_error
from shrinkpack.labels.split_names import split_families, splits_of_siblings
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


class Layout(NamedTuple):
    base: str  # the folder that holds the splits or the classes, with its slash
    root: Folders  # what lies in it
    top: dict[str, str]  # the split of each folder there that is one
    inner: dict[str, str]  # failing those, of each deeper one, by its path
    has_classes: bool  # the first folder that is no split is the class

    @property
    def parents(self) -> dict[str, Folders]:
        """The folders that hold the classes."""
        return {name: self.root.children[name] for name in self.top} or {"": self.root}

    def meaning(self, folder: str) -> tuple[str | None, Cells | None, int]:
        """Return the split and the class of a folder's images, and the length of the path that gives those."""
        parts = folder[len(self.base) :].split("/")
        depth = int(parts[0] in self.top)
        paths = ("/".join(parts[:end]) for end in range(2, len(parts))) if self.inner else ()
        split = self.top.get(parts[0]) or next((self.inner[path] for path in paths if path in self.inner), None)
        cells = (nfc(parts[depth]),) if parts[depth] and depth == bool(self.top) else None
        return split, cells, len(self.base) + sum(len(part) + 1 for part in parts[: depth + self.has_classes])


def read_folders(reading: Reading) -> Iterator[Facts]:
    """The facts are yielded even if the layout is in doubt, for `scan --table` to show."""
    tree, listing, samples = reading.side.tree, reading.listing, reading.table.samples
    if not tree or not listing:
        return
    runs = [(folder, sum(1 for _ in run)) for folder, run in groupby(s.id[: s.id.rfind("/") + 1] for s in samples)]
    starts = list(accumulate((count for _, count in runs), initial=0))
    root = Folders.of((folder, samples[start].id) for (folder, _), start in zip(runs, starts, strict=False))
    wants_labels = reading.still_asked.wants_labels
    # Folders whose labels come back in a table still count as classes, so that --split moves no sample.
    is_restated = any(facts.restates_folders for facts in reading.table.giving(LABEL))
    layout = _find_layout(reading, root, listing, may_be_classes=wants_labels or is_restated)
    splits: list[str | None] = []
    labels: list[Cells | None] = []
    for (folder, count), start in zip(runs, starts, strict=False):
        split, cells, below = layout.meaning(folder)
        splits += [split] * count
        labels += [cells] * count
        for sample in samples[start : start + count]:
            sample.below = below
    if layout.top or layout.inner:
        yield Facts(FOLDERS, Rank.LAYOUT, {SPLIT: splits})
    if wants_labels and layout.has_classes:
        yield Facts(FOLDERS, Rank.LAYOUT, {LABEL: labels}, targets=_classes(reading, layout, listing))
    if reading.options.layout == "auto" and not reading.table.giving(SPLIT):
        _check_families(layout.root, tree)
    if wants_labels:
        _check_layout(layout, tree, reading.options)
    elif len(layout.root.children) > len(layout.top) + 1 and SHRINK_INDEX not in listing.others:
        for facts in (
            facts for facts in reading.table.giving(LABEL)[:1] if facts.rank == Rank.DECLARED and facts.names
        ):
            message = f"Labels come from {facts.origin}, not from the folders. To use the folders, move that file away."
            reading.inventory.warn("table_labels", [facts.origin], message)


def _find_layout(reading: Reading, root: Folders, listing: Listing, *, may_be_classes: bool) -> Layout:
    asked, has_partners = reading.options.layout, len(reading.inventory.kinds) > 1
    has_lists = any(facts.is_complete and facts.values.keys() == {SPLIT} for facts in reading.table.facts)
    is_beside = has_partners or (has_lists and may_be_classes and asked == "auto")
    base, root = _lone_folder(root, is_beside=is_beside, has_labels=not may_be_classes)
    top = _top_splits(root, may_be_classes=may_be_classes) if asked == "auto" else {}
    layout = Layout(base, root, top, _inner_splits(root) if asked == "auto" and not top else {}, False)
    names = {name for parent in layout.parents.values() for name in parent.children}
    is_lone = len(names) == 1 and has_partners and asked != "classes"  # "images", beside "masks"
    could_be = may_be_classes and bool(names) and asked != "flat" and not is_lone
    return layout._replace(has_classes=could_be and not _are_batches(root, listing, reading.options))


def _classes(reading: Reading, layout: Layout, listing: Listing) -> Targets:
    """They are in ImageFolder's order. A folder with no image is a class too, unless it holds the lists of --labels."""
    side, parents = reading.side, layout.parents
    of_lists = {posixpath.dirname(side.inside(file.location) or "") for file in side.files(reading.options.labels)}
    inside = (
        path[len(layout.base) :] for path in listing.folders if path.startswith(layout.base) and path not in of_lists
    )
    names = {name for parent, _, name in (path.rpartition("/") for path in inside) if parent in parents}
    classes = sorted({nfc(name) for name in names.union(*(parent.children for parent in parents.values()))})
    return Targets("class", classes, labels={(name,): name for name in classes})


def _check_layout(layout: Layout, tree: Tree, options: Options) -> None:
    if layout.top:
        _check_beside_splits(layout.root, layout.top, tree)
    if layout.has_classes:
        _check_classes(layout.parents, tree, options)
        _check_inner_classes(layout.root, layout.inner, tree)
    if options.target != "class":
        raise UsageError(f"--target {options.target} needs labels from --labels or --label-from.")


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


def _check_families(root: Folders, tree: Tree) -> None:
    if len(families := split_families(root.children)) > 1:
        kinds = " beside ".join(some(family) for family in families[:3])
        raise layout_error(
            f"{tree.label}: these folders look like splits of several kinds: {kinds}. Take one kind with --include, "
            "or pass --layout classes if they are classes."
        )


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
            "for the second. If one of the first holds masks, name it as --mask, with --target none."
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

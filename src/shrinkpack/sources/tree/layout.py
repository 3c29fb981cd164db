"""What the folders of a tree mean: splits, classes or nothing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Cells, Sample, nfc
from shrinkpack.options import Options, command_line
from shrinkpack.options.record import READERS
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import Listing, Tree
from shrinkpack.sources.split_names import splits_of_siblings


@dataclass
class Folders:
    """The images below one folder."""

    direct: list[str] = field(default_factory=list)  # the first few that lie in the folder itself
    children: dict[str, "Folders"] = field(default_factory=dict)  # those that hold any image

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Folders":
        root = cls()
        nodes = {"": root}
        for path in paths:
            folder = path[: max(path.rfind("/"), 0)]
            if not (node := nodes.get(folder)):
                node = root
                for name in folder.split("/"):
                    node = node.children.setdefault(name, cls())
                nodes[folder] = node
            if len(node.direct) < 1000:
                node.direct.append(path)
        return root


def lone_folder(root: Folders, *, has_partners: bool, has_labels: bool) -> tuple[str, Folders]:
    """The folder that holds the splits or classes, with its slash: "images/" beside "masks/" or a table, else ""."""
    if len(root.children) == 1 and not root.direct:
        ((name, inner),) = root.children.items()
        holds_splits = not inner.direct and splits_of_siblings(inner.children).keys() == inner.children.keys()
        if name.lower() not in SPLIT_NAMES and (has_partners or (has_labels and holds_splits)):
            return f"{name}/", inner
    return "", root


def split_folders(root: Folders, tree: Tree, options: Options, *, strict: bool) -> dict[str, str]:
    """The split of each top folder, or nothing if they are not splits. "train" may also be a class of vehicle."""
    named = splits_of_siblings(root.children)
    others = [name for name in root.children if name not in named]
    if options.layout in ("classes", "flat") or not named:
        return {}
    if not others and not root.direct:
        return named
    if others and len(named) == 1 and (root.children[next(iter(named))].direct or not strict):
        return {}
    if not strict:
        return named
    raise DataError(
        f"{tree.label}: the split folders {some(named)} have other images beside them: {some(others or root.direct)}. "
        "Move those into a split, leave them out with --exclude, or pass --layout classes if every folder is a class."
    )


def are_batches(root: Folders, listing: Listing, options: Options) -> bool:
    """img2dataset numbers its folders, begins each image's number with its folder's, and writes notes beside them."""
    if options.layout != "auto" or root.direct or not all(len(name) > 4 and name.isdecimal() for name in root.children):
        return False
    has_notes = any(path.endswith((".json", ".txt", ".parquet")) for path in listing.others)
    return has_notes and all(re.fullmatch(r"(\d+)/\1\d+\.\w+", file.path) for file in listing.images)


def class_folders(
    root: Folders, splits: dict[str, str], folders: Iterable[str], tree: Tree, options: Options
) -> list[str]:
    """The classes that the folders name, in ImageFolder's order. Empty if they name none."""
    parents = {name: root.children[name] for name in splits} or {"": root}
    classed = [name for name, parent in parents.items() if parent.children]
    if not classed or options.layout == "flat":
        return []
    if flat := [name for name in parents if name not in classed]:
        raise DataError(
            f"{tree.label}: {some(classed)} has class folders, but {some(flat)} has none. Sort its images into "
            "classes, or give all the labels with --labels. If it has no labels, name each split's folder as a SRC."
        )
    if loose := [path for parent in parents.values() for path in parent.direct]:
        raise DataError(
            f"{tree.label}: some images lie beside the class folders, so they have no label: {some(loose)}. Move "
            "them into a class, leave them out with --exclude, give --labels, or pass --target none for no labels."
        )
    names = {name for parent in parents.values() for name in parent.children}
    if len(names) == 1 and options.layout != "classes":
        if options.mask is not None or options.pair:
            return []  # "images", beside "masks"
        _refuse_if_too_high(next(iter(parents.items())), tree, options)
    for folder in folders:
        parent, _, name = folder.rpartition("/")
        if parent in parents:
            names.add(name)
    return sorted(set(map(nfc, names)))


def read_folders(samples: Iterable[Sample], base: str, splits: dict[str, str], *, classed: bool) -> None:
    """Give each sample the split and the name of the class that its folders give, below `base`."""
    meanings: dict[str, tuple[str, Cells, int]] = {}
    for sample in samples:
        folder = sample.id[: sample.id.rfind("/") + 1]
        if folder not in meanings:
            parts = folder[len(base) :].split("/")
            depth = int(parts[0] in splits)
            below = len(base) + sum(len(part) + 1 for part in parts[: depth + classed])
            meanings[folder] = splits.get(parts[0], "train"), (nfc(parts[depth]) if classed else "",), below
        sample.split, sample.cells, sample.below = meanings[folder]


def _refuse_if_too_high(parent: tuple[str, Folders], tree: Tree, options: Options) -> None:
    split, node = parent
    path: list[str] = []
    while len(node.children) == 1 and not node.direct and (not path or path[-1].lower() not in SPLIT_NAMES):
        ((name, node),) = node.children.items()
        path.append(name)
    if len(node.children) < 2:
        return
    if split or tree.is_archive:
        remedy = "Take the labels from them with --label-from '([^/]+)/[^/]+$'. "
    else:
        command = options.command if options.command in READERS else "pack"
        arguments = [f"{tree.label}/{'/'.join(path)}", *([options.out] if options.out else [])]
        remedy = f"SRC is probably too high. Run:\n  {command_line(options, command, arguments)}\n"
    raise DataError(
        f"{tree.label}: its only class would be '{path[0]}', which holds the image folders {some(node.children)}. "
        f"{remedy}If there really is one class, pass --layout classes."
    )

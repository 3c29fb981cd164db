"""An export has a folder for each split, since the `datasets` library knows splits by their folders alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shrinkpack.inventory import Sample
from shrinkpack.labels.split_names import split_in


class SplitFolders(NamedTuple):
    names: dict[str, dict[str, str]]  # by folder and id: the image's path in it
    links: dict[str, str]  # each further name of an image, with the file that it stands for
    root: str = ""  # the folder that holds those


def folders_by_split(samples: Sequence[Sample], images: Mapping[str, str], taken: Collection[str]) -> SplitFolders:
    """Find the splits' folders, given each id's file. An image that does not lie in one gets a second name there."""
    names: dict[str, dict[str, str]] = defaultdict(dict)
    homes = {(sample.split, *images[sample.id].partition("/")[:2]) for sample in samples}
    if all(slash and top.islower() and split_in(top) == split for split, top, slash in homes):
        for id, image in images.items():
            folder, _, path = image.partition("/")
            names[folder][id] = path
        return SplitFolders(names, {})
    parts = {part for image in images.values() for part in image.split("/")}
    if all(sample.split == "train" for sample in samples) and not any(map(split_in, parts)):
        return SplitFolders({}, {})
    root = "splits"
    tops = {name.partition("/")[0].casefold() for name in taken}
    while root in tops:
        root += "_"
    links = {}
    for sample in samples:
        folder = root + "/" + re.sub(r"[^\w-]", "_", sample.split)
        names[folder][sample.id] = image = images[sample.id]
        links[f"{folder}/{image}"] = image
    return SplitFolders(names, links, root)

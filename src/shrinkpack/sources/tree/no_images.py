"""This module words the error for a SRC that holds no image files, with advice for what it holds instead."""

import os
import re
from collections import Counter
from collections.abc import Collection

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import stem
from shrinkpack.sources.listing import Listing, Tree

_DATASET = "From Python, pass shrinkpack.pack a Dataset"

# torchvision looks for the files of each of these data sets in a folder of a certain name.
_OF_TORCHVISION = {
    r"-ubyte(\.gz)?": ("MNIST", "MNIST/raw"),
    r"_batch(_\d+)?": ("CIFAR10", "cifar-10-batches-py"),
    r"(^|/)(train|test)": ("CIFAR100", "cifar-100-python"),
}
# Each key is an expression for the end of a file's path.
_WAYS = {
    r"_batch(_\d+)?\.bin": "That is the binary version of CIFAR. Fetch the Python version, and name that folder.",
    r"\.(pkl|pickle|p)":
        f"Pickles can run code, so they are never opened. If you trust them, load them. {_DATASET} or an array.",
    r"\.(h5|hdf5|mat|tfrecords?|rec|mdb|nii(\.gz)?|nrrd|mha)":
        f"Read them with their own library. {_DATASET} or a list of (image, label) pairs.",
    r"\.arrow": "From Python, pass shrinkpack.pack what datasets.load_from_disk gives for that folder.",
    r"\.zip": "Name those files as SRC, as in 'FOLDER/*.zip'.",
    r"\.(tar|tgz|tar\.\w+|parquet)": "Name those files as SRC, with a pattern such as 'FOLDER/*.tar'.",
    r"(^|/)(data|dataset)\.ya?ml": "Name the folder of the images as SRC, and pass YOLO's file as --boxes.",
    r"\.(7z|rar|zst)": "Unpack that kind of archive first.",
    r"\.(npy|npz|pt|pth)": "Name an array's file as SRC. If each holds one sample, stack them into one array first.",
    r"\.(mp4|avi|mov|mkv|webm)": "Save the frames as images first, as ffmpeg can.",
    r"\.(jxl|exr|hdr|tga|psd|svg|pdf|fits?|dng|cr[23]|nef|arw)": "Convert them to PNG, JPEG or TIFF.",
}  # fmt: skip


def way_to_pack(folder: str, paths: Collection[str]) -> str:
    """Return advice for the commonest kind among a folder's files, or "" if none is known."""
    kinds = {end: list(filter(re.compile(f"(?i){end}$").search, paths)) for end in (*_OF_TORCHVISION, *_WAYS)}
    ending = max(kinds, key=lambda ending: len(kinds[ending]))
    if not kinds[ending] or ending in _WAYS:
        return _WAYS[ending] if kinds[ending] else ""
    (name, inner), file = _OF_TORCHVISION[ending], kinds[ending][0]
    home = os.path.dirname(os.path.abspath(f"{folder}/{file}")).replace(os.sep, "/")
    if variant := re.search(r"/(FashionMNIST|KMNIST)/raw$", home):
        name, inner = variant[1], f"{variant[1]}/raw"
    root = home.removesuffix(f"/{inner}")
    first = "" if root != home and not file.endswith(".gz") else f"Put the unpacked files in {root}/{inner}. "
    return (
        f"That looks like {name}'s format. {first}Pack it through torchvision, from Python:\n"
        f"  import shrinkpack; from torchvision.datasets import {name}; "
        f"shrinkpack.pack({{'train': {name}({root!r}), 'test': {name}({root!r}, train=False)}}, 'data')"
    )


def no_images(tree: Tree, listing: Listing, ignored: Counter[str]) -> DataError:
    seen = ", ".join(f"{count:,} {reason}" for reason, count in ignored.items()) or "it is empty"
    endings = Counter(path[len(stem(path)) :].lower() or "no extension" for path in listing.others)
    if endings:
        kinds = some(f"{ending} ({count:,})" for ending, count in endings.most_common())
        seen += f"; the files have {kinds}, such as {next(iter(listing.others))}"
    way = way_to_pack(tree.label, listing.others) or "Check the path, and that its disk is mounted."
    return DataError(f"{tree.label}: there are no images here ({seen}). {way}")

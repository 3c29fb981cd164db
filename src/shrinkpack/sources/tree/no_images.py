"""What to tell someone whose SRC holds data, but no image files."""

import os
import re
from collections import Counter
from collections.abc import Collection

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import base_name, stem
from shrinkpack.sources.listing import Listing, Tree

_DATASET = "From Python, pass shrinkpack.pack a Dataset"
_MNIST, _CIFAR = "That is MNIST's format.", "That may be CIFAR's format."

# By the end of a file's name.
_WAYS = {
    r"-ubyte(\.gz)?": _MNIST,
    r"_batch(_\d+)?|/(train|test)": _CIFAR,
    r"_batch(_\d+)?\.bin": "That is the binary version of CIFAR. Fetch the Python version, and name that folder.",
    r"\.(pkl|pickle|p)":
        f"Pickles can run code, so they are never opened. If you trust them, load them. {_DATASET} or an array.",
    r"\.(h5|hdf5|mat|tfrecords?|rec|mdb|nii(\.gz)?|nrrd|mha)":
        f"Read them with their own library. {_DATASET} or a list of (image, label) pairs.",
    r"\.arrow": "From Python, pass shrinkpack.pack what datasets.load_from_disk gives for that folder.",
    r"\.zip": "Name those files as SRC, as in 'FOLDER/*.zip'.",
    r"\.(tar|tgz|tar\.\w+|parquet)": "Name those files as SRC, with a pattern such as 'FOLDER/*.tar'.",
    r"/(data|dataset)\.ya?ml": "Name the folder of the images as SRC, and pass YOLO's file as --boxes.",
    r"\.(7z|rar|zst)": "Unpack that kind of archive first.",
    r"\.(npy|npz|pt|pth)": "Name an array's file as SRC. If each holds one sample, stack them into one array first.",
    r"\.(mp4|avi|mov|mkv|webm)": "Save the frames as images first, as ffmpeg can.",
    r"\.(jxl|exr|hdr|tga|psd|svg|pdf|fits?|dng|cr[23]|nef|arw)": "Convert them to PNG, JPEG or TIFF.",
}  # fmt: skip


def way_to_pack(folder: str, paths: Collection[str]) -> str:
    """For the commonest kind among a folder's files. Empty if none is known."""
    names = "".join(f"/{base_name(path)}\0" for path in paths)
    counts = {way: len(re.findall(f"(?i)(?:{ending})\0", names)) for ending, way in _WAYS.items()}
    way = max(counts, key=counts.__getitem__) if any(counts.values()) else ""
    if way not in (_MNIST, _CIFAR):
        return way
    ending = next(ending for ending in _WAYS if _WAYS[ending] == way)
    file = next(path for path in paths if re.search(f"(?i)(?:{ending})$", f"/{base_name(path)}"))
    return f"{way} {_through_torchvision(os.path.dirname(os.path.abspath(f'{folder}/{file}')), file)}"


def _through_torchvision(home: str, file: str) -> str:
    """torchvision looks for the files in a folder of a certain name."""
    if "ubyte" in file.lower():
        name = next((name for name in ("FashionMNIST", "KMNIST") if f"/{name}/" in f"{home}/"), "MNIST")
        inner = f"{name}/raw"
    else:
        name, inner = ("CIFAR10", "cifar-10-batches-py") if "batch" in file else ("CIFAR100", "cifar-100-python")
    is_there = home.replace(os.sep, "/").endswith(f"/{inner}")
    root = home[: -len(inner) - 1] if is_there else home
    first = "" if is_there and not file.endswith(".gz") else f"Put the unpacked files in {root}/{inner}. "
    return (
        f"{first}Pack it through torchvision, from Python:\n"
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

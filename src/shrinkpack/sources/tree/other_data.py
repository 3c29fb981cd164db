"""What to tell someone whose SRC holds data, but no image files."""

import re
from collections import Counter
from collections.abc import Collection

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import base_name, stem
from shrinkpack.sources.listing import Listing

_DATASET = "From Python, pass shrinkpack.pack a Dataset"

# By the end of a file's name.
_WAYS = {
    r"-ubyte(\.gz)?": f"That is MNIST's format. {_DATASET}, such as torchvision.datasets.MNIST(FOLDER).",
    r"_batch(_\d+)?(\.bin)?|/(train|test)":
        f"That may be CIFAR's format. {_DATASET}, such as torchvision.datasets.CIFAR10(FOLDER).",
    r"\.(pkl|pickle|p)":
        f"Pickles can run code, so they are never opened. If you trust them, load them. {_DATASET} or an array.",
    r"\.(parquet|arrow|h5|hdf5|mat|tfrecords?|rec|mdb|nii(\.gz)?|nrrd|mha)":
        f"Read them with their own library. {_DATASET} or a list of (image, label) pairs.",
    r"\.(zip|tar|tgz|tar\.\w+)": "Name one archive as SRC, or unpack them all into a folder.",
    r"\.(7z|rar|zst)": "Unpack that kind of archive first.",
    r"\.(npy|npz|pt|pth)": "Name an array's file as SRC. If each holds one sample, stack them into one array first.",
    r"\.(mp4|avi|mov|mkv|webm)": "Save the frames as images first, as ffmpeg can.",
    r"\.(jxl|exr|hdr|tga|psd|svg|pdf|fits?|dng|cr[23]|nef|arw)": "Convert them to PNG, JPEG or TIFF.",
}  # fmt: skip


def way_to_pack(paths: Collection[str]) -> str:
    """For the commonest kind among the files. Empty if none is known."""
    names = "".join(f"/{base_name(path)}\0" for path in paths)
    counts = {way: len(re.findall(f"(?i)(?:{ending})\0", names)) for ending, way in _WAYS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ""


def no_images(label: str, listing: Listing, ignored: Counter[str]) -> DataError:
    seen = ", ".join(f"{count:,} {reason}" for reason, count in ignored.items()) or "it is empty"
    endings = Counter(path[len(stem(path)) :].lower() or "no extension" for path in listing.others)
    if endings:
        kinds = some(f"{ending} ({count:,})" for ending, count in endings.most_common())
        seen += f"; the files have {kinds}, such as {next(iter(listing.others))}"
    way = way_to_pack(listing.others) or "Check the path, and that its disk is mounted."
    return DataError(f"{label}: there are no images here ({seen}). {way}")

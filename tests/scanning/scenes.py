"""Drawn pictures and made-up entries for the audit's tests."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

import shrinkpack
from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.spec import Header, PixelSpec
from shrinkpack.scanning.measure import THUMBNAIL, content_hash, measure
from shrinkpack.scanning.result import Entry


def scene(seed, size=(128, 128), mode="RGB"):
    """Smooth and detailed, like a photograph, and different for each seed."""
    coarse = np.random.default_rng(seed).integers(20, 236, (12, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def entry(id, size=(64, 64), mode="RGB", format="PNG"):
    """The id gives the rest: "split/class/name", "class/name" or "name"."""
    *folders, _ = id.split("/")
    header = Header(format, *size, mode, 8, mode == "gray", 3)
    classes = tuple(folders[-1:])
    return Entry(id, folders[0] if len(folders) > 1 else "train", classes[0] if classes else None, classes, header)


def measured(files):
    """The entries and measures of files given as {id: bytes}."""
    decoded = [decode(data, PixelSpec(THUMBNAIL)) for data in files.values()]
    entries = [entry(id)._replace(header=image.header) for id, image in zip(files, decoded, strict=True)]
    return entries, measure([image.pixels for image in decoded], [content_hash(data) for data in files.values()])


def found(problems):
    return [(problem.kind, problem.paths) for problem in problems]


def write_tree(root, files):
    for name, data in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return root


def scan(src, **options):
    return shrinkpack.scan(src, quiet=True, **{"workers": 1, **options})

"""Draws the sources of the old packs, with the same bytes on every machine, so that their rows have the same keys."""

import json
import struct
import zlib

import numpy as np

CLASSES = ("even", "odd")


def pixels(seed, shape, dtype="uint8"):
    """Return ramps under noise, from integer arithmetic that no version of numpy does differently."""
    place = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape) + np.uint64(seed * 7919)
    noise = (place * np.uint64(2654435761)) ** 2 >> np.uint64(33)
    y, x, band = np.indices(shape, np.uint64)
    wide = ((y * (300 + 50 * seed) + x * 450 + band * 9000 + noise % 12000) % 65536).astype(np.uint16)
    return {"uint8": (wide >> 8).astype(np.uint8), "uint16": wide, "float32": wide / np.float32(4096)}[dtype]


def png(values):
    """Return a PNG file that is not compressed, and so is the same with any zlib."""
    height, width, bands = values.shape
    rows = [b"\0" + row.astype(values.dtype.newbyteorder(">")).tobytes() for row in values]
    blocks = [struct.pack("<?HH", row is rows[-1], len(row), len(row) ^ 0xFFFF) + row for row in rows]
    chunks = (
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8 * values.itemsize, {1: 0, 3: 2, 4: 6}[bands]),
        b"IDAT\x78\x01" + b"".join(blocks) + zlib.adler32(b"".join(rows)).to_bytes(4),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def images(folder, count, shape=(40, 50, 3), dtype="uint8"):
    """Draw two class folders. Like the functions below, this returns the arguments by which `pack` finds them."""
    for i in range(count):
        write(folder / "raw" / CLASSES[i % 2] / f"{i}.png", png(pixels(i, shape, dtype)))
    return {"src": folder / "raw", "checksum": True}  # without it, a row's key holds its file's inode and times


def photos(folder, count):
    """Draw images that are tall, square and wide."""
    for i in range(count):
        write(folder / "raw" / CLASSES[i % 2] / f"{i}.png", png(pixels(i, (24, 16 + 8 * (i % 3), 3))))
    return {"src": folder / "raw", "checksum": True}


def jpeg_files(folder, count):
    """Copy the JPEG files that were recorded with the packs, since another Pillow might write other bytes."""
    for i in range(count):
        write(folder / "raw" / CLASSES[i % 2] / f"{i}.jpg", (folder.parent / "jpeg-files" / f"{i}.jpg").read_bytes())
    return {"src": folder / "raw", "checksum": True}


def masked(folder, count):
    for i in range(count):
        write(folder / "masks" / CLASSES[i % 2] / f"{i}.png", png(pixels(i + 50, (40, 50, 1)) // 50))
    return images(folder, count) | {"mask": folder / "masks"}


def boxed(folder, count):
    document = {
        "images": [{"id": i, "file_name": f"{CLASSES[i % 2]}/{i}.png"} for i in range(count)],
        "annotations": [{"image_id": i, "category_id": 3 + 4 * (i % 2), "bbox": [i, 2, 20, 9]} for i in range(count)],
        "categories": [{"id": 3, "name": "disc"}, {"id": 7, "name": "ring"}],
    }
    write(folder / "boxes.json", json.dumps(document).encode())
    return images(folder, count) | {"boxes": folder / "boxes.json"}


def arrays(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "x.npy", np.stack([pixels(i, (2, 9, 7), "float32") for i in range(count)]))
    return {"src": folder / "x.npy", "labels": np.arange(count) % 2}

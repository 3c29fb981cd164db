"""Drawn pictures, and files made from them without the code under test."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.spec import PixelSpec

KEEP = {"channels": "keep", "dtype": "keep"}


def noise(*shape, dtype=np.uint8, top=None, seed=0):
    return np.random.default_rng(seed).integers(0, top or np.iinfo(dtype).max, shape, dtype, endpoint=True)


def photo(height, width, seed=0):
    """An RGB picture with detail at every scale."""
    layers = [
        np.asarray(Image.fromarray(noise(side, side, 3, seed=seed + side)).resize((width, height), Image.BICUBIC))
        for side in (3, 9, 40, 200)
    ]
    return Image.fromarray(np.average(layers, axis=0, weights=(5, 3, 2, 1)).astype(np.uint8))


def saved(image, format="png", **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_file(values, *, bits=None, height=None, before=b"", after=b""):
    """A PNG of H x W x C values, with any depth, a stated height that may be false, and other chunks."""
    rows, width, bands = values.shape
    bits = bits or 8 * values.itemsize
    if bits < 8:
        lines = np.packbits(np.unpackbits(values, axis=2)[..., -bits:].reshape(rows, -1), axis=1)
    else:
        lines = values.astype(values.dtype.newbyteorder(">"))
    header = struct.pack(">IIBBxxx", width, height or rows, bits, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    pixels = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + chunk(b"IDAT", pixels) + after + chunk(b"IEND")


def tiff_file(values, **options):
    file = BytesIO()
    pytest.importorskip("imagecodecs")
    pytest.importorskip("tifffile").imwrite(file, values, **options)
    return file.getvalue()


def heic_file(image, **options):
    file = BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(image).save(file, **options)
    return file.getvalue()


def dicom_file(values, photometric, bits, **tags):
    dataset = pytest.importorskip("pydicom").Dataset()
    dataset.SOPClassUID = "1.2.840.10008.5.1.4.1.1.7"  # secondary capture
    dataset.set_pixel_data(values, photometric, bits)
    for name, value in tags.items():
        setattr(dataset, name, value)
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def read(data, size=None, **options):
    """What `decode` makes of a file, as H x W x C."""
    return decode(data, PixelSpec(size, **options)).pixels.transpose(1, 2, 0)


def refusal(data, size=None, **options):
    with pytest.raises(ImageError) as caught:
        read(data, size, **options)
    return caught.value


def same(got, expected, within=0):
    expected = np.atleast_3d(np.asarray(expected))
    assert np.atleast_3d(got).shape == expected.shape
    np.testing.assert_allclose(np.atleast_3d(got).astype(float), expected.astype(float), rtol=0, atol=within)


def over(image, background=(0, 0, 0)):
    """Pillow's own compositing."""
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")


def psnr(got, expected):
    error = np.mean((got.astype(float) - np.atleast_3d(np.asarray(expected))) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-5))

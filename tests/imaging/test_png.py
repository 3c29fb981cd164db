import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.decoders import png
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import KEEP, chunk, exif, noise, over, photo, png_file, read, refusal, same, saved

GRAY = noise(9, 13, 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_every_layout_is_exact(png_path, bands, dtype):
    values = noise(9, 13, bands, dtype=dtype)
    got = read(png_file(values), **KEEP)
    assert got.dtype == dtype
    same(got, values)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_narrow_gray_spans_black_to_white(png_path, bits):
    data = png_file(noise(9, 13, 1, top=2**bits - 1), bits=bits)
    same(read(data), Image.open(BytesIO(data)).convert("L"))


def test_a_palette_gives_colours_and_not_indices(png_path):
    image = photo(20, 30).quantize(40)
    same(read(saved(image)), image.convert("RGB"))
    data = saved(image, transparency=bytes(range(0, 200, 10)))
    same(read(data, background=(9, 99, 199)), over(Image.open(BytesIO(data)), (9, 99, 199)))


@pytest.mark.parametrize(("bands", "bits"), [(1, 2), (1, 8), (3, 8), (1, 16), (3, 16)])
def test_a_transparent_colour_shows_the_background(png_path, bands, bits):
    values = np.ones((1, 2, bands), np.uint16 if bits == 16 else np.uint8)
    values[0, 1, 0] = 0
    data = png_file(values, bits=bits, before=chunk(b"tRNS", struct.pack(">H", 1) * bands))
    assert read(data, background=(77, 77, 77))[0, :, 0].tolist() == [77, 0]


def test_kornia_is_used_without_the_kernel_and_changes_no_pixel(monkeypatch, no_kernels):
    pytest.importorskip("kornia_rs")
    files = [saved(photo(203, 311).convert(mode)) for mode in ("L", "RGB", "RGBA")]
    files.append(saved(noise(203, 311, dtype=np.uint16)))
    with monkeypatch.context() as patch:
        patch.setattr(png, "_unfilter", None)
        fast = [read(data, (16, 16)) for data in files]
    monkeypatch.setattr(png, "_kornia", lambda: None)
    for data, pixels in zip(files, fast, strict=True):
        same(read(data, (16, 16)), pixels)


def test_every_flipped_bit_in_the_header_or_the_pixels_is_refused(png_path):
    data = png_file(GRAY)
    for position in range(len(data) - 12):
        damaged = bytearray(data)
        damaged[position] ^= 0x10
        assert refusal(bytes(damaged)).kind == "corrupt"


def test_a_wrong_checksum_is_named(png_path):
    data = bytearray(png_file(GRAY))
    data[-13] ^= 1
    assert "checksum" in str(refusal(bytes(data)))


@pytest.mark.parametrize("bands", [1, 2, 3])
def test_too_few_rows(png_path, bands):
    assert "too few rows" in str(refusal(png_file(noise(9, 13, bands), height=10)))


def test_every_truncation_is_refused(png_path):
    data = png_file(GRAY)
    for length in range(8, len(data)):
        assert "ends early" in str(refusal(data[:length]))


@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(5 << 20))),
        chunk(b"iCCP", b"profile\0\0not deflated"),
        chunk(b"tEXt", b"a\0b")[:-1] + b"!",
        chunk(b"eXIf", b"MM\0*\xff\xff\xff\xff"),
        chunk(b"gAMA", struct.pack(">I", 20000)),
        chunk(b"tRNS", b"\1"),
    ],
    ids=["huge text", "broken profile", "bad checksum", "broken exif", "gamma", "short transparency"],
)
def test_metadata_never_costs_or_changes_the_pixels(png_path, metadata):
    same(read(png_file(GRAY, before=metadata)), GRAY)
    same(read(png_file(GRAY, after=metadata)), GRAY)


def test_an_orientation_after_the_pixels_counts_too(png_path):
    pixels, header, _ = decode(png_file(GRAY, after=chunk(b"eXIf", exif(6)[6:])), PixelSpec())
    same(pixels[0], np.rot90(GRAY, -1))
    assert (header.height, header.width) == (13, 9)


def with_stream(values, change):
    """A PNG whose compressed stream has been changed, with right CRCs."""
    data = png_file(values)
    start = data.index(b"IDAT") - 4
    return data[:start] + chunk(b"IDAT", change(b"".join(b"\0" + row.tobytes() for row in values))) + chunk(b"IEND")


@pytest.mark.parametrize("size", [None, (8, 8)])
@pytest.mark.parametrize("side", [64, 511, 700])
def test_damage_that_only_the_adler_32_shows(png_path, size, side):
    def damaged(rows):
        return zlib.compress(rows[:-1] + bytes([rows[-1] ^ 1]))[:-4] + zlib.adler32(rows).to_bytes(4)

    assert "checksum" in str(refusal(with_stream(noise(side + 1, side, 1), damaged), size))


@pytest.mark.parametrize("change", [lambda rows: zlib.compress(rows)[:-4], lambda rows: zlib.compress(rows * 9)])
def test_no_adler_32_and_surplus_rows_are_no_damage(png_path, change):
    same(read(with_stream(noise(200, 300, 1), change)), noise(200, 300, 1))


@pytest.mark.parametrize("level", [224, 255])
def test_a_flat_image_keeps_its_level_however_far_it_is_shrunk(png_path, level):
    same(read(png_file(np.full((3350, 3350, 1), level, np.uint8)), (2, 2)), np.full((2, 2), level))

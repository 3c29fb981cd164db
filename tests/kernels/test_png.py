"""The PNG kernel against the values that a file was made from, against Pillow, and against the plain path."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from shrinkpack import kernels
from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.decoders import png, png_kernel
from shrinkpack.imaging.spec import FILTERS, PixelSpec
from tests.imaging.image_files import KEEP, chunk, read, refusal, same

SIDES = (1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 47, 64, 65, 97, 130, 211)


def filtered(values, filters):
    """The rows as the PNG specification filters them."""
    pixel = values.shape[2] * values.itemsize
    rows = values.astype(values.dtype.newbyteorder(">")).view(np.uint8).reshape(len(values), -1).astype(int)
    framed = np.pad(rows, ((1, 0), (pixel, 0)))
    a, b, c = framed[1:, :-pixel], framed[:-1, pixel:], framed[:-1, :-pixel]
    paeth = np.choose(np.argmin([abs(a + b - c - x) for x in (a, b, c)], axis=0), (a, b, c))
    predicted = np.choose(np.asarray(filters)[:, None], (0, a, b, (a + b) // 2, paeth))
    return np.column_stack([filters, rows - predicted]).astype(np.uint8).tobytes()


def as_png(values, rows, cuts=()):
    height, width, bands = values.shape
    header = struct.pack(">IIBBxxx", width, height, 8 * values.itemsize, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    stream = zlib.compress(rows, 1)
    pixels = b"".join(chunk(b"IDAT", stream[a:b]) for a, b in zip((0, *cuts), (*cuts, None), strict=True))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + pixels + chunk(b"IEND")


def random_file(rng, bands, dtype):
    height, width = rng.choice(SIDES, 2)
    top = np.iinfo(dtype).max
    low, high = [(0, top), (top - 3, top), (0, 3), (0, top // 16)][rng.integers(4)]
    values = rng.integers(low, high, (height, width, bands), dtype, endpoint=True)
    filters = rng.choice(rng.choice(5, rng.integers(1, 6), replace=False), height)
    return values, as_png(values, filtered(values, filters), np.sort(rng.integers(0, 300, rng.integers(4))))


@pytest.fixture
def kernel_only(monkeypatch, vectors):
    """Gives a function for decoding without the kernel. Otherwise no other path may step in."""

    def plain(data, spec):
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "enabled", False)
            patch.setattr(png, "_unfilter", unfilter)
            return decode(data, spec)

    unfilter = png._unfilter
    monkeypatch.setattr(png, "_kornia", lambda: None)
    monkeypatch.setattr(png, "_unfilter", None)
    return plain


each_layout = pytest.mark.parametrize(("bands", "dtype"), [(b, d) for b in (1, 2, 3, 4) for d in ("uint8", "uint16")])


@each_layout
def test_every_mix_of_filters_gives_the_values_back(kernel_only, bands, dtype):
    rng = np.random.default_rng(bands)
    for _ in range(40):
        values, data = random_file(rng, bands, dtype)
        same(read(data, **KEEP), values)


def test_paeth_is_right_for_every_pair_of_neighbours(vectors, native):
    a, b = np.indices((256, 256), np.uint8).reshape(2, -1)
    for c in (0, 1, 2, 84, 85, 127, 128, 170, 171, 253, 254, 255):
        above, below = np.stack([np.full_like(a, c), b], 1), np.stack([a, a ^ b], 1)
        values = np.stack([above, below]).reshape(2, -1, 1)
        native.read_png([filtered(values, [0, 4])], (*values.shape, 1), out := np.empty_like(values))
        assert np.array_equal(out, values)


@each_layout
def test_reducing_gives_the_bytes_and_notes_of_the_plain_path(kernel_only, bands, dtype):
    rng = np.random.default_rng(bands + 10)
    for _ in range(60):
        _, data = random_file(rng, bands, dtype)
        spec = PixelSpec(
            size=tuple(rng.choice((1, 2, 3, 5, 8), 2).tolist()),
            fit=str(rng.choice(("stretch", "crop", "pad"))),
            channels=str(rng.choice(("auto", "auto", "1", "3", "keep"))),
            dtype=str(rng.choice(("uint8", "uint8", "uint8", "uint16", "float32"))),
            range=(2.0, 200.5 if dtype == "uint8" else 4000) if rng.random() < 0.2 else None,
            filter=str(rng.choice(FILTERS)),
            background=tuple(rng.integers(0, 256, 3).tolist()),
        )
        got, expected = decode(data, spec), kernel_only(data, spec)
        assert (got.pixels.dtype, *got[1:]) == (expected.pixels.dtype, *expected[1:]), spec
        assert np.array_equal(got.pixels, expected.pixels), spec


@pytest.mark.parametrize(
    "box", [(1, 2), (2, 2), (3, 1), (3, 3), (4, 4), (5, 5), (7, 11), (40, 33), (300, 290), (999, 9)]
)
def test_boxes_are_pillows(vectors, native, box):
    rng = np.random.default_rng(0)
    for values in (rng.integers(0, 256, (333, 301, 3), np.uint8), np.full((333, 301, 3), 255, np.uint8)):
        expected = np.asarray(Image.fromarray(values).reduce(box[::-1]))
        native.read_png([filtered(values, [4] * 333)], (333, 301, 3, 1), out := np.empty_like(expected), box, 3)
        assert np.array_equal(out, expected)
    values = rng.integers(0, 65536, (333, 301, 1), np.uint16)
    expected = np.asarray(Image.fromarray(values[..., 0].astype(np.float32)).reduce(box[::-1]))
    native.read_png([filtered(values, [3] * 333)], (333, 301, 1, 2), out := np.empty_like(expected), box, 1, True)
    assert np.array_equal(out, expected)


def test_every_16_bit_value_and_every_alpha_is_rounded_rightly(vectors, native):
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    out = np.empty((256, 256), np.uint8)
    assert native.read_png([filtered(values, [0] * 256)], (256, 256, 1, 2), out, (1, 1), 1) == 65535
    assert np.array_equal(out, np.rint(values[..., 0] / 257))
    level, alpha = np.indices((256, 256), np.uint8)
    image, canvas = (
        Image.fromarray(np.dstack([level, ~level, level, alpha])),
        Image.new("RGB", (256, 256), (0, 99, 255)),
    )
    canvas.paste(image, mask=image)
    out = np.empty((256, 256, 3), np.uint8)
    native.read_png([filtered(np.asarray(image), [1] * 256)], (256, 256, 4, 1), out, (1, 1), 3, False, (0, 99, 255))
    assert np.array_equal(out, canvas)


@pytest.mark.parametrize("library", [png_kernel.fast_zlib, zlib])
def test_rows_longer_than_a_piece_and_data_that_inflates_a_lot(kernel_only, library, monkeypatch):
    monkeypatch.setattr(png_kernel, "fast_zlib", library)
    values = np.random.default_rng(0).integers(0, 256, (5, 150_001, 1), np.uint8)
    same(read(as_png(values, filtered(values, [4, 3, 2, 1, 0])), **KEEP), values)
    flat = np.full((2048, 1023, 1), 7, np.uint8)  # exactly sixteen pieces
    same(read(as_png(flat, filtered(flat, [2] * 2048)), (4, 4)), flat[:4, :4])


def test_damage_is_judged_as_without_the_kernel(native):
    values = np.zeros((70, 70, 1), np.uint8)
    rows = filtered(values, [0] * 70)
    assert "damaged" in str(refusal(as_png(values, rows[:710] + b"\5" + rows[711:]), (4, 4)))
    assert "too few rows" in str(refusal(as_png(values, rows[:-1]), (4, 4)))
    same(read(as_png(values, rows + bytes(500)), (4, 4)), values[:4, :4])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_image_is_never_in_memory_whole(native, tmp_path):
    side, deflater = 12_000, zlib.compressobj(1)
    stream = b"".join(deflater.compress(b"\2" + bytes([y == 0]) * side) for y in range(side)) + deflater.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", side, side, 8, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", stream) + chunk(b"IEND"))
    code = (
        "from shrinkpack.imaging.decode import decode, PixelSpec\n"
        "assert (decode(open('huge.png', 'rb').read(), PixelSpec((32, 32))).pixels == 1).all()\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert int(done.stdout) * 1024 < side * side * 0.7

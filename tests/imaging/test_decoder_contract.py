"""What every decoder in the table must do. A new decoder needs a line in WRITERS."""

import pickle
import random
import subprocess
import sys
import warnings
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import PIL
import pytest
from PIL import Image, ImageFile

from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.decoders import DECODERS, IMAGE_EXTENSIONS
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import dicom_file, heic_file, photo, png_file, psnr, read, refusal, same, saved

PICTURE = photo(46, 70).quantize(200).convert("RGB")  # few enough colours for a GIF
WRITERS = {
    "JPEG": lambda: saved(PICTURE, "jpeg", quality=98, subsampling=0),
    "PNG": lambda: saved(PICTURE),
    "DICOM": lambda: dicom_file(np.asarray(PICTURE), "RGB", 8),
    "TIFF": lambda: saved(PICTURE, "tiff", compression="tiff_lzw"),
    "BMP": lambda: saved(PICTURE, "bmp"),
    "GIF": lambda: saved(PICTURE, "gif"),
    "WEBP": lambda: saved(PICTURE, "webp", lossless=True),
    "AVIF": lambda: saved(PICTURE, "avif", quality=100, subsampling="4:4:4", speed=10),
    "HEIC": lambda: heic_file(PICTURE, quality=-1, chroma=444),
    "JPEG2000": lambda: saved(PICTURE, "jpeg2000"),
    "PNM": lambda: saved(PICTURE, "ppm"),
}
LOSSY = ("JPEG", "AVIF", "HEIC")


@pytest.fixture(scope="module", params=[decoder.format for decoder in DECODERS])
def file(request):
    return request.param, WRITERS[request.param]()


def test_pixels_and_header(file):
    format, data = file
    pixels, header, _ = decode(data, PixelSpec())
    assert header == probe(BytesIO(data))
    assert (header.format, header.height, header.width, header.gray, header.frames) == (format, 46, 70, False, 1)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.flags.writeable
    assert psnr(pixels.transpose(1, 2, 0), PICTURE) > (38 if format in LOSSY else 98)


def test_bytes_after_the_end_are_harmless(file):
    same(read(file[1] + b"\0" * 9 + b"written by a scanner\xff\xd8"), read(file[1]))


def test_a_cut_file_is_never_padded_even_if_pillow_is_told_to(file, monkeypatch, capfd):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = file[1]
    for length in (*range(0, 200, 7), *range(200, len(data) - 200, len(data) // 23)):
        assert refusal(data[:length], (8, 8)).kind == "corrupt", length
    assert str(refusal(data[: len(data) * 2 // 3])) == f"the file ends early ({len(data) * 2 // 3:,} bytes)"
    assert ImageFile.LOAD_TRUNCATED_IMAGES is True
    assert capfd.readouterr() == ("", "")


def test_damage_gives_pixels_or_an_image_error_and_no_noise(file, capfd, caplog):
    if file[0] == "AVIF" and PIL.__version__.startswith("11."):
        pytest.skip("the AVIF library in this Pillow prints its complaints itself")
    draw = random.Random(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(60):
            data = bytearray(file[1])
            for _ in range(3):
                data[draw.randrange(min(len(data), draw.choice((300, 99999))))] = draw.randrange(256)
            try:
                assert decode(bytes(data), PixelSpec((8, 8)), max_pixels=10**6).pixels.shape[1:] == (8, 8)
            except ImageError as error:
                assert not str(error).endswith(".") and "\n" not in str(error)
    assert (warned, caplog.records, capfd.readouterr()) == ([], [], ("", ""))


def test_the_pixel_limit_is_ours_and_pillows_is_left_alone(file, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    decode(file[1], PixelSpec((4, 4)), max_pixels=46 * 70)
    with pytest.raises(ImageError, match=r"46x70, 3,220 pixels.*--max-pixels") as caught:
        decode(file[1], PixelSpec(), max_pixels=46 * 70 - 1, gate=pytest.fail)
    assert caught.value.kind == "too_large"
    assert Image.MAX_IMAGE_PIXELS == 10


def test_the_gate_is_entered_and_left(file):
    events = []

    @contextmanager
    def gate(count):
        events.append(count)
        yield
        events.append("left")

    decode(file[1], PixelSpec(), gate=gate)
    assert events == [46 * 70, "left"]


def test_a_huge_image_is_refused_from_its_header():
    error = refusal(png_file(np.zeros((1, 30000, 1), np.uint8), height=30000))
    assert error.kind == "too_large" and "900,000,000" in str(error)


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (b"", "corrupt", "empty"),
        (b"\n<!DOCTYPE html><html>Not found", "corrupt", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "corrupt", "Git LFS"),
        (bytes(4096), "corrupt", "zeros"),
        (b"BMW owners' manual", "corrupt", "text"),
        (b"\0\0\0\x18ftypisom\0\0\0\0", "corrupt", "video"),
        (b"\x12\x34\x80", "corrupt", "12 34 80"),
        (b"\xff\x0a\xfa\x7f", "unsupported", "JPEG XL"),
        (b'<?xml version="1.0"?>\n<svg>', "unsupported", "SVG"),
    ],
)
def test_what_is_no_readable_image_is_named(data, kind, words):
    error = pickle.loads(pickle.dumps(refusal(data)))
    assert error.kind == kind and words in str(error)


def test_a_failing_disk_is_not_blamed_on_the_file():
    class Failing(BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise OSError(5, "Input/output error")
            return super().read(size)

    with pytest.raises(OSError, match="Input/output"):
        probe(Failing(WRITERS["PNG"]()))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "BMP"])
def test_probe_reads_little(format):
    class Counting(BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    file = Counting(WRITERS[format]())
    probe(file)
    assert file.total < 600


@pytest.mark.parametrize("format", ["png", "gif", "tiff", "webp"])
def test_the_first_of_several_frames(format):
    frames = [Image.new("RGB", (8, 6), (shade, 0, 0)) for shade in (200, 100, 50)]
    data = saved(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)
    assert decode(data, PixelSpec()).header.frames == 3
    same(read(data), frames[0])


def test_extensions():
    assert {".jpg", ".png", ".tif", ".heic", ".dcm", ".jp2", ".pgm", ".avif"} <= IMAGE_EXTENSIONS


def test_imports_stay_light():
    script = (
        "import sys, shrinkpack.imaging.decoders, shrinkpack.imaging.errors, shrinkpack.imaging.spec\n"
        "assert not {'numpy', 'PIL'} & sys.modules.keys()\n"
        "import shrinkpack.imaging.decode\n"
        "assert not {'torch', 'kornia_rs', 'tifffile', 'pydicom', 'PIL.TiffImagePlugin'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from shrinkpack.imaging.decode import decode
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import KEEP, dicom_file, exif, heic_file, noise, photo, psnr, read, refusal, same, saved


@pytest.mark.parametrize(
    "data",
    [
        b"P1\n# a comment\n3 2\n010\n1 1 0",
        b"P2 2 2 # 9\n15\n0 5 # between values\n10 15\n",
        b"P3\r\n1 2\r\n255\r\n1 2 3 4 5 6\r\n",
        b"P4 10 2\n\xa5\x40\x0f\xc0",
        b"P5 2 1 255\n\n ",
        b"P6 1 1 100\n\x00\x21\x64",
    ],
)
def test_pnm_as_pillow_reads_it(data):
    same(read(data, channels="3"), Image.open(BytesIO(data)).convert("RGB"))


def test_wide_pnm():
    values = noise(3, 4, 3, dtype=np.uint16)
    same(read(b"P6 4 3 65535\n" + values.astype(">u2").tobytes(), dtype="uint16"), values)
    floats = noise(3, 4).astype(np.float32) - 99
    same(read(saved(floats, "ppm"), dtype="float32"), floats)
    assert "above" in str(refusal(b"P2 1 1 15\n16\n"))


@pytest.mark.parametrize("codec", ["jp2", "j2k"])
@pytest.mark.parametrize(("bands", "bits", "dtype"), [(1, 12, "u2"), (1, 16, "u2"), (3, 16, "u2"), (1, 16, "i2")])
def test_wide_jpeg_2000_keeps_its_values(codec, bands, bits, dtype):
    values = noise(40, 33, bands, dtype="u2", top=2**bits - 1).astype(dtype)
    data = pytest.importorskip("imagecodecs").jpeg2k_encode(values, codecformat=codec, bitspersample=bits)
    same(read(data, **KEEP), values)
    assert refusal(data[: len(data) // 2], **KEEP).kind == "corrupt"


def test_dicom_gray():
    values = noise(6, 9, dtype=np.uint16, top=4095)
    same(read(dicom_file(values, "MONOCHROME2", 12)), np.rint(values / 4095 * 255))
    same(read(dicom_file(values, "MONOCHROME1", 12), dtype="uint16"), 4095 - values)


def test_dicom_is_in_the_units_of_its_modality():
    data = dicom_file(np.array([[0, 512, 1024]], np.int16), "MONOCHROME2", 16, RescaleSlope=2, RescaleIntercept=-1024)
    same(read(data, dtype="float32"), [[-1024, 0, 1024]])
    same(read(data, range=(0, 1024)), [[0, 0, 255]])
    assert refusal(data).kind == "range"


def test_dicom_frames():
    pixels, header, _ = decode(dicom_file(noise(4, 6, 9), "MONOCHROME2", 8), PixelSpec())
    same(pixels[0], noise(4, 6, 9)[0])
    assert header.frames == 4


def test_heic_is_turned_once():
    picture, file = photo(64, 90), BytesIO()
    pytest.importorskip("pillow_heif").encode(
        "RGB", picture.size, picture.tobytes(), file, quality=-1, chroma=444, exif=exif(6)
    )
    assert psnr(read(file.getvalue()), np.rot90(np.asarray(picture), -1)) > 38


def test_ten_bit_heic():
    values, file = np.asarray(photo(64, 70).convert("L")), BytesIO()
    pytest.importorskip("pillow_heif").encode("L;16", (70, 64), (values * np.uint16(257)).tobytes(), file, quality=-1)
    same(read(file.getvalue()), values, within=1)


def test_a_missing_extra_is_named(request):
    files = {"heic": heic_file(photo(16, 16)), "dicom": dicom_file(noise(4, 4), "MONOCHROME2", 8)}
    request.getfixturevalue("no_extras")
    for extra, data in files.items():
        assert refusal(data).kind == "extra" and f"shrinkpack[{extra}]" in str(refusal(data))

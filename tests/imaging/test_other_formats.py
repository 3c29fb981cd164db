import importlib.util
import struct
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


def item(**tags):
    dataset = pytest.importorskip("pydicom").Dataset()
    dataset.update(tags)
    return dataset


@pytest.mark.parametrize("rescale", [{}, {"RescaleSlope": 2, "RescaleIntercept": -200}])
def test_monochrome1_is_inverted_after_the_window(rescale):
    stored = np.array([[200, 400, 600] if rescale else [200, 600, 1000]], np.uint16)
    same(read(dicom_file(stored, "MONOCHROME1", 12, **rescale), range=(200, 1000)), [[255, 128, 0]])


@pytest.mark.parametrize("group", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_an_enhanced_dicom_has_its_rescale_in_a_functional_group(group):
    rescale = [item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024)])]
    data = dicom_file(np.array([[24, 1024, 2024]], np.uint16), "MONOCHROME2", 12, **{group: rescale})
    same(read(data, range=(-1000, 1000)), [[0, 128, 255]])


def test_a_modality_table_is_looked_up():
    table = item()
    table.add_new("LUTDescriptor", "US", [3, 10, 16])
    table.add_new("LUTData", "US", [500, 7, 60000])
    data = dicom_file(np.array([[0, 10, 11, 12, 99]], np.uint16), "MONOCHROME2", 12, ModalityLUTSequence=[table])
    same(read(data, dtype="float32"), [[500, 500, 7, 60000, 60000]])


@pytest.mark.parametrize(("tags", "value"), [({}, 1024), ({"RescaleSlope": 1.0001, "RescaleIntercept": 0}, 1024.1024)])
def test_dicom_floats_share_their_units(tags, value):
    data = dicom_file(np.full((2, 2), 1024, np.uint16), "MONOCHROME2", 12, **tags)
    same(read(data, dtype="float32"), np.full((2, 2), value), within=1e-3)


def test_twelve_bit_jpeg_in_dicom_is_decoded_or_names_its_plugin():
    pydicom, values = pytest.importorskip("pydicom"), np.full((16, 16), 3000, np.uint16)
    dataset = pydicom.dcmread(BytesIO(dicom_file(values, "MONOCHROME2", 12)))
    jpeg = pytest.importorskip("imagecodecs").jpeg8_encode(values, level=100, bitspersample=12)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([bytes(jpeg)]))
    dataset.save_as(file := BytesIO())
    if importlib.util.find_spec("libjpeg"):
        same(read(file.getvalue(), dtype="uint16"), values, within=2)
    else:
        error = refusal(file.getvalue())
        assert error.kind == "extra" and "pylibjpeg" in str(error)


@pytest.mark.parametrize(("bits", "levels"), [(8, (0, 255)), (4, (0, 255)), (1, (0, 255)), (4, range(16))])
def test_a_gray_bmp_is_read_at_its_own_depth(bits, levels):
    indices = noise(8, 32, top=len(levels) - 1)
    rows = np.packbits(np.unpackbits(indices[::-1, :, None], axis=2)[..., -bits:].reshape(8, -1), axis=1).tobytes()
    palette = b"".join(bytes([level] * 3 + [0]) for level in levels)
    start = 54 + len(palette)
    header = struct.pack("<2sI4xIIiiHH16xI4x", b"BM", start + len(rows), start, 40, 32, 8, 1, bits, len(levels))
    same(read(header + palette + rows), np.array(levels)[indices])

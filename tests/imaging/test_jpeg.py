import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from shrinkpack.imaging.convert import convert_pillow
from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.decoders import jpeg
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import noise, photo, read, refusal, same, saved

PICTURE = photo(203, 250)
KINDS = {
    "baseline": {},
    "full chroma": {"subsampling": 0},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_blocks": 5},
}
END = b"\xff\xd9"


@pytest.fixture(params=[(mode, kind) for mode in ("L", "RGB", "CMYK") for kind in KINDS], ids=" ".join)
def write(request):
    mode, kind = request.param
    return lambda image: saved(image.convert(mode), "jpeg", **KINDS[kind])


def by_pillow(data):
    return Image.open(BytesIO(data)).convert("RGB")


def test_the_same_pixels_as_pillow(write):
    same(read(write(PICTURE), channels="3"), by_pillow(write(PICTURE)))


@pytest.mark.parametrize("size", [None, (8, 8)])
def test_data_that_libjpeg_would_pad_is_refused(write, size):
    data = write(PICTURE)
    # What the last scan of a progressive file lacks is not padded with gray, and is not noticed.
    end = data.rindex(b"\xff\xda") if b"\xff\xc2" in data else len(data)
    for share in (0.35, 0.5, 0.7, 0.98):
        cut = data[: int(end * share)]
        assert refusal(cut + END, size).kind == "corrupt"
        assert refusal(cut + bytes(len(data)), size).kind == "corrupt"


def test_a_true_gray_corner_is_not_taken_for_padding(write):
    image = PICTURE.copy()
    image.paste((128, 128, 128), (0, 100, 250, 203))
    same(read(write(image), channels="3"), by_pillow(write(image)))
    assert read(write(image), (8, 8))[-1, -1, 0] == 128


@pytest.mark.parametrize("kind", ["baseline", "restarts"])
def test_a_missing_middle_is_refused(kind):
    data = saved(PICTURE, "jpeg", **KINDS[kind])
    assert refusal(data[:2000] + data[3500:]).kind == "corrupt"


def test_missing_scans_are_refused():
    data = saved(PICTURE, "jpeg", progressive=True)
    assert "before the image is complete" in str(refusal(data[: data.rindex(b"\xff\xda")] + END))


def test_stray_bytes_and_odd_metadata_keep_the_pixels():
    data = saved(PICTURE, "jpeg")
    tables = data.index(b"\xff\xdb")
    thumbnail = b"Exif\0\0II*\0\xff\xff\xff\x7f" + saved(photo(8, 8), "jpeg")
    for extra in (
        b"junk\xff\0\xff\xff",
        b"\xff\xe1" + (len(thumbnail) + 2).to_bytes(2) + thumbnail,
        (b"\xff\xe2\xff\xffICC_PROFILE\0".ljust(65537, b"\xff")) * 30,
        b"\xff\xfe\0\0",
    ):
        same(read(data[:tables] + extra + data[tables:]), by_pillow(data))
    same(read(data[:-2] + b"\0\0\0\0\0\0\0\0\0" + END), by_pillow(data))


def test_ycck():
    data = bytearray(saved(PICTURE.convert("CMYK"), "jpeg"))
    data[data.index(b"Adobe") + 11] = 2  # the colour transform
    same(read(bytes(data)), by_pillow(bytes(data)))


@pytest.mark.parametrize(
    ("size", "options", "scale"),
    [((8, 8), {}, 8), ((16, 16), {}, 4), ((8, 40), {}, 2), ((64, 64), {}, 1), ((8, 8), {"exact": True}, 1)],
)
def test_the_scale_leaves_three_pixels_for_each(monkeypatch, size, options, scale):
    scales, decode = [], jpeg._decode
    monkeypatch.setattr(jpeg, "_decode", lambda *given: scales.append(given[-1]) or decode(*given))
    read(saved(PICTURE, "jpeg"), size, **options)
    assert scales[0] == scale


def test_twelve_bits_and_lossless(request):
    codecs = pytest.importorskip("imagecodecs")
    values = np.asarray(PICTURE.convert("L")).astype(np.uint16) * 16
    deep = codecs.jpeg8_encode(values, level=100, bitspersample=12)
    same(read(deep, dtype="uint16"), values, within=2)
    same(read(deep), values * (255 / 4095), within=1)
    assert refusal(deep[: len(deep) // 2] + END).kind == "corrupt"
    assert "ends early" in str(refusal(deep[: len(deep) // 2]))
    lossless = codecs.jpeg8_encode(noise(40, 40), lossless=True)
    same(read(lossless), noise(40, 40))
    assert read(lossless, (4, 4)).shape == (4, 4, 1)
    request.getfixturevalue("no_extras")
    assert refusal(deep).kind == "extra" and "12-bit JPEG needs the 'tiff' extra" in str(refusal(deep))


def test_unsupported_is_not_called_corrupt():
    assert refusal(re.sub(b"\xff\xc0", b"\xff\xc5", saved(PICTURE, "jpeg"), count=1)).kind == "unsupported"


def test_files_that_share_a_header_keep_their_own_pixels():
    rng = np.random.default_rng(0)
    for shape in [(8, 8, 3), (8, 8, 3), (8, 16, 3), (8, 8), (8, 8, 3)]:
        buffer = BytesIO()
        Image.fromarray(rng.integers(0, 256, shape, dtype=np.uint8)).save(buffer, "JPEG")
        expected = np.atleast_3d(np.asarray(Image.open(buffer))).transpose(2, 0, 1)
        np.testing.assert_array_equal(decode(buffer.getvalue(), PixelSpec()).pixels, expected)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_rows": 1}])
def test_tiny_files_have_pillows_pixels_without_its_decoder(monkeypatch, subsampling, options):
    pytest.importorskip("simplejpeg")
    monkeypatch.setattr("shrinkpack.imaging.decoders.jpeg._decode", None)
    options = options | {"subsampling": "4:4:4" if "keep_rgb" in options else subsampling}
    for height, width in ((1, 1), (2, 3), (7, 5), (17, 33), (32, 32), (128, 127)):
        for mode in ("L", "RGB"):
            data = saved(photo(height, width).convert(mode), "jpeg", **options)
            same(read(data), Image.open(BytesIO(data)))


def test_an_mpo_has_frames_but_a_gain_map_is_none():
    pair = saved(photo(32, 32), "mpo", save_all=True, append_images=[photo(32, 32, seed=1)])
    assert probe(BytesIO(pair)).frames == Image.open(BytesIO(pair)).n_frames == 2
    second = pair.rindex(b"JFIF")
    assert probe(BytesIO(pair[:second] + b"hdrgm" + pair[second + 5 :])).frames == 1


def test_xmp_turns_neither_a_file_nor_a_loaded_image():
    data = saved(photo(16, 24), "jpeg", xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')
    same(read(data), Image.open(BytesIO(data)))
    same(convert_pillow(Image.open(BytesIO(data)), PixelSpec())[0].transpose(1, 2, 0), Image.open(BytesIO(data)))

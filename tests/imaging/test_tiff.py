import struct
from io import BytesIO
from itertools import product

import numpy as np
import pytest

from shrinkpack.imaging.decode import decode, probe
from shrinkpack.imaging.spec import PixelSpec
from tests.imaging.image_files import KEEP, noise, photo, read, refusal, same, saved, tiff_file


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_every_number_type_in_every_arrangement(dtype):
    whole = noise(20, 18, 3, dtype=dtype.replace("f", "u"))
    colour = (whole / whole.max() * 9 - 4).astype(dtype) if dtype[0] == "f" else whole
    if dtype[0] == "i":
        colour[::2] *= -1
    for order, compression, tile, big in product("<>", (None, "lzw", "zstd"), (None, (16, 16)), (False, True)):
        options = {"byteorder": order, "compression": compression, "tile": tile, "bigtiff": big}
        for data, values in (
            (tiff_file(colour[..., 0], **options), colour[..., 0]),
            (tiff_file(colour, photometric="rgb", **options), colour),
            (tiff_file(colour.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options), colour),
        ):
            got = read(data, **KEEP)
            assert got.dtype == dtype, options
            same(got, values)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_is_zero(dtype):
    values = noise(5, 7, dtype=dtype)
    same(read(tiff_file(values, photometric="miniswhite"), **KEEP), ~values)


def test_a_stated_depth_sets_white():
    values = noise(4, 8, dtype=np.uint16, top=4095)
    data = tiff_file(values, bitspersample=12)
    same(read(data), np.rint(values / 4095 * 255))
    same(read(data, dtype="uint16"), values)


def test_bands_are_kept_on_request_and_otherwise_counted():
    values = noise(12, 10, 6, dtype=np.uint16)
    data = tiff_file(values, photometric="minisblack", planarconfig="contig")
    same(read(data, **KEEP), values)
    pixels, header, notes = decode(data, PixelSpec(dtype="uint16"))
    same(pixels[0], values[..., 0])
    assert (header.bands, notes.dropped_bands) == (6, 5)


def test_a_fourth_band_is_alpha_only_if_the_file_says_so():
    values = np.array([[[40, 20, 10, 51]]], np.uint8)
    for kind, expected in (("unspecified", [40, 20, 10]), ("unassalpha", [8, 4, 2]), ("assocalpha", [40, 20, 10])):
        same(read(tiff_file(values, photometric="rgb", extrasamples=[kind])), [[expected]])


def test_wide_cmyk():
    data = tiff_file(np.array([[[65535, 0, 13107, 13107]]], np.uint16), photometric="separated")
    same(read(data, dtype="uint16"), [[[0, 52428, 41942]]])
    same(read(data), [[[0, 204, 163]]])


def test_ordinary_files_need_no_extra(no_extras):
    picture = photo(20, 30)
    for mode, compression in product(("1", "L", "P", "RGB", "RGBA", "CMYK"), ("raw", "tiff_lzw", "packbits")):
        image = picture.convert(mode)
        same(read(saved(image, "tiff", compression=compression), channels="3"), image.convert("RGB"))
    for values in (noise(5, 7, dtype=np.uint16), noise(5, 7).astype(np.float32)):
        same(read(saved(values, "tiff"), **KEEP), values)


def test_without_the_extra_wide_colour_is_refused_and_not_narrowed(request):
    data = tiff_file(noise(5, 7, 3, dtype=np.uint16), photometric="rgb")
    request.getfixturevalue("no_extras")
    assert refusal(data).kind == "extra" and "shrinkpack[tiff]" in str(refusal(data))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_missing_data_is_refused(dtype):
    data = tiff_file(noise(40, 40, dtype=dtype), rowsperstrip=8)
    assert "ends early" in str(refusal(data[:-5]))
    taller = data.replace(struct.pack("<HHII", 257, 4, 1, 40), struct.pack("<HHII", 257, 4, 1, 48))
    assert "too few rows" in str(refusal(taller))


def test_unsupported_colour_is_not_called_corrupt():
    error = refusal(tiff_file(noise(4, 4, 3), photometric="cielab"))
    assert error.kind == "unsupported" and "Lab" in str(error)


def without_tag(data, tag, how):
    entry = pytest.importorskip("tifffile").TiffFile(BytesIO(data)).pages[0].tags[tag].offset
    at = entry + (2 if how == "type" else 0)
    return data[:at] + b"\x88\xee" + data[at + 2 :]


@pytest.mark.parametrize("how", ["type", "number"])
@pytest.mark.parametrize(("tag", "mode"), [(258, "RGB"), (258, "L"), (259, "RGB"), (262, "RGB"), (277, "RGB")])
def test_a_lost_tag_is_damage(tag, mode, how):
    data = saved(photo(64, 64).convert(mode), "tiff", compression="tiff_adobe_deflate" if tag == 259 else None)
    assert refusal(without_tag(data, tag, how)).kind == "corrupt"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("layout", [{"subifds": 1}, {}, {"subifds": 1, "bigtiff": True}])
def test_the_image_behind_a_thumbnail(dtype, layout):
    image, file = noise(40, 50, 3, dtype=dtype), BytesIO()
    with pytest.importorskip("tifffile").TiffWriter(file, bigtiff=layout.get("bigtiff", False)) as tiff:
        tiff.write(noise(4, 5, 3), subfiletype=1, subifds=layout.get("subifds"), metadata=None)
        tiff.write(image, metadata=None)
    same(read(file.getvalue(), **KEEP), image)
    assert probe(BytesIO(file.getvalue())).frames == 1


def test_an_imagej_stack_in_one_directory_has_frames():
    assert probe(BytesIO(tiff_file(noise(5, 8, 9), imagej=True, truncate=True))).frames == 5


def test_a_band_of_data_that_is_taken_for_alpha_is_noticed():
    bands = noise(8, 8, 4)
    assert decode(tiff_file(bands), PixelSpec()).notes.has_false_alpha
    assert not decode(tiff_file(bands), PixelSpec(channels="keep")).notes.has_false_alpha
    bands[2:, :, 3] = 255
    assert not decode(tiff_file(bands), PixelSpec()).notes.has_false_alpha

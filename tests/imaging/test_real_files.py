"""Files that nobody here made."""

import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from shrinkpack.imaging.decode import probe
from tests.imaging.image_files import KEEP, over, psnr, read, refusal, same

REFUSED = {"logluv-3c-16b.tiff": "LogLuv", "tiled-cmyk-i8.tif": "signed or float CMYK"}


def images(folder):
    found = sorted(path for path in folder.rglob("*.*") if path.suffix != ".md")
    assert found
    return found


def test_pngsuite(samples, png_path):
    suite = samples / "formats" / "pngsuite"
    assert len(images(suite / "valid")) == 161
    for path in images(suite / "valid"):
        got = read(path.read_bytes(), **KEEP)
        rgba = np.reshape(json.loads((suite / "expected_rgba_json" / f"{path.stem}.json").read_text()), (-1, 4))
        rgba = rgba.reshape(*got.shape[:2], 4)
        same(got, rgba[..., ([0], [0, 3], [0, 1, 2], [0, 1, 2, 3])[got.shape[2] - 1]])
        top = np.iinfo(got.dtype).max
        same(read(path.read_bytes(), channels="3"), rgba[..., :3] / top * rgba[..., 3:] / top * 255, within=1.5)


def test_pngsuite_corrupt(samples, png_path):
    kinds = [refusal(path.read_bytes()).kind for path in images(samples / "formats" / "pngsuite" / "corrupt")]
    assert kinds == ["corrupt"] * 14


def test_exif_files_come_out_upright(samples):
    first, *others = (read(path.read_bytes(), (32, 48)) for path in images(samples / "formats" / "exif"))
    assert len(others) == 7
    assert min(psnr(other, first) for other in others) > 28  # each shows its own number


def test_jpeg_and_other_files_against_pillow(samples):
    for path in images(samples / "formats" / "jpeg") + images(samples / "formats" / "other"):
        if "testorig12" not in path.name:
            with Image.open(path) as image:
                same(read(path.read_bytes(), channels="3"), over(ImageOps.exif_transpose(image)))


def test_jpeg_files_against_opencv(samples):
    cv2 = pytest.importorskip("cv2")
    for path in images(samples / "formats" / "jpeg"):
        if "testorig12" not in path.name:
            assert psnr(read(path.read_bytes(), channels="3"), cv2.imread(str(path))[..., ::-1]) > 44, path


def test_the_twelve_bit_jpeg(samples):
    data = (samples / "formats" / "jpeg" / "mozjpeg_testorig12.jpg").read_bytes()
    same(read(data), pytest.importorskip("imagecodecs").jpeg_decode(data) * (255 / 4095), within=0.5)


def test_tiff_files_against_tifffile(samples):
    tifffile = pytest.importorskip("tifffile")
    for path in images(samples / "formats" / "tiff"):
        if path.name in REFUSED:
            error = refusal(path.read_bytes())
            assert error.kind == "unsupported" and REFUSED[path.name] in str(error)
            continue
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()) * 1
            top = 2**page.bitspersample - 1
            if page.photometric.name == "PALETTE":
                values, top = page.colormap.T[values[..., 0]] >> 8, 255
            elif page.photometric.name == "MINISWHITE":
                values = top - values
        if 1 in page.extrasamples:  # premultiplied, so its colours are the picture on black
            same(read(path.read_bytes(), dtype="keep"), values[..., :-1].clip(max=values[..., -1:]), within=1)
        else:
            same(read(path.read_bytes(), **KEEP), np.rint(values * (255 / top)) if top < 255 else values)


def test_tiff_files_against_opencv(samples):
    """Where tifffile is our own decoder, it is no second opinion."""
    cv2 = pytest.importorskip("cv2")
    names = ("gradient-1c-64b-float.tiff", "gradient-3c-32b-float.tiff", "int16_rgb.tif", "int8.tif")
    for name in (*names, "tiled-oversize-gray-i8.tif", "seq-3c-16b-bigtiff-1b40ca6e.tiff"):
        path = samples / "formats" / "tiff" / name
        same(read(path.read_bytes(), **KEEP), np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))[..., ::-1])


@pytest.mark.parametrize("folder", ["xray/images", "formats/exif", "formats/jpeg"])
def test_the_default_resize_is_within_42_db_of_pillow(samples, folder):
    scores = []
    for path in images(samples / folder):
        data = path.read_bytes()
        if probe(BytesIO(data)).bits == 8:
            got = read(data, (32, 32))
            image = ImageOps.exif_transpose(Image.open(BytesIO(data))).convert("L" if got.shape[2] == 1 else "RGB")
            scores.append(psnr(got, image.resize((32, 32), Image.BILINEAR)))
    assert min(scores) >= 42 and np.median(scores) >= 50

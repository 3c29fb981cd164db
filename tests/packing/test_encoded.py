"""Packs whose rows are JPEG or PNG files, read with nothing but torch and Pillow."""

import io
import shutil
import subprocess
import sys
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import functional as F

import shrinkpack
from shrinkpack import DataError, UsageError
from shrinkpack.scanning.census import run_on
from tests.support import ROOT, column, draw, flip_a_bit, leftovers, manifest_of, pack, photos, read, run, shards_of

pytestmark = pytest.mark.usefixtures("inline")

SHORT = {"size": 32, "fit": "short", "encode": "jpeg"}


def opened(file):
    return Image.open(io.BytesIO(file))


def fitted(path, size=32, interpolation=F.InterpolationMode.LANCZOS):
    image = ImageOps.exif_transpose(Image.open(path))
    return image if min(image.size) <= size else F.resize(image, size, interpolation)


def test_png_rows_are_pillows_pixels_at_each_images_own_shape(src, out, small_shards):
    pack(photos(src), out, **SHORT | {"encode": "png", "exact": True})
    assert manifest_of(out)["format_version"] == 2 and len(read(out)) == 12
    for id, sample in read(out).items():
        assert sample["class"] == id[:3] and opened(sample["image"]).format == "PNG"
        np.testing.assert_array_equal(opened(sample["image"]), fitted(src / id))


@pytest.mark.parametrize("quality", [None, 50])
def test_jpeg_rows_are_what_pillow_would_save_and_small_files_are_kept(src, out, quality):
    pack(photos(src), out, **SHORT, exact=True, quality=quality)
    for id, file in column(out, "image").items():
        saved = io.BytesIO()
        fitted(src / id).save(saved, "JPEG", quality=quality or 90)
        assert file == ((src / id).read_bytes() if min(Image.open(src / id).size) <= 32 else saved.getvalue())


def test_a_turned_or_cmyk_jpeg_is_not_kept_as_it_is(src, out):
    image, exif = Image.open(photos(src, 1) / "cat/0.jpg"), Image.Exif()
    exif[0x112] = 6
    image.save(src / "cat/turned.jpg", exif=exif, quality=95)
    image.convert("CMYK").save(src / "cat/cmyk.jpg", quality=95)
    image.convert("L").save(src / "cat/gray.jpg")
    pack(src, out, encode="jpeg")
    data = shrinkpack.PackDataset(out)
    assert {id for id, file in column(out, "image").items() if file != (src / id).read_bytes()} == {
        "cat/turned.jpg",
        "cat/cmyk.jpg",
    }
    for id, (pixels, _) in zip(data.ids, data, strict=True):
        upright = F.pil_to_tensor(fitted(src / id, 99).convert("RGB"))
        assert pixels.shape == upright.shape and (pixels.int() - upright).abs().float().mean() < 3


def test_the_long_side(src, out, tmp_path):
    pack(photos(src), out, size=32, fit="long", encode="png")
    shrinkpack.shrink(src, tmp_path / "small", size=32, fit="long", quiet=True)
    sizes = [opened(column(out, "image")[f"cat/{i}.jpg"]).size for i in range(6)]
    assert sizes == [(32, 24), (20, 32), (32, 32), (32, 7), (32, 18), (22, 19)]
    assert [Image.open(path).size for path in sorted(tmp_path.glob("small/cat/*.png"))] == sizes


def test_sixteen_bits_are_kept(src, out):
    pixels = np.random.default_rng(0).integers(0, 65536, (9, 14, 3), np.uint16)
    (src / "a").mkdir(parents=True)
    cv2.imwrite(str(src / "a/colour.png"), pixels[..., ::-1])
    cv2.imwrite(str(src / "a/gray.png"), pixels[:5, :, 0])
    pack(src, out, encode="png", dtype="uint16")
    data = shrinkpack.PackDataset(out)
    found = {id: image.permute(1, 2, 0).numpy() for id, (image, _) in zip(data.ids, data, strict=True)}
    np.testing.assert_array_equal(found["a/colour.png"], pixels)
    np.testing.assert_array_equal(found["a/gray.png"], pixels[:5, :, :1].repeat(3, 2))


def test_masks_are_lossless_and_pairs_are_fitted_alike(src, out, tmp_path):
    photos(src, masks=tmp_path / "masks")
    pack(src, out, **SHORT, mask=tmp_path / "masks", pair={"sharp": photos(tmp_path / "sharp", suffix="png")})
    for id, sample in read(out).items():
        mask = fitted((tmp_path / "masks" / id).with_suffix(".png"), 32, F.InterpolationMode.NEAREST)
        np.testing.assert_array_equal(opened(sample["mask"]), mask)
        assert opened(sample["image"]).size == opened(sample["sharp"]).size == mask.size


def test_an_update_decodes_only_what_changed_and_gives_a_fresh_packs_bytes(src, out, tmp_path, small_shards):
    pack(photos(src), out, **SHORT, split="val=0.3")
    assert not pack(src, out).changed
    (src / "dog/1.jpg").unlink()
    assert pack(draw(src, "cat/new.png", size=(50, 80)), out).decoded == 1
    pack(src, tmp_path / "fresh", **SHORT, split="val=0.3")
    assert shards_of(out) == shards_of(tmp_path / "fresh") and not leftovers(out)
    assert pack(src, out, quality=70).decoded == 12
    pack(src, out, encode="none", fit="crop")
    assert manifest_of(out)["format_version"] == 1 and column(out, "image")["cat/0.jpg"].shape == (3, 32, 32)


def test_the_workers_do_not_change_the_bytes(src, out, tmp_path):
    pack(photos(src, 30), out, **SHORT)
    run("pack", src, tmp_path / "two", "--size", 32, "--fit", "short", "--encode", "jpeg", "--workers", 2)
    assert shards_of(out) == shards_of(tmp_path / "two")


@pytest.mark.parametrize("cut", [0.6, 0.98])
def test_a_damaged_file_is_found_even_where_it_would_be_kept_as_it_is(src, out, cut):
    file = photos(src) / "cat/0.jpg"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * cut)])
    with pytest.raises(DataError, match=r"cat/0\.jpg"):
        pack(src, out, encode="jpeg")
    assert pack(src, out, encode="jpeg", on_error="skip").samples == 11


def test_verify_and_repair(src, out, small_shards):
    pack(photos(src), out, **SHORT)
    before, result = shards_of(out), shrinkpack.verify(out, source=src, quiet=True)
    assert (result.ok, result.stale, result.compared) == (True, False, 12)
    flip_a_bit(out / manifest_of(out)["splits"]["train"]["shards"][0]["path"])
    assert not shrinkpack.verify(out, quiet=True).ok
    assert 0 < pack(src, out, repair=True).decoded < 12
    assert shrinkpack.verify(out, quiet=True).ok and shards_of(out) == before


def test_info_preview_like_and_statistics(src, out, tmp_path):
    pack(photos(src), out, **SHORT, quality=80)
    text = run("info", out).stdout
    assert "jpeg" in text.lower() and "0x0" not in text
    pixels = np.concatenate([np.reshape(opened(file), (-1, 3)) for file in column(out, "image").values()]) / 255
    np.testing.assert_allclose(shrinkpack.info(out).mean, pixels.mean(0), atol=1e-6)
    np.testing.assert_allclose(shrinkpack.info(out).std, pixels.std(0), atol=1e-4)
    for augment in (None, "RandomResizedCrop(16), RandAugment()"):
        assert shrinkpack.preview(out, tmp_path / "sheet.png", augment=augment).samples == 12
        assert np.std(Image.open(tmp_path / "sheet.png")) > 20
    pack(src, tmp_path / "like", like=out)
    assert shards_of(tmp_path / "like") == shards_of(out)


def test_baking_gives_dense_rows_and_a_refresh_decodes_no_source(src, out):
    pack(photos(src), out, **SHORT, augment="CenterCrop(16), RandomHorizontalFlip(1)", copies=2)
    clean = read(out, lambda shard: shard["clean"])
    for id, image in column(out, "image").items():
        np.testing.assert_array_equal(image, F.pil_to_tensor(F.hflip(F.center_crop(opened(clean[id]["image"]), 16))))
    assert pack(src, out, augment="RandomResizedCrop(12), RandAugment()").decoded == 0
    assert next(iter(shrinkpack.Loader(out, batch_size=12, device="cpu")))[0].shape == (12, 3, 12, 12)
    assert shrinkpack.verify(out, source=src, quiet=True).ok
    with pytest.raises(UsageError, match="RandomResizedCrop"):
        pack(src, out, augment="RandomHorizontalFlip()")


def test_an_encoded_pack_is_a_source(src, out, tmp_path):
    pack(photos(src), out, encode="png")
    pack(out, tmp_path / "dense", size=8, exact=True)
    pack(src, tmp_path / "direct", size=8, exact=True)
    np.testing.assert_equal(read(tmp_path / "dense"), read(tmp_path / "direct"))


def test_scan_suggests_encoding_only_when_dense_would_be_larger(src, out):
    photos(src, 12)
    assert "--encode" not in run("scan", src, "--size", 8).stdout
    result = shrinkpack.scan(src, size=40, quiet=True)
    assert "--fit short" in result.encoded_command and "--encode jpeg" in run("scan", src, "--size", 40).stdout
    assert "--filter lanczos" in result.encoded_command
    pack(src, out, **SHORT | {"size": 40, "filter": "lanczos"})
    assert result.encoded_bytes == pytest.approx(sum(map(len, column(out, "image").values())), rel=0.2)


def test_scan_estimates_large_images_from_few_of_them(src, out, monkeypatch):
    """Their files differ tenfold in size, so the mean of those few would be far off."""
    noise = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)
    (src / "a").mkdir(parents=True, exist_ok=True)
    for number in range(10):
        Image.fromarray(noise * (np.arange(200) < 20 * (number + 1))[:, None]).save(src / "a" / f"{number}.png")
    monkeypatch.setattr("shrinkpack.scanning.forecast._TRIED_PIXELS", 2 * noise.size)
    with mock.patch("shrinkpack.scanning.forecast.run_on", wraps=run_on) as spy:
        result = shrinkpack.scan(src, quiet=True)
    assert len(spy.call_args.args[3]) == 2
    pack(src, out, encode="png")
    assert result.encoded_bytes == pytest.approx(sum(map(len, column(out, "image").values())), rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 32, "fit": "short"}, "needs --encode"),
        (SHORT | {"size": "32x48"}, "one number"),
        (SHORT | {"dtype": "uint16"}, "--encode png"),
        (SHORT | {"dtype": "float32"}, "--encode none"),
    ],
)
def test_refusals(src, out, options, message):
    with pytest.raises(UsageError, match=message):
        pack(photos(src), out, **options)


def test_the_first_release_refuses_format_2_and_leaves_it_alone(src, out, tmp_path):
    archive = subprocess.run(["git", "archive", "23bc2ec", "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's history")
    (tmp_path / "old.tar").write_bytes(archive.stdout)
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path / "old", filter="data")
    pack(photos(src), out, **SHORT)
    before = manifest_of(out)
    for arguments in (("info", out), ("pack", src, out, "--size", "8")):
        command = [sys.executable, "-m", "shrinkpack", *arguments]
        done = subprocess.run(command, cwd=tmp_path / "old/src", capture_output=True, text=True)
        assert done.returncode and "Upgrade shrinkpack" in done.stderr and "Traceback" not in done.stderr
    assert manifest_of(out) == before and torch.load(out / before["splits"]["train"]["shards"][0]["path"])

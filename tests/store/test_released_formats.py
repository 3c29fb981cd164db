"""Packs that a release wrote must open, whole, in every later one. Never regenerate the fixtures."""

import io
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import shrinkpack
from tests.support import ROOT, pack, run

pytestmark = pytest.mark.usefixtures("inline")

PACK = ROOT / "tests/fixtures/format-1"
IDS = [f"{name}/{i}.png" for name in ("disc", "ring") for i in range(4)]


def drawn(id):
    """The image that the fixture was packed from, and its mask."""
    y, x = np.mgrid[:6, :8]
    return ((7 * x + 19 * y + 31 * IDS.index(id)) % 256).astype(np.uint8), ((x + IDS.index(id)) % 3).astype(np.uint8)


def draw_source(folder):
    for id in IDS:
        for part, pixels in zip(("images", "masks"), drawn(id), strict=True):
            (folder / part / id).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / part / id)
    return folder


def test_format_1_opens_whole():
    assert shrinkpack.verify(PACK).ok and shrinkpack.info(PACK).skipped[0].path == "images/disc/bad.png"
    seen = []
    for generation, split in ((1, "train"), (1, "val"), (2, "train"), (2, "val")):
        loader = shrinkpack.Loader(PACK, split, 8, dtype=None, device="cpu", generation=generation)
        step = -1 if (generation, split) == (2, "train") else 1  # the second has two flipped copies baked in
        for _ in range(2):
            ((images, masks, labels),) = loader
            for row, id in enumerate(id.removeprefix("images/") for id in loader.dataset.ids):
                image, mask = drawn(id)
                assert (images[row, 0].tolist(), masks[row].tolist()) == (
                    image[:, ::step].tolist(),
                    mask[:, ::step].tolist(),
                )
                assert [loader.classes[labels[row]], loader.dataset.groups[row]] == id.removesuffix(".png").split("/")
        seen += loader.dataset.ids
    assert len(seen) == 2 * len(set(seen)) == 16
    image = drawn(IDS[0])[0]
    assert torch.equal(shrinkpack.preprocess(PACK, dtype=None)(Image.fromarray(image))[0], torch.from_numpy(image))


def test_format_1_can_be_packed_into_again(tmp_path):
    out = shutil.copytree(PACK, tmp_path / "data")
    result = pack(draw_source(tmp_path / "raw"), out)
    assert (result.changed, result.samples, result.classes) == (False, 8, ["disc", "ring"])
    assert pack(tmp_path / "raw", out, seed=9).generation == 3
    assert shrinkpack.verify(out).ok and shrinkpack.PackDataset(out).copies == 2


ENCODED = ROOT / "tests/fixtures/format-2"


def photo(id):
    """The image that format 2's fixture was packed from, at a shape of its own, and its mask."""
    at = IDS.index(id)
    y, x = np.mgrid[: 8 + at, : 16 - at]
    return np.stack([5 * x + 9 * at, 6 * y + 60, 200 - 4 * x], -1).astype(np.uint8), ((x + at) % 3).astype(np.uint8)


def draw_photos(folder):
    for id in IDS:
        for part, pixels in zip(("images", "masks"), photo(id), strict=True):
            (folder / part / id).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / part / id)
    rows = [f"{id},{id[:4]},{'val' if '3' in id else 'train'},A {id[:4]}.,{at}" for at, id in enumerate(IDS)]
    (folder / "images/table.csv").write_text("\n".join(["file,label,split,caption,age", *rows]))
    return folder


def test_format_2_opens_whole():
    assert shrinkpack.verify(ENCODED).ok and shrinkpack.info(ENCODED).format_version == 2
    data = shrinkpack.PackDataset(ENCODED, ["train", "val"])
    ids = [id.removeprefix("images/") for id in data.ids]
    assert sorted(ids) == IDS
    for row, (id, (image, mask, label)) in enumerate(zip(ids, data, strict=True)):
        Image.fromarray(photo(id)[0]).save(file := io.BytesIO(), "JPEG", quality=95)
        np.testing.assert_allclose(image.permute(1, 2, 0).int(), np.array(Image.open(file), int), atol=2)
        assert (mask.tolist(), data.classes[label]) == (photo(id)[1].tolist(), id[:4])
        assert (data.columns["caption"][row], data.columns["age"][row]) == (f"A {id[:4]}.", IDS.index(id))


def test_format_2_can_be_packed_into_again(tmp_path):
    out = shutil.copytree(ENCODED, tmp_path / "data")
    result = pack(draw_photos(tmp_path / "raw"), out)
    assert (result.samples, result.classes) == (8, ["disc", "ring"]) and shrinkpack.verify(out).ok


ANNOTATED = ROOT / "tests/fixtures/format-3"


def objects(id):
    """Those of format 3's fixture, as COCO has them. The first photo shows none."""
    at = IDS.index(id)
    pose = {"keypoints": [2, 3, 2, 4, at, 1]}
    return [{"category_id": 3 + 4 * n, "bbox": [n, 1, 5, at], "iscrowd": n, **pose} for n in range(min(at, 2))]


def draw_annotated(folder):
    (draw_photos(folder) / "images/table.csv").unlink()
    rows = [{"file": id, "split": "val" if "3" in id else "train", "captions": [id, "A shape."]} for id in IDS]
    (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pose = {"keypoints": ["left_eye", "right_eye"]}
    document = {
        "images": [{"id": 50 + at, "file_name": id} for at, id in enumerate(IDS)],
        "annotations": [{"image_id": 50 + at, **each} for at, id in enumerate(IDS) for each in objects(id)],
        "categories": [{"id": 3, "name": "disc", **pose}, {"id": 7, "name": "ring", **pose}],
    }
    (folder / "boxes.json").write_text(json.dumps(document))
    return folder


def test_format_3_opens_whole():
    assert shrinkpack.verify(ANNOTATED).ok and shrinkpack.info(ANNOTATED).format_version == 3
    data = shrinkpack.PackDataset(ANNOTATED, ["train", "val"])
    assert sorted(data.ids) == IDS and data.classes == ["disc", "ring"]
    assert (data.category_ids, data.keypoint_names) == ([3, 7], ["left_eye", "right_eye"])
    for row, (id, (image, boxes, labels, ignored, keypoints)) in enumerate(zip(data.ids, data, strict=True)):
        expected = objects(id)
        assert image.permute(1, 2, 0).tolist() == photo(id)[0].tolist()
        assert boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in expected)]
        assert [data.category_ids[label] for label in labels] == [each["category_id"] for each in expected]
        assert ignored.tolist() == [each["iscrowd"] for each in expected]
        assert keypoints.flatten(1).tolist() == [each["keypoints"] for each in expected]
        assert (data.columns["captions"][row], data.columns["image_id"][row]) == ([id, "A shape."], 50 + IDS.index(id))


def test_format_3_can_be_packed_into_again(tmp_path):
    out = shutil.copytree(ANNOTATED, tmp_path / "data")
    result = pack(draw_annotated(tmp_path / "raw") / "images", out)
    assert (result.samples, result.classes) == (8, ["disc", "ring"]) and shrinkpack.verify(out).ok


FEATURES = ROOT / "tests/fixtures/format-4"


def precompute_from_photos(out):
    """The call that made format 4's fixture."""

    def function(images):
        return {"latents": images.bfloat16(), "colour": images.mean((2, 3)).half()}

    options = {"buckets": [(4, 8), (8, 6)], "variants": [None, "RandomHorizontalFlip(p=1)"], "version": 1}
    return shrinkpack.precompute(function, ENCODED, out, device="cpu", quiet=True, **options)


def test_format_4_opens_whole():
    assert shrinkpack.verify(FEATURES, source=ENCODED).ok and shrinkpack.info(FEATURES).format_version == 4
    data = shrinkpack.PackDataset(FEATURES, ["train", "val"])
    ids = [id.removeprefix("images/") for id in data.ids]
    assert sorted(ids) == IDS
    for variant in range(2):
        data.set_epoch(variant)
        for row, (id, (latents, colour, mask, label)) in enumerate(zip(ids, data, strict=True)):
            size = (4, 8) if IDS.index(id) < 3 else (8, 6)
            image = np.array(ImageOps.fit(Image.fromarray(photo(id)[0]), size[::-1], Image.BILINEAR))
            expected = torch.tensor(image).permute(2, 0, 1) / 255
            expected = expected.flip(-1) if variant and "3" not in id else expected
            torch.testing.assert_close(latents, expected.bfloat16(), atol=0.04, rtol=0)
            torch.testing.assert_close(colour, expected.mean((1, 2)).half(), atol=0.04, rtol=0)
            assert (mask.shape, data.classes[label], data.columns["age"][row]) == (size, id[:4], IDS.index(id))


def test_format_4_can_be_computed_into_again(tmp_path):
    result = precompute_from_photos(shutil.copytree(FEATURES, tmp_path / "features"))
    assert (result.changed, result.computed) == (False, 0)


def test_the_last_release_refuses_format_4(tmp_path):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", "ff73fdc", "src"], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip("needs the history of the repository")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    done = run("ls", FEATURES, env=os.environ | {"PYTHONPATH": str(tmp_path / "src")})
    assert (done.returncode, done.stdout) == (1, "") and "Upgrade shrinkpack" in done.stderr

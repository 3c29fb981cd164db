import numpy as np
import pytest
import torch
from PIL import ImageOps
from torchvision.transforms import v2

import shrinkpack
from shrinkpack import DataError, UsageError
from shrinkpack.workers.executor import Inline
from tests.support import classed, doubts, draw, expected, flip_a_bit, manifest_of, pack, read, shards_of

pytestmark = pytest.mark.usefixtures("inline", "small_shards")

JITTER = "ColorJitter(0.5, 0.5)"


def clean(shard):
    return shard.get("clean", shard)


def windows_of(image, side):
    return {
        window.tobytes()
        for window in np.lib.stride_tricks.sliding_window_view(image[0], (side, side)).reshape(-1, side, side)
    }


def test_only_train_is_baked_and_the_clean_rows_stay(src, out, tmp_path):
    pack(classed(src, 10), out, split="val=0.3", augment="RandomHorizontalFlip(p=1)")
    for id, sample in read(out).items():
        np.testing.assert_array_equal(
            sample["image"], expected(src / id)[..., :: -1 if sample["split"] == "train" else 1]
        )
        np.testing.assert_array_equal(read(out, clean)[id]["image"], expected(src / id))
    pack(src, out, augment=JITTER, fresh=True, split="val=0.3")
    pack(src, tmp_path / "plain", split="val=0.3")
    assert manifest_of(out)["std"] == manifest_of(tmp_path / "plain")["std"]
    assert pack(src, out, augment="none").decoded == 0 and shards_of(out) == shards_of(tmp_path / "plain")


def test_a_refresh_decodes_nothing_and_never_compounds(src, out, tmp_path):
    pack(classed(src), out, augment=JITTER, split="val=0.3")
    before = shards_of(out)
    for _ in range(3):
        result = pack(src, out, seed="auto")
        assert (result.decoded, result.changed) == (0, True)
    assert shards_of(out)["train"] != before["train"] and shards_of(out)["val"] == before["val"]
    pack(src, tmp_path / "fresh", augment=JITTER, split="val=0.3", seed=manifest_of(out)["recipe"]["seed"])
    assert shards_of(out) == shards_of(tmp_path / "fresh") and not pack(src, out).changed


def test_a_damaged_copy_is_baked_again_from_the_clean_rows(src, out):
    pack(classed(src), out, augment=JITTER, copies=2)
    flip_a_bit(out / manifest_of(out)["splits"]["train"]["shards"][0]["copies"][0]["path"])
    assert not shrinkpack.verify(out).ok
    assert pack(src, out, repair=True).decoded == 0 and shrinkpack.verify(out).ok


def test_the_loader_takes_the_next_copy_each_epoch(src, out):
    pack(classed(src), out, augment=JITTER, copies=3)
    loader = shrinkpack.Loader(out, batch_size=12, dtype=None, device="cpu")
    epochs = [torch.cat([images for images, _ in loader]).numpy() for _ in range(4)]
    for copy, images in enumerate(epochs):
        stored = read(out, lambda shard, copy=copy: [shard, *shard["copies"]][copy % 3])
        np.testing.assert_array_equal(images, [sample["image"] for sample in stored.values()])
    assert len({images.tobytes() for images in epochs}) == 3


def test_clean_rows_can_be_larger_than_the_output(src, out):
    pack(
        classed(src, 10, size=(40, 40)),
        out,
        size=8,
        clean_size=12,
        augment="RandomCrop(8)",
        split="val=0.3",
        exact=True,
    )
    for id, sample in read(out).items():
        if sample["split"] == "train":
            assert sample["image"].tobytes() in windows_of(expected(src / id, 12), 8)
        else:
            np.testing.assert_array_equal(sample["image"], expected(src / id, 8))
    assert pack(src, out, augment="RandomRotation(10)").decoded == 0
    assert {sample["image"].shape for sample in read(out).values()} == {(1, 8, 8)}


def test_crops_of_images_of_any_size_need_no_clean_rows(src, out, tmp_path, monkeypatch):
    monkeypatch.undo()
    for i, size in enumerate([(20, 30), (31, 17), (16, 16), (40, 41)]):
        draw(src, f"train/{i}.png", f"val/{i}.png", size=size)
    options = {"augment": "RandomCrop(8)", "copies": 3}
    pack(src, out, **options)
    assert "clean" not in manifest_of(out)["splits"]["train"]["shards"][0]
    copies = [read(out, lambda shard, k=k: [shard, *shard.get("copies", [shard] * 2)][k]) for k in range(3)]
    for id in copies[0]:
        crops = {copy[id]["image"].tobytes() for copy in copies}
        assert crops <= windows_of(expected(src / id), 8) and (len(crops) > 1) == id.startswith("train")
    np.testing.assert_array_equal(copies[0]["val/2.png"]["image"], expected(src / "val/2.png")[:, 4:12, 4:12])

    monkeypatch.setattr("shrinkpack.workers.pool.Pool", lambda *_: Inline())
    assert pack(draw(src, "train/new.png", size=(9, 50)), out).decoded == 1
    pack(src, tmp_path / "fresh", **options)
    assert shards_of(out) == shards_of(tmp_path / "fresh") and shrinkpack.verify(out, source=src).ok
    with pytest.raises(DataError, match=r"train/tiny\.png"):
        pack(draw(src, "train/tiny.png", size=(4, 4)), out)


def test_torchvision_objects_are_remembered_as_a_spec(src, out):
    pack(classed(src), out, augment=v2.Compose([v2.RandomHorizontalFlip(), v2.ColorJitter(0.2)]))
    assert "ColorJitter" in manifest_of(out)["recipe"]["augment"] and pack(src, out, seed=3).changed


def test_any_callable_can_be_baked_but_is_never_reused(src, out):
    pack(classed(src), out, augment=lambda image: ImageOps.invert(image))
    assert all((sample["image"] == 255 - expected(src / id)).all() for id, sample in read(out).items())
    assert pack(src, out, augment=lambda image: ImageOps.flip(image)).decoded == 0
    assert all((sample["image"] == expected(src / id)[:, ::-1]).all() for id, sample in read(out).items())
    assert shrinkpack.verify(out, source=src).ok
    with pytest.raises(UsageError, match="--augment none"):
        pack(src, out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copies": 2}, "--copies needs --augment"),
        ({"augment": "Normalize([0.5], [0.5])"}, "cannot be baked"),
        ({"augment": "RandomCorp(4)"}, "RandomCrop"),
        ({"augment": "RandomCrop(64)", "size": 8}, "RandomCrop"),
        ({"augment": JITTER, "clean_size": 12}, "needs --size"),
    ],
)
def test_what_cannot_be_baked_is_refused_before_any_work(src, out, options, message):
    with pytest.raises(UsageError, match=message):
        pack(classed(src), out, **options)
    assert not out.exists()


def test_statistics_are_of_the_clean_images_even_where_those_are_not_kept(src, out, tmp_path):
    pack(classed(src), out, augment="RandomCrop(4), ColorJitter(brightness=(0.2, 0.2))")
    assert manifest_of(out)["mean"] == pytest.approx([np.mean([expected(p) for p in src.glob("*/*")]) / 255])
    assert doubts(out, tmp_path / "again").keys() == {"baked_source"}


def test_a_failed_run_keeps_its_drawn_seed_for_the_rerun(src, out):
    (classed(src) / "cat/bad.png").touch()
    with pytest.raises(DataError):
        pack(src, out, augment="RandomCrop(4)", seed="auto")
    assert pack(src, out, augment="RandomCrop(4)", seed="auto", on_error="skip").decoded == 0
    assert pack(src, out, seed="auto").decoded == 12

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack
from shrinkpack import DataError, ShrinkpackWarning, StorageError, UsageError
from tests.support import classed, column, draw, expected, kinds, manifest_of, pack, read, shards_of, snapshot


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_pixels_labels_and_statistics_match_pillow(src, out, mode, small_shards):
    before = snapshot(classed(src, 10, mode=mode, size=(40, 50)))
    result = pack(src, out, size=8, exact=True, split="val=0.3", workers=2)
    samples, manifest = read(out), manifest_of(out)
    assert (result.samples, result.decoded, result.reused, result.generation) == (20, 20, 0, 1)
    for id, sample in samples.items():
        np.testing.assert_array_equal(sample["image"], expected(src / id, 8, mode), strict=True)
        assert sample["class"] == id[:3]
    train = np.stack([sample["image"] for sample in samples.values() if sample["split"] == "train"]) / 255
    assert manifest["mean"] == pytest.approx(train.mean((0, 2, 3))) and manifest["std"] == pytest.approx(
        train.std((0, 2, 3))
    )
    assert len(manifest["splits"]["train"]["shards"]) > 1 and snapshot(src) == before


def test_the_shards_do_not_depend_on_the_workers(src, tmp_path, small_shards, monkeypatch):
    pack(classed(src, 10), tmp_path / "one", size=8)
    monkeypatch.setattr("shrinkpack.packing.assemble._WORTH_WORKERS", 0)
    pack(src, tmp_path / "three", size=8, workers=3)
    assert shards_of(tmp_path / "one") == shards_of(tmp_path / "three")


@pytest.mark.usefixtures("inline")
class TestInProcess:
    def test_gray_joins_colour_as_pillow_would_convert_it(self, src, out):
        pack(draw(classed(src, 2), "dog/colour.png", mode="RGB"), out, size=8, exact=True)
        for id, sample in read(out).items():
            np.testing.assert_array_equal(sample["image"], expected(src / id, 8, "RGB"))

    def test_differing_sizes_are_named(self, src, out):
        draw(classed(src, 30), "dog/odd.png", size=(5, 6))
        with pytest.raises(DataError, match=r"12x16 .*5x6 \(dog/odd.png\).*--size"):
            pack(src, out)

    def test_every_bad_file_is_listed_and_the_work_is_kept(self, src, out):
        classed(src)
        (src / "cat/empty.png").touch()
        (src / "cat/page.jpg").write_text("<html>404</html>")
        (src / "dog/cut.png").write_bytes((src / "dog/dog0.png").read_bytes()[:100])
        with pytest.raises(DataError, match="--on-error skip") as caught:
            pack(src, out)
        bad = ["cat/empty.png", "cat/page.jpg", "dog/cut.png"]
        assert [skip.path for skip in caught.value.skipped] == bad and not (out / "manifest.json").exists()
        for budget in (2, "10%"):
            with pytest.raises(DataError, match="--max-errors"):
                pack(src, out, on_error="skip", max_errors=budget)
        result = pack(src, out, on_error="skip", max_errors="20%")
        assert (result.samples, result.decoded, result.skipped) == (12, 0, caught.value.skipped)
        again = pack(src, out)
        assert not again.changed and again.skipped == result.skipped == shrinkpack.info(out).skipped
        assert shrinkpack.verify(out, source=src).ok

    def test_an_empty_pack_is_an_error(self, src, out):
        src.mkdir()
        (src / "a.png").touch()
        with pytest.raises(DataError, match="nothing to write"):
            pack(src, out, on_error="skip")

    def test_images_past_the_pixel_limit_are_refused(self, src, out):
        with pytest.raises(DataError, match="--max-pixels"):
            pack(classed(src), out, max_pixels=100)

    def test_what_is_odd_about_the_images_is_said(self, src, out):
        src.mkdir()
        Image.fromarray(np.full((10, 40), 4000, np.uint16)).save(src / "dim.png")
        Image.new("L", (40, 10)).save(src / "pages.tif", save_all=True, append_images=[Image.new("L", (40, 10))])
        with pytest.warns(ShrinkpackWarning) as caught:
            result = shrinkpack.pack(src, out, size=8, allow=["narrow_range", "pages"])
        assert kinds(result.warnings) == {"stretched", "narrow_range", "pages"} and len(caught) == 1
        assert {warning.filename for warning in caught} == {__file__}
        assert any("--range 0,4095" in warning.message for warning in result.warnings)

    def test_a_sample_keeps_its_split(self, src, out):
        pack(classed(src, 100), out, split="val=0.2")
        before = column(out, "split")
        assert 20 < Counter(before.values())["val"] < 60
        (src / "cat/cat3.png").rename(src / "dog/cat3.png")
        Image.open(src / "cat/cat4.png").save(src / "cat/cat4.bmp")
        (src / "cat/cat4.png").unlink()
        pack(classed(src, 20, ("ant",)), out, split="val=0.2,test=0.1", seed=5)
        by_name = {id.split("/")[1][:-4]: split for id, split in column(out, "split").items()}
        assert all((by_name[id.split("/")[1][:-4]] == "val") == (split == "val") for id, split in before.items())
        pack(src, out, split_seed=1)
        assert any(column(out, "split").get(id) == "train" for id, split in before.items() if split == "val")

    def test_stratify_gives_exact_shares(self, src, out):
        result = pack(classed(classed(src, 40, ("big",)), 10, ("small",)), out, split="val=0.2,test=0.1", stratify=True)
        cells = Counter((sample["split"], sample["class"]) for sample in read(out).values())
        assert [cells[split, name] for split in ("train", "val", "test") for name in ("big", "small")] == [
            28,
            7,
            8,
            2,
            4,
            1,
        ]
        assert not result.warnings

    def test_split_does_not_replace_a_split_of_the_source(self, src, out):
        with pytest.raises(UsageError, match="already has the split val"):
            pack(draw(src, "train/1.png", "val/2.png"), out, split="val=0.1")

    def test_free_space_is_checked_before_decoding(self, src, out, monkeypatch):
        monkeypatch.setattr("shrinkpack.store.local.LocalStorage.free_bytes", lambda self: 1000)
        with pytest.raises(StorageError, match=r"needs about [\d,]+ bytes, and the disk has 1,000 free"):
            pack(classed(src), out)
        assert not out.exists()

    @pytest.mark.parametrize("through_shrink", [False, True])
    def test_preprocess_gives_what_the_loader_gives(self, src, out, tmp_path, through_shrink):
        draw(src, "a/1.jpg", "b/2.png", size=(300, 420), mode="RGB")
        options = {"size": 16, "fit": "crop", "channels": 1, "quiet": True}
        if through_shrink:
            shrinkpack.shrink(src, tmp_path / "small", **options)
            pack(tmp_path / "small", out, size=8)
        else:
            pack(src, out, **options)
        prepare = pickle.loads(pickle.dumps(shrinkpack.preprocess(out, normalize=True)))
        loader = shrinkpack.Loader(out, batch_size=2, normalize=True, device="cpu")
        ((images, labels),) = loader
        for image, label in zip(images, labels, strict=True):
            path = src / ("a/1.jpg", "b/2.png")[label]
            assert all(torch.equal(prepare(form), image) for form in (path, path.read_bytes(), Image.open(path)))
        assert torch.equal(prepare(np.asarray(Image.open(src / "b/2.png"))), images[labels == 1][0])
        with pytest.raises(DataError, match=r"manifest\.json"):
            prepare(out / "manifest.json")


def test_the_real_samples_pack(samples, tmp_path):
    xray = {"labels": samples / "xray/labels.csv", "label_column": "projection", "group_by": "patient_id"}
    assert pack(samples / "xray/images", tmp_path / "xray", size=32, split="val=0.2", **xray).samples == 243
    packed = read(tmp_path / "xray")
    assert all(sample["class"] == id[:2] for id, sample in packed.items())
    assert len({(s["group"], s["split"]) for s in packed.values()}) == len({s["group"] for s in packed.values()}) > 50
    assert pack(samples / "cifar10-subset.tar.gz", tmp_path / "cifar", workers=2).splits == {
        "train": 10_000,
        "test": 2000,
    }

import shutil

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.support import classed, doubts, draw, expected, pack, read, shards_of, snapshot

pytestmark = pytest.mark.usefixtures("inline")


def shrink(src, out, **options):
    return shrinkpack.shrink(src, out, **{"size": 8, "quiet": True, **options})


def images_in(out):
    return sorted(path.relative_to(out).as_posix() for path in out.glob("[!.]*/*"))


def test_imagefolder_reads_the_shrunk_tree(src, out, monkeypatch):
    monkeypatch.undo()
    shrink(draw(src, "a/1.PNG", "a/2.jpg", "b/3.bmp", mode="RGB"), out, exact=True, workers=2)
    assert images_in(out) == ["a/1.PNG", "a/2.png", "b/3.png"]
    folder = ImageFolder(out)
    assert (folder.classes, folder.targets) == (["a", "b"], [0, 0, 1])
    for (image, _), name in zip(folder, ("a/1.PNG", "a/2.jpg", "b/3.bmp"), strict=True):
        np.testing.assert_array_equal(np.asarray(image).transpose(2, 0, 1), expected(src / name, 8, "RGB"))


def test_jpeg_keeps_the_names_that_fit(src, out):
    shrink(draw(src, "a/1.jpeg", "a/2.png"), out, format="jpeg")
    assert images_in(out) == ["a/1.jpeg", "a/2.jpg"] and Image.open(out / "a/2.jpg").format == "JPEG"


def test_a_second_run_does_only_what_changed(src, out):
    shrink(classed(src, 3, ("ant", "cat", "dog")), out)
    (out / "cat/mine.png").write_text("not ours")
    before = snapshot(out)
    assert not shrink(src, out).changed and snapshot(out) == before
    draw(src, "cat/cat0.png", seed=1)
    (src / "cat/cat1.png").rename(src / "dog/cat1.png")
    (src / "ant").rename(src / ".ant")
    (out / "dog/dog0.png").write_text("spoilt")
    assert doubts(src, out, shrink).keys() == {"lost_class"} and (out / "ant").exists()
    written = [path for path, was in snapshot(out).items() if path.suffix == ".png" and was != before.get(path)]
    assert sorted(path.name for path in written) == ["cat0.png", "cat1.png", "dog0.png"]
    result = shrink(src, out, force=True)
    assert (result.decoded, result.reused, result.removed) == (0, 6, 4)
    assert images_in(out) == sorted([*images_in(src), "cat/mine.png"]) and not (out / "ant").exists()
    assert shrink(src, out, size=4).decoded == 6


def test_sources_with_one_output_name_both_survive(src, out, tmp_path):
    draw(classed(src, 4), "cat/x.png", "cat/x.jpg", "cat/x.bmp", "cat/x.jpg.png")
    assert shrink(src, out).samples == 12 == len(images_in(out))
    pack(out, tmp_path / "through", split="val=0.4")
    pack(src, tmp_path / "direct", size=8, split="val=0.4")
    assert shards_of(tmp_path / "through") == shards_of(tmp_path / "direct")


def test_someone_elses_file_is_never_replaced(src, out):
    draw(out, "cat/cat0.png", seed="theirs")
    theirs = (out / "cat/cat0.png").read_bytes()
    with pytest.raises(DataError, match=r"did not write.*cat/cat0\.png"):
        shrink(classed(src), out)
    assert (out / "cat/cat0.png").read_bytes() == theirs


def test_a_failed_run_leaves_a_tree_that_pack_refuses(src, out, tmp_path):
    (classed(src) / "cat/bad.png").touch()
    with pytest.raises(DataError, match=r"cat/bad\.png"):
        shrink(src, out)
    with pytest.raises(DataError, match="unfinished"):
        pack(out, tmp_path / "pack")
    assert shrink(src, out, on_error="skip").decoded == 0
    assert pack(out, tmp_path / "pack").samples == 12
    before = snapshot(out)
    assert not shrink(src, out, on_error="skip").changed
    assert {p: facts for p, facts in snapshot(out).items() if p.suffix == ".png"}.items() <= before.items()


@pytest.mark.parametrize("options", [{"range": "0,4095"}, {"dtype": "uint16"}])
def test_deep_pixels_are_treated_once(src, out, tmp_path, options):
    src.mkdir()
    Image.fromarray(np.full((16, 16), 2048, np.uint16)).save(src / "a.png")
    shrink(src, out, **options)
    for name, given in (("bare", {}), ("repeated", {"size": 8, **options})):
        pack(out, tmp_path / name, **given)
        assert np.unique(read(tmp_path / name)["a.png"]["image"]).tolist() == [128 if "range" in options else 2048]


def test_what_png_cannot_hold_is_refused(src, out):
    with pytest.raises(UsageError, match="float32"):
        shrink(classed(src), out, dtype="float32")


def test_options_given_only_to_pack_work_as_on_the_source(src, out, tmp_path):
    names = [f"{folder}/{i}.jpg" for folder in "ab" for i in range(6)] + ["a/0.png"]
    shrink(draw(src, *names), out)
    (tmp_path / "labels.csv").write_text("file,label\n" + "".join(f"{name},c{i % 3}\n" for i, name in enumerate(names)))
    (tmp_path / "bad.txt").write_text("b/2.jpg\n")
    for number, options in enumerate(
        ({"labels": tmp_path / "labels.csv"}, {"exclude": tmp_path / "bad.txt"}, {"target": "none"})
    ):
        pack(out, tmp_path / f"through{number}", split="val=0.5", **options)
        pack(src, tmp_path / f"direct{number}", split="val=0.5", size=8, **options)
        assert shards_of(tmp_path / f"through{number}") == shards_of(tmp_path / f"direct{number}")


def test_the_options_of_shrink_can_be_given_to_pack_again(src, out, tmp_path):
    (draw(src, "1.jpg", "2.jpg") / "sheet.csv").write_text("scan,dx,label\n1,x,p\n2,y,q\n")
    options = {"labels": "sheet.csv", "file_column": "scan", "label_column": "dx", "group_by": "label", "size": 8}
    shrink(src, out, **options)
    pack(out, tmp_path / "pack", **options)
    assert {id: (s["class"], s["group"]) for id, s in read(tmp_path / "pack").items()} == {
        "1.png": ("x", "p"),
        "2.png": ("y", "q"),
    }


def test_only_what_shrink_wrote_is_ever_removed(src, out, tmp_path):
    (classed(src) / "cat/bad.png").touch()
    shrink(src, tmp_path / "first", on_error="skip")
    shutil.copytree(tmp_path / "first", out)
    for name in ("cat/bad.png", "cat/cat0.png"):
        (out / name).write_text("mine")
    for name in ("cat/bad.png", "cat/cat0.png", "cat/cat1.png"):
        (src / name).unlink()
    result = shrink(src, out)
    assert (result.decoded, result.removed) == (0, 1) and not (out / "cat/cat1.png").exists()
    assert (out / "cat/bad.png").read_text() == (out / "cat/cat0.png").read_text() == "mine"


def test_a_source_that_has_gone_bad_does_not_empty_the_tree(src, out):
    shrink(classed(src), out)
    for path in sorted(src.glob("*/*"))[1:]:
        path.write_bytes(b"")
    with pytest.raises(DataError, match="--force"):
        shrink(src, out, on_error="skip")
    assert len(images_in(out)) == 12

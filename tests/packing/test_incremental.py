import os
import shutil

import numpy as np
import pytest

import shrinkpack
from shrinkpack import DataError
from tests.support import (
    classed,
    column,
    draw,
    expected,
    flip_a_bit,
    kinds,
    manifest_of,
    pack,
    read,
    shards_of,
    snapshot,
)

pytestmark = pytest.mark.usefixtures("inline", "small_shards")


def same_as_fresh(src, out, **options):
    fresh = out.with_name(f"fresh-{os.urandom(4).hex()}")
    pack(src, fresh, **options)
    return shards_of(out) == shards_of(fresh)


def shard_paths(out):
    return [out / shard["path"] for shard in manifest_of(out)["splits"]["train"]["shards"]]


def test_only_new_and_changed_files_are_decoded(src, out):
    pack(classed(src, 12), out, size=8)
    draw(src, "cat/cat0.png", seed=1)
    result = pack(src, out)
    assert (result.decoded, result.reused, result.shards_written, result.generation) == (1, 23, 1, 2)
    (src / "dog/dog1.png").unlink()
    assert pack(src, out).decoded == 0
    assert pack(draw(src, "dog/new.png", "dog/newer.png"), out).decoded == 2
    assert same_as_fresh(src, out, size=8)


def test_new_labels_and_renamed_folders_decode_nothing(src, out, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("file,label\ncat0,a\ndog0,b\n")
    pack(classed(src, 1), out, labels=labels)
    labels.write_text("file,label\ncat0,b\ndog0,a\n")
    (src / "cat").rename(src / "kitten")
    assert pack(src, out).decoded == 0
    assert column(out, "class") == {"kitten/cat0.png": "b", "dog/dog0.png": "a"}


def test_with_nothing_to_do_no_file_changes(src, out):
    pack(classed(src), out, size=8, augment="RandomHorizontalFlip()", seed="auto")
    (src / "log.txt").write_text("not an image")
    before = snapshot(out)
    assert not pack(src, out).changed and snapshot(out) == before


def test_the_manifest_keeps_its_time_when_a_change_makes_no_difference(src, out):
    pack(classed(src), out)
    before = snapshot(out)[out / "manifest.json"]
    (src / "cat/empty").mkdir()
    assert not pack(src, out).changed and snapshot(out)[out / "manifest.json"] == before
    before = snapshot(out)
    assert not pack(src, out).changed and snapshot(out) == before


def test_an_edit_that_restores_size_and_mtime_is_noticed(src, out):
    pack(draw(src, "a.bmp", "b.bmp"), out)
    status = (src / "a.bmp").stat()
    draw(src, "a.bmp", seed=1)
    os.utime(src / "a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert pack(src, out).decoded == 1
    np.testing.assert_array_equal(read(out)["a.bmp"]["image"], expected(src / "a.bmp"))


def test_checksum_goes_by_content_alone(src, out, tmp_path):
    pack(classed(src), out, checksum=True)
    copy = shutil.copytree(src, tmp_path / "copy", copy_function=shutil.copyfile)
    assert not pack(copy, out).changed
    assert pack(draw(copy, "cat/cat0.png", seed=1), out).decoded == 1


def test_verify_finds_pixels_that_the_stamps_hide(src, out, monkeypatch):
    monkeypatch.setattr("shrinkpack.sources.tree.folder.stamp_of", lambda status: str(status.st_ino).encode())
    pack(draw(src, "a.bmp", "b.bmp"), out)
    result = shrinkpack.verify(out, source=draw(src, "a.bmp", seed=1))
    assert [(problem.kind, problem.paths) for problem in result.problems] == [("pixels", ("a.bmp",))]
    assert pack(src, out, checksum=True).changed and shrinkpack.verify(out, source=src).ok


def test_dry_run_and_verify_say_what_is_stale(src, out):
    planned = pack(classed(src), out, size=8, dry_run=True)
    assert (planned.changed, planned.decoded, planned.reasons, out.exists()) == (
        True,
        12,
        ["there is no pack yet"],
        False,
    )
    pack(src, out, size=8)
    assert not pack(src, out, dry_run=True).changed and shrinkpack.verify(out, source=src).compared == 12
    draw(src, "cat/cat0.png", "cat/new.png", seed=1)
    (src / "dog/dog0.png").unlink()
    before = snapshot(out)
    planned, verified = pack(src, out, dry_run=True), shrinkpack.verify(out, source=src)
    assert planned.reasons == ["1 new: cat/new.png", "1 changed: cat/cat0.png", "1 gone: dog/dog0.png"]
    assert verified.stale and verified.problems[0].paths == ("cat/cat0.png", "cat/new.png", "dog/dog0.png")
    assert snapshot(out) == before
    done = pack(src, out)
    assert (planned.decoded, planned.shards_written, planned.generation) == (done.decoded, done.shards_written, 2)


@pytest.mark.parametrize(
    ("damage", "kind"), [(flip_a_bit, "checksum"), (os.unlink, "missing"), (lambda path: os.truncate(path, 99), "size")]
)
def test_repair_rebuilds_only_the_damaged_shard(src, out, damage, kind):
    pack(classed(src, 12), out)
    victim, *others = shard_paths(out)
    damage(victim)
    (problem,) = shrinkpack.verify(out).problems
    assert (problem.kind, problem.paths) == (kind, (f"shards/{victim.name}",)) and "--repair" in problem.message
    before = snapshot(out)
    result = pack(src, out, repair=True)
    assert (result.changed, result.shards_written) == (True, 1)
    assert result.decoded == manifest_of(out)["splits"]["train"]["shards"][0]["count"]
    assert shrinkpack.verify(out).ok and all(snapshot(out)[path] == before[path] for path in others)
    assert not pack(src, out, repair=True).changed


def test_damaged_facts_are_repaired_too(src, out):
    pack(classed(src), out)
    flip_a_bit(next(out.glob("shards/rows-*")))
    assert not shrinkpack.verify(out).ok
    assert pack(src, out, repair=True).changed and shrinkpack.verify(out).ok


def test_rows_are_never_copied_from_a_damaged_shard(src, out):
    pack(classed(src, 2), out)
    flip_a_bit(shard_paths(out)[0])
    assert pack(draw(src, "cat/cat0.png", seed=1), out).decoded == 4
    assert same_as_fresh(src, out)


def test_options_are_inherited_unless_given_fresh_or_from_a_config(src, out, tmp_path):
    pack(classed(src), out, size=8, fit="pad", split="val=0.3")
    assert pack(src, out, size=4).recipe == pack(src, out).recipe
    assert {sample["image"].shape for sample in read(out).values()} == {(1, 4, 4)}
    assert same_as_fresh(src, out, size=4, fit="pad", split="val=0.3")
    assert list(pack(src, out, split="none").splits) == ["train"]
    (tmp_path / "recipe.toml").write_text("size = 6")
    pack(src, out, config=tmp_path / "recipe.toml")
    assert same_as_fresh(src, out, size=6)
    pack(src, out, fresh=True)
    assert same_as_fresh(src, out)


def test_a_project_can_be_moved_whole(tmp_path):
    project = tmp_path / "here"
    classed(project / "raw", 1)
    (project / "labels.csv").write_text("file,label\ncat0,a\ndog0,b\n")
    pack(project / "raw", project / "data", labels=project / "labels.csv")
    project = project.rename(tmp_path / "there")
    assert not pack(project / "raw", project / "data").changed


def test_classes_and_statistics_carry_over_until_fresh(src, out):
    pack(classed(src), out)
    mean = manifest_of(out)["mean"]
    assert pack(classed(src, 3, ("ant",)), out).classes == ["cat", "dog", "ant"]
    shutil.rmtree(src / "cat")
    assert pack(src, out, force=True).classes == ["cat", "dog", "ant"] and manifest_of(out)["mean"] == mean
    assert all(name == id[:3] for id, name in column(out, "class").items())
    with pytest.raises(DataError, match="--fresh"):
        pack(src, out, classes=["ant", "dog"])
    result = pack(src, out, fresh=True)
    assert (result.classes, result.decoded) == (["ant", "dog"], 0) and manifest_of(out)["mean"] != mean
    assert same_as_fresh(src, out)


def test_the_channel_count_carries_over(src, out):
    pack(classed(src), out)
    draw(src, "cat/colour.png", mode="RGB")
    with pytest.raises(DataError, match=r"cat/colour\.png has 3 channels.*--channels"):
        pack(src, out)
    assert pack(src, out, fresh=True).decoded == 1 and same_as_fresh(src, out)
    (src / "cat/colour.png").unlink()
    pack(src, out)
    assert same_as_fresh(src, out, channels=3)
    assert pack(src, out, fresh=True).decoded == 0 and same_as_fresh(src, out)


def test_statistics_that_no_longer_fit_are_computed_anew(src, out):
    pack(classed(src), out)
    assert kinds(pack(src, out, channels=3).warnings) == {"new_statistics"} and len(manifest_of(out)["mean"]) == 3


def test_like_takes_pixels_classes_and_statistics(src, out, tmp_path):
    pack(classed(src, 3, ("ant", "cat", "dog")), out, size=8, exact=True)
    test = tmp_path / "test-pack"
    pack(draw(tmp_path / "test", "dog/1.png", "cat/2.png", mode="RGB"), test, like=out)
    assert [manifest_of(test)[key] for key in ("classes", "mean", "std")] == [
        manifest_of(out)[k] for k in ("classes", "mean", "std")
    ]
    np.testing.assert_array_equal(read(test)["dog/1.png"]["image"], expected(tmp_path / "test/dog/1.png", 8))
    assert read(test)["dog/1.png"]["label"] == 2 and not pack(tmp_path / "test", test).changed
    with pytest.raises(DataError, match="has no class eel"):
        pack(draw(tmp_path / "test", "eel/3.png"), test, like=out)


def test_a_source_that_lost_most_of_its_files_does_not_replace_the_pack(src, out):
    pack(classed(src), out)
    for path in sorted(src.glob("*/*.png"))[2:-2]:
        path.unlink()
    with pytest.raises(DataError, match=r"(?s)8 of the 12 samples.*--force"):
        pack(src, out)
    assert manifest_of(out)["generation"] == 1 and pack(src, out, force=True).samples == 4
    shutil.rmtree(src)
    src.mkdir()
    with pytest.raises(DataError, match="mounted"):
        pack(src, out, force=True)


def test_like_follows_the_step_that_set_the_shape(src, out, tmp_path):
    shrinkpack.shrink(classed(src, 2, size=(20, 40)), tmp_path / "small", size=16, fit="crop", quiet=True)
    pack(tmp_path / "small", out, size=8)
    pack(src, tmp_path / "test", like=out)
    assert same_as_fresh(src, tmp_path / "test", size=8, fit="crop")


def test_dry_run_sees_a_new_empty_class(src, out):
    pack(classed(src), out)
    (src / "eel").mkdir()
    assert pack(src, out, dry_run=True).reasons == pack(src, out).reasons == ["other classes"]

"""Several SRC as one, and only the files of a list."""

import os
import shutil

import fsspec
import numpy as np
import pytest

import shrinkpack
from shrinkpack import DataError, UsageError
from shrinkpack.cli.app import _run
from shrinkpack.options import resolve
from shrinkpack.sources.patterns import with_each_source
from tests.support import classed, column, draw, expected, kinds, manifest_of, pack, read, run

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def two(tmp_path):
    """They share a class, and the names of its files."""
    return [classed(tmp_path / "a", 3, ("dog", "eel"), seed=1), classed(tmp_path / "b", 3, ("cat", "dog"), seed=2)]


def test_classes_merge_by_name_and_ids_do_not_collide(two, out, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "b"), "zip", two[1])
    for sources in (two, [two[0], archive], f"{tmp_path}/[ab]", f"{tmp_path}/{{a,b}}"):
        result = pack(sources, out, fresh=True)
        assert (result.classes, result.samples, result.warnings) == (["cat", "dog", "eel"], 12, [])
        for id, sample in read(out).items():
            assert sample["class"] == id.split("/")[1]
            np.testing.assert_array_equal(sample["image"], expected(tmp_path / id))
    assert _run(["verify", str(out), "--source", str(two[0]), "--source", str(two[1])]) == 0


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("*", "a b"), ("{a,b}/*.zip", "0 1 2"), ("**/*.zip", "0 1 2 3"), ("b/*/*", "3"), ("a/{0..1}.zip", "0 1")],
)
def test_patterns_mean_the_same_at_a_url_and_on_a_disk(pattern, names, tmp_path):
    for root in (str(tmp_path), f"memory://{tmp_path.name}"):
        for name in ("a/0.zip", "a/1.zip", "b/2.zip", "b/deep/3.zip"):
            with fsspec.open(f"{root}/{name}", "wb"):
                pass
        assert with_each_source(resolve("scan", {"src": f"{root}/{pattern}"}))[1].names == tuple(names.split())


def test_a_range_beyond_the_limit_is_refused_before_it_is_spelled_out(out, tmp_path):
    with pytest.raises(UsageError, match="which is the limit"):
        pack(f"{tmp_path}/t-{{0..99999999999}}.tar", out)


def test_a_further_source_decodes_only_itself_and_moves_no_sample(two, out, tmp_path):
    pack(two[0], out, split="val=0.5")
    before = column(out, "split")
    assert pack([*two, classed(tmp_path / "other/a", 1, seed=3)], out).decoded == 8
    after = column(out, "split")
    assert all(after[f"{tmp_path.name}/a/{id}"] == split for id, split in before.items())
    assert not pack([*two, tmp_path / "other/a"], out).changed


def test_one_table_serves_all_the_folders(out, tmp_path):
    parts = draw(tmp_path / "part1", "x.png", "y.png"), draw(tmp_path / "part2", "z.png")
    (tmp_path / "t.csv").write_text("image_id,label,age\nz,b,3\nx,a,1\ny,a,2\n")
    pack(list(parts), out, labels=tmp_path / "t.csv", column="age", exclude="part1/y.png")
    assert [(s["id"], s["label"], s["columns"]) for s in sorted(shrinkpack.ls(out).samples, key=str)] == [
        ("part1/x.png", "a", {"age": 1}),
        ("part2/z.png", "b", {"age": 3}),
    ]
    assert kinds(pack(list(parts), tmp_path / "bare").warnings) == {"no_labels"}


def test_sources_that_are_named_as_splits_are_those(out, tmp_path):
    sources = [classed(tmp_path / "train"), classed(tmp_path / "valid", 1, seed=1), draw(tmp_path / "test", "q.png")]
    assert pack(sources, out).splits == {"train": 12, "val": 2, "test": 1}
    assert column(out, "class")["test/q.png"] is None
    shrinkpack.shrink(sources, tmp_path / "small", size=8, quiet=True)
    pack(tmp_path / "small", tmp_path / "again")
    assert [column(tmp_path / "again", key) for key in ("class", "split")] == [
        column(out, "class"),
        column(out, "split"),
    ]


def test_packs_merge(two, out, tmp_path):
    for source in two:
        pack(source, f"{source}-pack")
    pack([f"{source}-pack" for source in two], out)
    assert all(name == id.split("/")[1] for id, name in column(out, "class").items()) and len(read(out)) == 12


def test_refusals(two, out, tmp_path):
    with pytest.raises(DataError, match=r"flat/q\.png has no label"):
        pack([two[0], draw(tmp_path / "flat", "q.png")], out)
    for sources in ([two[0], two[0]], [two[0], two[0] / "dog"]):
        with pytest.raises(UsageError, match="twice"):
            pack(sources, out)
    with pytest.raises(DataError, match="nothing matches"):
        pack(f"{tmp_path}/z*", out)
    with pytest.raises(UsageError, match="one more SRC"):
        pack(two, tmp_path / "flat")


def test_swapping_src_and_out_does_not_write_into_the_source(src, out, inline):
    pack(classed(src, 2), out, size=8)
    before = sorted(src.rglob("*"))
    with pytest.raises(UsageError, match="Name SRC first"):
        pack(out, src)
    assert sorted(src.rglob("*")) == before
    moved = src.rename(src.with_name("moved"))
    assert not pack(moved, out).changed and shrinkpack.info(out).source == [str(moved)]
    with pytest.raises(UsageError, match="Name SRC first"):
        pack(out, moved)


def test_a_pack_of_an_export_may_be_exported_there_again(src, out, tmp_path, inline):
    pack(classed(src, 2), out, size=8)
    shrinkpack.export(out, tmp_path / "images", quiet=True)
    pack(tmp_path / "images", tmp_path / "again")
    assert shrinkpack.export(tmp_path / "again", tmp_path / "images", quiet=True).samples == 4


@pytest.mark.parametrize("null", [False, True])
def test_a_list_from_find(src, out, null, capsys):
    draw(classed(src, 2, ("cat", "dog", "eel")), "cat/#1 \u00e9.png", "cat/.hidden.png")
    (src / "cat/notes.txt").touch()
    names = [
        os.path.join(folder, name)
        for top in ("cat", "dog")
        for folder, _, files in os.walk(src / top)
        for name in ["", *files]
    ]
    text = "".join(os.path.relpath(name, src.parent) + "\n\0"[null] for name in names)
    arguments = "pack", src, out, "--files-from", "-", *["--null"] * null
    done = run(*arguments, input=text, cwd=src.parent)
    assert (done.returncode, done.stderr, len(read(out)), manifest_of(out)["classes"]) == (0, "", 5, ["cat", "dog"])
    assert _run(["pack", str(src), str(out)]) == 2
    assert "--files-from none" in capsys.readouterr().err and len(read(out)) == 5
    assert _run(["pack", str(src), str(out), "--files-from", "none"]) == 0 and len(read(out)) == 7


def test_a_list_in_a_file_is_remembered_and_never_dropped_in_silence(src, out, tmp_path):
    (listed := tmp_path / "list.txt").write_text(f"cat/cat0.png\n{classed(src)}/dog/dog1.png\n")
    assert pack(src, out, files_from=listed).samples == 2
    listed.write_text(listed.read_text() + "./cat/cat5.png\n")
    assert pack(src, out).decoded == 1
    with pytest.raises(UsageError, match="--files-from again"):
        pack(src, out, fresh=True)
    listed.write_text(listed.read_text() + "cat/gone.png\n")
    with pytest.raises(DataError, match=r"cat/gone\.png: the list names it"):
        pack(src, out)
    for text in ("", "other.png\n"):
        listed.write_text(text)
        with pytest.raises(DataError, match=r"list\.txt for --files-from"):
            pack(src, out)
    listed.unlink()
    with pytest.raises(UsageError, match="no such file"):
        pack(src, out)
    assert len(read(out)) == 3


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_list_as_an_editor_saves_it(encoding, src, out, tmp_path):
    (tmp_path / "list.txt").write_text("cat/café crème.png\r\n", encoding)
    assert pack(draw(classed(src, 1), "cat/café crème.png"), out, exclude=tmp_path / "list.txt").samples == 2


def test_a_list_over_several_sources(two, out):
    done = run("pack", *two, out, "--files-from", "-", input=f"{two[0]}/eel/eel0.png\nb/dog/dog1.png\n")
    assert done.returncode == 0 and column(out, "class") == {"a/eel/eel0.png": "eel", "b/dog/dog1.png": "dog"}


def test_a_later_set_as_test(two, out, tmp_path):
    pack(two, out)
    assert pack(two[0], tmp_path / "later", like=out, split="test=1").splits == {"test": 6}
    assert column(tmp_path / "later", "label")["eel/eel0.png"] == 2

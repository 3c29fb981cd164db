"""Joining a table's rows to files, and turning cells into targets."""

import numpy as np
import pytest

from shrinkpack import DataError, UsageError
from tests.sources.test_trees import through_all
from tests.support import classed, column, doubts, draw, kinds, pack, read

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        (tmp_path / "labels.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "labels.csv"

    return write


def test_names_match_however_they_are_spelt(src, out, table):
    names = ["x/0001.png", "x/563118e4.png", "x/c.jpg", "y/d.png", "y/e.png", "y/f.v2.png", "y/G.png", "y/h.png"]
    spellings = ["0001", "563118e4", "c.jpg", "./y/d.png", "y\\e", "f.v2", "g.PNG", "/old/disk/raw/y/h.png"]
    labels = ["NA", "None", "null", "1e3", "=A1", "nan", "TRUE", "007"]
    through_all(draw(src, *names), out, labels=table("id,label", *map(",".join, zip(spellings, labels, strict=True))))
    assert column(out, "class") == dict(zip(names, labels, strict=True))


def test_the_exact_path_wins_and_an_ambiguous_name_is_an_error(src, out, table):
    draw(src, "1.png", "a/1.png", "a/2.png", "b/2.png")
    pack(src, out, labels=table("file,label", "1.png,top", "a/1.png,inner"))
    assert column(out, "class") == {"1.png": "top", "a/1.png": "inner"}
    with pytest.raises(DataError, match=r"line 2 .*'2' could mean a/2\.png, b/2\.png"):
        pack(src, out, labels=table("file,label", "2,x"))


def test_a_row_for_another_folder_is_not_given_to_a_namesake(src, out, table):
    draw(src, "train/1.png", "train/2.png")
    result = pack(src, out, labels=table("file,label", "test/1.png,x", "train/2.png,y"), on_error="skip")
    assert list(read(out)) == ["train/2.png"] and result.skipped[0].path == "test/1.png"


def test_bad_rows_are_listed_and_follow_on_error(src, out, table):
    draw(src, *(f"{name}.png" for name in ("good", "twice", "blank", "torn", "unlisted")))
    labels = table("file,label", "good,a", "twice,b", "twice,b", "blank,", "torn,a", "torn,b", "ghost,a")
    with pytest.raises(DataError) as caught:
        pack(src, out, labels=labels)
    assert [skip.path for skip in caught.value.skipped] == ["blank.png", "ghost", "torn.png"]
    result = through_all(src, out, labels=labels, on_error="skip")
    assert column(out, "class") == {"good.png": "a", "twice.png": "b"}
    assert result.ignored == {"no row in the table": 1} and "unlisted.png" in result.warnings[0].message


def test_metadata_in_the_source_is_found(src, out):
    draw(src, "train/1.png", "test/1.png")
    (src / "train/metadata.csv").write_text("file_name,label\n1.png,a\n")
    (src / "test/metadata.csv").write_text("file_name,label\n1.png,b\n")
    through_all(src, out)
    assert {id: (s["class"], s["split"]) for id, s in read(out).items()} == {
        "train/1.png": ("a", "train"),
        "test/1.png": ("b", "test"),
    }
    (src / "test/metadata.csv").write_text("file_name,label\n1.png,a\n")
    assert pack(src, out).changed and column(out, "class")["test/1.png"] == "a"


def test_labels_that_differ_in_case_stop_the_run(src, out, table):
    found = doubts(draw(src, "1.png", "2.png"), out, labels=table("file,label", "1,Cat", "2,cat"))
    assert "'Cat' and 'cat'" in found["label_case"]


@pytest.mark.parametrize("spell", [str, "{}.0".format])
def test_integer_labels_keep_their_values(src, out, table, spell):
    values = [*range(7), *range(8, 12)]
    through_all(
        draw(src, *(f"i{v}.png" for v in values)),
        out,
        labels=table("file,label", *(f"i{v},{spell(v)}" for v in values)),
    )
    assert {id: int(label) for id, label in column(out, "label").items()} == {f"i{v}.png": v for v in values}


def test_a_class_list_names_integer_labels(src, out, table):
    through_all(draw(src, "a.png", "b.png"), out, labels=table("file,label", "a,2", "b,0"), classes=["z", "y", "x"])
    assert column(out, "class") == {"a.png": "x", "b.png": "z"}


@pytest.mark.parametrize(
    ("lines", "options", "classes", "targets"),
    [
        (("file,label", "a,x|z", "b,y"), {"target": "multilabel"}, ["x", "y", "z"], [[1, 0, 1], [0, 1, 0]]),
        (("file,label", "a,\"['x', 'y z']\"", "b,[]"), {"target": "multilabel"}, ["x", "y z"], [[1, 1], [0, 0]]),
        (("file,label", "a,0|1", "b,1|0"), {"target": "multilabel"}, ["0", "1"], [[0, 1], [1, 0]]),
        (
            ("file,label", "a,x|y;z", "b,z"),
            {"target": "multilabel", "label_separator": ";"},
            ["x|y", "z"],
            [[1, 1], [0, 1]],
        ),
        (("file,label", "a,[0.5 1]", "b,[2 3]"), {"target": "numeric"}, [], [[0.5, 1], [2, 3]]),
        (("file,label", "a,x y", "b,"), {"target": "multilabel"}, ["x", "y"], [[1, 1], [0, 0]]),
        (("file,label", "a,x", "a,big y", "b,x"), {"target": "multilabel"}, ["big y", "x"], [[1, 1], [0, 1]]),
        (
            ("file,q,p", "a,1,0", "b,1,1"),
            {"target": "multilabel", "label_column": ["q", "p"]},
            ["q", "p"],
            [[1, 0], [1, 1]],
        ),
        (("file,age", "a,31.5", "b,-2e3"), {"target": "numeric", "label_column": "age"}, [], [31.5, -2000]),
        (("file,x,y", "a,1,2", "b,3,4"), {"target": "numeric", "label_column": ["x", "y"]}, [], [[1, 2], [3, 4]]),
    ],
)
def test_multi_hot_and_numeric_targets(src, out, table, lines, options, classes, targets):
    assert through_all(draw(src, "a.png", "b.png"), out, labels=table(*lines), **options).classes == classes
    labels = column(out, "label")
    np.testing.assert_array_equal(np.stack([labels["a.png"], labels["b.png"]]), np.float32(targets), strict=True)


def test_a_number_that_could_be_misread_is_refused(src, out, table):
    with pytest.raises(DataError, match="'1,234' is not a number"):
        pack(draw(src, "a.png", "b.png"), out, labels=table("file;label", "a;1,234", "b;2"), target="numeric")


def test_a_table_gives_splits_and_groups(src, out, table):
    rows = [f"cat{i},p{i // 2},{'Validation' if i < 2 else 'train'}" for i in range(6)] + [
        f"dog{i},q{i // 3},train" for i in range(6)
    ]
    labels = table("file,patient,fold", *rows)
    result = through_all(classed(src), out, labels=labels, split_column="fold", group_by="patient", split="test=0.4")
    samples = read(out)
    assert result.splits["val"] == 2 and all(s["class"] == id[:3] for id, s in samples.items())
    assert len({(s["group"], s["split"]) for s in samples.values()}) == 5


def test_a_group_that_the_source_tears_stops_the_run(src, out):
    assert "split_leak" in doubts(draw(src, "train/p1_a.png", "val/p1_b.png"), out, group_from=r"p\d")


def test_a_column_without_a_table_is_a_usage_error(src, out):
    with pytest.raises(UsageError, match="--group-by names a column, but there is no table"):
        pack(classed(src), out, group_by="patient")


def test_a_table_with_no_usual_label_column_never_passes_quietly(src, out, table, tmp_path):
    labels = table("image_id,lesion_id,dx", "a,1,mel", "b,2,nv")
    found = doubts(draw(src, "part1/a.png", "part2/b.png"), out, labels=labels, group_by="lesion_id")
    assert found.keys() == {"folder_labels"}
    with pytest.raises(UsageError, match="--label-column"):
        pack(draw(tmp_path / "flat", "train/a.png", "test/b.png"), tmp_path / "x", labels=labels, group_by="lesion_id")


def test_rows_that_lead_past_the_source_match_nothing(src, out, table):
    draw(src, "train/1.png", "train/2.png")
    result = pack(src / "train", out, labels=table("file,label", "train/1.png,a", "test/2.png,b"), on_error="skip")
    assert list(read(out)) == ["1.png"] and result.skipped[0].path == "test/2.png"


def test_a_column_called_set_is_a_split_only_if_it_looks_like_one(src, out, table):
    draw(src, "a.png", "b.png")
    assert pack(src, out, labels=table("file,label,set", "a,x,Base", "b,y,Jungle")).splits == {"train": 2}
    assert pack(src, out, labels=table("file,label,set", "a,x,train", "b,y,test")).splits == {"train": 1, "test": 1}


def test_labels_whose_indices_are_not_their_values_get_a_warning(src, out, table):
    result = pack(draw(src, "a.png", "b.png"), out, labels=table("file,label", "a,1", "b,-1"))
    assert result.classes == ["-1", "1"] and kinds(result.warnings) == {"class_order"}


def test_a_table_that_overrides_class_folders_says_so(src, out):
    (classed(src, 1) / "metadata.csv").write_text("file_name,category\ncat0,indoor\ndog0,outdoor\n")
    assert kinds(pack(src, out).warnings) == {"table_labels"}

"""The table is the user's too: scan --table writes it, and --labels takes it back from a file or from Python."""

import csv
import shlex
import subprocess
import sys

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shrinkpack
from shrinkpack import DataError, UsageError
from shrinkpack.labels import corrections
from tests.sources.layouts import labels, pictures, write
from tests.sources.records import to_tar
from tests.support import call, classed, column, doubts, encoded, pack, read, run

pytestmark = pytest.mark.usefixtures("inline")


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def save_rows(path, rows):
    pandas.DataFrame(rows.values()).to_csv(path, index=False)
    return path


def facts(out):
    return {
        id: (s["split"], s["group"], s.get("class") or s.get("label", np.zeros(0)).tolist())
        for id, s in read(out).items()
    }


def test_the_table_says_where_each_fact_came_from(src, tmp_path):
    lists = {"train.txt": "cat/p1_0\ndog/p2_0", "val.txt": "\ncat/p3_0", "fixes.csv": "file,label\np2_0,cat"}
    write(src, pictures("cat/p1_0.png", "dog/p2_0.png", "cat/p3_0.png", "dog/p4_0.png") | lists)
    options = {"labels": "{split}.txt", "group_from": r"p\d", "relabel": "fixes.csv"}
    shrinkpack.scan(src, table=tmp_path / "t.csv", quiet=True, **options)
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "file,split,label,group,split_from,label_from,group_from",
        "cat/p1_0.png,train,cat,p1,line 1 of train.txt,folders,file names",
        "cat/p3_0.png,val,cat,p3,line 2 of val.txt,folders,file names",
        "dog/p2_0.png,train,cat,p2,line 2 of train.txt,line 2 of fixes.csv,file names",
        'dog/p4_0.png,,,,"left out, with no row in train.txt, val.txt",,',
    ]


ODD = ["+ve/=1.png", '-ve/@a, "b".png', "'+ve/line\nbreak.png", " spaced /é.png", "+ve/# 3.png"]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (pictures(*ODD), {}),
        (pictures("a.png", "b.png"), {}),
        (
            pictures(*(f"{c}/p{at}_0.png" for c in "ab" for at in range(8))),
            {"split": "val=0.4", "group_from": r"p[0-5]|$"},
        ),
        (pictures("a.png", "b.png", "c.png") | {"t.csv": "file,label,split\na,x,train\nb,,test"}, {"labels": "t.csv"}),
        (
            pictures("a.png", "b.png") | {"t.csv": "file,label\na,big cat|-dog\nb,"},
            {"labels": "t.csv", "target": "multilabel"},
        ),
        (
            pictures("a.png", "b.png") | {"t.csv": "file,label\na,-1.5|2\nb,3|"},
            {"labels": "t.csv", "target": "numeric"},
        ),
    ],
)
def test_the_table_gives_the_same_pack_again(files, options, src, out, tmp_path):
    shrinkpack.scan(write(src, files), table=tmp_path / "t.csv", quiet=True, **options)
    pack(src, out, **options)
    pack(src, tmp_path / "again", labels=tmp_path / "t.csv", target=options.get("target"))
    np.testing.assert_equal(facts(tmp_path / "again"), facts(out))
    cells = [cell for row in rows_of(tmp_path / "t.csv").values() for cell in row.values()]
    assert not any(cell.startswith(("=", "+", "-", "@")) or "\n" in cell for cell in cells)


@pytest.mark.parametrize("kind", ["parquet", "array", "several"])
def test_the_table_serves_every_kind_of_source(kind, src, out, tmp_path):
    source, options = [classed(tmp_path / "train", 1), classed(tmp_path / "test", 1, seed=1)], {}
    if kind == "parquet":
        pq.write_table(
            pa.table({"image": [encoded(0), encoded(1)], "label": ["a", "b"]}), source := tmp_path / "t.parquet"
        )
    elif kind == "array":
        source, options = np.zeros((3, 8, 8), np.uint8), {"labels": np.array(["a", "b", "a"])}
    shrinkpack.scan(source, table=tmp_path / "t.csv", quiet=True, **options)
    rows = rows_of(tmp_path / "t.csv")
    rows[min(rows)] |= {"split": "val", "label": "new"}
    pack(source, out, labels=save_rows(tmp_path / "t.csv", rows))
    assert labels(out) == {id: (row["split"], row["label"]) for id, row in rows.items()}


def test_the_table_is_written_in_spite_of_a_doubt_and_is_the_way_out(src, out, tmp_path):
    write(src, pictures("train/cat/0.png", "train/dog/1.png", "train/2.png", "odd/3.png", "val/cat/4.png"))
    done = call("scan", src, "--table", table := tmp_path / "t.csv")
    assert done.returncode == 1 and "scan --table FILE" in done.stderr and str(table) in done.stderr
    rows = rows_of(table)
    assert [(row["split"], row["label"]) for row in map(rows.get, sorted(rows))] == [
        ("", ""),
        ("train", ""),
        ("train", "cat"),
        ("train", "dog"),
        ("val", "cat"),
    ]
    with pytest.raises(DataError, match=r"train/2\.png: its label is blank"):
        pack(src, out, labels=table)
    rows["odd/3.png"] |= {"split": "val", "label": "cat"}
    rows["train/2.png"]["label"] = "dog"
    assert not pack(src, out, labels=save_rows(table, rows)).warnings
    assert labels(out) == {id: (row["split"], row["label"]) for id, row in rows.items()}


def test_an_edited_table_updates_a_pack_and_moves_no_other_sample(src, out, tmp_path):
    pack(classed(src, 3, [str(number) for number in range(11)]), out, split="val=0.4")
    before = labels(out), column(out, "label")
    shrinkpack.scan(src, table=tmp_path / "t.csv", quiet=True)
    rows = rows_of(tmp_path / "t.csv")
    rows["2/20.png"]["label"] = "10"
    assert pack(src, out, labels=save_rows(tmp_path / "t.csv", rows)).decoded == 0
    assert labels(out) == before[0] | {"2/20.png": (before[0]["2/20.png"][0], "10")}
    assert column(out, "label")["3/30.png"] == before[1]["3/30.png"]


def test_a_table_of_the_users_is_never_overwritten(src, tmp_path):
    write(tmp_path, {"labels.csv": "file,label\n"})
    with pytest.raises(UsageError, match="would be overwritten"):
        shrinkpack.scan(classed(src), table=tmp_path / "labels.csv")


def test_a_row_may_name_a_folder_and_a_deeper_one_outranks_it(src, out):
    write(src, pictures("scans/p1/0.png", "scans/p1/late/1.png", "scans/p1/2.png", "scans/p2/0.png", "scans/p3/0.png"))
    write(src, {"t.csv": "folder,label,split\nscans/p1/2.png,c,train\np1/late,b,train\np1,a,train\nscans/p2/,b,val"})
    assert pack(src, out, labels="t.csv", group_by="folder").ignored["no row in the table"] == 1
    assert {id[6:]: each for id, each in facts(out).items()} == {
        "p1/0.png": ("train", "p1", "a"),
        "p1/late/1.png": ("train", "p1/late", "b"),
        "p1/2.png": ("train", "scans/p1/2.png", "c"),
        "p2/0.png": ("val", "scans/p2/", "b"),
    }


def test_folders_of_one_name_are_told_apart_by_their_splits_or_stop(src, out):
    write(src, pictures("train/a/0.png", "train/a/1.png", "val/a/0.png"))
    with pytest.raises(DataError, match="'a' could mean train/a, val/a"):
        pack(src, out, labels=[{"folder": "a", "label": "x"}])
    pack(src, out, labels=[{"folder": "a", "label": split[0], "split": split} for split in ("train", "val")])
    assert column(out, "class") == {"train/a/0.png": "t", "train/a/1.png": "t", "val/a/0.png": "v"}


@pytest.mark.parametrize("metadata", ['file,label\na,"x', "file,label\ngone,x", "file,label\n"])
def test_a_table_of_ones_own_gets_round_any_metadata(metadata, src, out):
    write(src, pictures("a.png") | {"metadata.csv": metadata})
    assert pack(src, out, labels=[{"file": "a", "label": "y"}], allow="unused_table").classes == ["y"]


def test_a_missing_file_is_not_taken_for_a_folder(src, out):
    write(src, pictures("1/7.png", "1/8.png") | {"t.csv": "id,label\n7,a\n1,b"})
    assert pack(src, out, labels="t.csv", on_error="skip").skipped[0].path == "1"
    assert column(out, "class") == {"1/7.png": "a"}


def test_a_column_of_files_is_known_by_what_it_holds(src, out):
    write(src, pictures("case-0.png", "case-1.png") | {"t.csv": "age,caseid,label\n1,case-0,a\n0,case-1,b"})
    assert pack(src, out, labels="t.csv").classes == ["a", "b"]


@pytest.mark.parametrize(
    "form", [list, pandas.DataFrame, polars.DataFrame, lambda rows: pandas.DataFrame(rows).set_index("file")]
)
def test_labels_from_python(form, src, out):
    rows = [
        {"file": "a", "label": 1, "split": "train", "age": 30, "tags": ["x"]},
        {"file": "b", "label": 0, "split": "train", "age": None, "tags": []},
        {"file": "c", "label": None, "split": "test", "age": 5, "tags": ["y", "z"]},
    ]
    pack(write(src, pictures("a.png", "b.png", "c.png")), out, labels=form(rows), column=["age", "tags"])
    assert labels(out) == {"a.png": ("train", "1"), "b.png": ("train", "0"), "c.png": ("test", None)}
    assert {s["id"][0]: s["columns"] for s in shrinkpack.ls(out).samples} == {
        row["file"]: {"age": row["age"], "tags": row["tags"]} for row in rows
    }
    assert not pack(src, out, labels=form(rows)).changed
    rows[0]["label"] = 0
    assert pack(src, out, labels=form(rows)).decoded == 0 and column(out, "class")["a.png"] == "0"
    with pytest.raises(UsageError, match="labels= as a Python object"):
        pack(src, out)


def test_rows_from_python_need_neither_pandas_nor_polars(src, out):
    code = (
        "import sys, pathlib, shrinkpack\n"
        "rows = [{'file': path, 'label': 'a'} for path in pathlib.Path(sys.argv[1]).glob('*/*')]\n"
        "result = shrinkpack.pack(sys.argv[1], sys.argv[2], labels=rows, quiet=True)\n"
        "print(result.samples, {'pandas', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, classed(src, 1), out], text=True) == "2 set()\n"


def test_an_encoding_overrules_the_guess_and_is_remembered(src, out):
    write(src, pictures("a.png", "b.png") | {"t.csv": "file;label\na;kůň\nb;żółw".encode("cp1250")})
    guessed = run("pack", src, out, "--labels", "t.csv", "--dry-run")
    assert guessed.stderr.count("is not UTF-8") == 1 and "--encoding" in guessed.stderr
    assert run("pack", src, out, "--labels", "t.csv", "--encoding", "cp1250").stderr == ""
    assert pack(src, out, repair=True).classes == ["kůň", "żółw"]
    shrinkpack.scan(src, labels="t.csv", encoding="cp1250", table=src / "own.csv", quiet=True)
    assert pack(src, out, labels="own.csv").classes == ["kůň", "żółw"]


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_another_guess_at_the_encoding_moves_no_class(src, out, monkeypatch):
    write(src, pictures("a.png", "b.png") | {"t.csv": "file,label\na,café\nb,thé".encode("cp1252")})
    for guess in ("cp1252", "cp1251"):
        monkeypatch.setattr("shrinkpack.text.detect_encoding", lambda data, guess=guess: guess)
        assert pack(src, out, labels="t.csv", repair=True).classes == ["café", "thé"]


def test_prose_in_a_metadata_table_hides_none_of_its_columns(src):
    header = ["caseid", "offset", "sex", "age", "finding", "outcome", "temperature", "oxygen level", "view"]
    header += ["modality", "artifacts/distortion", "notes"]
    prose = "Seen for tiredness & a weak left arm that is long known. No cough/chest pain/fever today. " * 2
    rows = [["case-00", "", "", "60+", "positive", "", "", "", "", "X-ray", "", prose]]
    rows += [["case-01", "10", "F", "70", "positive", "", "", "80", "AP upright", "X-ray", "", ""]]
    write(src, pictures("images/case-00.png", "images/case-01.png"))
    with open(src / "metadata.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    assert ", ".join(map(repr, header)) in shrinkpack.scan(src, quiet=True).warnings[0].message


@pytest.mark.parametrize(
    ("table", "target"),
    [
        ("file,label,text\na,+ve,\nb,-ve,\nc,'=x,one\ttwo", "class"),
        ('file,label,text\na,"""quoted"" \\",\nb,-1,\nc,2,x', "class"),
        ("file,label,text\na,big cat,\nb,+ve|big cat,\nc,,x", "multilabel"),
        ("file,label,text\na,0.1,\nb,-2,\nc,3,x", "numeric"),
    ],
)
def test_what_ls_writes_is_read_back_as_it_was(table, target, src, out, tmp_path):
    write(src, pictures("a.png", "b.png", "c.png") | {"t.csv": table})
    before = pack(src, out, labels="t.csv", column="text", target=target), facts(out)
    (fixes := tmp_path / "fixes.tsv").write_text(call("ls", out).stdout)
    result = pack(src, out, relabel=fixes)
    assert (result.classes, facts(out), result.shards_written) == (before[0].classes, before[1], 0)
    lines = {line[0]: line.split("\t") for line in fixes.read_text().splitlines()}
    lines["c"][2] = lines["a"][2]
    fixes.write_text("\n".join(map("\t".join, lines.values())))
    assert pack(src, out).classes == before[0].classes and facts(out)["c.png"] == facts(out)["a.png"]


def test_many_new_classes_are_compared_with_the_old_ones_once(out, tmp_path, monkeypatch):
    hints = []
    monkeypatch.setattr(corrections, "suggest", lambda *arguments: hints.append(arguments) or "")
    write(tmp_path, {"fixes.csv": "id,label\n" + "".join(f"{at},new {at}\n" for at in range(30))})
    names = [f"old {at}" for at in range(300)]
    result = pack(np.zeros((300, 4, 4), np.uint8), out, labels=names, relabel=tmp_path / "fixes.csv")
    assert len(result.classes) == 330 and len(hints) == 1


def test_a_boolean_has_one_spelling_and_a_pack_keeps_its_own(src, out, tmp_path):
    rows = {"file": ["a.png", "b.png"], "label": [True, False]}
    write(src, pictures("a.png", "b.png") | {"t.json": rows, "t.csv": "file,label\na,true\nb,false"})
    pq.write_table(pa.table(rows), table := tmp_path / "t.parquet")
    pq.write_table(pa.table({"image": [encoded(0), encoded(1)], "label": rows["label"]}), tmp_path / "r.parquet")
    ways = [(src, table), (src, "t.json"), (src, pandas.DataFrame(rows)), (tmp_path / "r.parquet", None)]
    assert [pack(source, tmp_path / str(at), labels=given).classes for at, (source, given) in enumerate(ways)] == [
        ["0", "1"]
    ] * 4
    pack(src, out, labels="t.csv", classes=["true", "false"])
    for classes in (None, "none"):
        assert pack(src, out, labels=table, classes=classes).classes == ["true", "false"]
        assert column(out, "class") == {"a.png": "true", "b.png": "false"}


def test_a_member_outranks_a_json_key_of_its_name(out, tmp_path):
    for at, order in enumerate((1, -1)):
        members = dict([("cls", 1), ("json", {"cls": 0})][::order])
        pack(to_tar([{"__key__": "a", "png": encoded(0), **members}], tmp_path / f"{at}.tar"), out / str(at))
        assert column(out / str(at), "class") == {"a.png": "1"}


def test_class_indices_go_by_the_named_classes_of_like(src, out, tmp_path):
    pack(classed(src, 1, ("ant", "bee", "cat")), out)
    val = write(tmp_path / "val", pictures("x.png", "y.png") | {"list.txt": "x.png 2\ny.png 0\n"})
    assert pack(val, tmp_path / "v", labels="list.txt", like=out).classes == ["ant", "bee", "cat"]
    assert column(tmp_path / "v", "class") == {"x.png": "cat", "y.png": "ant"}
    with pytest.raises(DataError, match="has no class 3"):
        pack(write(val, {"list.txt": "x.png 3\ny.png 1\n"}), tmp_path / "w", labels="list.txt", like=out)


def test_a_suggested_option_is_quoted_for_a_shell(src, out):
    classed(src, 2), classed(src / "Ann's [copy]", 2)
    flag, glob = shlex.split(doubts(src, out)["nested_copy"].partition("Pass ")[2].rstrip("."))
    assert flag == "--exclude" and pack(src, out, exclude=glob, fresh=True, force=True).samples == 4


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
@pytest.mark.parametrize(("word", "encoding"), [("café", "cp1252"), ("кошка", "cp1251"), ("ねこ", "cp932")])
def test_a_table_that_mixes_encodings_makes_no_two_classes_of_one(src, out, word, encoding):
    table = f"file,label\na,{word}\n".encode() + f"b,{word}\n".encode(encoding)
    write(src, pictures("a.png", "b.png") | {"t.csv": table})
    with pytest.raises(shrinkpack.DataError, match="one word in two encodings"):
        pack(src, out, labels="t.csv")


@pytest.mark.parametrize("start", ["https://example.com/store/", "https://example.com/store/pets/", ""])
def test_names_that_are_urls(src, out, start):
    write(src, pictures("pets/big dog.png", "pets/cat.png"))
    rows = [{"file": f"{start}{name}.png?sign=a/b%3D", "label": name[:3]} for name in ("big%20dog", "cat")]
    pack(src, out, labels=rows)
    assert labels(out) == {"pets/big dog.png": ("train", "big"), "pets/cat.png": ("train", "cat")}


def test_a_missing_file_is_not_cut_at_a_hash(src, out):
    write(src, pictures("a.png", "b.png"))
    with pytest.raises(shrinkpack.DataError, match=r"a\.png#2\.png"):
        pack(src, out, labels=[{"file": "a.png#2.png", "label": "x"}, {"file": "b.png", "label": "y"}])

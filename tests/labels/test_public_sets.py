"""Label files in the shapes of well-known public sets, and guesses that must not make distinct labels equal."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.support import column, draw, kinds, pack

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.filterwarnings("ignore::shrinkpack.ShrinkpackWarning")]

VECTORS = {"a.png": [1, 0, 0, 0, 1], "b.png": [1, 0, 0, 0, 0], "c.png": [0, 1, 0, 1, 0]}


@pytest.fixture
def packed(src, out, tmp_path):
    def with_table(text, files=tuple(VECTORS), classes=None, **options):
        (tmp_path / "table.txt").write_text(text)
        if classes:
            (tmp_path / "classes.txt").write_text(classes)
            options["classes"] = tmp_path / "classes.txt"
        return pack(draw(src, *files), out, labels=tmp_path / "table.txt", fresh=True, **options)

    return with_table


def labels(out):
    return {id: label.tolist() for id, label in column(out, "label").items()}


@pytest.mark.parametrize(
    ("after_name", "between"), [("\t", ","), (" ", ","), ("\t", " "), (" ", " "), (",", ","), (",", ";"), (",", "")]
)
def test_vectors_stay_as_written(packed, out, after_name, between):
    text = "".join(f"{id}{after_name}{between.join(map(str, vector))}\n" for id, vector in VECTORS.items())
    assert packed(text, classes="1 v\n2 w\n3 x\n4 y\n5 z", target="multilabel").classes == list("vwxyz")
    assert labels(out) == VECTORS


def test_a_vector_of_another_length_is_listed(packed):
    with pytest.raises(DataError, match=r"c\.png: its label has 2 numbers"):
        packed("a.png\t1,0,0\nb.png\t0,0,1\nc.png\t0,1\n", target="multilabel")


def test_vectors_taken_as_classes_are_doubted(packed):
    assert "odd_labels" in kinds(packed("a.png\t1,0,0\nb.png\t0,0,1\nc.png\t0,0,1\n", allow="odd_labels").warnings)


def test_faces_with_a_count_a_short_header_and_minus_one(packed, out):
    rows = "".join(f"{id} {' '.join(f'{2 * v - 1:2}' for v in vector)}\n" for id, vector in VECTORS.items())
    result = packed(f"3\n5_o_Clock_Shadow Bald Bangs Male Young \n{rows}", target="multilabel")
    assert result.classes == ["5_o_Clock_Shadow", "Bald", "Bangs", "Male", "Young"] and labels(out) == VECTORS


CHESTS = "Path,Age,None,Edema,Heart\nraw/a.png,50,1.0,,\nraw/b.png,50,,-1.0,1.0\nraw/c.png,50,,0.0,1.0\n"


def test_chests_with_blank_and_uncertain_findings(packed, out):
    options = {"label_column": ["None", "Edema", "Heart"]}
    with pytest.raises(DataError, match="--uncertain 0") as caught:
        packed(CHESTS, target="multilabel", **options)
    assert "skip" not in str(caught.value)
    for value in (0, 1):
        packed(CHESTS, target="multilabel", uncertain=value, **options)
        assert labels(out) == {"a.png": [1, 0, 0], "b.png": [0, value, 1], "c.png": [0, 0, 1]}
    assert kinds(packed(CHESTS, target="numeric", **options).warnings) == {"blank_targets"}
    nan = math.nan
    np.testing.assert_equal(labels(out), {"a.png": [1, nan, nan], "b.png": [nan, -1, 1], "c.png": [nan, 0, 1]})


def test_labels_that_count_from_one(packed, out):
    for last in (3, 2):
        packed(f"a.png 1\nb.png 2\nc.png {last}\n", classes="1 rose\n2 tulip\n3 lily\n")
        assert column(out, "class") == {"a.png": "rose", "b.png": "tulip", "c.png": ["tulip", "lily"][last - 2]}
    packed("a.png 0\nb.png 1\nc.png 2\n", classes="1 rose\n2 tulip\n3 lily\n")
    assert column(out, "class") == {"a.png": "rose", "b.png": "tulip", "c.png": "lily"}
    with pytest.raises(DataError, match="count from 1"):
        packed("a.png 1\nb.png 2\nc.png 3\n", classes="rose\ntulip\nlily\n", on_error="skip")


def test_flowers_in_folders_that_count_from_one(src, out, tmp_path):
    (tmp_path / "names.json").write_text('{"2": "tulip", "1": "rose"}')
    pack(draw(src, "1/a.png", "2/b.png"), out, classes=tmp_path / "names.json")
    assert column(out, "class") == {"1/a.png": "rose", "2/b.png": "tulip"}


def test_aircraft_with_bare_ids_and_labels_of_several_words(packed, out):
    packed("0001 707-320\n0002 Boeing 737\n0003 Boeing 747\n", files=("0001.png", "0002.png", "0003.png"))
    assert column(out, "class") == {"0001.png": "707-320", "0002.png": "Boeing 737", "0003.png": "Boeing 747"}


def test_birds_whose_list_gives_each_image_a_number(packed):
    files = [f"bird/{number}.png" for number in range(20)]
    assert "odd_labels" in kinds(
        packed("".join(f"{n + 1} {f}\n" for n, f in enumerate(files)), files, allow="odd_labels").warnings
    )


def test_spellings_of_a_split(packed):
    assert packed("file,label,split\na.png,x,Train.\nb.png,y,ｔｒａｉｎ\nc.png,x,val\n").splits == {
        "train": 2,
        "val": 1,
    }
    for other, is_odd in (("trian", True), ("holdout", False), ("test2", False)):
        result = packed(
            f"file,label,split\na.png,x,train\nb.png,y,train\nc.png,x,{other}\n", allow="odd_splits", force=True
        )
        assert ("odd_splits" in kinds(result.warnings)) == is_odd


def test_prose_does_not_make_a_table_a_list(src, out):
    prose = "The image shows a mass and the label of this class is in the file b.png as its name says"
    rows = "".join(f"{n},F,{n}0,PA,flu{n % 2},{id},{prose}\n" for n, id in enumerate(VECTORS))
    (draw(src, *VECTORS) / "metadata.csv").write_text(f"patient,sex,age,view,finding,filename,notes\n{rows}")
    (warning,) = pack(src, out).warnings
    assert "'finding'" in warning.message and "--label-column" in warning.message
    with pytest.raises(UsageError, match=r"'finding'.*--label-column"):
        pack(src, out, file_column="filename")
    assert pack(src, out, label_column="finding").classes == ["flu0", "flu1"]


def test_groups_that_only_one_class_has(src, out, tmp_path):
    draw(src, *(f"ill/person{n // 2}_{n}.png" for n in range(4)), *(f"well/IM-{n}.png" for n in range(30)))
    with pytest.raises(DataError, match=r"add \|\$") as caught:
        pack(src, out, group_from=r"person(\d+)")
    assert str(caught.value).count("\n") == 2 and "skip" not in str(caught.value)
    assert "skip" not in shrinkpack.scan(src, group_from=r"person(\d+)", quiet=True).command
    pack(src, out, group_from=r"person(\d+)|$", split="val=0.5")
    groups = column(out, "group")
    assert len(groups) == 34 and (groups["ill/person1_3.png"], groups["well/IM-0.png"]) == ("1", None)
    shrinkpack.shrink(src, tmp_path / "small", size=4, group_from=r"person(\d+)|$", quiet=True)
    pack(tmp_path / "small", tmp_path / "through", split="val=0.5")
    assert column(tmp_path / "through", "split") == column(out, "split")


def test_odd_names_come_through_shrinks_own_table(src, out, tmp_path):
    names = ["cat_a\nb.png", "dog_\x1b[31m.png", "# cat_c.png", " dog_d.png", 'cat_"e\\f.png']
    shrinkpack.shrink(draw(src, *names), tmp_path / "small", size=4, label_from="(cat|dog)", quiet=True)
    pack(tmp_path / "small", out)
    assert column(out, "class") == {name: "cat" if "cat" in name else "dog" for name in names}


def test_an_expression_that_would_never_end_is_stopped_in_any_thread(src, out):
    with ThreadPoolExecutor(1) as thread, pytest.raises(UsageError, match="a" * 60):
        thread.submit(pack, draw(src, "a" * 60 + ".png"), out, label_from=r"^(a|aa)+$").result()

import io

import openpyxl
import pytest

from shrinkpack.errors import DataError, ShrinkpackWarning
from shrinkpack.labels.class_lists import read_list

NAMES = ["dog", "big cat", "NA"]


@pytest.mark.parametrize(
    "text",
    [
        "dog\nbig cat\nNA",
        "# classes\n dog \n\nbig cat\r\nNA\n\n",
        'class\n"dog",\n"big cat",\nNA,\n',
        "Our animals\n\nClass name\ndog\nbig cat\nNA\n",
        "dog, big cat, NA\n",
        "1 big cat\n0 dog\n2 NA\n",
        "0: dog\n1: 'big cat'\n2: NA\n",
        "dog,0\nNA,2\nbig cat,1\n",
        "name;id;notes\nNA;2;\ndog;0;x\nbig cat;1;\n",
        "id,name\n2.0,NA\n0.0,dog\n1.0,big cat\n",
        "label,name\n2,NA\n0,dog\n1,big cat\n",
        '["dog", "big cat", "NA"]',
        '{"NA": 2, "dog": 0, "big cat": 1}',
        '{"id2label": {"1": "big cat", "0": "dog", "2": "NA"}}',
        '{"classes": ["dog", "big cat", "NA"]}',
        '[{"id": 2, "name": "NA"}, {"id": 0, "name": "dog"}, {"id": 1, "name": "big cat"}]',
    ],
)
def test_every_form_gives_the_same_names(text):
    assert read_list(text.encode("utf-16"), "t") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2", "10"],
        ["grade 0", "grade 1", "grade 2"],
        ["class A", "class B"],
        ["10 euro", "20 euro", "50 cent"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["bottle", "label", "cap"],
        ['12" record', "tape"],
    ],
)
def test_names_are_kept_whole(names):
    assert read_list("\n".join(names).encode(), "t") == names


def test_a_numbered_class_with_a_usual_column_name_is_no_header():
    assert read_list(b"0,label\n1,cap\n", "t") == ["label", "cap"]


def test_a_class_that_is_cut_at_the_separator_is_refused():
    with pytest.raises(DataError, match=r"line 3.*quotation marks"):
        read_list(b"id,name\n0,dog\n1,tench, Tinca tinca\n", "t")


def test_workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["Animals"], [], ["index", "class"], *enumerate(NAMES)]:
        book.active.append(row)
    book.save(file)
    assert read_list(file.getvalue(), "t") == NAMES


def test_counting_from_one_is_reported():
    with pytest.warns(ShrinkpackWarning, match="'dog' gets 0"):
        assert read_list(b"1 dog\n2 cat\n", "t") == ["dog", "cat"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "empty"),
        (b"a\nb\na\n", "more than once"),
        (b'{"a": 0, "b": 5}', "0 to 1"),
        (b'{"a": "b"}', "not a class"),
        (b"id,name\n1,cat\n0,dog\n,Total\n", "line 4: its id"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(DataError, match=message):
        read_list(data, "t")

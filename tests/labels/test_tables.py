import csv
import gzip
import io
import json
import random
import warnings

import openpyxl
import pandas
import pytest

import shrinkpack
from shrinkpack.errors import DataError, ShrinkpackError, ShrinkpackWarning, UsageError
from shrinkpack.labels import formats
from shrinkpack.labels.columns import Asked, find_columns
from shrinkpack.labels.tables import open_table
from tests.support import draw

pytestmark = pytest.mark.usefixtures("inline")
PETS = [("a.png", "cat"), ("b c.png", "big dog")]


def pairs(data, has_files=True, **asked):
    """Each row's file and labels."""
    table = open_table(data if isinstance(data, bytes) else data.encode(), "t", Asked(**asked))
    columns = find_columns(table, Asked(**asked), has_files=has_files)
    lines, cells = table.read(columns)
    return list(zip(cells.get(columns.file, [""] * len(lines)), *(cells[at] for at in columns.labels), strict=True))


def scan_with(src, data, **options):
    (draw(src, "a.png", "b.png") / "t").write_bytes(data if isinstance(data, bytes) else data.encode())
    return shrinkpack.scan(src, labels="t", quiet=True, workers=1, **options)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        "file_name,label\na.png,cat\nb c.png,big dog",
        "Class;Image ID\ncat;a.png\nbig dog;b c.png\n",
        "path\ttarget\na.png\tcat\nb c.png\tbig dog\n",
        "sep=|\nid|category\na.png|cat\nb c.png|big dog\n",
        'Image labels, by class\n\n,,\n file , label ,\n "a.png" , cat\xa0,\n,,\nb c.png,big dog,\n\n',
        "# exported\n# file,label\na.png,cat\n# checked\nb c.png,big dog\n",
        ",id,filename,label\n0,7,a.png,cat\n1,8,b c.png,big dog\n",
        '"","file","label"\n"1","a.png","cat"\n"2","b c.png","big dog"\n',
        "file,label\na.png,cat\nfile,label\nb c.png,big dog\n",
        'file,notes,label\na.png,"two\nlines",cat\nb c.png,,big dog\n',
        "file,label\na.png,cat\0\0\nb c.png,big dog\nTotal,2\n",
        "a.png cat\nb c.png big dog\n",
        "file label\na.png   cat\nb c.png big dog\n",
        "My pets\na.png,cat\nb c.png,big dog\n",
        "cat,a.png\nbig dog,b c.png\n",
        '{"file_name": "a.png", "label": "cat"}\n\n{"label": "big dog", "file_name": "b c.png"}\n',
        json.dumps([{"image": {"path": file}, "label": label} for file, label in PETS], indent=1),
        json.dumps(dict(PETS)),
        json.dumps({file: {"label": label} for file, label in PETS}),
        json.dumps({label: [file] for file, label in PETS}),
        json.dumps({"labels": PETS}),
        json.dumps({"version": 1, "data": [{"file": file, "label": label} for file, label in PETS]}),
        json.dumps({"columns": ["file", "label"], "data": PETS}),
        json.dumps({"file": ["a.png", "b c.png"], "label": ["cat", "big dog"]}),
        json.dumps({"file": {"0": "a.png", "1": "b c.png"}, "label": {"1": "big dog", "0": "cat"}}),
        pytest.param(gzip.compress(b"a.png,cat\nb c.png,big dog\n"), id="gzip"),
        pytest.param(
            saved(workbook([["Read me"]], [["Pets"], [], [None, "file", "label"], *[(None, *pet) for pet in PETS]])),
            id="xlsx",
        ),
    ],
)
def test_every_form_gives_the_same_rows(data):
    assert pairs(data) == PETS


@pytest.mark.parametrize(
    "data",
    [
        "id,label\n0001,NA\n563118e4,None\n",
        "0001 NA\n563118e4 None\n",
        'id,label\n="0001",NA\n563118e4,None\n',
        '[{"id": "0001", "label": "NA"}, {"id": 563118e4, "label": "None"}]',
    ],
)
def test_cells_stay_text(data):
    assert pairs(data) == [("0001", "NA"), ("563118e4", "None")]


def test_workbook_cells_read_as_shown():
    book = workbook([["id", "label"], [1, 3.0], [20, 0.25]])
    book.worksheets[1]["A2"].number_format = "0000"
    assert pairs(saved(book)) == [("0001", "3"), ("20", "0.25")]


def test_lines_splits_and_groups():
    data = b"Title\n\nImage Index,a,b,Subset,Patient ID\nx.png,1,0,train,7\n\ny.png,,1\n"
    table = open_table(data, "t", asked := Asked(labels=("b", "a"), group="patient_id"))
    columns = find_columns(table, asked)
    lines, cells = table.read(columns)
    assert (list(lines), columns[:4]) == ([4, 6], (0, (2, 1), 3, 4))
    assert cells == {0: ["x.png", "y.png"], 1: ["1", ""], 2: ["0", "1"], 3: ["train", ""], 4: ["7", ""]}


def test_json_keeps_lists_and_repeated_files():
    assert pairs('{"a.png": ["x", "y"], "a.png": null}') == [("a.png", '["x", "y"]'), ("a.png", "")]


def test_a_label_with_a_usual_column_name_is_no_header():
    assert pairs("1,cat\n2,target\n3,image\n") == [("1", "cat"), ("2", "target"), ("3", "image")]
    assert pairs("a.png,target\nb.png,cat\n") == [("a.png", "target"), ("b.png", "cat")]


def test_optional_columns():
    assert pairs("file,split\na.png,val\n") == [("a.png",)]
    for data in ("3\n1\n", "label\n3\n1\n", "age\n3\n1\n", "[3, 1]"):
        assert pairs(data, has_files=None) == [("", "3"), ("", "1")]
    assert pairs("big dog\nbig cat\n", has_files=None) == [("", "big dog"), ("", "big cat")]


def test_columns_go_by_number_without_a_header(src, out):
    data = "a.png n01 0 32\nb.png n02 5 60\n"
    with pytest.raises(UsageError, match=r"2 \('n01'\).*--label-column"):
        scan_with(src, data)
    assert pairs(data, labels=("2",)) == [("a.png", "n01"), ("b.png", "n02")]


def test_a_list_may_have_numbers_before_its_files():
    assert pairs("image_id class_id group path\n1 7 1 a/1_0.png\n") == [("a/1_0.png", "7")]


def test_rival_label_columns_are_reported():
    assert pairs("file,class_id,class\na.png,0,x\nb.png,1,y\n")[0] == ("a.png", "x")
    with pytest.warns(ShrinkpackWarning, match="'label' or in 'category'"):
        pairs("file,category,label\na.png,pet,cat\nb.png,pet,dog\n")


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ("file,animal\na.png,cat\n", {}, UsageError, "'file', 'animal'.*--label-column"),
        ("scan,animal\na.png,cat\n", {}, UsageError, "'scan', 'animal'.*--label-column"),
        ("scan,label\n001,cat\n", {}, UsageError, "'scan', 'label'.*--file-column"),
        ("file,label,patient\na.png,x,1\n", {"group_by": "patent"}, UsageError, "Did you mean 'patient'"),
        ("file,label,label\na.png,x,y\n", {}, UsageError, "several columns called 'label'"),
        ("file,label\na.png,cat\nb.png,cat,dog\n", {}, DataError, "line 3.*3 cells"),
        ('file,label,note\na.png,cat,"oops\nb.png,dog,\n', {}, DataError, "line 2.*never closed"),
        ('file,label\na.png,"cat\nb.png,"dog\n', {}, DataError, "line 2.*stray quotation"),
        ('{"file": "a.png", "label": 1}\n{"file": \n', {}, DataError, "not valid JSON"),
        ('{"a.png": "cat",\n"b.png": "dog",}', {}, DataError, "line 2: this is not valid JSON"),
        ('file,note,label\na.png,"x, y" z,cat\n', {}, DataError, "line 2.*stray quotation"),
        ('"file","label"\n"1","a.png","cat"\n', {}, DataError, "line 2.*3 cells"),
        ('{"images": [{"id": 1}], "people": [{"id": 1}]}', {}, DataError, "several tables"),
        pytest.param("[" * 100_000, {}, DataError, "nested", id="deep"),
        ("file,label\n", {}, DataError, "no rows"),
        ("", {}, DataError, "no rows"),
        (b"PAR1\x15\0", {}, DataError, "Parquet"),
        (b"MATLAB 5.0 MAT-file\0\1", {}, DataError, "MATLAB file"),
        (b"PK\x03\x04junk", {}, DataError, "workbook"),
    ],
)
def test_refusals_name_the_cause(src, data, options, error, message):
    with pytest.raises(error, match=message):
        scan_with(src, data, **options)


def test_size_limits(monkeypatch):
    monkeypatch.setattr(formats, "MAX_TABLE_BYTES", 10_000)
    large = b"a.png,cat\n" * 2_000
    for data in (large, gzip.compress(large)):
        with pytest.raises(DataError, match="limit of 10,000"):
            pairs(data)
    with pytest.raises(DataError, match="expands to"):
        pairs(saved(workbook(PETS * 100)))


def test_any_written_table_reads_back():
    rng = random.Random(1)

    def word():
        return rng.choice("abé0猫") + "".join(rng.choices("ab01 ,;|\"'.-é猫", k=rng.randrange(6))) + rng.choice("xy7")

    for _ in range(400):
        rows = [(word() + rng.choice([".png", ".JPG", ""]), word(), word()) for _ in range(rng.randint(1, 8))]
        order = rng.sample(range(3), 3)
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;\t|"),
            lineterminator=rng.choice(["\n", "\r\n", "\r"]),
            quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        )
        writer.writerows(rng.choice([[], [["Labels of the study"], []]]))
        for row in [(rng.choice(["file_name", "Path", "id"]), rng.choice(["label", "Class"]), "notes"), *rows]:
            writer.writerows([[row[at] + " " * rng.randrange(2) for at in order]] + [[]] * rng.randrange(2))
        data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
        assert pairs(data) == [row[:2] for row in rows], text.getvalue()


PROSE = 'the image, of; a | label "big" file. it\'s 12" wide: see fig.png or a/b \\ , ; # 3,5 // -1 a\tb a\nb'


@pytest.mark.parametrize("writer", ["csv", "pandas"])
def test_whatever_is_written_with_prose_is_read_as_written(writer):
    rng = random.Random(writer)

    def prose():
        return " ".join(rng.choices(PROSE.split(" "), k=rng.choice([0, 0, 1, 3, 40])))

    for _ in range(300):
        header = ["file_name", "label", *(f"note {at}/x" for at in range(rng.randrange(8)))]
        ending = rng.choice([".png", ""])
        rows = [
            [f"{at}{ending}", rng.choice(["cat", "big dog"]), *(prose() for _ in header[2:])]
            for at in range(rng.randint(1, 9))
        ]
        order = rng.sample(range(len(header)), len(header))
        header, *rows = ([row[at] for at in order] for row in (header, *rows))
        separator, quoting = rng.choice(",;\t|"), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        has_index = writer == "pandas" and rng.random() < 0.5
        if writer == "pandas":
            text = pandas.DataFrame(rows, columns=header).to_csv(sep=separator, quoting=quoting, index=has_index)
        else:
            csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerows([header, *rows])
            text = file.getvalue()
        table = open_table(text.encode(), "t", Asked())
        columns = find_columns(table, Asked())
        _, cells = table.read(columns, range(has_index, has_index + len(header)))
        assert table.header[has_index:] == header, text
        assert [table.header[at] for at in (columns.file, *columns.labels)] == ["file_name", "label"], text
        assert [[cells[at + has_index][row] for at in range(len(header))] for row in range(len(rows))] == rows, text


@pytest.mark.parametrize("header", ["", "file{}label\n", "My labels, 2024\nfile{}label\n"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("labels", [("a|b", "c|d"), ("1,5", "2,25"), ("a;b", "c"), ("1,0,0,1", "0,1,1,0")])
def test_a_separator_within_the_labels_is_not_the_tables(header, separator, labels):
    rows = [(f"{at}.png", label) for at, label in enumerate(labels * 2)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
    assert pairs(header.format(separator) + file.getvalue()) == rows


def test_damage_gives_rows_or_our_own_error():
    rng = random.Random(2)
    seeds = [b'file,label\na.png,"cat"\nb.png,dog\n', b"a.png 1\nb.png 2\n", json.dumps({"labels": PETS}).encode()]
    seeds.append(b'{"file": ["a.png"], "label": {"0": [1, null]}}\n')
    for _ in range(2_000):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.randrange(8)] = rng.choices(b'",;\n \t[]{}:#1a\0\xe9', k=rng.randrange(3))
        with warnings.catch_warnings(action="ignore", category=ShrinkpackWarning):
            try:
                assert all(len(row) <= 2 for row in pairs(bytes(data), has_files=rng.choice([True, None])))
            except ShrinkpackError as error:
                assert str(error).startswith("t")


def test_the_real_table(samples):
    data = (samples / "xray" / "labels.csv").read_bytes()
    header, *rows = csv.reader(io.StringIO(data.decode()))
    assert pairs(data, labels=(header[1],)) == [tuple(row[:2]) for row in rows]

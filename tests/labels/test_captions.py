"""Captions, lists and tables as well-known sets and tools write them."""

import gzip
import json
import shutil
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image

import shrinkpack
from shrinkpack import DataError, Loader, PackDataset, UsageError
from shrinkpack.cli.app import _run
from tests.sources.records import to_tar
from tests.support import column, doubts, draw, encoded, expected, manifest_of, pack, read, run

pytestmark = pytest.mark.usefixtures("inline")


def cells(out, name):
    return {sample["id"]: sample["columns"][name] for sample in shrinkpack.ls(out).samples}


def save(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def as_tars(src, order):
    (src.parent / "tars").mkdir()
    with tarfile.open(src.parent / "tars/0.tar", "w") as tar:
        for file in sorted(src.iterdir(), key=order):
            tar.add(file, file.name)
    return src.parent / "tars"


CONTAINERS = {
    "folder": lambda src: src,
    "zip": lambda src: shutil.make_archive(src, "zip", src),
    "tar": lambda src: as_tars(src, lambda file: file.name) / "0.tar",
    "tar, text first": lambda src: as_tars(src, lambda file: file.suffix == ".png") / "0.tar",
    "tars, images first": lambda src: as_tars(src, lambda file: file.suffix != ".png"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_files_beside_an_image_are_its_columns_wherever_it_lies(container, src, out):
    names = ["a", "a.1", "take 2.0 (new)", "x_jpg.rf.0a1", *map(str, range(12))]
    draw(src, *(f"{name}.png" for name in names), "whole.png", "bare.png")
    saved = ["utf-8", "utf-8-sig", "utf-16", "utf-32"] * 4
    save(src, {f"{name}.txt": f"café {name}\r\n".encode(how) for name, how in zip(names, saved, strict=True)})
    save(src, {"whole.png.txt": "café whole"})
    save(src, {f"{name}.json": {"kind": name[0], "tags": [name, 1]} for name in (*names, "whole", "bare")})
    result = pack(CONTAINERS[container](src), out, column=["txt", "tags"], label_column="kind")
    texts, tags, classes = (
        {id.removeprefix("0/"): cell for id, cell in each.items()}
        for each in (cells(out, "txt"), cells(out, "tags"), column(out, "class"))
    )
    assert texts == {f"{name}.png": f"café {name}" for name in (*names, "whole")} | {"bare.png": ""}
    assert tags == {id: [id[:-4], 1] for id in texts} and classes == {id: id[0] for id in texts}
    assert "bare.png" in next(w.message for w in result.warnings if w.kind == "blank_column")


def test_kohyas_captions_keep_the_classes_and_an_edit_is_noticed(src, out, tmp_path):
    save(draw(src, "10_cat/0.png", "5_dog/0.png"), {"10_cat/0.caption": "a cat", "5_dog/0.caption": "a dog"})
    assert pack(src, out, column="caption").classes == ["10_cat", "5_dog"]
    assert not pack(save(src, {"log.txt": "x"}), out).changed
    result = pack(save(src, {"5_dog/0.caption": "a wolf"}), out)
    assert (result.decoded, cells(out, "caption")["5_dog/0.png"]) == (0, "a wolf")
    save(tmp_path, {"t.csv": "file,label,age\n10_cat/0.png,a,3\n5_dog/0.png,b,4"})
    assert pack(src, tmp_path / "both", labels=tmp_path / "t.csv", column=["caption", "age"]).classes == ["a", "b"]
    assert cells(tmp_path / "both", "caption") == cells(out, "caption")
    with pytest.raises(UsageError, match="no table, and no file"):
        pack(src, out, column="txt")


def test_img2datasets_folders_are_no_classes_and_other_numbers_are_doubted(src, out, tmp_path):
    keys = ["00000/000000000", "00000/000000001", "00001/000010000"]
    save(draw(src, *(f"{key}.jpg" for key in keys)), {f"{key}.json": {"caption": key} for key in keys})
    result = pack(src, out, column="caption")
    assert (result.classes, result.warnings, cells(out, "caption")) == ([], [], {f"{key}.jpg": key for key in keys})
    spread = save(draw(tmp_path / "spread", "0/a.png", "1/b.png"), {"train.csv": "id,landmark_id\na,7\nb,9"})
    assert "train.csv" in doubts(spread, tmp_path / "other")["numbered_classes"]
    assert not pack(spread, tmp_path / "other", layout="classes").warnings


def coco(names, annotations, **more):
    images = [{"id": 7 * at, "file_name": name, "width": 16, "height": 12} for at, name in enumerate(names)]
    return {"info": {}, "licenses": [{"id": 1}], "images": images, "annotations": annotations, **more}


def test_cocos_captions_are_a_list_for_each_image(src, out):
    draw(src, "train2017/a.jpg", "train2017/b.jpg", "val2017/a.jpg")
    said = [{"id": at, "image_id": 0, "caption": text} for at, text in enumerate(["A | b.", "Two\n"])]
    save(src, {"annotations/captions_train2017.json": coco(["a.jpg", "b.jpg"], said)})
    save(src, {"annotations/captions_val2017.json": coco(["a.jpg"], said[:1])})
    assert pack(src, out, labels="annotations/captions_{split}.json", column="caption").splits == {"train": 2, "val": 1}
    lists = {"train2017/a.jpg": ["A | b.", "Two\n"], "train2017/b.jpg": [], "val2017/a.jpg": ["A | b."]}
    assert cells(out, "caption") == lists


def test_the_real_coco(samples, out):
    file = samples / "coco/annotations/captions_val2017.json"
    pack(samples / "coco/val2017", out, labels=file, column="caption", size=8)
    said = json.loads(file.read_text())["annotations"]
    assert all(
        captions == [each["caption"] for each in said if each["image_id"] == int(id[:-4])] and len(captions) >= 5
        for id, captions in cells(out, "caption").items()
    )


def test_inaturalists_one_annotation_is_a_class(src, out):
    said = [{"id": at, "image_id": 7 * at, "category_id": 5 - at} for at in range(2)]
    document = coco(["a.png", "b.png"], said, categories=[{"id": 4, "name": "eel"}, {"id": 5, "name": "ant"}])
    pack(save(draw(src, "a.png", "b.png"), {"t.json": document}), out, labels="t.json")
    assert column(out, "class") == {"a.png": "ant", "b.png": "eel"}


TURNS = [{"from": "q", "value": "left | right?", "at": 1.5}, {"from": "a", "value": "0042", "at": 2}]


@pytest.mark.parametrize(
    ("name", "content", "kept", "value"),
    [
        ("llava.json", [{"id": "9", "image": "a.png", "conversations": TURNS}], "conversations", TURNS),
        ("karpathy.json", {"images": [{"filename": "a.png", "sentences": TURNS}], "dataset": "x"}, "sentences", TURNS),
        ("textcaps.json", {"data": [{"image_path": "train/a.png", "refs": ["x", "y"]}]}, "refs", ["x", "y"]),
        ("flickr8k.txt", "a.png#0\tA dog .\na.png#1\tA pup .\n", "2", "A dog .\nA pup ."),
        ("flickr30k.csv", "image_name| comment_number| comment\na.png| 0| A, b\na.png| 1| C\n", "comment", "A, b\nC"),
    ],
)
def test_caption_files_as_distributed(name, content, kept, value, src, out):
    pack(save(draw(src, "a.png"), {name: content}), out, labels=name, column=kept)
    assert cells(out, kept) == {"a.png": value}


@pytest.mark.parametrize("way", ["jsonl", "parquet table", "parquet", "tar"])
def test_a_list_is_a_list_everywhere(way, src, out, tmp_path):
    lists = [TURNS, [], None]
    rows = [{"file_name": f"{at}.png", "turns": value} for at, value in enumerate(lists)]
    source, options = draw(src, "0.png", "1.png", "2.png"), {"column": "turns"}
    if way == "jsonl":
        save(src, {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    elif way == "parquet table":
        pq.write_table(pa.Table.from_pylist(rows), options.setdefault("labels", tmp_path / "t.parquet"))
    elif way == "parquet":
        pq.write_table(pa.table({"image": list(map(encoded, range(3))), "turns": lists}), source := src / "t.parquet")
    else:
        records = [{"__key__": str(at), "png": encoded(at), "json": row} for at, row in enumerate(rows)]
        source = to_tar(records, tmp_path / "t.tar")
    pack(source, out, **options)
    data = PackDataset(out)
    in_order = [lists[int(id[0])] for id in data.ids]
    loader = Loader(out, batch_size=3, fields=["turns"], device="cpu")
    next(iter(loader))[0][in_order.index(TURNS)].clear()
    assert data.columns["turns"] == next(iter(loader))[0] == in_order and manifest_of(out)["format_version"] == 3
    assert [json.loads(line.split("\t")[4] or "null") for line in run("ls", out).stdout.splitlines()] == in_order
    shrinkpack.export(out, tmp_path / "images", quiet=True)
    for at, again in enumerate((tmp_path / "images", out)):
        pack(again, tmp_path / str(at))
        assert {id[0]: value for id, value in cells(tmp_path / str(at), "turns").items()} == dict(
            zip("012", lists, strict=True)
        )


TITLES = ['"Big" sale on a wall', 'a 12" pizza', '"Open all night', "a dog", 'a sign says "stop"', 'a pizza of 12"']


@pytest.mark.parametrize("chosen", [range(6), [0], [2, 3, 5], [2]])
@pytest.mark.parametrize("ending", [".png", ""])
def test_quotation_marks_in_a_tsv_stay_as_written(chosen, ending, src, out):
    rows = "".join(f"{at}{ending}\t{TITLES[at]}\r\n" for at in chosen)
    save(draw(src, *(f"{at}.png" for at in chosen)), {"t.tsv": f"filepath\ttitle\r\n{rows}"})
    pack(src, out, labels="t.tsv", column="title")
    assert cells(out, "title") == {f"{at}.png": TITLES[at] for at in chosen}


@pytest.mark.parametrize("separator", ",;\t")
def test_a_spreadsheets_quoting_is_undone(separator, src, out):
    titles = [*TITLES, "two\nlines", f"a{separator}b"]
    quoted = [f'{at}.png{separator}"{title.replace(chr(34), chr(34) * 2)}"' for at, title in enumerate(titles)]
    save(draw(src, *(f"{at}.png" for at in range(8))), {"t.csv": "\n".join([f"file{separator}title", *quoted])})
    pack(src, out, labels="t.csv", column="title")
    assert cells(out, "title") == {f"{at}.png": title for at, title in enumerate(titles)}


def test_a_stray_quotation_mark_in_a_csv_is_kept_or_named(src, out):
    save(draw(src, "0.png", "1.png"), {"t.csv": f"file,title\n0.png,{TITLES[0]}\n1.png,{TITLES[1]}"})
    pack(src, out, labels="t.csv", column="title")
    assert cells(out, "title") == {"0.png": TITLES[0], "1.png": TITLES[1]}
    with pytest.raises(DataError, match=r"line 2: .*quotation mark"):
        pack(save(src, {"t.csv": f"file,title\n0.png,{TITLES[2]}\n1.png,{TITLES[5]}"}), out)


@pytest.mark.parametrize("labels", [None, "{split}/_classes.csv", ["train/_classes.csv", "valid/_classes.csv"]])
def test_roboflows_table_for_each_split(labels, src, out):
    draw(src, "train/a.jpg", "train/b.jpg", "valid/a.jpg")
    save(src, {"train/_classes.csv": "filename, Blue Leaf, Spot\na.jpg, 1, 0\nb.jpg, 1, 1"})
    save(src, {"valid/_classes.csv": "filename, Spot, Blue Leaf\na.jpg, 1, 0"})
    flags = [word for table in ([labels] if isinstance(labels, str) else labels or []) for word in ("--labels", table)]
    assert _run(["pack", str(src), str(out), "--target", "multilabel", *flags]) == 0
    hot = {id: label.tolist() for id, label in column(out, "label").items()}
    assert hot == {"train/a.jpg": [1, 0], "train/b.jpg": [1, 1], "valid/a.jpg": [0, 1]}
    assert not pack(src, out).changed and not pack(src, out, labels=labels).changed
    with pytest.raises(DataError, match="differ in the columns"):
        pack(save(src, {"valid/_classes.csv": "filename, Spot, Rust\na.jpg, 1, 0"}), out)


def test_a_table_for_each_split_of_one_folder(src, out):
    save(draw(src, "a.png", "b.png", "c.png"), {"train.csv": "id,label\na,x\nb,y", "test.csv": "id,width\nc,3"})
    pack(src, out, labels="{split}.csv")
    assert {id: (s["split"], s.get("class")) for id, s in read(out).items()} == {
        "a.png": ("train", "x"),
        "b.png": ("train", "y"),
        "c.png": ("test", None),
    }
    with pytest.raises(UsageError, match="no such file for any split"):
        pack(src, out, labels="{split}.tsv")


@pytest.mark.parametrize(
    "listed",
    [
        "n1 carp, pond carp\nn2 eel\nn3 crane\nn4 crane",
        "n1\tcarp\nn2\teel\nn3\tshark\nn4\tray",
        'n1,Carp\nn2,"Eel, common"\nn3,Shark\nn4,Ray',
        {str(at): [f"n{at + 1}", "fish"] for at in range(4)},
    ],
)
def test_class_lists_with_descriptions(listed, src, out):
    pack(save(draw(src, "n1/0.png", "n3/2.png", "n4/3.png"), {"map.txt": listed}), out, classes="map.txt")
    assert column(out, "label") == {"n1/0.png": 0, "n3/2.png": 2, "n4/3.png": 3}


def test_a_header_that_lacks_the_file_column(src, out, tmp_path):
    save(draw(src, "1.jpg", "2.jpg"), {"attr.txt": "2\nBald Male Smiling \n1.jpg -1  1  1\n2.jpg  1 -1  1\n"})
    pack(src, out, labels="attr.txt", label_column="Male")
    assert column(out, "class") == {"1.jpg": "1", "2.jpg": "-1"}
    assert pack(src, tmp_path / "all", labels="attr.txt", target="multilabel").classes == ["Bald", "Male", "Smiling"]


@pytest.mark.filterwarnings("ignore:.*fourth numbers")
@pytest.mark.parametrize(
    ("table", "ids"),
    [
        ("name,r,g,b,class_11\nCar,200,10,10,1\nTree,10,200,10,1\nSky,10,10,200,1", [0, 1, 2]),
        ("name,r,g,b,class_11\nCar,200,10,10,1\nTree,10,200,10,0\nSky,10,10,200,1", [0, 1, 2]),
        ("200 10 10 255\n10 200 10 255\n10 10 200 255", [0, 1, 2]),
        ("name,r,g,b,trainId\nCar,200,10,10,5\nBus,10,200,10,5\nSky,10,10,200,1", [5, 5, 1]),
    ],
)
def test_a_flag_in_a_colour_table_is_no_id(table, ids, src, out, tmp_path):
    draw(src, "a.png", size=(1, 3))
    save(tmp_path, {"m/t.csv": table})
    Image.fromarray(np.uint8([[[200, 10, 10], [10, 200, 10], [10, 10, 200]]])).save(tmp_path / "m/a.png")
    pack(src, out, mask=tmp_path / "m", mask_colours=tmp_path / "m/t.csv")
    assert column(out, "mask")["a.png"].tolist() == [ids]


@pytest.mark.parametrize("words", [30, 200])
@pytest.mark.parametrize("first", ["{}.png", "Anna B{}"])
def test_prose_in_a_wide_table_does_not_hide_its_columns(words, first, src, out):
    prose = " ".join(["The image, a file of this class; see fig.png or", *["label"] * words])
    header = ["file_name" if "png" in first else "artist", *(f"c{at}" for at in range(9)), "scan", "story"]
    rows = [
        [first.format(at), *"012345678", f"{at}.tiff" * ("png" not in first), f'"{prose}"' * (at != 1)]
        for at in range(4)
    ]
    save(draw(src, *(f"{at}.png" for at in range(4))), {"metadata.csv": "\n".join(map(",".join, [header, *rows]))})
    assert "'c8', 'scan', 'story'" in pack(src, out).warnings[0].message
    pack(src, out, column="story")
    assert cells(out, "story")["3.png"] == prose


@pytest.mark.parametrize("table", ["m.jsonl", "metadata.jsonl"])
def test_a_pair_and_a_mask_in_columns_of_a_table(table, src, out):
    draw(src, *(f"{folder}{at}.png" for folder in ("images/", "padded_images/p_", "m/") for at in range(3)))
    rows = [
        {"image": f"images/{at}.png", "padded": f"padded_images/p_{2 - at}.png", "seg": f"m/{at}.png"}
        for at in range(3)
    ]
    save(src, {table: "\n".join(map(json.dumps, rows))})
    options = {"labels": table} if table == "m.jsonl" else {}
    assert pack(src, out, pair={"cond": "padded"}, mask="seg", **options).samples == 3
    for row in rows:
        np.testing.assert_array_equal(read(out)[row["image"]]["cond"], expected(src / row["padded"]))
        np.testing.assert_array_equal(read(out)[row["image"]]["mask"], expected(src / row["seg"])[0])
    (src / "padded_images/p_0.png").unlink()
    with pytest.raises(DataError, match=r"images/2\.png: its padded, 'padded_images/p_0\.png', is not in the source"):
        pack(src, out)


def test_a_list_of_one_image(out, tmp_path):
    lists = [
        [{"bytes": encoded((at, each)), "path": None} for each in range(count)] for at, count in enumerate([1, 1, 2])
    ]
    data = datasets.Dataset.from_dict({"images": lists, "answer": list("abc")})
    data = data.cast_column("images", datasets.List(datasets.Image()))
    data.to_parquet(tmp_path / "t.parquet")
    for at, source in enumerate((tmp_path / "t.parquet", data)):
        result = pack(source, out / str(at), column="answer", on_error="skip")
        assert result.skipped == [("2", "it has 2 images in one cell")] and cells(out / str(at), "answer") == {
            "0": "a",
            "1": "b",
        }


@pytest.mark.parametrize(("named", "only"), [("depth.png", "jpg"), (None, "depth.png")])
def test_a_tar_without_the_chosen_images_is_bad(named, only, out, tmp_path):
    images = {"jpg": encoded(0, "JPEG"), "depth.png": encoded(1)}
    to_tar([{"__key__": key, **images} for key in "ab"], tmp_path / "tars/0.tar")
    to_tar([{"__key__": "c", only: images[only]}], tmp_path / "tars/1.tar")
    result = pack(tmp_path / "tars", out, file_column=named, on_error="skip")
    assert result.samples == 2 and result.skipped[0].path.startswith("1/c")


def test_nulls_and_minus_one_mean_what_pyarrow_says(out, tmp_path):
    images = list(map(encoded, range(3)))
    pq.write_table(pa.table({"image": images, "labels": [["a"], None, []]}), tmp_path / "a.parquet")
    result = pack(tmp_path / "a.parquet", out, target="multilabel", on_error="skip")
    assert result.skipped == [("1", "it has no label, and others of its split have")]
    pq.write_table(pa.table({"image": images, "label": [0.5, -1.0, 2.0]}), tmp_path / "test.parquet")
    pack(tmp_path / "test.parquet", tmp_path / "amounts")
    assert column(tmp_path / "amounts", "label") == {"0": 0.5, "1": -1, "2": 2}


def test_a_compressed_member_is_what_webdataset_gives(out, tmp_path):
    tar = to_tar([{"__key__": "a", "png": encoded(0), "txt.gz": "A cat."}], tmp_path / "t.tar")
    (theirs,) = webdataset.WebDataset(str(tar), shardshuffle=False)
    pack(tar, out, column="txt.gz")
    assert cells(out, "txt.gz") == {"a.png": gzip.decompress(theirs["txt.gz"]).decode()} == {"a.png": "A cat."}


@pytest.mark.parametrize(("cell", "warns"), [("20,5", True), ("1,200", True), ("#DIV/0!", True), ("0042", False)])
def test_numbers_as_a_spreadsheet_shows_them_are_pointed_out(cell, warns, src, out):
    save(draw(src, "a.png", "b.png"), {"metadata.csv": f"file;age\na.png;3\nb.png;{cell}"})
    messages = [warning.message for warning in pack(src, out, column="age").warnings]
    assert [f"'{cell}' for b.png" in message for message in messages] == [True] * warns


@pytest.mark.parametrize("folders", [("train/", "test/"), ("", "")])
def test_datasets_reads_the_splits_and_captions_of_an_export(folders, src, out, tmp_path):
    rows = [
        {"file_name": f"{folder}{split}{at}.png", "split": split, "label": "ab"[at], "text": f"{split} {at}", "age": at}
        for folder, split in zip(folders, ("train", "test"), strict=True)
        for at in range(2)
    ]
    save(draw(src, *(row["file_name"] for row in rows)), {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    pack(src, out, column=["text", "age"])
    for _ in range(2):
        shrinkpack.export(out, tmp_path / "images", quiet=True)
    data = datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "images"), cache_dir=tmp_path / "cache")
    for row in rows:
        theirs = data[row["split"]][row["age"]]
        assert (theirs["text"], theirs["label"], theirs["age"]) == (row["text"], row["label"], row["age"])
        np.testing.assert_array_equal(theirs["image"], expected(src / row["file_name"])[0])
    assert data.num_rows == {"train": 2, "test": 2}
    assert not pack(tmp_path / "images", tmp_path / "again").warnings
    assert column(tmp_path / "again", "split") == column(out, "split")

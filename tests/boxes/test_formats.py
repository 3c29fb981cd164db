"""Each format of boxes is read as its owner defines it, or the run stops."""

import json
import shutil

import datasets
import numpy as np
import pandas
import polars
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import shrinkpack
from shrinkpack import DataError, PackDataset, UsageError
from shrinkpack.labels import matcher
from tests.sources.layouts import (
    BOX,
    CORNERS,
    boxes,
    coco_file,
    pictures,
    splits,
    voc_file,
    voc_object,
    write,
    yolo_set,
)
from tests.support import encoded, kinds, pack, read

pytestmark = pytest.mark.usefixtures("inline")
POSE = "0 0.5 0.25 0.2 0.3 0.45 0.2 0 0 0.5 0.3 0.55 0.35\n"


@pytest.mark.parametrize("source", ["", "images"])
def test_the_settings_of_a_folder_of_labels_are_found_under_any_name(source, src, out):
    write(src, yolo_set("images/a.png", line=POSE) | {"config.yaml": "kpt_shape: [4, 2]\nnames: [craft]"})
    pack(src / source, out, boxes=src / "labels")
    assert list(boxes(out).values()) == [[("craft", CORNERS)]] and len(PackDataset(out).keypoint_names) == 4


@pytest.mark.parametrize(
    "name", ["classes.txt", "labels/classes.txt", "labels.txt", "obj.names", "labels/_darknet.labels"]
)
def test_names_are_found_where_exporters_put_them(name, src, out):
    pack(write(src, yolo_set("images/a.png") | {name: "big cat\ndog\n"}), out, boxes="labels")
    assert PackDataset(out).classes == ["big cat", "dog"]


def test_numbered_classes_that_get_names_keep_their_indices(src, out):
    assert pack(write(src, yolo_set("images/a.png")), out, boxes="labels").classes == ["0"]
    result = pack(write(src, {"obj.names": "cat\ndog"}), out)
    assert (result.classes, result.decoded) == (["cat", "dog"], 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (POSE, r"kpt_shape: \[4, 2\]"),
        (BOX.strip() + " 0.93 1", "track id"),
        (BOX.strip() + " .5 .2 2 0 0 0", r"\[2, 3\]"),
    ],
)
def test_lines_that_only_look_like_polygons_stop(line, message, src, out):
    with pytest.raises(DataError, match=message):
        pack(write(src, yolo_set("images/a.png", "images/b.png", line=line)), out, boxes="labels", on_error="skip")
    if line == POSE:
        pack(write(src, {"data.yaml": "task: segment\nnames: [a]"}), out, boxes="data.yaml")
        assert boxes(out)["images/a.png"] == [("a", [0, 0, 33, 14])]


def test_rotated_rectangles_are_polygons(src, out):
    pack(write(src, yolo_set("images/a.png", line="0 .4 .4 .5 .4 .5 .5 .4 .5")), out, boxes="labels")
    assert boxes(out)["images/a.png"] == [("0", [24, 16, 30, 20])]


@pytest.mark.parametrize("orphan", ["labels/night/0.txt", "labels/0.txt"])
def test_a_label_whose_image_is_gone_goes_to_no_other(orphan, src, out):
    result = pack(
        write(src, yolo_set("images/day/1.png") | {"images/day/0.png": None, orphan: BOX}), out, boxes="labels"
    )
    assert boxes(out) == {"images/day/0.png": [], "images/day/1.png": [("0", CORNERS)]}
    assert "orphan" in kinds(result.warnings)


def test_labels_pair_by_their_whole_path(src, out):
    write(src, yolo_set("images/1/2/0.png") | yolo_set("images/2/1/0.png", line="1" + BOX[1:]))
    pack(src, out, boxes="labels")
    assert boxes(out) == {"images/1/2/0.png": [("0", CORNERS)], "images/2/1/0.png": [("1", CORNERS)]}


@pytest.mark.parametrize(
    ("picture", "label", "named"),
    [
        ("{}/pics/0.png", "{}/txt/0.txt", "{split}/txt"),
        ("{}/pics/0.png", "{}/txt/0.txt", ""),
        ("{}/pics/0.png", "{}/labels/0.txt", "{split}/labels"),
        ("data/pics/{}/0.png", "data/gt/{}/0.txt", "data/gt"),
        ("{}/images/0.png", "{}/labels/0.txt", "train/labels"),
    ],
)
def test_folders_with_other_names_pair_too(picture, label, named, src, out):
    write(src, pictures(*map(picture.format, ("train", "val"))))
    write(src, {label.format("train"): BOX, label.format("val"): "1" + BOX[1:]})
    pack(src, out, boxes=named or src)
    wanted = {picture.format("train"): [("0", CORNERS)], picture.format("val"): [("1", CORNERS)]}
    assert boxes(out) == {id: found for id, found in wanted.items() if "train" in id or "train" not in named}


def test_names_further_away_are_not_those_of_another_folder_of_labels(src, out):
    write(src, yolo_set("images/a.png") | {"data.yaml": "names: [cat]", "polygons/a.txt": "1" + BOX[1:]})
    assert pack(src, out, boxes="polygons").classes == ["0", "1"]


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        ({"all.xml": "<annotations/>"}, "all.xml", "this file is no COCO"),
        ({"notes/a.txt": "24,4,12,12,1,4,0,0"}, "notes", "no annotation can be read"),
        ({"a.json": {"shapes": [{"points": [[1, 1], [9, 9]]}]}}, "shapes", "no box that is understood"),
        ({"t.csv": "file,where\na.png,left"}, "t.csv", "no columns that are known to hold boxes"),
    ],
)
def test_an_unknown_format_is_named_with_the_way_out(files, named, cause, src, out):
    with pytest.raises((DataError, UsageError), match=f"{cause}.*--boxes a table of your own"):
        pack(write(src, pictures("a.png") | files), out, boxes=named)


def test_the_labels_of_a_split_may_spell_it_otherwise(src, out):
    write(src, pictures("train_images/0.png", "valid_images/0.png"))
    write(src, {"gt/train/0.txt": BOX, "gt/val/0.txt": "1" + BOX[1:]})
    pack(src, out, boxes="gt")
    assert boxes(out) == {"train_images/0.png": [("0", CORNERS)], "valid_images/0.png": [("1", CORNERS)]}


@pytest.mark.parametrize("named", ["labels", "data.yaml"])
def test_images_that_are_named_as_lists_keep_their_boxes(named, src, out):
    names = [f"images/{name}.png" for name in ("train", "test", "labels", "classes")]
    pack(write(src, yolo_set(*names) | {"data.yaml": "names: [a]"}), out, boxes=named)
    assert boxes(out) == dict.fromkeys(names, [("a", CORNERS)])  # noqa: RUF024


def test_pairing_takes_a_bounded_number_of_steps_for_each_file(src, monkeypatch):
    def steps(count):
        write(src, yolo_set(*(f"images/{at}/{frame}.png" for at in range(count) for frame in range(3))))
        calls, nfc = [], matcher.nfc
        with monkeypatch.context() as patch:
            patch.setattr(matcher, "nfc", lambda text: calls.append(text) or nfc(text))
            assert shrinkpack.scan(src, boxes="labels", quiet=True).classes == {"0": 3 * count}
        return len(calls)

    assert steps(20) * 4.1 > steps(80)


@pytest.mark.parametrize(
    ("settings", "classes"),
    [("names:\n- 0: cat\n- 1: dog", ["cat", "dog"]), ("nc: 3", ["0", "1", "2"]), ("names: {1: b, 0: a}", ["a", "b"])],
)
def test_the_names_of_a_data_yaml(settings, classes, src, out):
    assert pack(write(src, yolo_set("images/a.png") | {"d.yaml": settings}), out, boxes="d.yaml").classes == classes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("names: {1: cat, 2: dog}", "no name for the class 0"),
        ("names: {0: cat, 0: dog}", "the key 0 is there twice"),
        ("names: [cat]\nnames: [dog]", "the key names is there twice"),
        ("names: [cat]\nnc: 2", "nc is 2, but there are 1 names"),
        ("kpt_shape: [170000000, 3]", "limit of 1,000"),
        ("nc: 170000000", "limit is 100,000"),
        ("names: &a [x, *a]", "not a YOLO"),
        pytest.param("names: " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_settings_that_would_give_wrong_classes_or_exhaust_the_machine_stop(settings, message, src, out):
    with pytest.raises(DataError, match=message):
        pack(write(src, yolo_set("images/a.png") | {"d.yaml": settings}), out, boxes="d.yaml", on_error="skip")


def test_voc_counts_from_one_with_both_ends(src, out):
    given = (1, 1, 16, 16), (5, 3, 5, 9), (0, 0, 60, 40), (2.5, 2, 8, 8)
    write(src, {"a.png": None, "xml/a.xml": voc_file(*(voc_object("a", box) for box in given))})
    assert not pack(src, out, boxes="xml").warnings
    assert [box for _, box in boxes(out)["a.png"]] == [[0, 0, 16, 16], [4, 2, 5, 9], [0, 0, 60, 40], [1.5, 1, 8, 8]]
    pack(src, out, box_format="xyxy")
    assert boxes(out)["a.png"][0] == ("a", [1, 1, 16, 16])


def test_vocs_second_box_and_nested_object_are_read(src, out):
    outer = voc_object("a", (1, 1, 9, 9), (11, 11, 19, 19), inner=voc_object("b", (3, 3, 5, 5)))
    pack(write(src, {"a.png": None, "xml/a.xml": voc_file(outer)}), out, boxes="xml")
    assert boxes(out)["a.png"] == [("a", [0, 0, 9, 9]), ("a", [10, 10, 19, 19]), ("b", [2, 2, 5, 5])]


@pytest.mark.parametrize("flags", [{"iscrowd": 1}, {"iscrowd": 0, "ignore": 1}, {"iscrowd": True}, {"iscrowd": ""}])
def test_a_crowd_is_what_pycocotools_ignores(flags, src, out):
    pack(write(src, {"a.png": None, "a.json": coco_file(["a.png"], area=144, **flags)}), out, boxes="a.json")
    theirs = COCOeval(COCO(src / "a.json"), COCO(src / "a.json"), "bbox")
    theirs._prepare()
    assert read(out)["a.png"]["box_ignored"].tolist() == [bool(theirs._gts[0, 1][0]["ignore"])]


def test_the_word_false_is_no_crowd(src, out):
    pack(write(src, {"a.png": None, "a.json": coco_file(["a.png"], iscrowd="false")}), out, boxes="a.json")
    assert read(out)["a.png"]["box_ignored"].tolist() == [False]


def test_cocos_areas_are_kept_for_the_boxes_that_are(src, out, tmp_path):
    document = coco_file(["a.png"], area=100)
    document["annotations"].insert(0, document["annotations"][0] | {"id": 9, "bbox": [1, 1, 0, 5], "area": 7})
    pack(write(src, {"a.png": None, "a.json": document}), out, boxes="a.json", size="20x30")
    assert list(PackDataset(out).columns["box_areas"]) == [[100]]
    shrinkpack.export(out, tmp_path / "images", quiet=True)
    assert [entry["area"] for entry in COCO(tmp_path / "images/annotations.json").anns.values()] == [25]
    pack(tmp_path / "images", tmp_path / "again")
    assert list(PackDataset(tmp_path / "again").columns["box_areas"]) == [[25]]


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.json", coco_file(["a.png"], bbox=[0.4, 0.1, 0.2, 0.3]), "xywh-relative"),
        ("xml/a.xml", voc_file(voc_object("car", (0.4, 0.1, 0.6, 0.4))), "xyxy-relative"),
        ("a.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,car,0.4,0.6,0.1,0.4", "xyxy-relative"),
    ],
)
def test_shares_where_pixels_belong_stop(name, content, format, src, out):
    with pytest.raises(UsageError, match=f"shares of the image.*{format}"):
        pack(write(src, {"a.png": None, name: content}), out, boxes=name.partition("/")[0])
    pack(src, out, boxes=name.partition("/")[0], box_format=format)
    assert boxes(out) == {"a.png": [("car", CORNERS)]}


def test_an_infinite_size_is_a_bad_file(src, out):
    text = json.dumps(coco_file(["a.png", "b.png"])).replace('"width": 60', '"width": Infinity', 1)
    with pytest.raises(DataError, match=r"a\.png: its size in a\.json is no finite number"):
        pack(write(src, pictures("a.png", "b.png") | {"a.json": text}), out, boxes="a.json")


def test_the_paths_of_a_tools_storage_match_by_their_unique_names(src, out):
    names = [f"..\\..\\tool\\media\\upload\\{at}\\ab{at}f-shot.png" for at in range(2)]
    write(src, pictures("images/ab0f-shot.png", "images/ab1f-shot.png") | {"result.json": coco_file(names)})
    assert pack(src, out, boxes="result.json").samples == 2


TWO = {"a.png": [("cat", CORNERS), ("dog", [0, 0, 30, 20])], "b.png": []}


@pytest.mark.parametrize(
    ("table", "format"),
    [
        (
            "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,60,40,cat,24,4,36,16\nb.png\na.png,60,40,dog,0,0,30,20",
            None,
        ),
        ("id;label;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2\na;cat;24;4;36;16\na;dog;0;0;30;20\nb;;;;;", None),
        ("image,label,left,top,width,height\na,cat,24,4,12,12\na,dog,0,0,30,20\nb", None),
        ("image,label,x_center,y_center,w,h\na,cat,30,10,12,12\na,dog,15,10,30,20\nb", None),
        ("image,label,bbox_x,bbox_y,bbox_width,bbox_height\na,cat,24,4,12,12\na,dog,0,0,30,20\nb", "xywh"),
        ("image,label,x,y,w,h\na,cat,.5,.25,.2,.3\na,dog,.25,.25,.5,.5\nb", "cxcywh-relative"),
        (
            '[{"name": "a.png", "labels": [{"category": "cat", "box2d": {"x1": 24, "y1": 4, "x2": 36, "y2": 16}}, '
            '{"category": "dog", "box2d": {"x1": 0, "y1": 0, "x2": 30, "y2": 20}}]}, {"name": "b.png"}]',
            None,
        ),
        ('image_id,bbox,class\na,"[24.0, 4.0, 12.0, 12.0]",cat\na,0 0 30 20,dog\nb,,', "xywh"),
        ("""file,labels,boxes\na,"['cat', 'dog']","[[24, 4, 36, 16], [0, 0, 30, 20]]"\nb,[],[]""", "xyxy"),
        (
            '{"file": "a.png", "things": [{"name": "cat", "x1": 24, "y1": 4, "x2": 36, "y2": 16}, '
            '{"name": "dog", "x1": 0, "y1": 0, "x2": 30, "y2": 20}]}\n{"file": "b.png", "things": []}',
            None,
        ),
    ],
)
def test_a_table_of_boxes(table, format, src, out):
    write(src, pictures("a.png", "b.png", "unlisted.png") | {"t.csv": table})
    if format:
        with pytest.raises(UsageError, match="--box-format"):
            pack(src, out, boxes="t.csv")
    result = pack(src, out, boxes="t.csv", box_format=format)
    assert boxes(out) == TWO and result.ignored["not in the annotation file"] == 1
    assert not pack(src, out).changed


def test_a_table_of_boxes_gives_splits_groups_and_flags_and_names_its_bad_rows(src, out):
    rows = "file,kind,x1,y1,x2,y2,split,site,difficult\na,1,24,4,36,16,train,x,1\nb,0,24,4,36,16,val,y,0\n"
    write(src, pictures("a.png", "b.png", "c.png") | {"t.csv": rows + "c,0,24,4,,16,val,y,0"})
    options = {"label_column": "kind", "group_by": "site", "classes": ["cat", "dog"], "on_error": "skip"}
    result = pack(src, out, boxes="t.csv", **options)
    assert boxes(out) == {"a.png": [("dog", CORNERS)], "b.png": [("cat", CORNERS)]}
    assert [(s["split"], s["group"], *s["box_ignored"]) for s in read(out).values()] == [
        ("train", "x", 1),
        ("val", "y", 0),
    ]
    assert result.skipped[0].path == "c.png" and "line 4 of t.csv has the box" in result.skipped[0].reason


def test_a_column_that_may_hold_the_classes_is_not_passed_over(src, out):
    write(src, pictures("a.png") | {"t.csv": "file,x1,y1,x2,y2,kind\na,24,4,36,16,cat"})
    with pytest.raises(UsageError, match="'kind', name it with --label-column"):
        pack(src, out, boxes="t.csv")
    assert pack(src, out, boxes="t.csv", label_column="kind").classes == ["cat"]
    pack(src, out, boxes="t.csv", classes=["ear"], fresh=True)
    assert boxes(out) == {"a.png": [("ear", CORNERS)]}


OBJECTS = [{"bbox": [[24, 4, 12, 12], [0, 0, 30, 20]], "category": [0, 1]}, {"bbox": [], "category": []}]


def hub_set():
    objects = {
        "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
        "category": datasets.List(datasets.ClassLabel(names=["cat", "dog", "eel"])),
    }
    images = [{"bytes": encoded(name, size=(40, 60)), "path": name} for name in TWO]
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    return datasets.Dataset.from_dict({"image": images, "objects": OBJECTS}, features)


@pytest.mark.parametrize("way", ["parquet", "dataset", "dict of splits", "metadata", "beside", "tar", "items"])
def test_a_column_of_objects(way, src, out):
    source, classes = write(src, pictures(*TWO)), ["cat", "dog", "eel"]
    if way == "parquet":
        hub_set().to_parquet(source := src / "train.parquet")
    elif way in ("dataset", "dict of splits"):
        source = hub_set() if way == "dataset" else {"train": hub_set()}
    elif way == "metadata":
        rows = ({"file_name": name, "objects": each} for name, each in zip(TWO, OBJECTS, strict=True))
        write(src, {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    elif way == "items":
        source = [{"image": np.zeros((40, 60), np.uint8), "objects": each} for each in OBJECTS]
    else:
        write(src, {f"{name[0]}.json": {"objects": each} for name, each in zip(TWO, OBJECTS, strict=True)})
        source = src if way == "beside" else shutil.make_archive(src, "tar", src)
    with pytest.raises(UsageError, match="--box-format"):
        pack(source, out, boxes="objects")
    named = None if way in ("parquet", "dataset", "dict of splits") else classes
    assert pack(source, out, boxes="objects", box_format="xywh", classes=named).classes == classes
    assert sorted(boxes(out).values()) == sorted(TWO.values())


@pytest.mark.parametrize("form", [list, pandas.DataFrame, polars.DataFrame])
def test_boxes_from_python(form, src, out):
    rows = [
        {
            "file": "a.png",
            "label": name,
            **dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)),
            "split": "train",
        }
        for name, box in TWO["a.png"]
    ]
    pack(write(src, pictures(*TWO)), out, boxes=(table := form([*rows, {"file": "b.png", "split": "val"}])))
    assert boxes(out) == TWO and splits(out) == {"a.png": "train", "b.png": "val"}
    assert not pack(src, out, boxes=table).changed
    with pytest.raises(UsageError, match="boxes= as a Python object"):
        pack(src, out)

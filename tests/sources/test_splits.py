"""Train is never the remainder: held-out data stays held out, however a source says so."""

import shlex
import shutil

import datasets
import pytest
import yaml

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.sources import test_hub_layouts as hub
from tests.sources.layouts import (
    BOX,
    CORNERS,
    boxes,
    coco_file,
    labels,
    pictures,
    splits,
    voc_file,
    voc_object,
    write,
    yolo_set,
)
from tests.sources.test_trees import through_all
from tests.support import doubts, kinds, pack, snapshot

pytestmark = pytest.mark.usefixtures("inline")
FLAT = yolo_set("images/0.png", "images/1.png", "images/2.png")
LISTS = {"train.txt": "./images/0.png\n./images/1.png\n", "val.txt": "./images/2.png\n"}
LISTED = {"images/0.png": "train", "images/1.png": "train", "images/2.png": "val"}
FOLDS = yolo_set("images/fold0/0.png", "images/fold1/0.png")
BY_FOLD = {"images/fold0/0.png": "train", "images/fold1/0.png": "val"}


@pytest.mark.parametrize(
    ("files", "settings", "wanted"),
    [
        (FLAT | LISTS, "train: train.txt\nval: val.txt", LISTED),
        (FLAT | LISTS, "train: ../coco/train.txt\nval: ../coco/val.txt", LISTED),
        (FLAT | LISTS, "path: /content/set\ntrain: train.txt\nval: val.txt", LISTED),
        (FOLDS, "train: {src}/images/fold0\nval: {src}/images/fold1", BY_FOLD),
        (FOLDS, "train: ../raw/images/fold0\nval: ../raw/images/fold1", BY_FOLD),
        (FOLDS, "train: ../images/fold0\nval: ../images/fold1\ntest: ../images/absent", BY_FOLD),
        (FOLDS, "train: images/fold0\nvalidation: images/fold1/", BY_FOLD),
        (FOLDS, "train: C:\\set\\images\\fold0\nval: C:\\set\\images\\fold1\ntest:", BY_FOLD),
        (FOLDS, "train: images\nval: images/fold1", BY_FOLD),
        (
            yolo_set("images/0.png", "holdout/images/1.png"),
            "train: images\nval: holdout/images",
            {"images/0.png": "train", "holdout/images/1.png": "val"},
        ),
        (
            yolo_set("images/train2007/0.png", "images/val2007/1.png", "images/test2007/2.png"),
            "train: [images/train2007, images/val2007]\nval: images/test2007",
            {"images/train2007/0.png": "train", "images/val2007/1.png": "train", "images/test2007/2.png": "val"},
        ),
    ],
)
@pytest.mark.parametrize("way", ["settings", "folder of labels"])
def test_a_data_yaml_gives_the_splits(files, settings, wanted, way, src, out):
    write(src, files | {"data.yaml": f"{settings.format(src=src)}\nnames: [a]"})
    result = pack(src, out, boxes="data.yaml" if way == "settings" else src)
    assert (splits(out), result.warnings) == (wanted, [])
    assert all(found == [("a", CORNERS)] for found in boxes(out).values()) and not pack(src, out).changed


@pytest.mark.parametrize("source", ["raw", "raw/images", "raw.zip"])
def test_a_yaml_outside_the_data_with_a_relative_path(source, src, out, tmp_path):
    shutil.make_archive(src, "zip", write(src, FLAT | LISTS))
    write(tmp_path, {"configs/set.yaml": "path: ../raw\ntrain: train.txt\nval: val.txt\nnames: [a]"})
    pack(tmp_path / source, out, boxes=tmp_path / "configs/set.yaml")
    assert {id[-5:]: split for id, split in splits(out).items()} == {id[-5:]: split for id, split in LISTED.items()}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("train: train.txt\nval: vall.txt", "the split val is 'vall.txt', which names no image"),
        ("train: images\nval: holdout/images", "the split val is 'holdout/images', which names no image"),
        ("train: images\ntest: tset.txt", "the split test is 'tset.txt'"),
        ("train: train.txt\nval: empty.txt", "the split val is"),
        ("train: train.txt\nval: other.txt", "other.txt names no image of the source"),
        ("train: images\nval: ../elsewhere", "lies outside SRC"),
    ],
)
def test_a_declared_split_that_finds_no_file_stops_and_the_pack_stays(entries, message, src, out, tmp_path):
    write(tmp_path, pictures("elsewhere/9.png"))
    write(src, FLAT | LISTS | {"empty.txt": "", "other.txt": "9.png", "data.yaml": "train: train.txt\nval: val.txt"})
    pack(src, out, boxes="data.yaml")
    before = snapshot(out / "shards")
    with pytest.raises(DataError, match=f"{message}.*--table"):
        pack(write(src, {"data.yaml": entries}), out, on_error="skip")
    assert splits(out) == LISTED and snapshot(out / "shards") == before


def test_an_edited_list_is_noticed(src, out):
    pack(write(src, FLAT | LISTS | {"data.yaml": "train: train.txt\nval: val.txt"}), out, boxes="data.yaml")
    result = pack(write(src, {"train.txt": "images/0.png", "val.txt": "images/1.png\nimages/2.png"}), out)
    assert (result.splits, result.decoded) == ({"train": 1, "val": 2}, 0)


def test_a_val_that_is_train_again_is_no_split(src, out):
    result = pack(write(src, FLAT | {"data.yaml": "train: images\nval: ./images/"}), out, boxes="data.yaml")
    assert (result.splits, kinds(result.warnings)) == ({"train": 3}, {"same_split"})


def test_an_image_in_two_lists_is_bad(src, out):
    write(src, FLAT | LISTS | {"val.txt": "images/1.png\nimages/2.png", "data.yaml": "train: train.txt\nval: val.txt"})
    with pytest.raises(
        DataError, match=r"1\.png: line 2 of train\.txt and line 1 of val\.txt give it different splits"
    ):
        pack(src, out, boxes="data.yaml")


def test_one_split_of_a_set_may_be_the_source(src, out):
    write(src, FOLDS | {"data.yaml": "train: images/fold0\nval: images/fold1\nnames: [a]"})
    write(src, {"labels/fold0/0.txt": BOX + BOX.replace("0.2 ", "0.1 ")})
    result = pack(src / "images/fold1", out, boxes=src / "data.yaml")
    assert boxes(out) == {"0.png": [("a", CORNERS)]} and "part_of_set" in kinds(result.warnings)


def test_a_folder_that_the_yaml_does_not_name_is_a_split_of_its_own(src, out):
    names = "images/train/0.png", "images/val/1.png", "images/holdout/2.png"
    result = pack(
        write(src, yolo_set(*names) | {"data.yaml": "train: images/train\nval: images/val"}), out, boxes="data.yaml"
    )
    assert splits(out) == {name: name.split("/")[1] for name in names} and kinds(result.warnings) == {"own_split"}


def test_lists_that_name_half_the_images_leave_out_the_rest(src, out):
    unlisted = pictures(*(f"images/other{at}.png" for at in range(5)))
    result = pack(
        write(src, FLAT | LISTS | unlisted | {"d.yaml": "train: train.txt\nval: val.txt"}), out, boxes="d.yaml"
    )
    assert splits(out) == LISTED and result.ignored["in no split"] == 5


@pytest.mark.parametrize(("source", "named"), [("", "obj.data"), ("", "obj"), ("obj", "obj"), ("obj", "obj.data")])
@pytest.mark.parametrize("has_settings", [True, False])
def test_darknets_layout(source, named, has_settings, src, out):
    files = pictures("obj/a.png", "obj/b.png") | {"obj/a.txt": BOX, "obj/b.txt": BOX, "obj.names": "traffic light\n"}
    files |= {"train.txt": "data/obj/a.png\n", "valid.txt": "data/obj/b.png\n"}
    settings = "classes = 1\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\nbackup = backup/"
    write(src, files | ({"obj.data": settings} if has_settings or named == "obj.data" else {}))
    assert not pack(src / source, out, boxes=src / named).warnings
    assert {id[-5:]: split for id, split in splits(out).items()} == {"a.png": "train", "b.png": "val"}
    assert list(boxes(out).values()) == [[("traffic light", CORNERS)]] * 2


@pytest.mark.parametrize(
    ("lists", "wanted"),
    [
        ({"train": "a\nb\n", "valid": "c\n"}, "train train val"),
        ({"train": "a  1\nb -1\n", "val": "c  1\n"}, "train train val"),
        ({"train": "JPEGImages/a.png Annotations/a.xml\n", "val": "JPEGImages/c.png Annotations/c.xml"}, "train - val"),
        ({"trainval": "a\nb\n", "test": "c\n"}, "train train test"),
        ({"trainval": "a\nb\n", "val": "b\n", "test": "", "cat_val": "a 1"}, "train val -"),
        ({"default": "a\nb\nc"}, "train train train"),
    ],
)
@pytest.mark.parametrize("source", ["", "JPEGImages"])
def test_vocs_lists(lists, wanted, source, src, out):
    write(src, pictures(*(f"JPEGImages/{name}.png" for name in "abc")))
    write(src, {f"Annotations/{name}.xml": voc_file(voc_object("cat", (1, 1, 9, 9))) for name in "abc"})
    write(src, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    result = pack(src / source, out, boxes=src / "Annotations")
    found = {id[-5]: split for id, split in splits(out).items()}
    assert " ".join(found.get(name, "-") for name in "abc") == wanted
    assert result.ignored.get("in no split", 0) == wanted.count("-")


def test_cocos_val_file_may_list_images_of_the_train_folder(src, out):
    write(src, pictures("train/a.png", "train/b.png", "val/c.png"))
    write(src, {"train.json": coco_file(["a.png"]), "val.json": coco_file(["b.png", "c.png"])})
    assert not pack(src, out, boxes="{split}.json").warnings
    assert splits(out) == {"train/a.png": "train", "train/b.png": "val", "val/c.png": "val"}


FOODS = pictures("pie/10.png", "pie/20.png", "soup/11.png", "soup/21.png")
SERVED = {"pie/10.png": ("train", "pie"), "soup/11.png": ("train", "soup")}
SERVED |= {"pie/20.png": ("test", "pie"), "soup/21.png": ("test", "soup")}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"meta/train.txt": "pie/10\nsoup/11\n", "meta/test.txt": "pie/20\nsoup/21\n"}, "meta/{split}.txt"),
        (
            {"train_val_list.txt": "10.png\n11.png", "test_list.txt": "20.png\n21.png"},
            ["train_val_list.txt", "test_list.txt"],
        ),
        ({"TrainImages.txt": "10.png\n11.png", "TestImages.txt": "20.png\n21.png"}, "{split}Images.txt"),
        ({"trainlist01.txt": "10\n11", "testlist01.txt": "20\n21"}, ["trainlist01.txt", "testlist01.txt"]),
        ({"s.json": {"train": ["10", "11"], "test": ["20", "21"]}}, "s.json"),
        ({"s.txt": "10.png train\n11.png train\n20.png test\n21.png test"}, "s.txt"),
        (
            {"metadata.csv": "file_name,split\npie/10.png,train\nsoup/11.png,train\npie/20.png,test\nsoup/21.png,test"},
            None,
        ),
    ],
)
def test_a_list_may_give_only_the_splits(files, given, src, out):
    result = through_all(write(src, FOODS | files), out, labels=given)
    assert (result.classes, kinds(result.warnings)) == (["pie", "soup"], {"stretched"})
    assert labels(out) == SERVED


def test_lists_may_lie_beside_the_folder_of_the_classes(src, out):
    write(write(src, {"train.txt": "pie/10\nsoup/11", "test.txt": "pie/20\nsoup/21"}) / "Images", FOODS)
    through_all(src, out, labels="{split}.txt")
    assert labels(out) == {f"Images/{id}": each for id, each in SERVED.items()}


def test_labels_and_splits_may_come_from_different_tables(src, out):
    files = {"all.csv": "id,label\n10,a\n11,b\n20,b\n21,a", "train.txt": "10\n11\n", "test.txt": "20\n21\n"}
    pack(write(src, FOODS | files), out, labels=list(files))
    assert list(map(labels(out).get, FOODS)) == [("train", "a"), ("test", "b"), ("train", "b"), ("test", "a")]
    write(src, {"metadata.csv": "id,split\n10,train\n11,train\n20,val\n21,val"})
    assert pack(src, out, labels="all.csv", force=True).splits == {"train": 2, "val": 2}


def test_splits_inside_classes(src, out):
    names = [f"{name}/{split}/0.png" for name in ("cat", "dog") for split in ("train", "test")]
    assert kinds(through_all(write(src, pictures(*names)), out).warnings) == {"stretched"}
    assert labels(out) == {name: (name.split("/")[1], name[:3]) for name in names}


def test_folders_above_and_below_the_splits_are_a_doubt_whose_remedies_work(src, out):
    write(src, pictures("nut/train/good/0.png", "nut/test/bent/0.png", "pill/train/good/0.png", "pill/test/good/0.png"))
    with pytest.raises(DataError, match="above the splits") as caught:
        pack(src, out)
    words = shlex.split(str(caught.value))
    expressions = [words[at + 1] for at, word in enumerate(words) if word == "--label-from"]
    results = [pack(src, out, label_from=each, fresh=True) for each in expressions]
    assert [(r.classes, r.splits) for r in results] == [
        (c, {"train": 2, "test": 2}) for c in (["nut", "pill"], ["bent", "good"])
    ]


def test_keywords_that_are_joined_to_other_words(src, out, tmp_path):
    assert pack(write(src, pictures("trainset/a/0.png", "testset/a/1.png")), out).splits == {"train": 1, "test": 1}
    both = write(tmp_path / "both", pictures("trainA/0.png", "trainB/0.png", "testA/0.png", "testB/0.png"))
    with pytest.raises(DataError, match="splits of several kinds: testA, trainA beside testB, trainB"):
        pack(both, tmp_path / "one")
    assert pack(both, tmp_path / "one", include="*A").splits == {"train": 1, "test": 1}


def test_a_table_of_numbered_splits_is_never_passed_over(src, out):
    tables = {"attr.csv": "id,label\na,1\nb,-1", "parts.csv": "id,partition\na,0\nb,2"}
    with pytest.raises(UsageError, match=r"Nothing in parts\.csv would be used"):
        pack(write(src, pictures("a.png", "b.png") | tables), out, labels=list(tables))
    pack(src, out, labels=list(tables), split_column="partition")
    assert labels(out) == {"a.png": ("0", "1"), "b.png": ("2", "-1")}


def test_vocs_masks_are_no_samples(src, out):
    write(src, pictures("JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationClass/a.png"))
    write(src, {f"Annotations/{name}.xml": voc_file(voc_object("cat", (1, 1, 9, 9))) for name in "ab"})
    with pytest.raises(DataError, match=r"--exclude 'SegmentationClass/\*'"):
        pack(src, out, boxes="Annotations")
    pack(write(src, {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"}), out, boxes="Annotations")
    assert splits(out) == {"JPEGImages/a.jpg": "train", "JPEGImages/b.jpg": "val"}


def test_a_folder_beside_splits_never_joins_train(src, out):
    write(src, pictures("train_images/0.png", "test_images/1.png", "extra/2.png", "sample.png"))
    result = pack(src, out, target="none")
    assert (result.splits, result.ignored) == ({"train": 1, "test": 1, "extra": 1}, {"in no split": 1})
    shutil.move(src / "train_images", src / "images"), shutil.move(src / "test_images", src / "test")
    with pytest.raises(DataError, match=r"nothing says that .*images/0\.png"):
        pack(src, out)
    assert pack(src, out, layout="flat", force=True).splits == {"train": 4}


@pytest.mark.parametrize("ending", ["annot", "_labels", "'s masks"])
def test_masks_beside_each_split_are_recognised(ending, src, out):
    write(src, pictures(*(f"{split}{each}/0.png" for split in ("train", "val") for each in ("", ending))))
    with pytest.raises(DataError, match="--mask") as caught:
        shrinkpack.scan(src, quiet=True)
    mask = shlex.split(str(caught.value).partition("--mask ")[2].partition(". Otherwise")[0])
    assert mask == ["{split}" + ending] and pack(src, out, mask=mask[0]).splits == {"train": 1, "val": 1}


def test_a_file_of_records_beside_test_is_not_taken_for_train(out, tmp_path):
    root = hub.write(tmp_path / "hub", {"holdout.parquet": 3, "test.parquet": 2})
    assert pack(root, out).splits == {"test": 2, "holdout": 3}


def test_the_hubs_own_yaml_file_is_followed_as_datasets_does(out, tmp_path):
    root = hub.write(tmp_path / "hub", {"a.parquet": 3, "b.parquet": 2})
    entries = [{"split": "train", "path": "a.parquet"}, {"split": "test", "path": "b.parquet"}]
    write(root, {".huggingface.yaml": yaml.safe_dump({"configs": [{"config_name": "default", "data_files": entries}]})})
    assert pack(root, out).splits == datasets.load_dataset(str(root), cache_dir=tmp_path / "cache").num_rows
    assert splits(out)["b/0"] == "test"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_files": [{"split": "train", "path": "*.parquet"}, {"split": "test", "path": "b.*"}]}, "train and test"),
        ({"filters": [["label", "==", 1]]}, "has filters"),
    ],
)
def test_a_card_that_a_pack_cannot_follow_stops(change, message, out, tmp_path):
    root = hub.write(tmp_path / "hub", {"a.parquet": 3, "b.parquet": 2})
    hub.card(root, configs=[{"config_name": "default", **change}])
    with pytest.raises(DataError, match=message):
        pack(root, out)


@pytest.mark.parametrize(
    ("lists", "way"),
    [
        ({"sets/train.txt": "a/1\na/2", "sets/val.txt": "b/1"}, "sets/{split}.txt"),
        ({"sets/train.txt": "a", "sets/val.txt": "b"}, "sets/{split}.txt"),
        ({"my_train.csv": "file\na/1.png\na/2.png", "my_valid.csv": "file\nb/1.png"}, "my_{split}.csv"),
        ({"sets.csv": "file,split\na/1,train\na/2,train\nb/1,val"}, "sets.csv"),
        ({"sets.json": {"train": [["a/1.png", 0], ["a/2.png", 0]], "val": [["b/1.png", 1]]}}, "sets.json"),
    ],
)
def test_an_unread_list_of_held_out_images_is_a_doubt_whose_remedy_works(lists, way, src, out):
    write(src, pictures("a/1.png", "a/2.png", "b/1.png") | lists)
    assert way in doubts(src, out, target="none")["hidden_split"]
    pack(src, out, target="none", labels=way)
    assert splits(out) == {"a/1.png": "train", "a/2.png": "train", "b/1.png": "val"}


@pytest.mark.parametrize(
    "other",
    [{"test.txt": "a/1.png\nb/test_2.png"}, {"test.csv": "id\n77\n78"}, {"b/test_2.txt": "a"}, {"test.json": "{"}],
)
def test_a_file_that_holds_out_no_image_is_no_doubt(other, src, out):
    assert pack(write(src, pictures("a/1.png", "b/test_2.png") | other), out).splits == {"train": 2}


@pytest.mark.parametrize("name", ["test", "val_256", "Validation set", "images_evaluation"])
def test_a_class_that_is_named_as_a_split_is_a_doubt(name, src, out):
    write(src, pictures("cat/1.png", "dog/2.png", f"{name}/3.png"))
    assert "--layout classes" in doubts(src, out)["hidden_split"]
    assert name in pack(src, out, layout="classes").classes


@pytest.mark.parametrize("classes", [("valid", "invalid"), ("test tube", "flask"), ("mask", "no_mask")])
def test_ordinary_classes_are_no_doubt(classes, src, out):
    assert pack(write(src, pictures(*(f"{name}/1.png" for name in classes))), out).classes == sorted(classes)


def test_dev_gives_way_to_another_keyword_in_the_name_of_a_list(src, out):
    write(src, pictures("a/1.png", "a/2.png") | {"peopleDevTrain.txt": "a/1.png", "peopleDevTest.txt": "a/2.png"})
    assert doubts(src, out)["hidden_split"].startswith("peopleDevTest.txt")
    pack(src, out, labels=["peopleDevTrain.txt", "peopleDevTest.txt"])
    assert splits(out) == {"a/1.png": "train", "a/2.png": "test"}

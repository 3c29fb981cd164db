import json
import warnings

import pytest

from shrinkpack import DataError, UsageError
from shrinkpack.labels.boxes.coco import read_coco
from shrinkpack.labels.boxes.voc import read_voc
from shrinkpack.labels.boxes.yolo import YoloFiles
from shrinkpack.labels.boxes.yolo_settings import YoloSettings, read_settings
from tests.sources.layouts import boxes
from tests.support import draw, pack

pytestmark = pytest.mark.usefixtures("inline")


def test_a_class_with_a_blank_name_goes_by_its_number():
    categories = [{"id": 1, "name": None}, {"id": 2, "name": " "}, {"id": 3, "name": "cat"}]
    coco = read_coco(json.dumps({"images": [], "categories": categories}).encode(), "t")
    assert coco.spec.category_ids == {"1": 1, "2": 2, "cat": 3}
    assert read_settings(b"names:\n  0: cat\n  1:\n", "t").classes == ["cat", "1"]


@pytest.mark.parametrize(("data", "cause"), [(b"", "it has no keys"), (b"names:\n\t0: cat", "token on line 2")])
def test_a_broken_data_yaml_has_its_cause_named(data, cause):
    with pytest.raises(DataError, match=cause):
        read_settings(data, "t")


def test_many_voc_files_that_are_not_utf_8_give_one_warning():
    data = "<annotation><path>C:/Users/José/a.png</path></annotation>".encode("cp1252")
    with warnings.catch_warnings(record=True, action="default") as caught:
        assert [read_voc(data, name).file for name in ("a.xml", "b.xml")] == ["a.xml", "b.xml"]
    assert len(caught) == 1 and "cp1252" in str(caught[0].message)


def test_a_count_of_one_is_singular(src, out):
    draw(src, "images/a.png", "images/b.png")
    (src / "labels").mkdir()
    for name, text in {"a": "0 0.5 0.5 0.5 0.5", "b": "", "c": ""}.items():
        (src / f"labels/{name}.txt").write_text(text)
    messages = {warning.kind: warning.message for warning in pack(src, out, boxes="labels").warnings}
    assert messages["no_objects"] == "There are no objects, and so no boxes, in 1 image: images/b.png."
    assert messages["orphan"].startswith("There is no image for 1 file in ")


def test_a_yolo_line_that_comes_again_is_one_box():
    text = b"0 0.5 0.5 0.2 0.2\n1 0.5 0.5 0.2 0.2\n0  0.5 0.5 0.2 0.2\n"
    assert YoloFiles(YoloSettings()).read(text, "a.txt").classes == ("0", "1")


def test_the_class_of_a_box_in_a_cell_may_be_in_another_column(src, out):
    shape = json.dumps({"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4})
    row = {"filename": "a.png", "shape": shape, "attributes": '{"kind": "cat"}'}
    options = {"box_format": "xywh", "fresh": True}
    with pytest.raises(UsageError, match=r"'attributes'.*--label-column"):
        pack(draw(src, "a.png"), out, boxes=[row], **options)
    for rows, column in (
        ([row], "attributes"),
        ([row | {"label": "cat"}], "label"),
        ([row | {"attributes": "cat"}], "attributes"),
    ):
        pack(src, out, boxes=rows, label_column=column, **options)
        assert boxes(out) == {"a.png": [("cat", [1, 2, 4, 6])]}
    assert pack(src, out, boxes=[row], label_column="name", **options).classes == ["rect"]


def test_a_coco_image_may_have_only_its_address(src, out):
    images = [{"id": 1, "coco_url": "http://example.com/train2017/a.png"}]
    entries = [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]
    document = {"images": images, "annotations": entries, "categories": [{"id": 1, "name": "cat"}]}
    (draw(src, "train2017/a.png") / "t.json").write_text(json.dumps(document))
    pack(src, out, boxes="t.json")
    assert boxes(out) == {"train2017/a.png": [("cat", [1, 2, 4, 6])]}

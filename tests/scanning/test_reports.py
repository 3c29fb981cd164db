import base64
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from shrinkpack.errors import Problem
from shrinkpack.scanning.gallery import choose_evidence, choose_examples
from shrinkpack.scanning.page import write_page
from shrinkpack.scanning.summary import for_terminal
from tests.scanning.scenes import encoded, entry, scan, scene, write_tree

MARKUP = "<script>alert(1)<b onclick='x'>&amp;[bold red]:smile:"


class Page(HTMLParser):
    def __init__(self, result, path):
        super().__init__()
        self.tags, self.text = [], ""
        write_page(result, path)
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        sources = (attrs["src"].partition(",")[2] for tag, attrs in self.tags if tag == "img")
        return [Image.open(io.BytesIO(base64.b64decode(source))) for source in sources]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    root = tmp_path_factory.mktemp("scan") / MARKUP
    picture = encoded(scene(0, (256, 192)))
    files = {f"{MARKUP}/{MARKUP}.png": picture, "dog/\x1b[2J.png": picture, f"dog/{MARKUP}.jpg": b""}
    return scan(write_tree(root, files), deep=True, size=16, exact=True, html=root.parent / "page.html")


def test_names_stay_text_and_nothing_is_fetched(result, tmp_path):
    page = Page(result, tmp_path / "page.html")
    assert [tag for tag, _ in page.tags if tag in ("script", "b")] == ["script"]
    assert f"{MARKUP}/{MARKUP}.png" in page.text
    assert "dog/\\x1b[2J.png" in page.text
    links = [value for _, attrs in page.tags for name, value in attrs.items() if name in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)


def test_samples_are_shown_before_and_after(result, tmp_path):
    *evidence, before, after, _, _ = Page(result, tmp_path / "page.html").images()
    assert len(evidence) == 4  # two files, as duplicates and as a conflict
    assert before.size == (128, 96)
    assert np.array_equal(after, scene(0, (256, 192)).resize((16, 16), Image.Resampling.BILINEAR))


def test_without_deep_only_what_is_shown_is_decoded(tmp_path, inline):
    root = write_tree(tmp_path / "raw", {f"cat/{at}.png": encoded(scene(at, (16, 16))) for at in range(30)})
    result = scan(root, html=tmp_path / "page.html")
    assert sum(result.brightness) == 5
    assert "Brightness of the 5 images on this page" in Page(result, tmp_path / "page.html").text


def test_a_huge_scan_gives_a_bounded_page_and_summary(result, tmp_path):
    entries = [entry(f"class {at % 1000}/{at}.png") for at in range(100_000)]
    classes = {f"class {at}": 100 for at in range(1000)}
    problems = [
        Problem("duplicate", (a.id, b.id), "Keep one.") for a, b in zip(entries[::2], entries[1::2], strict=True)
    ]
    dark = Problem("dark", tuple(entry.id for entry in entries), "Look.")
    assert sum(map(len, choose_examples(entries, list(classes)).values())) == 1000
    assert len(choose_evidence({"duplicate": problems, "dark": [dark]})) <= 480
    huge = replace(
        result,
        classes=classes,
        class_splits={name: {"train": 100} for name in classes},
        problems=[*problems, dark],
        sizes={(100 + at % 400, 100 + at // 400): 1 for at in range(100_000)},
    )
    assert "And 49,900 more" in Page(huge, tmp_path / "page.html").text
    assert (tmp_path / "page.html").stat().st_size < 300_000
    assert len(printed(huge).splitlines()) < 80


def printed(result):
    console = Console(file=io.StringIO(), width=500)
    for part in for_terminal(result):
        console.print(part)
    return console.file.getvalue()


def test_the_summary_keeps_names_as_text(result):
    text = printed(result)
    assert re.search(rf"(?m)^{re.escape(MARKUP)} +1$", text)
    assert f"dog/{MARKUP}.jpg: " in text
    assert "\x1b" not in text
    assert text.endswith(result.command + "\n")


@pytest.mark.parametrize("size", [None, 16])
def test_a_detection_set_is_shown_with_its_boxes_and_their_sizes(tmp_path, inline, size):
    boxes = {"cat": [10, 20, 30, 20], MARKUP: [50, 5, 120, 100]}  # left, top, width and height
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 120, "width": 320}],
        "categories": [{"id": id, "name": name} for id, name in enumerate(boxes)],
        "annotations": [{"image_id": 1, "category_id": id, "bbox": box} for id, box in enumerate(boxes.values())],
    }
    for category, annotation in zip(document["categories"], document["annotations"], strict=True):
        category["keypoints"] = ["seen", "unmarked"]
        annotation["keypoints"] = [annotation["bbox"][0] + 3, 30, 2, 0, 0, 0]
    files = {"a.png": encoded(scene(0, (320, 120))), "boxes.json": json.dumps(document).encode()}
    root = write_tree(tmp_path / "raw", files)
    result = scan(root, boxes=root / "boxes.json", size=size, html=tmp_path / "page.html")
    assert result.to_json()["box_sizes"] == {"small": 1, "medium": 0, "large": 1}
    page = Page(result, tmp_path / "page.html")
    assert [image.size for image in page.images()] == [(256, 96)] * 2  # once for each class
    overlay = page.tags[page.tags.index(("svg", {"viewbox": "0 0 320 120"})) :]
    drawn = [[float(at[key]) for key in ("x", "y", "width", "height")] for tag, at in overlay if tag == "rect"]
    assert drawn == [*boxes.values()] * 2
    assert [at["d"] for tag, at in overlay if tag == "path"] == ["M13.0 30.0h0", "M53.0 30.0h0"] * 2
    assert "Sizes of boxes" in page.text and "20x30: 1" in page.text and f"{MARKUP}, 100x120" in page.text
    assert [tag for tag, _ in page.tags if tag in ("script", "b")] == ["script"]


def test_a_side_that_never_differs_is_given_once(tmp_path):
    for height in range(20, 24):
        Image.new("L", (16, height), height).save(tmp_path / f"{height}.png")
    console = Console(file=io.StringIO(), width=200)
    console.print(*for_terminal(scan(tmp_path)))
    assert "heights 20 to 23, widths all 16" in console.file.getvalue()

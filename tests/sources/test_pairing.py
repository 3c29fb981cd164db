"""Masks and box files find their images in the same way, so each case here is tried with both."""

import random

import numpy as np
import pytest
from PIL import Image

from shrinkpack import DataError
from tests.support import draw, pack, read

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.filterwarnings("ignore::shrinkpack.ShrinkpackWarning")]


@pytest.fixture(params=["mask", "boxes"])
def paired(request, src, out):
    """Pack images with files that each hold their own number, and return the name of the file that each image got."""

    def run(images, files, folder):
        draw(src, *images)
        for number, name in enumerate(files):
            (src / name).parent.mkdir(parents=True, exist_ok=True)
            if request.param == "mask":
                Image.fromarray(np.full((12, 16), number, np.uint8)).save(src / f"{name}.png")
            else:
                (src / f"{name}.txt").write_text(f"{number} 0.5 0.5 0.5 0.5\n")
        pack(src, out, target="none", on_error="skip", **{request.param: folder.replace("SRC", str(src))})
        field = "mask" if request.param == "mask" else "box_labels"
        return {id: files[sample[field].flat[0]] for id, sample in read(out).items() if len(sample.get(field, ()))}

    return run


LAYOUTS = [
    ("{split}/{name}", "../gt/{split}/{name}", "SRC/../gt"),
    ("{split}2017/{name}", "../gt/{split}/{name}", "SRC/../gt"),
    ("{split}/{name}", "../gt/{split}/{name}", "SRC/../gt/{split}"),
    ("{split}/images/{name}", "{split}/labels/{name}", "{split}/labels"),
    ("{split}/left/{name}", "{split}/gt/{name}", "{split}/gt"),
    ("{split}_images/{name}", "{split}_gt/{name}", "{split}_gt"),
    ("rgb/{split}/{name}", "gt/{split}/{name}", "gt"),
]


@pytest.mark.parametrize(("image", "file", "folder"), LAYOUTS)
def test_namesakes_get_their_own_files_or_none(paired, image, file, folder):
    rng = random.Random(image + file)
    every = [{"split": s, "name": f"{f}/{n}"} for s in ("train", "val") for f in ("day", "night") for n in range(3)]
    with_image, with_file = rng.sample(every, 10), rng.sample(every, 10)
    found = paired([f"{image.format(**e)}.jpg" for e in with_image], [file.format(**e) for e in with_file], folder)
    assert found == {f"{image.format(**e)}.jpg": file.format(**e) for e in with_image if e in with_file}


def test_an_image_with_two_extensions(paired):
    expected = {"a.png.jpg": "../gt/a.png", "a.jpg": "../gt/a"}
    assert paired(list(expected), list(expected.values()), "SRC/../gt") == expected


def test_folders_for_one_split_are_not_mixed_up(paired):
    expected = {"train_a/1.jpg": "../gt/train/1", "train_b/2.jpg": "../gt/train/2"}
    assert paired(list(expected), list(expected.values()), "SRC/../gt") == expected


@pytest.mark.parametrize(("ours", "theirs"), [("clip1", "clip2"), ("train_1", "train_2")])
def test_the_frames_of_one_video_never_get_the_files_of_another(paired, ours, theirs):
    with pytest.raises(DataError):
        paired([f"{ours}/{n}.jpg" for n in range(3)], [f"../gt/{theirs}/{n}" for n in range(3)], "SRC/../gt")


def test_a_name_in_two_folders_does_not_go_to_the_larger_one(paired, request):
    images, files = ["a/1.jpg", "b/1.jpg", "b/2.jpg"], ["../gt/1", "../gt/2"]
    if "boxes" in request.node.name:
        with pytest.raises(DataError, match=r"could belong to a/1\.jpg, b/1\.jpg"):
            paired(images, files, "SRC/../gt")
    else:
        assert paired(images, files, "SRC/../gt") == {"b/2.jpg": "../gt/2"}


def test_a_spare_copy_in_a_subfolder_does_not_rival_the_file(paired):
    assert paired(["1.jpg", "2.jpg"], ["../gt/old/1", "../gt/1", "../gt/2"], "SRC/../gt") == {
        "1.jpg": "../gt/1",
        "2.jpg": "../gt/2",
    }


def test_a_stray_namesake_at_the_top_does_not_take_the_boxes(src, out):
    (draw(src, "1.jpg", "images/1.jpg") / "labels").mkdir()
    (src / "labels/1.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    with pytest.raises(DataError, match=r"could belong to 1\.jpg, images/1\.jpg"):
        pack(src, out, boxes="labels")

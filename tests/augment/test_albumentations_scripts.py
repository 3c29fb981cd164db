"""Pipelines as scripts have them give what Albumentations gives, in a Loader and in a PackDataset alike."""

import json
from functools import partial

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader

from shrinkpack import Loader, PackDataset, UsageError
from tests.augment.pasted import A, arrays, as_cv2, from_cv2
from tests.support import pack

pytestmark = pytest.mark.filterwarnings("ignore::shrinkpack.ShrinkpackWarning")

SAMPLE = {name: x[0] for name, x in arrays(3, (45, 60)).items()}
IMAGE = as_cv2(SAMPLE["image"])
BOX, POINTS = [4, 6, 50, 30], np.array([[20, 15, 2], [52, 33, 1], [0, 0, 0]])
WAYS = {
    "augment": lambda data, steps: Loader(data, batch_size=1, augment=steps, workers=0),
    "Loader": lambda data, steps: Loader(PackDataset(data, transform=steps), batch_size=1, workers=0),
    "DataLoader": lambda data, steps: DataLoader(PackDataset(data, transform=steps)),
}


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """Return a folder with packs of one image, its mask and a box. Those named for keypoints have them too."""
    root = tmp_path_factory.mktemp("scripts")
    for folder, array in (("images", IMAGE), ("copies", IMAGE), ("masks", SAMPLE["mask"])):
        (root / folder).mkdir()
        Image.fromarray(array).save(root / folder / "0.png")
    for name, options in (("boxes", {}), ("keypoints", {}), ("encoded keypoints", {"encode": "png"})):
        category, entry = {"id": 1, "name": "thing"}, {"id": 1, "image_id": 1, "category_id": 1, "bbox": BOX}
        if name != "boxes":
            category["keypoints"], entry["keypoints"] = ["a", "b", "c"], POINTS.ravel().tolist()
        images = [{"id": 1, "file_name": "0.png", "height": 45, "width": 60}]
        (root / "coco.json").write_text(
            json.dumps({"images": images, "annotations": [entry], "categories": [category]})
        )
        pack(root / "images", root / name, mask=str(root / "masks"), boxes=str(root / "coco.json"), **options)
    pack(root / "images", root / "pairs", pair={"target": str(root / "copies")})
    return root


def first(way, data, steps):
    parts = (x[0].numpy() for x in next(iter(WAYS[way](data, steps))))
    return dict(zip(PackDataset(data).fields, parts, strict=True))


def channels_first(x, **_):
    return x.transpose(2, 0, 1).astype("float32")


def halved(x, **_):
    return x // 2


class Binary(A.BasicTransform):
    @property
    def targets(self):
        return {"image": lambda x, **_: x, "mask": lambda x, **_: x % 2}


def one_hot(x, **_):
    return np.stack([x == 0, x == 1], -1)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("container", "last"),
    [
        (A.Compose, A.Normalize(0, 1, 1)),
        (A.Compose, A.Lambda(mask=halved)),
        (A.Compose, A.Lambda(image=channels_first, mask=channels_first)),
        (A.Compose, Binary(p=1)),
        (A.ReplayCompose, A.InvertImg(p=1)),
    ],
    ids=["translated", "a function of masks", "channels first", "a class for masks", "replay"],
)
def test_masks_and_boxes_follow(packs, way, container, last):
    steps = container([A.HorizontalFlip(p=1), A.Crop(9, 3, 49, 33), last], bbox_params=A.BboxParams("coco"))
    got = first(way, packs / "boxes", steps)
    expected = steps(image=IMAGE, mask=SAMPLE["mask"][..., None], bboxes=np.array([BOX], float))
    image = expected["image"] if len(expected["image"]) == 3 else from_cv2(expected["image"])
    scale = 255 if image.dtype == np.uint8 and way != "DataLoader" else 1
    np.testing.assert_allclose(got["image"] * scale, image, atol=1e-3)
    np.testing.assert_array_equal(got["mask"], expected["mask"].squeeze())
    np.testing.assert_allclose(got["boxes"], [[0, 3, 40, 27]], atol=1e-3)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("named", [None, "target", "image0"])
@pytest.mark.parametrize("container", [A.Sequential, partial(A.SomeOf, n=2)], ids=["translated", "slow"])
def test_a_pair_changes_colour_only_as_an_additional_image(packs, way, named, container):
    both = container([A.VerticalFlip(p=1), A.RandomGamma((50, 50), p=1)], p=1)
    scaling = A.Normalize(normalization="min_max")
    got = first(way, packs / "pairs", A.Compose([both, scaling], additional_targets={named: "image"} if named else {}))
    changed, moved = (from_cv2(scaling(image=x)["image"]) for x in (both(image=IMAGE)["image"], IMAGE[::-1].copy()))
    np.testing.assert_allclose(got["image"], changed, atol=0.01)
    np.testing.assert_allclose(got["target"], changed if named else moved, atol=0.01)


def test_a_mask_of_several_channels_is_refused(packs):
    with pytest.raises(UsageError, match="one id for each pixel"):
        first("augment", packs / "boxes", A.Compose([A.Lambda(mask=one_hot)]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["keypoints", "encoded keypoints"])
@pytest.mark.parametrize("interpolation", [1, 3], ids=["translated", "slow"])
@pytest.mark.parametrize(("order", "removes"), [("xy", False), ("yx", False), ("yx", True)])
def test_keypoints_are_as_their_parameters_say(packs, way, name, interpolation, order, removes):
    params = A.KeypointParams(order, remove_invisible=removes)
    steps = A.Compose([A.Crop(9, 3, 49, 31), A.Resize(56, 60, interpolation), A.Pad(5)], keypoint_params=params)
    got = first(way, packs / name, steps)["keypoints"][0]
    places = POINTS[:2, :2] if order == "xy" else POINTS[:2, 1::-1]
    expected = steps(image=IMAGE, keypoints=places.astype(np.float32))["keypoints"]
    assert len(expected) == 2 - removes and not got[len(expected) :].any()
    np.testing.assert_allclose(got[: len(expected)], np.c_[expected, POINTS[: len(expected), 2]], atol=1e-3)


@pytest.mark.parametrize("way", WAYS)
def test_a_format_that_needs_more_than_places_is_refused(packs, way):
    steps = A.Compose([A.Resize(20, 20)], keypoint_params=A.KeypointParams("xya"))
    with pytest.raises(UsageError, match=r"'xya'.*only x, y and visibility"):
        first(way, packs / "keypoints", steps)
    assert first(way, packs / "boxes", steps)["image"].shape == (3, 20, 20)


def test_a_class_in_the_place_of_a_step_is_named(packs):
    with pytest.raises(UsageError, match=r"is a class.*HorizontalFlip\(\.\.\.\)"):
        Loader(packs / "boxes", augment=[A.HorizontalFlip])

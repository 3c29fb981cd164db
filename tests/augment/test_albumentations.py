"""The translation of Albumentations is held against the library itself: pixels, masks, boxes and distributions."""

import inspect
import pickle
import subprocess
import sys
from itertools import permutations
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp

import shrinkpack
from shrinkpack import Loader, UsageError
from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.libraries.albumentations.steps import EQUIVALENTS
from shrinkpack.augment.libraries.albumentations.warps import PerspectiveWarp
from shrinkpack.augment.samples import Samples
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Field
from tests.augment.pasted import CHANGING, CORNERS, MOVING, RANDOM, SIZE, A, arrays, as_cv2, from_cv2, made
from tests.loading.handmade import write_pack
from tests.support import pack

pytestmark = pytest.mark.filterwarnings("ignore:HueSaturationValue. hue_shift|The image is already gray")


def ours(pipeline, given, boxes=None, keypoints=None):
    """Return the fields and the boxes that the translation makes. Images are in levels, unless they are normalised."""
    compose, count = Compose(pipeline), len(given["image"])
    assert not compose.is_slow
    fields = {name: Field.of("mask" if name == "mask" else "image", x) for name, x in given.items()}
    if boxes is not None:
        owners, labels = np.repeat(np.arange(count), len(boxes)), np.tile(np.arange(len(boxes)), count)
        points = np.zeros((len(owners), 0, 3)) if keypoints is None else np.tile(keypoints, (count, 1, 1))
        boxes = Boxes(owners, np.tile(boxes, (count, 1)), labels, labels < 0, points, np.tile(np.eye(3), (count, 1, 1)))
    block = {name: torch.tensor(x) for name, x in given.items()}
    batch = BatchSpec(fields, count, torch.device("cpu"), boxes=boxes)
    result = compose.run(Samples.of(block, batch), torch.Generator().manual_seed(0))
    scales = {name: 255 if x.is_floating_point() else 1 for name, x in result.block.items()}
    return {name: x.numpy().astype(float) * scales[name] for name, x in result.block.items()}, result.spec.boxes


def theirs(pipeline, given):
    each = [
        pipeline(**{name: x[at] if name == "mask" else as_cv2(x[at]) for name, x in given.items()})
        for at in range(len(given["image"]))
    ]
    fields = {name: np.stack([x[name] if name == "mask" else from_cv2(x[name]) for x in each]) for name in given}
    return {name: x.astype(float) * (255 if x.dtype.kind == "f" else 1) for name, x in fields.items()}


def assert_moved_alike(got, expected):
    """A place half way between two pixels may fall either way, and OpenCV rounds every result to a level."""
    assert got["image"].shape == expected["image"].shape
    assert (abs(got["image"] - expected["image"]) > 2.1).mean() < 0.003
    assert (got["mask"] != expected["mask"]).mean() < 0.003


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("text", MOVING)
def test_pixels_and_masks_move_as_in_the_library(text, channels):
    assert_moved_alike(ours(made(text), arrays(channels))[0], theirs(made(text), arrays(channels)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("text", CHANGING)
def test_values_change_as_in_the_library(text, channels):
    given = arrays(channels, (190, 250) if "CLAHE" in text else SIZE)  # In a small tile, one pixel is many levels.
    got, expected = ours(made(text), given)[0], theirs(made(text), given)
    errors = abs(got["image"] - expected["image"])
    assert got["image"].shape == expected["image"].shape and np.array_equal(got["mask"], expected["mask"])
    assert errors.mean() <= CHANGING[text][0] and errors.max() <= CHANGING[text][1]


@pytest.mark.parametrize("size", [(45, 60), (48, 64), (48, 61), (5, 7)])
@pytest.mark.parametrize("text", ["CLAHE((2.5, 2.5))", "CLAHE((30, 30), (2, 3))", "CLAHE((1, 1), (1, 1))"])
def test_gray_clahe_has_opencvs_own_levels(text, size):
    errors = abs(ours(made(text), arrays(1, size))[0]["image"] - theirs(made(text), arrays(1, size))["image"])
    assert errors.max() < 1.01 and (errors > 0.01).mean() < 0.002


@pytest.mark.parametrize("text", ["Rotate((25, 25), fill=0.3), RandomGamma((60, 60))", "Normalize(0.5, 0.2, 1)"])
def test_floats_keep_their_scale(text):
    given = {"image": arrays()["image"] / np.float32(255)}
    assert abs(ours(made(text), given)[0]["image"] - theirs(made(text), given)["image"]).mean() < 0.05


def test_sixteen_bits_keep_their_scale():
    given = {"image": arrays(1)["image"] * np.uint16(257)}
    pipeline = made("Pad(2, fill=30000), Normalize(0.5, 0.2, 65535)")
    assert abs(ours(pipeline, given)[0]["image"] - theirs(pipeline, given)["image"]).max() < 0.01


def test_color_jitter_takes_every_order():
    given = {"image": arrays(size=(8, 8), count=1)["image"].repeat(300, 0)}
    pipeline = made("ColorJitter((1.9, 1.9), (0.3, 0.3), (4, 4), (0.3, 0.3))")
    step, image = pipeline[0], as_cv2(given["image"][0])
    orders = np.stack([from_cv2(step.apply(image, 1.9, 0.3, 4, 0.3, order)) for order in permutations(range(4))])
    errors = abs(ours(pipeline, given)[0]["image"][:, None] - orders).mean((2, 3, 4))
    assert errors.min(1).max() < 4 and errors.min(0).max() < 4 < errors.mean()


@pytest.mark.parametrize("text", ["Perspective(fill=77, fill_mask=9)", "Perspective(border_mode=REFLECT)"])
def test_a_perspective_is_the_librarys_for_the_same_points(text):
    inwards = np.array([[0.05, 0.1], [0.2, 0.02], [0.13, 0.3], [0.01, 0.17]])
    pipeline = made(text, bbox_params=A.BboxParams("pascal_voc"))
    pipeline[0].random_generator = mock.Mock(normal=lambda *_: inwards.copy())
    with mock.patch.object(PerspectiveWarp, "draw") as draw:
        draw.return_value = {"matrix": PerspectiveWarp.matrix_for(np.stack([inwards] * 2), SIZE)}
        got, boxes = ours(pipeline, arrays(), CORNERS)
    assert_moved_alike(got, theirs(pipeline, arrays()))
    # The library moves boxes by the matrix of the pixels' numbers, which lie half a pixel from their places.
    expected = pipeline(image=as_cv2(arrays()["image"][0]), bboxes=CORNERS)["bboxes"]
    np.testing.assert_allclose(boxes.corners[boxes.owners == 0], expected, atol=0.8)


def assert_same_boxes(text, box_format="pascal_voc", **limits):
    pipeline = made(text, bbox_params=A.BboxParams(box_format, label_fields=["labels"], **limits))
    given, frame = {"image": arrays(count=1)["image"]}, np.tile(SIZE[::-1], 2)
    starts, sides = CORNERS[:, :2], CORNERS[:, 2:] - CORNERS[:, :2]
    formats = {"coco": np.hstack([starts, sides]), "yolo": np.hstack([starts + sides / 2, sides]) / frame}
    formats |= {"pascal_voc": CORNERS, "albumentations": CORNERS / frame}
    result = pipeline(image=as_cv2(given["image"][0]), bboxes=formats[box_format], labels=[0, 1, 2, 3])
    boxes = ours(pipeline, given, CORNERS)[1]
    got, expected = (
        np.array(sorted(np.column_stack([labels, np.reshape(corners, (-1, 4))]).round(2).tolist()))
        for labels, corners in ((boxes.labels, boxes.by_field["boxes"]), (result["labels"], result["bboxes"]))
    )
    np.testing.assert_allclose(got, expected, atol=0.011)
    return len(got)


@pytest.mark.parametrize("text", MOVING)
def test_boxes_move_as_in_the_library(text):
    assert assert_same_boxes(text, min_width=0.1, min_height=0.1)


@pytest.mark.parametrize("box_format", ["pascal_voc", "coco", "yolo", "albumentations"])
@pytest.mark.parametrize("text", ["Crop(5, 3, 41, 30), Resize(50, 20)", "RandomScale((0.32, 0.32))", "RandomGamma()"])
def test_boxes_come_in_the_format_of_the_pipeline(text, box_format):
    assert assert_same_boxes(text, box_format)


@pytest.mark.parametrize(
    "limits",
    [{"min_area": 120}, {"min_visibility": 0.6}, {"min_width": 7}, {"min_height": 9}, {"max_accept_ratio": 1.4}],
)
@pytest.mark.parametrize(
    "text",
    ["Crop(8, 0, 60, 45), Crop(4, 0, 36, 36), Resize(90, 90)", "RandomGamma(), Resize(90, 120), Crop(20, 0, 120, 72)"],
)
def test_boxes_are_filtered_after_each_step(text, limits):
    assert assert_same_boxes(text, **limits) < assert_same_boxes(text)


def test_keypoints_follow_and_keep_their_rows():
    pipeline = made("Rotate((25, 25)), Crop(5, 3, 41, 30)", keypoint_params=A.KeypointParams("xy", ["numbers"]))
    points = np.array([[[15.5, 12.5, 2], [30.5, 20.5, 2], [58.5, 43.5, 2]]])
    got = ours(pipeline, arrays(count=1), np.array([[0, 0, 60, 45]]), points)[1].keypoints[0]
    # The library numbers pixels, and our coordinates are continuous.
    result = pipeline(image=as_cv2(arrays()["image"][0]), keypoints=points[0, :, :2] - 0.5, numbers=[0, 1, 2])
    assert list(result["numbers"]) == [0, 1] and got[:, 2].tolist() == [2, 2, 0]
    np.testing.assert_allclose(got[:2, :2] - 0.5, result["keypoints"], atol=1e-3)


def test_additional_images_change_with_the_image():
    text = "Rotate((9, 9)), ColorJitter(0, (0.5, 0.5), 0, 0), CoarseDropout(p=0), ToGray(1)"
    pipeline = made(text, additional_targets={"other": "image"})
    given = arrays() | {"other": arrays()["image"][::-1] // 2}
    got, expected = ours(pipeline, given)[0], theirs(pipeline, given)
    assert all(abs(got[name] - expected[name]).mean() < 1 for name in given)
    text = "GaussNoise(p=0.5), ColorJitter(), OneOf([CLAHE(), GaussianBlur()]), CoarseDropout(fill_mask=0)"
    given = arrays(count=9) | {"other": arrays(count=9)["image"], "undeclared": arrays(count=9)["image"]}
    got = ours(made(text, additional_targets={"other": "image"}), given)[0]
    assert np.array_equal(got["image"], got["other"]) and np.array_equal(got["undeclared"], given["image"])


def test_torch_reads_no_value_on_the_host(tmp_path):
    """The meta device has no values, so this shows that no step would make a GPU wait."""
    data = write_pack(tmp_path, arrays(count=3))
    for text in (*MOVING, *CHANGING, *RANDOM):
        assert next(iter(Loader(data, device="meta", augment=made(text))))[0].is_meta


def measures(result):
    """Return, for each sample, numbers that between them show its place, its size, its colours and its sharpness."""
    image, mask = result["image"], result["mask"]
    height, width = mask.shape[1:]
    patches = [mask[:, : height // 3, : width // 2], mask[:, height // 2 :, width // 3 :], mask == 0]
    pictures = [image[:, 0], image[:, 2, : height // 2], abs(image[:, 0] - image[:, 1]), abs(np.diff(image[:, 1]))]
    return np.stack([x.mean((1, 2)) for x in (*patches, *pictures)] + [image.std((1, 2, 3))], 1)


@pytest.mark.parametrize("text", RANDOM)
def test_draws_have_the_librarys_distribution(text):
    given = {name: x.repeat(400, 0) for name, x in arrays(count=1).items()}
    given["mask"] = given["mask"] + np.arange(60, dtype=np.uint8) + np.arange(45, dtype=np.uint8)[:, None] * 2
    got, expected = measures(ours(made(text), given)[0]), measures(theirs(made(text), given))
    # The library's rounding shifts a measure by up to a level, so ours must fit with one of two such shifts.
    for own, other in zip(got.T, expected.T, strict=True):
        assert ks_2samp(own + 1, other, "greater").statistic < 0.14 > ks_2samp(own - 1, other, "less").statistic


# Here is a value other than the default for every argument. It must change the translation, or make the step slow.
REQUIRED = {"height": 20, "width": 20, "size": (20, 20), "min_max_height": (10, 20)}
OTHER_VALUES = {
    **dict.fromkeys(("height", "width", "x_min", "y_min", "x_max", "y_max", "min_height", "min_width"), 9),
    **dict.fromkeys(("fill", "fill_mask", "padding", "max_size", "max_value", "max_pixel_value", "clip_limit"), 7),
    **dict.fromkeys(("interpolation", "border_mode", "w2h_ratio", "pad_height_divisor", "pad_width_divisor"), 2),
    **dict.fromkeys(("size", "min_max_height", "max_size_hw", "translate_px", "tile_grid_size", "blur_limit"), (3, 5)),
    **dict.fromkeys(("num_holes_range", "gamma_limit"), (3, 5)),
    **dict.fromkeys(("position", "pad_position"), "random"),
    **dict.fromkeys(("p", "noise_scale_factor"), 0.25),
    "mask_interpolation": 1,
    "num_output_channels": 1,
    "area_for_downscale": "image",
    "rotate_method": "ellipse",
    "normalization": "image",
    "method": "max",
}
PREMISES = {"pad_position": {"pad_if_needed": True}, "max_size_hw": {"max_size": None}}
PREMISES |= {"pad_height_divisor": {"min_height": None}, "pad_width_divisor": {"min_width": None}}
WITHOUT_EFFECT = {("NoOp", "p"), ("ToTensorV2", "p"), ("ToTensorV2", "transpose_mask")}  # Our masks have no channels.
WITHOUT_EFFECT |= {("Crop", name) for name in ("pad_position", "border_mode", "fill", "fill_mask")}  # These are slow.


@pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case")
@pytest.mark.parametrize("name", EQUIVALENTS)
def test_no_argument_is_dropped(name):
    kind = getattr(A, name)
    parameters = inspect.signature(kind).parameters
    usual = {key: REQUIRED[key] for key, each in parameters.items() if each.default is each.empty}
    usual |= {"max_size": 30} if "max_size" in parameters else {}
    assert not Compose(kind(**usual)).is_slow
    for key, parameter in parameters.items():
        base = usual | ({"pad_if_needed": True} if "pad_if_needed" in parameters and key != "pad_if_needed" else {})
        value = not parameter.default if isinstance(parameter.default, bool) else OTHER_VALUES.get(key, (0.25, 0.35))
        before = Compose(kind(**base if name != "Crop" else usual))
        after = Compose(kind(**(base if name != "Crop" else usual) | PREMISES.get(key, {}) | {key: value}))
        assert after.is_slow or after != before or (name, key) in WITHOUT_EFFECT, key


class Darker(A.RandomGamma):
    def apply(self, img, **params):
        return img // 2


def with_attribute(step, **attributes):
    vars(step).update(attributes)
    return step


@pytest.mark.parametrize(
    ("pipeline", "reason"),
    [
        (with_attribute(A.Resize(9, 9), antialias=True), "its attributes are not those of Albumentations 2.0.8"),
        (with_attribute(A.HorizontalFlip(), axis=0), "its attributes are not those"),
        (with_attribute(A.Compose([A.HorizontalFlip()]), telemetry=True), "its attribute telemetry is unknown"),
        (Darker(), ""),
        (A.Resize(9, 9, interpolation=3), "the kernels lack interpolation=3"),
        (A.Rotate(border_mode=3), "the kernels lack border_mode=3"),
        (A.CoarseDropout(fill="random"), "the kernels lack fill='random'"),
        (made("CoarseDropout()", bbox_params=A.BboxParams("pascal_voc")), "it drops and shrinks the boxes"),
        (made("Rotate()", additional_targets={"depth": "mask"}), "the kernels lack additional_targets"),
        (
            made("Rotate()", bbox_params=A.BboxParams("pascal_voc", check_each_transform=False)),
            "the kernels lack check",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_what_cannot_be_honoured_is_left_to_the_library(pipeline, reason):
    (step,) = Compose(pipeline).transforms
    assert step.is_slow and step.reason.startswith(reason)


def test_another_version_is_left_to_the_library(monkeypatch):
    monkeypatch.setattr(A, "__version__", "1.4.0")
    assert Compose(A.HorizontalFlip()).transforms[0].reason.endswith("this is 1.4.0")


def test_a_slow_step_that_one_of_chooses_always_runs():
    images = torch.tensor(arrays(count=20)["image"])
    compose = Compose(A.Compose([A.OneOf([Darker(p=0.1)], p=1), A.HorizontalFlip(p=1)]))
    assert [step.is_slow for step in compose.transforms] == [True, False]
    assert torch.equal(compose(images), (images // 2).flip(3))


def test_a_fill_that_the_masks_cannot_hold_is_refused():
    with pytest.raises(UsageError, match="fill_mask=-100 does not fit these uint8 masks"):
        ours(made("Pad(1, fill_mask=-100)"), arrays())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Return a pack of encoded images of several sizes, with masks and boxes, and its samples."""
    root, samples = tmp_path_factory.mktemp("photos"), []
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number, size in enumerate([(45, 60), (70, 61), (48, 90)]):
        samples.append({name: x[0] for name, x in arrays(3, size).items()})
        Image.fromarray(as_cv2(samples[-1]["image"])).save(root / "images" / f"{number}.png")
        Image.fromarray(samples[-1]["mask"]).save(root / "masks" / f"{number}.png")
    names = "xmin", "ymin", "xmax", "ymax"
    rows = [{"file": f"{at}.png", **dict(zip(names, box, strict=True))} for at in range(3) for box in CORNERS.tolist()]
    pack(root / "images", root / "data", mask=str(root / "masks"), boxes=rows, encode="png")
    return root, samples


@pytest.mark.parametrize(
    "text",
    [
        "Resize(31, 37), HorizontalFlip(), Rotate((9, 9))",
        "LongestMaxSize(53), PadIfNeeded(53, 53, fill=114, fill_mask=7)",
        "LongestMaxSize(53), PadIfNeeded(53, 53, border_mode=REFLECT)",
        "HorizontalFlip(), LongestMaxSize(53, interpolation=0), PadIfNeeded(53, 53, position='top_left')",
        "SmallestMaxSize(37), CenterCrop(32, 32)",
        "Transpose(), Affine(rotate=20), PadIfNeeded(64, 64), CenterCrop(64, 64)",
        "RandomScale((0.32, 0.32)), LongestMaxSize(53), PadIfNeeded(53, 53)",
        "Normalize(0, 1), Rotate((9, 9)), CenterCrop(40, 40)",
    ],
)
def test_encoded_samples_of_different_sizes(photos, text):
    root, samples = photos
    pipeline = made(text, bbox_params=A.BboxParams("albumentations", min_visibility=0.3))
    (batch,) = Loader(
        root / "data", batch_size=3, augment=pipeline, as_dict=True, fields=["image", "mask", "boxes", "index"]
    )
    ids = shrinkpack.PackDataset(root / "data").ids
    for at, row in enumerate(batch["index"].tolist()):
        sample = samples[int(ids[row][0])]
        frame = np.tile(sample["mask"].shape[::-1], 2)
        result = pipeline(image=as_cv2(sample["image"]), mask=sample["mask"], bboxes=CORNERS / frame)
        scale = 255 if result["image"].dtype.kind == "f" else 1
        got = {"image": batch["image"][at].numpy() * 255, "mask": batch["mask"][at].numpy()}
        assert_moved_alike(got, {"image": from_cv2(result["image"]) * scale, "mask": result["mask"]})
        boxes = batch["boxes"][at][: len(result["bboxes"])].numpy()
        np.testing.assert_allclose(np.sort(boxes, 0), np.sort(result["bboxes"], 0), atol=1e-4)


def test_torchvisions_targets_are_corners_in_any_format(photos):
    options = {"batch_size": 3, "targets": "torchvision"}
    pipelines = (made("Resize(30, 30)", bbox_params=A.BboxParams(each)) for each in ("pascal_voc", "yolo"))
    plain, relative = (next(iter(Loader(photos[0] / "data", augment=each, **options)))[1] for each in pipelines)
    assert torch.equal(plain[0]["boxes"], relative[0]["boxes"]) and plain[0]["boxes"].max() > 2


def test_a_pickled_preprocess_needs_no_albumentations(photos, tmp_path):
    root, samples = photos
    pipeline = made("SmallestMaxSize(37), CenterCrop(32, 32), RandomGamma((80, 80)), Normalize(), ToTensorV2()")
    (tmp_path / "preprocess.pkl").write_bytes(pickle.dumps(shrinkpack.preprocess(root / "data", augment=pipeline)))
    script = "import pickle, sys, torch; sys.modules['albumentations'] = None; "
    script += "torch.save(pickle.load(open('preprocess.pkl', 'rb'))(sys.argv[1]), 'tensor.pt')"
    subprocess.run([sys.executable, "-c", script, root / "images" / "1.png"], cwd=tmp_path, check=True)
    expected = pipeline(image=as_cv2(samples[1]["image"]))["image"]
    torch.testing.assert_close(torch.load(tmp_path / "tensor.pt"), expected, rtol=0, atol=0.05)

"""The translation of Hugging Face's image processors is held against transformers itself."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack
from shrinkpack import Loader
from shrinkpack.augment import Compose
from shrinkpack.augment.libraries.processors import MODELS
from tests.support import pack

transformers = pytest.importorskip("transformers")

SIZES = [(45, 60), (71, 38), (50, 50), (20, 97)]
SQUARE, SHORTEST = {"height": 32, "width": 32}, {"shortest_edge": 37}
BOUNDED, WITHIN = {"shortest_edge": 38, "longest_edge": 64}, {"max_height": 40, "max_width": 56}
CASES = [
    ("ViT", {"size": {"height": 30, "width": 41}}),
    ("ViT", {"size": SQUARE, "resample": 3, "do_normalize": False}),
    ("ViT", {"do_resize": False, "do_rescale": False, "image_mean": 120, "image_std": 60}),
    ("ViT", {"size": SQUARE, "rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}),
    ("Beit", {"size": SHORTEST, "crop_size": SQUARE, "do_center_crop": True}),
    ("Bit", {"size": SHORTEST, "crop_size": SQUARE}),
    ("CLIP", {"size": SHORTEST, "crop_size": {"height": 40, "width": 42}}),
    ("ConvNext", {"size": SHORTEST, "crop_pct": 0.8}),
    ("ConvNext", {"size": {"shortest_edge": 384}}),
    ("DeiT", {"size": {"height": 37, "width": 39}, "crop_size": SQUARE}),
    ("Segformer", {"size": SQUARE}),
    ("Siglip", {"size": SQUARE}),
    ("Detr", {"size": BOUNDED}),
    ("Detr", {"size": WITHIN, "pad_size": {"height": 40, "width": 56}}),
    ("ConditionalDetr", {"size": BOUNDED}),
    ("DeformableDetr", {"size": WITHIN}),
    ("RTDetr", {"size": SQUARE}),
]


def picture(size, mode="RGB"):
    small = np.random.default_rng(size).integers(0, 256, (9, 9, 3), np.uint8)
    return Image.fromarray(small).resize(size[::-1], Image.Resampling.BICUBIC).convert(mode)


def pixel_values(processor, image):
    return processor(images=image, return_tensors="pt")["pixel_values"][0]


def assert_within_a_level(got, expected, processor):
    """Pillow and torch round a resize differently, once for each axis."""
    level = processor.rescale_factor if processor.do_rescale else 1
    level /= np.min(processor.image_std) if processor.do_normalize else 1
    assert got.shape == expected.shape
    assert (got - expected).abs().max() < 2.01 * level and (got - expected).abs().mean() < 0.3 * level


@pytest.mark.parametrize("backend", ["", "Pil"])
@pytest.mark.parametrize(("model", "settings"), CASES)
def test_pixel_values_are_the_processors(model, settings, backend):
    processor = getattr(transformers, f"{model}ImageProcessor{backend}")(**settings)
    compose = Compose(processor)
    assert not compose.is_slow and {model for model, _ in CASES} == set(MODELS)
    for image in map(picture, SIZES):
        got = compose(torch.tensor(np.array(image)).permute(2, 0, 1))
        assert_within_a_level(got, pixel_values(processor, image), processor)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.CLIPImageProcessor(size=SHORTEST, crop_size=SQUARE),
        lambda: transformers.DetrImageProcessor(size=WITHIN, pad_size={"height": 40, "width": 56}),
        lambda: transformers.SiglipImageProcessor(size=SQUARE, resample=1),
        lambda: transformers.LevitImageProcessor(size=SHORTEST, crop_size=SQUARE, do_convert_rgb=True),
    ],
    ids=["CLIP", "DETR", "an unknown filter", "an unknown model"],
)
@pytest.mark.filterwarnings("ignore::shrinkpack.ShrinkpackWarning")
def test_a_loader_and_preprocess_take_a_processor(src, out, inline, processor, mode):
    src.mkdir()
    for number, size in enumerate(SIZES):
        picture(size, mode).save(src / f"{number}.png")
    pack(src, out, encode="png")
    processor = processor()
    ((images,),) = Loader(out, batch_size=4, augment=processor, workers=0)
    preprocess = pickle.loads(pickle.dumps(shrinkpack.preprocess(out, augment=processor)))
    for got, name in zip(images, shrinkpack.PackDataset(out).ids, strict=True):
        expected = pixel_values(processor, Image.open(src / name).convert("RGB"))
        assert_within_a_level(got, expected, processor)
        assert_within_a_level(preprocess(src / name), expected, processor)


def test_a_switch_that_is_not_known_is_left_to_the_processor():
    processor = transformers.SegformerImageProcessor()
    processor.do_flip_channel_order = True
    (step,) = Compose(processor).transforms
    assert step.is_slow and step.reason == "the kernels lack do_flip_channel_order=True"


@pytest.mark.parametrize("reduces", [False, True])
def test_masks_are_the_processors_labels(src, out, tmp_path, inline, reduces):
    masks = tmp_path / "masks"
    src.mkdir()
    masks.mkdir()
    for number, size in enumerate([(45, 61), (71, 39)]):
        picture(size).save(src / f"{number}.png")
        ids = np.array([0, 1, 2, 255], np.uint8)[np.array(picture(size, "L")) // 64]
        Image.fromarray(ids).save(masks / f"{number}.png")
    pack(src, out, mask=str(masks), encode="png")
    processor = transformers.SegformerImageProcessor(size=SQUARE, do_reduce_labels=reduces)
    (batch,) = Loader(out, batch_size=2, shuffle=False, augment=processor, targets="transformers")
    data = shrinkpack.PackDataset(out, transform=processor)
    for at, name in enumerate(data.ids):
        expected = processor(Image.open(src / name), Image.open(masks / name), return_tensors="pt")
        assert torch.equal(batch["labels"][at], expected["labels"][0]) and torch.equal(
            data[at][1], expected["labels"][0]
        )
        assert_within_a_level(batch["pixel_values"][at], expected["pixel_values"][0], processor)

import random

import numpy as np
from PIL import Image, ImageDraw

from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.scanning.checks import (
    exposure_problems,
    gray_in_colour,
    imbalance_problems,
    shape_problems,
    shortcut_problems,
)
from shrinkpack.scanning.measure import measure
from tests.scanning.scenes import encoded, entry, found, measured, scene


def test_exposure():
    images = {
        "fine": scene(0),
        "fine too": scene(4),
        "black": Image.new("L", (64, 64)),
        "red": Image.new("RGB", (64, 64), "red"),
        "night": scene(1).point(lambda level: level // 10),
        "glare": scene(2).point(lambda level: 255 - level // 10),
        "gray": scene(3, mode="L").convert("RGB"),
    }
    entries, measures = measured({id: encoded(image) for id, image in images.items()})
    assert found(exposure_problems(entries, measures)) == [
        ("blank", ("black", "red")),
        ("dark", ("night",)),
        ("bright", ("glare",)),
    ]
    assert gray_in_colour(entries, measures) == ("gray",)


def test_strokes_on_black_are_not_dark():
    digit = Image.new("L", (28, 28))
    ImageDraw.Draw(digit).line((14, 4, 14, 24), 255, 2)
    assert not list(exposure_problems(*measured({"1": encoded(digit)})))


def test_twelve_bit_values_name_the_range():
    image = Image.fromarray(np.asarray(scene(0, mode="L")).astype(np.uint16) * 16)
    (problem,) = exposure_problems(*measured({"a": encoded(image)}))
    assert problem.kind == "dark"
    assert "--range 0,4095" in problem.message


def test_values_with_no_known_white_are_not_judged():
    ramp = np.arange(1024).reshape(1, 32, 32)
    thumbnails = [ramp.astype(np.uint16), ramp.astype(np.float32).repeat(5, 0) - 500, np.full((1, 32, 32), np.nan)]
    problems = exposure_problems([entry(id) for id in "abc"], measure(thumbnails, [b""] * 3))
    assert found(problems) == [("blank", ("c",))]


def test_shapes():
    entries = [entry(str(at), (400 + 7 * at, 500)) for at in range(30)]
    assert not list(shape_problems(entries, PixelSpec((224, 224))))
    entries += [entry("icon", (32, 32)), entry("banner", (200, 1500))]
    assert found(shape_problems(entries, PixelSpec((224, 224)))) == [
        ("odd_size", ("icon",)),
        ("odd_aspect", ("banner",)),
        ("too_small", ("icon", "banner")),
    ]
    assert found(shape_problems(entries, PixelSpec((224, 224), "pad")))[-1] == ("too_small", ("icon",))


def test_one_size_among_equals_is_odd():
    entries = [entry(str(at)) for at in range(40)] + [entry("off", (64, 65))]
    assert found(shape_problems(entries, PixelSpec())) == [("odd_size", ("off",))]


def test_imbalance():
    entries = [entry(f"{name}/{at}") for name, count in [("a", 50), ("b", 20)] for at in range(count)]
    assert not list(imbalance_problems(entries))
    rare, unseen = imbalance_problems([*entries, entry("val/c/0")])
    assert "'c' (1)" in rare.message
    assert "no sample of 'c'" in unseen.message


def test_shortcuts():
    healthy = [entry(f"healthy/{at}", (1100 + at, 1200)) for at in range(12)]
    ill = [entry(f"ill/{at}", (300, 300 + at), "gray", "JPEG") for at in range(12)]
    messages = [problem.message for problem in shortcut_problems(healthy + ill) if "'ill'" in problem.message]
    for message, trait in zip(messages, ["8-bit gray", "JPEG", "256 to 511 pixels"], strict=True):
        assert f"100% of its images are {trait}" in message


def test_chance_is_no_shortcut():
    rng = random.Random(0)
    entries = [
        entry(f"{name}/{at}", format=rng.choice(["PNG", "JPEG", "JPEG", "WEBP"]))
        for name in range(1000)
        for at in range(6)
    ]
    assert not list(shortcut_problems(entries))

import json
import random
import shlex

import pytest

from shrinkpack import UsageError
from shrinkpack.options import OPTIONS, flags, resolve
from shrinkpack.options.recipe import from_recipe, to_recipe
from shrinkpack.options.resolve import parse


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("size", "32", (32, 32)),
        ("size", " 48 X 64", (48, 64)),
        ("size", [48, 64], (48, 64)),
        ("size", 32, (32, 32)),
        ("size", "none", None),
        ("split", "val=0.1, test=20%", {"val": 0.1, "test": 0.2}),
        ("split", "train=0.8,Validation=0.2", {"val": 0.2}),
        ("split", {"val": 0.1}, {"val": 0.1}),
        ("range", "-1000,400", (-1000, 400)),
        ("background", "#ff8000", (255, 128, 0)),
        ("background", "white", (255, 255, 255)),
        ("max_errors", "0.50%", "0.5%"),
        ("max_errors", "10%", "10%"),
        ("channels", 1, "1"),
        ("format", "JPG", "jpeg"),
    ],
)
def test_usual_spellings(name, given, value):
    assert parse(name, given, name) == value


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *[("size", text) for text in ("0", "-3", "32x", "1x2x3", "3.5", "big", True, "99999999")],
        *[
            ("split", text)
            for text in ("0.1", "val=1.5", "train=1", "val=0.6,test=0.5", "val=nan", "val=.1,val=.2", "train=0.5")
        ],
        ("range", "5,5"),
        ("label_from", "("),
        ("pair", "label=x"),
        ("raw", "float32"),
        ("max_errors", "101%"),
        ("workers", 0),
    ],
)
def test_a_bad_value_names_its_flag(name, given):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')}"):
        resolve("pack", {"src": "a", "out": "b", name: given})


def test_an_unknown_keyword_suggests_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'stratify'"):
        resolve("pack", {"src": "a", "out": "b", "stratified": True})


def test_any_text_is_parsed_or_refused_and_what_is_parsed_is_stable():
    rng, accepted = random.Random(2), 0
    pieces = [
        "val",
        "test",
        "=",
        ",",
        "0.1",
        "32",
        "x",
        "%",
        "-",
        " ",
        "1e999",
        "nan",
        "²",
        "٣",
        ":",
        "uint8",
        "_",
        ".",
    ]
    names = ["size", "split", "range", "background", "max_errors", "raw", "seed", "copies", "timeout", "pair"]
    for _ in range(20_000):
        name, text = rng.choice(names), "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        try:
            value = parse(name, text, name)
        except UsageError:
            continue
        accepted += 1
        assert parse(name, json.loads(json.dumps(value)), name) == value
    assert accepted > 200


def test_sizes_and_shares_come_back_from_their_flags():
    rng = random.Random(3)
    for _ in range(300):
        size = (rng.randint(1, 9999), rng.randint(1, 9999))
        split = {name: rng.uniform(0.001, 0.3) for name in rng.sample(["val", "test", "holdout"], rng.randint(1, 3))}
        words = shlex.split(shlex.join(flags({"size": size, "split": split})))
        assert (parse("size", words[1], ""), parse("split", words[3], "")) == (size, split)


def test_a_recipe_holds_every_remembered_option_and_no_path_of_this_machine(tmp_path):
    (tmp_path / "labels.csv").touch()
    (tmp_path / "bad.txt").touch()
    given = {"labels": tmp_path / "labels.csv", "exclude": ["*.tmp", tmp_path / "bad.txt"], "mask": "{split}annot"}
    options = resolve("pack", {"src": "raw", "out": tmp_path / "data", "size": 8, "split": "val=0.1", **given})
    recipe = to_recipe(options)
    assert set(recipe) == {name for name, option in OPTIONS.items() if option.remembered}
    assert str(tmp_path) not in json.dumps(recipe)
    assert all(getattr(options, name) == value for name, value in from_recipe(recipe, options.out).items())

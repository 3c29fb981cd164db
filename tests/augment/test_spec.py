import random

import pytest

from shrinkpack import augment as A
from shrinkpack.augment.spec import MAX_DEPTH, MAX_LENGTH
from shrinkpack.errors import UsageError
from tests.augment.running import EXAMPLES, pictures, run


def test_pasted_torchvision_code_is_read():
    pasted = """
        train_transform = torchvision.transforms.Compose([
            transforms.RandomResizedCrop(32, ratio=(3. / 4., 4 / 3), interpolation=T.InterpolationMode.BICUBIC),
            v2.RandomApply(transforms=[v2.RandomRotation((-5, +5), Image.BILINEAR)], p=1 - 0.75),  # gently
            v2.ToImage(), v2.ToDtype(torch.float32, scale=True),
            transforms.Normalize(mean=[0.5] * 3, std=(0.25,)),
        ])
    """
    expected = [
        A.RandomResizedCrop(32, interpolation="bicubic"),
        A.RandomApply([A.RandomRotation(5, "bilinear")], 0.25),
        A.ToTensor(),
        A.Normalize([0.5, 0.5, 0.5], 0.25),
    ]
    assert A.as_compose(pasted).transforms == expected


def test_equal_pipelines_have_one_spec():
    spellings = [
        "RandomCrop(32, 4), RandomHorizontalFlip(0.5)",
        "[RandomCrop([32, 32], (4, 4)), RandomHorizontalFlip()]",
    ]
    assert {A.as_compose(s).spec for s in spellings} == {"RandomCrop((32, 32), padding=4), RandomHorizontalFlip()"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("RandomCorp(3)", "no batched transform 'RandomCorp'. Did you mean 'RandomCrop'"),
        ("RandomOrder(3, 4)", "'RandomOrder'. There are"),
        ("color_jitter(3)", "Did you mean 'ColorJitter'"),
        ("RandomCrop(3, pading=1)", "no argument 'pading'. Did you mean 'padding'"),
        ("RandomCrop()", "RandomCrop: missing a required argument: 'size'. It takes size, padding"),
        ("RandomCrop(3, size=3)", "multiple values"),
        ("RandomHorizontalFlip", r"write RandomHorizontalFlip\(...\)"),
        ("RandomCrop(3", "brackets do not match"),
        ("RandomCrop(3) Pad(1)", "commas between them"),
        ("Pad(1)] + [Pad(1)", "not a list of transforms"),
        ("A.RandomCrop(32, 32)", "A.RandomCrop looks like a step of Albumentations"),
        ("Compose([albumentations.augmentations.Pad(2)])", "Pass the pipeline itself"),
        ("32", "32 is not a transform"),
        ("RandomCrop(SIZE)", "SIZE is not a plain value"),
        ("RandomCrop(2 ** 5)", "not a plain value"),
        ("RandomCrop(1 / 0)", "not a plain value"),
        ("RandomCrop(*[3])", "not a plain value"),
        ("RandomCrop(0)", "RandomCrop: size must be a whole number from 1 to 65,536, not 0"),
        ("RandomCrop((1, 2, 3))", "size must be 1 or 2 numbers"),
        ("RandomCrop(3, padding_mode='reflekt')", "Did you mean 'reflect'"),
        ("RandomHorizontalFlip(2)", "p must be a number from 0 to 1, not 2"),
        ("ColorJitter(hue=0.6)", "hue must be a number from 0 to 0.5"),
        ("ColorJitter((2, 1))", r"brightness must be \(min, max\)"),
        ("GaussianBlur(4)", "kernel_size must be odd"),
        ("GaussianBlur(3, 0)", "sigma must be above 0"),
        ("GaussianNoise(1e999)", "mean must be a number"),
        ("Normalize(0, 0)", "std must be other than 0"),
        ("Resize(8, InterpolationMode.LANCZOS)", "interpolation must be one of"),
        ("Resize((8, 8), max_size=20)", "max_size must be"),
        ("RandomRotation(5, expand=True)", "expand=True"),
        ("RandomChoice([Pad(1)], p=[0])", "p must be above 0"),
        ("MixUp(0)", "alpha must be above 0"),
        ("Pad(1), " * MAX_LENGTH, "the limit is 10,000"),
        ("[" * MAX_DEPTH + "Pad(1)" + "]" * MAX_DEPTH, "nested more than 20 deep"),
        ("Pad(" + "-" * 5000 + "1)", "cannot be read|nested"),
        ("Pad(0x" + "f" * 9000 + ")", "very long number"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UsageError, match=message):
        A.as_compose(spec)


@pytest.mark.parametrize("form", ["{}", "Pad({})", "Pad(1, fill=[{}])", "{}.Pad(1)", "Compose([{}])", "Pad(f'{{{}}}')"])
def test_a_spec_is_never_evaluated(form, tmp_path):
    with pytest.raises(UsageError):
        A.as_compose(form.format(f'open("{tmp_path / "made"}", "w")'))
    assert not list(tmp_path.iterdir())


def test_any_edit_of_a_spec_is_refused_or_gives_one_that_round_trips_and_runs():
    rng = random.Random(0)
    pieces = [*"()[],.=-*/'#\n\0é_0129", "None", "True", "1e-9", "(1, 2)", "[]", "{}", "'edge'", "p=", ", 0", ", 1"]
    accepted = 0
    for _ in range(4000):
        text = ", ".join(rng.choices(list(EXAMPLES.values()), k=rng.randint(1, 2)))
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([i for i, character in enumerate(text) if not character.isalpha()] or [0])
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 2) :]
        try:
            compose = A.as_compose(text)
            assert A.as_compose(compose.spec) == compose, text
            size = compose.output_size((16, 16))
            if max(size) < 200:
                result = run(compose, pictures(2))["image"]
                assert result.shape[-2:] == size and result.float().isfinite().all(), text
                accepted += 1
        except UsageError:
            pass
    assert accepted > 150

"""The loader on the kernel against the loader on torch, which tests/augment holds against torchvision."""

import os
import random
import signal
import threading
import warnings

import numpy as np
import psutil
import pytest
import torch

import shrinkpack
from shrinkpack import Loader, UsageError, augment, kernels
from shrinkpack.augment.transform import TRANSFORMS, Operation
from shrinkpack.loading.backends import lowering
from tests.augment.running import EXAMPLES, plan_for
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, set_blocks, write_pack
from tests.support import wait_until

LEFT_TO_TORCH = {"ElasticTransform"}
TORCHS = "RandomHorizontalFlip(), ElasticTransform(9, 0.3), Pad(1)"
SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 40, 67, 131)


def on_torch(pack, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "enabled", False)
        return joined(Loader(pack, device="cpu", **options))


def on_kernel(pack, **options):
    return joined(Loader(pack, device="cpu", **options))


def assert_close(got, expected, *, atol=2e-5, note=""):
    """Labels and masks are equal. Values may then be rounded either way to their dtype."""
    for x, y in zip(got, expected, strict=True):
        assert (x.dtype, x.shape, x.is_contiguous()) == (y.dtype, y.shape, y.is_contiguous()), note
        if x.dtype == torch.int64:
            assert torch.equal(x, y), note
        else:
            white = {torch.uint8: 255, torch.uint16: 65535}.get(x.dtype)
            largest = y.double().abs().max().clamp(min=1)
            most = 1 + atol * white if white else (atol + torch.finfo(x.dtype).eps) * largest
            assert (x.double() - y.double()).abs().max() <= most, note


def fields(rng, shape, dtype="uint8", mask="uint8", count=6):
    values = rng.random((count, *shape), np.float32)
    image = values if dtype == "float32" else (values * (np.iinfo(dtype).max + 0.99)).astype(dtype)
    ids = rng.integers(0, np.iinfo(mask).max, (count, *shape[-2:]), mask, endpoint=True)
    pair = rng.integers(0, 256, (count, 2, *shape[-2:]), np.uint8)
    return {"image": image, "mask": ids, "pair": pair, "label": np.arange(count) % 3}


def random_transform(r, size, channels, has_mask, depth=0):
    """With parameters from the usual to the extreme."""
    side = r.choice(SIDES[:-1]), r.choice(SIDES[:-1])
    fill = r.choice([0, 77, 0.3, 999, tuple(r.randrange(256) for _ in range(channels))])
    mode = r.choice(["constant", "constant", "edge", "reflect", "symmetric"])
    padding = tuple(r.choice([0, 1, 4, 50]) for _ in range(4))
    smooth = r.choice(["nearest", "bilinear"])
    resizing = {"interpolation": r.choice(["bilinear", "bicubic", "nearest", "nearest-exact"])}
    resizing["antialias"] = r.random() < 0.7

    def amount(most):
        return r.choice([None, 0.4 * most, most, (0, 0)])

    def inner():
        while (each := random_transform(r, size, channels, has_mask, depth + 1)).output_size(size) != size:
            pass
        return each

    makers = [
        lambda: augment.RandomCrop(side, padding, True, fill, mode),
        lambda: augment.RandomCrop(size, r.randrange(5), fill=fill, padding_mode=mode),
        lambda: augment.RandomCrop((r.randint(1, size[0]), r.randint(1, size[1]))),
        lambda: augment.CenterCrop(side),
        lambda: augment.Pad(padding, fill, mode),
        lambda: augment.RandomHorizontalFlip(r.choice([0.5, 1])),
        lambda: augment.RandomVerticalFlip(),
        lambda: augment.RandomQuarterTurn((0, 1, 2, 3) if size[0] == size[1] else r.choice([(0, 2), (1, 3)])),
        lambda: augment.Resize(side, **resizing),
        lambda: augment.RandomResizedCrop(side, r.choice([(0.08, 1), (0, 0.01), (2, 3)]), **resizing),
        lambda: augment.RandomRotation(r.choice([10, 720, (90, 90), (45, 45)]), smooth, fill=fill),
        lambda: augment.RandomAffine(30, (0.3, 1), r.choice([(0.5, 2), (0.01, 0.02)]), 40, smooth, fill, (1, 2)),
        lambda: augment.ColorJitter(amount(1), amount(1), amount(1), amount(0.5) if channels in (1, 3) else None),
        lambda: augment.RandomGrayscale(0.5),
        lambda: augment.RandomErasing(0.8, value=r.choice([fill, "random"])),
        lambda: augment.ToTensor(),
        lambda: augment.RandomInvert(),
        lambda: augment.RandomAdjustSharpness(r.choice([0, 1.7])),
        lambda: augment.Normalize(0.4, 0.9),
        lambda: augment.GaussianBlur((r.choice([1, 3, 23]), r.choice([1, 5, 41])), r.choice([(0.1, 2), 0.01, 9])),
        lambda: augment.GaussianNoise(r.choice([0, 0.2]), 0.3, r.random() < 0.5),
        lambda: r.choice([augment.CutMix(), augment.CutMix(0.2) if has_mask else augment.MixUp()]),
    ]
    if depth < 2:
        makers += [lambda: augment.RandomApply([inner(), inner()]), lambda: augment.RandomChoice([inner(), inner()])]
    return r.choice(makers)()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))
def test_random_pipelines_agree_with_torch(vectors, tmp_path, seed):
    r, rng = random.Random(seed), np.random.default_rng(seed)
    shape = r.choice([1, 3, 3, 4]), r.choice(SIDES), r.choice(SIDES)
    shape = r.choice([shape, shape, (*shape[:2], shape[1])])
    dtype = r.choice(["uint8", "uint8", "uint16", "float32"])
    arrays = fields(rng, shape, dtype, r.choice(["uint8", "uint16", "int32"]))
    if r.random() < 0.4:
        del arrays["mask"]
    if r.random() < 0.3:
        arrays["label"] = rng.random((6, *r.choice([(), (4,)])), np.float32)
    pack = write_pack(tmp_path, arrays)
    for _ in range(12):
        transforms, size = [], shape[1:]
        for _ in range(r.randrange(5)):
            transforms.append(random_transform(r, size, shape[0], "mask" in arrays))
            size = transforms[-1].output_size(size)
        compose = augment.Compose(transforms)
        options = {"batch_size": 4, "shuffle": True, "seed": seed, "augment": compose}
        options |= {"placement": r.choice(PLACEMENTS), "channels_last": r.random() < 0.3}
        options["dtype"] = r.choice([torch.float32] * 4 + [torch.float16, torch.bfloat16])
        if not compose.normalizes:
            options |= r.choice([{}, {}, {"normalize": True}, {"dtype": None}])
        expected = on_torch(pack, **options)
        # Coordinates are float32 in torch, so on noise the error of a resampled value grows with the side.
        atol = 1e-3 if "Resize" in compose.spec or "'bilinear'" in compose.spec else 2e-5
        assert_close(on_kernel(pack, **options), expected, atol=atol, note=f"{shape} {dtype} {options}")


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_transform_is_in_the_kernel_or_known_not_to_be(vectors, tmp_path, monkeypatch, name):
    arrays = fields(np.random.default_rng(0), (3, 16, 16))
    pack = write_pack(
        tmp_path, {"image": arrays["image"], "label": arrays["label"]} if name in ("MixUp", "AugMix") else arrays
    )
    spec = EXAMPLES[name]
    expected = on_torch(pack, batch_size=4, seed=0, augment=spec)
    applied, apply = set(), Operation.__call__
    monkeypatch.setattr(Operation, "__call__", lambda op, *a: applied.add(type(op.transform).__name__) or apply(op, *a))
    assert_close(on_kernel(pack, batch_size=4, seed=0, augment=spec), expected)
    assert applied == {name} & LEFT_TO_TORCH
    assert {kind.__name__ for kind in lowering._TRANSLATORS} == set(TRANSFORMS) - LEFT_TO_TORCH - {"Compose"}


def test_a_drawn_augmentation_is_a_list_of_operations():
    plan = plan_for(AUGMENT, {"image": torch.zeros(5, 3, 8, 8, dtype=torch.uint8)})
    assert [op.transform for op in plan.operations] == augment.Compose(AUGMENT).transforms
    assert {name: len(values) for name, values in plan.operations[0].params.items()} == {"top": 5, "left": 5}


@pytest.mark.parametrize("middle", ["ElasticTransform(9, 2, 'nearest')", lambda x: x[:, :1, 1:] * 0.5])
def test_the_kernel_goes_on_after_a_step_that_it_lacks(native, tmp_path, monkeypatch, middle):
    pack, options = write_pack(tmp_path, labelled()), {"batch_size": 8, "seed": 0}
    options["augment"] = ["RandomCrop(8, 2)", middle, "RandomRotation(30), ColorJitter(0.3, 0.3)"]
    expected = on_torch(pack, **options)
    for kind, method in (
        (augment.RandomCrop, "move"),
        (augment.RandomRotation, "move"),
        (augment.ColorJitter, "change"),
    ):
        monkeypatch.setattr(kind, method, None)
    assert_close(on_kernel(pack, **options), expected)


class Inverted(augment.RandomHorizontalFlip):
    def move(self, x, params, canvas):
        assert threading.current_thread() is threading.main_thread()
        return 255 - x


@pytest.mark.parametrize(
    "first",
    [
        Inverted(),
        lambda x: x.double(),
        lambda x: x * torch.ones((), requires_grad=True),
        augment.RandomChoice([lambda x: x[..., 1:], lambda x: x[..., :-1]]),
    ],
)
def test_what_only_torch_can_go_on_from_is_left_to_it(native, tmp_path, first):
    pack, options = write_pack(tmp_path, labelled()), {"batch_size": 8, "seed": 0, "augment": [first, "CenterCrop(5)"]}
    got, expected = on_kernel(pack, **options), on_torch(pack, **options)
    assert same([got], [expected]) and got[0].requires_grad == expected[0].requires_grad


@pytest.mark.parametrize("ignore_index", [255, -100, 2**31 - 1])
def test_masks_are_padded_with_any_ignore_index(vectors, tmp_path, ignore_index):
    images, masks = np.zeros((4, 1, 6, 6), np.uint8), np.ones((4, 6, 6), np.uint8)
    shrinkpack.pack(images, tmp_path, mask=masks, ignore_index=ignore_index, layout="chw", quiet=True, workers=1)
    _, got = on_kernel(tmp_path, augment="Pad(1), ElasticTransform(0), CutMix(), Pad(1)")
    assert np.array_equal(got, np.pad(masks.astype(int), ((0, 0), (2, 2), (2, 2)), constant_values=ignore_index))


@pytest.mark.parametrize("spec", ["Resize((50, 90))", "RandomResizedCrop(48)", "Resize(11, 'bicubic')"])
def test_uint8_is_resized_to_torchs_own_levels(vectors, tmp_path, spec):
    pack, options = write_pack(tmp_path, labelled(9, (3, 100, 75))), {"seed": 0, "augment": spec, "dtype": None}
    (got, _), (expected, _) = on_kernel(pack, **options), on_torch(pack, **options)
    assert (got.int() - expected).abs().max() <= 1 and (got != expected).float().mean() < 1e-4


@pytest.mark.filterwarnings("ignore:invalid value")  # numpy, on the signalling NaNs among them
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_as_torch_rounds_it(vectors, tmp_path, dtype):
    """Every sign and exponent, with fractions on both sides of each tie."""
    bits = np.arange(2**19, dtype=np.uint32)[:, None] << 13 | np.array([0, 0xFFF, 0x1000, 0x1001], np.uint32)
    values = bits.view(np.float32).reshape(4, 1, 512, -1)
    shrinkpack.pack(values, tmp_path, layout="chw", quiet=True, workers=1)
    (got,) = on_kernel(tmp_path, dtype=dtype)
    torch.testing.assert_close(got, torch.from_numpy(values).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(5,), (4, 6), (2, 3, 4, 6)])
def test_arrays_of_any_rank(vectors, tmp_path, shape):
    pack = write_pack(tmp_path, {"image": np.random.default_rng(0).random((6, *shape), np.float32)})
    options = {"normalize": True, "seed": 0, "augment": None if len(shape) == 1 else "RandomCrop(5, 2), Resize(3)"}
    assert_close(on_kernel(pack, **options), on_torch(pack, **options))


def test_too_few_channels_for_the_statistics_is_the_same_error(native, tmp_path):
    with pytest.raises(UsageError, match="statistics for 3 channels"):
        on_kernel(write_pack(tmp_path, labelled()), normalize=True, augment="Grayscale()")


@pytest.fixture
def many(tmp_path, native):
    """Enough samples in a batch for several threads to share."""
    return write_pack(tmp_path, labelled(1500, (3, 32, 32)))


def with_threads(monkeypatch, count):
    monkeypatch.setattr("shrinkpack.loading.backends.cpu.torch.get_num_threads", lambda: count)
    monkeypatch.setattr("shrinkpack.loading.torch_threads._setter", lambda: lambda _: None)


@pytest.mark.parametrize(
    "spec", ["RandomResizedCrop(30), ColorJitter(0.3, 0.3)", "RandomRotation(9), MixUp(), Pad(1)", TORCHS]
)
def test_batches_do_not_depend_on_the_threads_and_outlive_the_pass(many, monkeypatch, spec):
    results = []
    for count in (1, 2, 7):
        with_threads(monkeypatch, count)
        loader = Loader(many, batch_size=200, shuffle=True, seed=0, augment=spec, device="cpu")
        results.append([[x.clone() for x in batch] for batch in loader])
        loader.set_epoch(0)
        kept = [[x[::1].numpy() for x in batch] for batch in loader]  # views of views must keep their memory too
        list(loader)
        assert same([map(torch.from_numpy, batch) for batch in kept], results[0])
    assert same(results[1], results[0]) and same(results[2], results[0])


def test_a_helper_that_is_kept_waiting_makes_the_queue_grow_and_changes_no_batch(many, native, monkeypatch):
    set_blocks(monkeypatch, 1)
    options = {"batch_size": 50, "shuffle": True, "seed": 0, "augment": "RandomCrop(32, 4)", "fields": "image"}
    expected, submitted = list(Loader(many, device="cpu", **options)), []
    submit, finish = native.submit, native.finish
    monkeypatch.setattr(native, "submit", lambda *arguments: submitted.append(submit(*arguments)))
    monkeypatch.setattr(native, "finish", lambda pool, waits: waits and finish(pool))
    batches = iter(Loader(many, device="cpu", **options))
    first = next(batches)
    assert 2 < len(submitted) < len(expected) / 2
    assert same([first, *batches], expected)


@pytest.mark.parametrize("spec", [None, TORCHS])
def test_the_threads_end_with_the_pass(many, monkeypatch, spec):
    with_threads(monkeypatch, 4)
    loader, process = Loader(many, batch_size=200, augment=spec, device="cpu"), psutil.Process()
    list(loader)  # so that torch has started any threads of its own
    before = {thread.id for thread in process.threads()}
    for _ in loader:
        helpers = {thread.id for thread in process.threads()} - before
        ours = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("shrinkpack")}
        break
    helpers = ours if spec else helpers
    assert len(helpers) >= (1 if spec else 3)
    assert wait_until(lambda: not helpers & {thread.id for thread in process.threads()}, 10)


def test_no_thread_setting_of_the_users_changes(many, monkeypatch):
    seen = []
    monkeypatch.setattr(torch, "set_num_threads", None)
    steps = ["RandomResizedCrop(8)", lambda x: seen.append(torch.get_num_threads()) or x]
    before = torch.get_num_threads()
    for augmentation in (steps, TORCHS):
        seen += [torch.get_num_threads() for _ in Loader(many, batch_size=500, augment=augmentation, device="cpu")]
    assert set(seen) == {before}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_finish_a_pass_that_was_under_way(many, monkeypatch):
    with_threads(monkeypatch, 3)
    loader = Loader(many, batch_size=200, device="cpu")
    expected = [images.numpy() for images, _ in loader][1:]
    next(batches := iter(loader))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            signal.alarm(60)
            os._exit(not all(np.array_equal(x.numpy(), y) for (x, _), y in zip(batches, expected, strict=True)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

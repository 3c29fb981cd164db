"""What holds for each kernel as a back end: the CPU kernel in both widths, and the CUDA source wherever it can run."""

import os
import threading

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack import Loader, UsageError, augment
from shrinkpack.augment.ops.reframe import Reframing
from shrinkpack.augment.transform import TRANSFORMS, Operation
from shrinkpack.loading.backends.choosing import torch_only
from shrinkpack.loading.backends.lowering.operations import TRANSLATORS
from tests.augment.running import EXAMPLES, REFRAMED
from tests.kernels.pipelines import POLICIES, assert_close, check_policy, check_random_pipelines, fields, on_torch
from tests.loading.handmade import AUGMENT, PLACEMENTS, labelled, same, set_blocks, write_pack
from tests.support import pack, photos

LEFT_TO_TORCH = {"ElasticTransform"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))
def test_random_pipelines_agree_with_torch(on_kernel, tmp_path, seed):
    check_random_pipelines(on_kernel, tmp_path, seed)


@pytest.mark.parametrize("options", [{}, {"dtype": None}, {"dtype": torch.float16}, {"channels_last": True}])
@pytest.mark.parametrize(
    "spec",
    [
        "RandomCrop((300, 310))",
        "RandomHorizontalFlip(), RandomApply([ColorJitter(0.4, 0, 0.4, 0.1)]), RandomInvert()",
        "RandomCrop(301, 9), ColorJitter(0.4, 0.4, 0.4)",
        "RandomCrop(301, 9), RandomHorizontalFlip()",
        "RandomVerticalFlip(), RandomCrop(301, 40, fill=(9, 90, 200))",
        "RandomHorizontalFlip(), RandomApply([ColorJitter(0.4, 0.4)]), RandomHorizontalFlip()",
        "ToTensor(), RandomResizedCrop((290, 333), interpolation='bicubic'), RandomHorizontalFlip()",
        "RandomAffine(0, (0.1, 0.1), (0.6, 1.4), interpolation='bilinear', fill=9), ColorJitter(0.4, 0, 0.4)",
    ],
)
def test_samples_so_large_that_they_end_a_few_rows_at_a_time(on_kernel, tmp_path, spec, options):
    pack = write_pack(tmp_path, fields(np.random.default_rng(0), (3, 307, 320), count=3))
    options = {"batch_size": 3, "seed": 0, "augment": spec, **options}
    assert_close(on_kernel(pack, **options), on_torch(pack, **options), atol=2e-4 if "Affine" in spec else 2e-5)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 300, 310), "uint8"), ((1, 21, 30), "uint16"), ((4, 9, 5), "float32")]
)
@pytest.mark.parametrize(
    "after",
    [
        "Pad(0)",
        "ColorJitter(0.3, 0.3)",
        "RandomAffine(0, (0.1, 0.1), (0.6, 1.4), interpolation='bilinear', fill=9), RandomHorizontalFlip()",
        "RandomHorizontalFlip(), RandomApply([RandomRotation(30, 'bilinear')]), CutMix()",
    ],
)
def test_a_mosaic_is_made_in_the_kernel(on_kernel, tmp_path, monkeypatch, shape, dtype, after):
    arrays = fields(np.random.default_rng(0), shape, dtype, count=7)
    pack = write_pack(tmp_path, {name: arrays[name] for name in ("image", "mask", "pair")})
    options = {"batch_size": 5, "seed": 0, "shuffle": True, "augment": f"Mosaic({shape[1:]}, 0.8), {after}"}
    expected = on_torch(pack, **options)
    on_kernel(pack)  # At its first use, the CUDA kernel checks itself against torch.
    monkeypatch.setattr(Operation, "__call__", None)
    assert_close(on_kernel(pack, **options), expected, atol=2e-4)


def test_crops_that_are_chosen_at_random_stay_in_the_kernel(on_kernel, tmp_path, monkeypatch):
    pack = write_pack(tmp_path, fields(np.random.default_rng(0), (3, 30, 40), count=12))
    spec = "RandomApply([RandomZoomOut(90), RandomCrop(25)]), RandomChoice([Resize(35), Pad(5, 200)]), Resize((20, 25))"
    expected = on_torch(pack, batch_size=12, seed=0, augment=spec)
    on_kernel(pack)  # At its first use, the CUDA kernel checks itself against torch.
    monkeypatch.setattr(Reframing, "__call__", None)
    monkeypatch.setattr(Operation, "__call__", None)
    assert_close(on_kernel(pack, batch_size=12, seed=0, augment=spec), expected)


@pytest.mark.parametrize("shape", [(1, 21, 30), (3, 32, 32), (3, 67, 90), (4, 70, 65)])
@pytest.mark.parametrize("spec", POLICIES)
def test_policies_agree_with_torch(on_kernel, tmp_path, spec, shape):
    check_policy(on_kernel, tmp_path, spec, shape)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_transform_is_in_the_kernel_or_known_not_to_be(on_kernel, tmp_path, monkeypatch, name):
    arrays = fields(np.random.default_rng(0), (3, 16, 16))
    pack = write_pack(
        tmp_path, {"image": arrays["image"], "label": arrays["label"]} if name in ("MixUp", "AugMix") else arrays
    )
    spec = EXAMPLES[name]
    expected = on_torch(pack, batch_size=4, seed=0, augment=spec)
    on_kernel(pack, batch_size=4)  # at its first use, the CUDA kernel checks itself against torch
    monkeypatch.setattr(Reframing, "__call__", None)
    applied, apply = set(), Operation.__call__
    monkeypatch.setattr(Operation, "__call__", lambda op, *a: applied.add(type(op.transform).__name__) or apply(op, *a))
    assert_close(on_kernel(pack, batch_size=4, seed=0, augment=spec), expected)
    assert applied == {name} & LEFT_TO_TORCH
    lowered = {kind.__name__ for kind in TRANSLATORS if ".ops." in kind.__module__ or ".choice" in kind.__module__} - {
        "Reframe",
        "Tiling",
    } | REFRAMED
    assert lowered == set(TRANSFORMS) - LEFT_TO_TORCH - {"Compose", "Mosaic", "RandomIoUCrop"}


@pytest.mark.parametrize("middle", ["ElasticTransform(9, 2, 'nearest')", lambda x: x[:, :1, 1:] * 0.5])
def test_the_kernel_should_continue_after_a_step_that_it_lacks(on_kernel, tmp_path, monkeypatch, middle):
    pack, options = write_pack(tmp_path, labelled()), {"batch_size": 8, "seed": 0}
    options["augment"] = ["RandomCrop(8, 2)", middle, "RandomRotation(30), ColorJitter(0.3, 0.3)"]
    expected = on_torch(pack, **options)
    on_kernel(pack, batch_size=4)  # at its first use, the CUDA kernel checks itself against torch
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
        lambda x: x * torch.ones((), requires_grad=True, device=x.device),
        augment.RandomChoice([lambda x: x[..., 1:], lambda x: x[..., :-1]]),
    ],
)
def test_what_only_torch_can_go_on_from_is_left_to_it(on_kernel, tmp_path, first):
    pack, options = write_pack(tmp_path, labelled()), {"batch_size": 8, "seed": 0, "augment": [first, "CenterCrop(5)"]}
    got, expected = on_kernel(pack, **options), on_torch(pack, **options)
    assert_close(got, expected, atol=0 if on_kernel.device == "cpu" else 1e-6)
    assert got[0].requires_grad == expected[0].requires_grad


@pytest.mark.parametrize("ignore_index", [255, -100, 2**31 - 1])
def test_masks_are_padded_with_any_ignore_index(on_kernel, tmp_path, ignore_index, inline):
    images, masks = np.zeros((4, 1, 6, 6), np.uint8), np.ones((4, 6, 6), np.uint8)
    shrinkpack.pack(images, tmp_path, mask=masks, ignore_index=ignore_index, layout="chw", quiet=True, workers=1)
    _, got = on_kernel(tmp_path, augment="Pad(1), ElasticTransform(0), CutMix(), Pad(1)")
    assert np.array_equal(got, np.pad(masks.astype(int), ((0, 0), (2, 2), (2, 2)), constant_values=ignore_index))


@pytest.mark.parametrize("spec", ["Resize((50, 90))", "RandomResizedCrop(48)", "Resize(11, 'bicubic')"])
def test_uint8_is_resized_to_torchs_own_levels(on_kernel, tmp_path, spec):
    pack, options = write_pack(tmp_path, labelled(9, (3, 100, 75))), {"seed": 0, "augment": spec, "dtype": None}
    (got, _), (expected, _) = on_kernel(pack, **options), on_torch(pack, **options)
    assert (got.int() - expected).abs().max() <= 1 and (got != expected).float().mean() < 1e-4


@pytest.mark.filterwarnings("ignore:invalid value")  # numpy, on the signalling NaNs among them
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_as_torch_rounds_it(on_kernel, tmp_path, dtype, inline):
    """Every sign and exponent, with fractions on both sides of each tie."""
    bits = np.arange(2**19, dtype=np.uint32)[:, None] << 13 | np.array([0, 0xFFF, 0x1000, 0x1001], np.uint32)
    values = bits.view(np.float32).reshape(4, 1, 512, -1)
    shrinkpack.pack(values, tmp_path, layout="chw", quiet=True, workers=1)
    (got,) = on_kernel(tmp_path, dtype=dtype)
    torch.testing.assert_close(got, torch.from_numpy(values).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(5,), (4, 6), (2, 3, 4, 6)])
def test_arrays_of_any_rank(on_kernel, tmp_path, shape):
    pack = write_pack(tmp_path, {"image": np.random.default_rng(0).random((6, *shape), np.float32)})
    options = {"normalize": True, "seed": 0, "augment": None if len(shape) == 1 else "RandomCrop(5, 2), Resize(3)"}
    assert_close(on_kernel(pack, **options), on_torch(pack, **options))


def test_too_few_channels_for_the_statistics_is_the_same_error(on_kernel, tmp_path):
    with pytest.raises(UsageError, match="statistics for 3 channels"):
        on_kernel(write_pack(tmp_path, labelled()), normalize=True, augment="Grayscale()")


@pytest.mark.parametrize(
    "spec",
    [
        "MixUp(), CutMix(), MixUp(0.3)",
        "RandomApply([RandomChoice([MixUp(), CutMix(), RandomInvert()])], 0.8), Pad(2)",
        "RandomApply([RandomHorizontalFlip(), MixUp()])",  # whose partner is flipped, which only torch does
        "CutMix(num_classes=1500)",
    ],
)
@pytest.mark.parametrize("batch_size", [1, 9])
def test_mixing_in_any_place(on_kernel, tmp_path, spec, batch_size):
    data, options = write_pack(tmp_path, labelled(20)), {"batch_size": batch_size, "seed": 0, "augment": spec}
    assert_close(on_kernel(data, shuffle=True, **options), on_torch(data, shuffle=True, **options))


@pytest.mark.parametrize(
    "spec", ["RandomCrop(70), RandAugment()", "RandomResizedCrop(70), ColorJitter(0, 0.5), CutMix()"]
)
def test_placements_and_blocks_change_no_bit(on_kernel, tmp_path, monkeypatch, spec):
    data = write_pack(tmp_path, fields(np.random.default_rng(0), (3, 130, 140), count=14))
    options = {"batch_size": 3, "shuffle": True, "seed": 0, "augment": spec, "indices": range(1, 14)}
    expected = on_kernel(data, **options)
    assert all(same([on_kernel(data, placement=each, **options)], [expected]) for each in PLACEMENTS)
    monkeypatch.setattr("shrinkpack.loading.backends.cuda._MOST_SCRATCH", 1)
    assert same([on_kernel(data, **options)], [expected])
    monkeypatch.setattr("shrinkpack.loading.backends.cuda._MOST_PLANS", 1)
    set_blocks(monkeypatch, 1)
    assert same([on_kernel(data, **options)], [expected])


@pytest.mark.parametrize("encode", [None, "png"])
def test_views_with_masks(on_kernel, src, out, tmp_path, encode, inline):
    pack(photos(src, masks=tmp_path / "masks"), out, size=16, fit="stretch", mask=tmp_path / "masks", encode=encode)
    options = {"batch_size": 5, "seed": 0, "views": [AUGMENT, "RandomRotation(20), GaussianBlur(3)", []]}
    with torch_only():
        expected = list(Loader(out, device="cpu", **options))
    loader = Loader(out, device=on_kernel.device, **options)
    torch.testing.assert_close(list(loader), expected, check_device=False)
    assert loader.backend == on_kernel.backend


@pytest.mark.parametrize(
    ("stored", "dtype", "reason"), [("int16", None, "read 'image'"), ("uint8", torch.float64, "write")]
)
def test_a_type_that_the_kernels_lack_goes_to_torch(on_kernel, tmp_path, stored, dtype, reason):
    data = write_pack(tmp_path, {"image": labelled()["image"].astype(stored)})
    loader = Loader(data, device=on_kernel.device, dtype=dtype)
    assert loader.backend == "torch" and reason in loader.backend_reason

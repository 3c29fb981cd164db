"""What holds for every transform in the table."""

import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shrinkpack import augment
from shrinkpack.augment import as_compose
from shrinkpack.augment.ops.steps import Action, Stepwise
from shrinkpack.augment.transform import TRANSFORMS
from tests.augment.running import EXAMPLES, FOR_BOXES, REFRAMED, pictures, plan_for, run, unit
from tests.support import needs_recent_torch

FIXED = {"CenterCrop", "Grayscale", "Letterbox", "Normalize", "Pad", "Resize", "ToTensor"}
ROUNDED = {
    "Resize",
    "RandomPosterize",
    *REFRAMED,
}  # as in torchvision, levels and floats are treated differently
POLICIES = {"RandAugment", "TimmRandAugment", "TrivialAugmentWide", "AugMix", "AutoAugment"}
BY_LEVELS = Action.POSTERIZE, Action.SOLARIZE, Action.LIFT  # a policy's steps that do so
# These reach code that the examples do not.
VARIANTS = [
    "RandomCrop(16, padding=4, fill=(1, 2, 3))",
    "RandomCrop(9)",
    "ColorJitter(hue=0.2)",
    "RandomErasing(value=9)",
    "RandomResizedCrop(12, interpolation='bicubic', antialias=False)",
    "RandomResizedCrop(12, interpolation='nearest')",
    "GaussianBlur(51, 9)",
    "RandomResizedCrop(12, interpolation='random')",
    "RandomErasing(value='random-color')",
    "TimmRandAugment('rand-m9-mstd0.5-inc1')",
]
each_name = pytest.mark.parametrize("name", EXAMPLES)
each_spec = pytest.mark.parametrize("spec", [*EXAMPLES.values(), *VARIANTS])


def sample_block(spec, count=10, dtype=torch.uint8):
    block = {"image": pictures(count, dtype=dtype), "mask": pictures(count, (16, 16)) % 5}
    if "MixUp" in spec or "AugMix" in spec:
        del block["mask"]
    return block | {"label": torch.arange(count) % 5}


def test_every_transform_is_exported_and_has_an_example():
    assert set(TRANSFORMS) == set(EXAMPLES) | FOR_BOXES == set(augment.__all__) - {"as_compose"}


@each_spec
def test_spec_and_pickle_give_an_equal_pipeline(spec):
    compose = as_compose(spec)
    assert as_compose(compose.spec) == compose == pickle.loads(pickle.dumps(compose))
    assert as_compose(compose.spec).spec == compose.spec
    assert compose != as_compose("RandomCrop(3)")


@each_name
def test_each_sample_has_its_own_draw_which_follows_the_seed_alone(name):
    same = pictures(1).expand(32, -1, -1, -1)
    if name in ("MixUp", "CutMix"):
        same = pictures(2).repeat(16, 1, 1, 1)
    state = torch.get_rng_state()
    first, again, other = (run(EXAMPLES[name], same, seed=seed, batch_size=32)["image"] for seed in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first, again)
    assert torch.equal(first, other) == (name in FIXED)
    assert (len(first[::2].unique(dim=0)) == 1) == (name in FIXED)


@each_spec
def test_results_do_not_depend_on_the_blocks(spec):
    block = sample_block(spec)
    whole, plan = run(spec, **block), plan_for(spec, block)
    parts = {
        start: plan.apply({n: x[start : start + 4].clone() for n, x in block.items()}, start) for start in (8, 0, 4)
    }
    for name in block:
        torch.testing.assert_close(torch.cat([parts[start][name] for start in (0, 4, 8)]), whole[name])


@each_name
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_all_dtypes_and_channel_counts_agree(name, channels):
    images = pictures(24, (3 if (name, channels) == ("RandomPhotometricDistort", 5) else channels, 16, 16))
    spec = EXAMPLES[name].replace("fill=7", "fill=0.2").replace("fill=90", "fill=0.4")
    expected = run(spec, unit(images))["image"]
    assert expected.shape[-2:] == as_compose(spec).output_size((16, 16))
    alike = torch.ones(len(images), dtype=torch.bool)
    if name in POLICIES:
        actions = plan_for(spec, {"image": images}).operations[0].params["action"]
        alike = ~torch.isin(actions.long(), torch.tensor(BY_LEVELS)).any(1)
        assert alike.sum() >= 3
    for stored in (images, (images.int() * 257).to(torch.uint16)):
        result = run(spec, stored)["image"]
        assert result.dtype in (stored.dtype, torch.float32)
        atol = 1.5 / 255 if name in ROUNDED else 1e-5
        torch.testing.assert_close(unit(result)[alike], expected[alike], rtol=0, atol=atol)


@each_spec
def test_autocast_and_layout_change_nothing(spec):
    images = pictures(dtype=torch.float32)
    with torch.autocast("cpu"):
        result = run(spec, images.contiguous(memory_format=torch.channels_last))["image"]
    torch.testing.assert_close(result, run(spec, images)["image"])


class Operations(TorchDispatchMode):
    """Records the kernels that are launched, and every device and dtype they touch."""

    def __init__(self):
        super().__init__()
        self.kernels, self.devices, self.dtypes = [], set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.namespace == "aten":
            tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
            self.devices |= {x.device.type for x in tensors}
            self.dtypes |= {x.dtype for x in tensors}
            if not function.is_view or "lift" in str(function):
                self.kernels.append(str(function))
        return result


def is_stepwise(spec):
    return isinstance(as_compose(spec).transforms[0], Stepwise)


def launched(spec, count):
    """What one block costs on the meta device, where a sync or a shape that depends on values is an error."""
    block = {name: x.to("meta") for name, x in sample_block(spec, count).items()}
    plan = plan_for(spec, block, device=torch.device("meta"))
    with Operations() as operations:
        plan.apply(block, 0)
    return operations


@pytest.mark.parametrize("spec", [*(spec for name, spec in EXAMPLES.items() if name not in REFRAMED), *VARIANTS])
@needs_recent_torch
def test_a_block_on_a_device_stays_there_and_takes_a_bounded_number_of_kernels(spec):
    small, large = launched(spec, 400 if is_stepwise(spec) else 4), launched(spec, 800)
    assert small.kernels == large.kernels
    assert len(large.kernels) <= (1500 if "AugMix" in spec or "Timm" in spec else 400 if is_stepwise(spec) else 180)
    assert large.devices in ({"meta"}, set())
    assert not [kernel for kernel in large.kernels if "lift" in kernel]  # torch.tensor(..., device=) copies
    assert torch.float64 not in large.dtypes  # which MPS lacks


@needs_recent_torch
def test_the_usual_pipeline_takes_few_kernels():
    assert 10 < len(launched(EXAMPLES["Compose"], 64).kernels) <= 50


@each_spec
def test_the_accelerator_kernels_give_what_the_cpu_kernels_give(spec, monkeypatch):
    block = sample_block(spec, dtype=torch.float32)
    expected = run(spec, **block)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    torch.testing.assert_close(run(spec, **block), expected)


@each_spec
@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
    ],
)
def test_a_real_accelerator_agrees_with_the_cpu_and_never_syncs(spec, device):
    block = sample_block(spec)
    plan = plan_for(spec, block, device=torch.device(device))
    moved = {name: x.to(device) for name, x in block.items()}
    try:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        result = plan.apply(moved, 0)
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    for name, expected in run(spec, **block).items():
        scale = unit if name == "image" else torch.Tensor.float
        # A source that lies half way between two pixels may round either way.
        assert ((scale(result[name].cpu()) - scale(expected)).abs() > 2 / 255).float().mean() < 0.002


def test_a_drawn_augmentation_is_a_list_of_operations():
    plan = plan_for(EXAMPLES["Compose"], {"image": torch.zeros(5, 3, 16, 16, dtype=torch.uint8)})
    assert [op.transform for op in plan.operations] == augment.Compose(EXAMPLES["Compose"]).transforms
    assert {name: len(values) for name, values in plan.operations[0].params.items()} == {"top": 5, "left": 5}

"""What a precomputed pack holds, against Pillow's pixels and a model that is called by hand."""

import copy
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import shrinkpack
from shrinkpack import DataError, PackDataset, UsageError
from tests.boxes import painted
from tests.precomputing.functions import MIRROR, Counting, Net, pixels, precompute, stored
from tests.support import call, classed, draw, kinds, leftovers, manifest_of, pack, photos, shards_of, snapshot

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: net.forward, lambda net: lambda x: net(x)])
def test_a_module_runs_in_evaluation_mode_and_is_left_as_it_was(src, data, features, wrap):
    net = Net()
    net.layers[0].eval()
    reference, modes = copy.deepcopy(net).eval(), [part.training for part in net.modules()]
    result = precompute(wrap(net), data, features, batch_size=7, normalize=(0.5, 0.25))
    assert (result.computed, result.splits, net.seen) == (20, {"train": 16, "val": 4}, 20)
    assert [part.training for part in net.modules()] == modes
    torch.testing.assert_close(net.state_dict(), reference.state_dict(), rtol=0, atol=0)
    for id, (row,) in stored(features).items():
        torch.testing.assert_close(row, reference((pixels(src / id)[None] - 0.5) / 0.25)[0])
    assert shrinkpack.verify(features).ok and not leftovers(features)


@pytest.mark.parametrize("target", ["class", "multilabel", "numeric"])
def test_everything_but_the_pixels_is_the_sources(src, out, features, tmp_path, target, small_shards):
    draw(src, *(f"{i}.png" for i in range(12)))
    labels = {"class": ["b", "a"], "multilabel": ["a|c", "b"], "numeric": [0.1, 1e-7]}[target]
    rows = [
        {"file": f"{i}.png", "label": labels[i % 2], "patient": f"p{i // 2}", "age": i / 3, "note": f"é {i}"}
        for i in range(12)
    ]
    options = {"target": target, "group_by": "patient", "column": ["age", "note"], "split": "val=0.4"}
    pack(src, out, labels=rows, classes=["b", "unused", "a"] if target == "class" else None, **options)
    precompute(Net(), out, features)
    assert shrinkpack.ls(features).samples == shrinkpack.ls(out).samples
    ours, theirs = shrinkpack.info(features), shrinkpack.info(out)
    assert (ours.classes, ours.columns) == (theirs.classes, theirs.columns)
    assert (ours.format_version, theirs.format_version) == (4, 1)
    for split in theirs.splits:
        assert ours.splits[split]["classes"] == theirs.splits[split]["classes"]
        assert torch.equal(PackDataset(features, split).targets, PackDataset(out, split).targets)


def test_a_dict_gives_fields_of_any_dtype(src, data, features):
    def function(x):
        dtypes = {name: getattr(torch, name) for name in ("bfloat16", "float16", "float64", "uint8", "int64", "bool")}
        return {name: (x * 255).round().mT.to(dtype) for name, dtype in dtypes.items()} | {"mean": x.mean((1, 2, 3))}

    precompute(function, data, features)
    for name in function(torch.zeros(1, 1, 2, 2)):
        for id, (row,) in stored(features, name).items():
            torch.testing.assert_close(row, function(pixels(src / id)[None])[name][0])
    assert shrinkpack.verify(features).ok
    assert "bfloat16" in call("info", features).stdout


@pytest.mark.gpu
@pytest.mark.parametrize(("home", "device"), [("cuda", None), ("cpu", "cuda")])
def test_a_module_runs_on_a_gpu_and_ends_where_it_was(data, features, tmp_path, home, device):
    devices, norm = set(), torch.nn.BatchNorm2d(1).to(home)
    norm.register_forward_hook(lambda module, inputs, output: devices.add(output.device.type))
    precompute(norm, data, features, device=device, variants=[None, MIRROR])
    assert (devices, norm.weight.device.type) == ({"cuda"}, home)
    precompute(torch.nn.BatchNorm2d(1), data, tmp_path / "on-cpu", variants=[None, MIRROR])
    torch.testing.assert_close(stored(features), stored(tmp_path / "on-cpu"))


def test_a_module_in_half_precision_gets_such_images(data, features):
    precompute(Net().bfloat16(), data, features)
    assert PackDataset(features)[0][0].dtype == PackDataset(features).tensors()[0].dtype == torch.bfloat16


def test_variants_are_for_train_and_come_before_normalize(src, data, features):
    augment = "CenterCrop(8), Normalize([0.5], [0.5])"
    precompute(lambda x: x, data, features, augment=augment, variants=[None, MIRROR, "RandomInvert(p=1)"])
    for id, rows in stored(features).items():
        plain = pixels(src / id)[:, 2:10, 4:12] * 2 - 1
        torch.testing.assert_close(rows, [plain, plain.flip(-1), -plain] if id.startswith("train") else [plain])


def test_a_baked_source_gives_its_clean_rows(src, out, features, tmp_path):
    pack(classed(src), out, augment=MIRROR)
    precompute(lambda x: x, out, features)
    for id, (row,) in stored(features).items():
        torch.testing.assert_close(row, pixels(src / id))
    pack(src, tmp_path / "baked", augment=MIRROR, keep_clean=False)
    with pytest.raises(UsageError, match="keeps only augmented rows"):
        precompute(lambda x: x, tmp_path / "baked", features)


def test_masks_follow_the_variants_and_pairs_are_named(src, out, features, tmp_path):
    photos(src, 2, "png", tmp_path / "masks")
    pack(src, out, size=16, mask=tmp_path / "masks", pair={"again": str(photos(tmp_path / "pairs", 2, "png"))})
    with pytest.warns(shrinkpack.ShrinkpackWarning, match="the result has no again"):
        precompute(lambda x: x.mean(1), out, features, variants=[None, MIRROR])
    for id, rows in stored(features, "mask").items():
        mask = torch.tensor(np.asarray(Image.open(tmp_path / "masks" / id).resize((16, 16), Image.NEAREST)))
        torch.testing.assert_close(rows, [mask, mask.flip(-1)])
    assert next(iter(shrinkpack.Loader(features, device="cpu")))[1].dtype == torch.int64


def test_boxes_are_not_lost_in_silence(src, out, features):
    painted.save(src / "boxes.json", painted.coco(painted.paint(src / "images", ["1.jpg", "2.jpg"])))
    pack(src / "images", out, size=32, boxes=src / "boxes.json")
    assert kinds(precompute(lambda x: x.mean(1), out, features).warnings) == {"unused_fields"}
    assert shrinkpack.verify(features, source=out).ok


def fail(error):
    raise error


def with_nan(x):
    x[2, 0, 5, 5] = torch.nan
    return x


WRONG = {
    "short": (lambda x: x[1:], r"shape \(3, 1, 12, 16\) for 4 images"),
    "scalar": (lambda x: x.sum(), r"shape \(\) for 4 images"),
    "array": (lambda x: x.numpy(), "returned ndarray"),
    "tuple": (lambda x: (x, x), "returned tuple"),
    "none in a dict": (lambda x: {"a": None}, "returned NoneType as 'a'"),
    "reserved": (lambda x: {"label": x}, "the key 'label'"),
    "sparse": (lambda x: x.to_sparse(), "sparse"),
    "nan": (with_nan, r"^train/\w+/\w+.png: the function gave NaN"),
    "overflow": (lambda x: (x * 1e9).half(), "Use bfloat16"),
    "exception": (lambda x: fail(KeyError("oops")), r"raised KeyError: 'oops' \(.*test_outputs.py, line"),
    "memory": (lambda x: fail(torch.OutOfMemoryError()), "ran out of memory.*Lower batch_size"),
    "unsteady shape": (lambda x: x.flatten(1)[:, : int(x[0].sum())], "and before that"),
    "unsteady names": (lambda x: {f"a{int(x.sum())}": x}, "and before that"),
}


def test_a_wrong_output_names_the_samples_and_leaves_the_pack_whole(data, features):
    precompute(Net(), data, features)
    before, ids = (features / "manifest.json").read_bytes(), set(stored(features))
    for name, (function, words) in WRONG.items():
        with pytest.raises(DataError, match=words) as failure:
            precompute(function, data, features, batch_size=4)
        named = [skip.path for skip in failure.value.skipped]
        assert named and set(named) <= ids and named[0] in str(failure.value), name
    assert (features / "manifest.json").read_bytes() == before and shrinkpack.verify(features).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"augment": "RandomHorizontalFlip(p=0.01)"}, "augment is random"),
        ({"augment": "RandomResizedCrop(8)"}, "augment is random"),
        ({"augment": "RandomApply([GaussianBlur(3, 1)], 0.5)"}, "augment is random"),
        ({"augment": "RandomChoice([RandomHorizontalFlip(1), RandomVerticalFlip(1)])"}, "augment is random"),
        ({"augment": "RandomResize(20, 30), CenterCrop(8)"}, "augment is random"),
        ({"augment": "RandomCrop((12, 16))"}, "augment is random"),
        ({"augment": "GaussianNoise()"}, "augment is random"),
        ({"augment": "TrivialAugmentWide()"}, "augment is random"),
        ({"augment": lambda x: x.flip(-1) if torch.rand(()) < 0.5 else x}, "augment is random"),
        ({"augment": ["RandomInvert(p=0.001)", lambda x: x]}, "augment is random"),
        ({"variants": [["RandomInvert()", v2.FiveCrop(4)]]}, "returns several images"),
        ({"variants": ["MixUp()"]}, "mixes samples"),
        ({"buckets": [(8, 16), (16, 8)]}, "all have one shape"),
    ],
)
def test_wrong_arguments_are_refused_before_the_function_runs(data, features, options, words):
    with pytest.raises(UsageError, match=words):
        precompute(function := Counting(), data, features, **options)
    assert not function.seen


def test_the_usual_slips_with_the_function_are_named(data, features):
    with pytest.raises(UsageError, match="The function comes first"):
        shrinkpack.precompute(data, features, Net())
    with pytest.raises(UsageError, match="Net is a class"):
        precompute(Net, data, features)
    with pytest.raises(DataError, match="gray, so make the pack with --channels 3"):
        precompute(torch.nn.Conv2d(3, 4, 1), data, features)


def test_no_pack_of_images_is_ever_replaced(src, data, tmp_path):
    other = tmp_path / "other"
    pack(src, other)
    (tmp_path / "link").symlink_to(data)
    before = snapshot(data), shards_of(other)
    for out in (data, tmp_path / "link", data / ".." / data.name, other):
        with pytest.raises(UsageError, match="Name another OUT"):
            precompute(Net(), data, out)
    assert (snapshot(data), shards_of(other)) == before


def test_features_are_never_taken_for_pixels(src, data, features, tmp_path):
    precompute(lambda x: x, data, features)
    for attempt in (
        lambda: pack(src, features, fresh=True),
        lambda: pack(features, tmp_path / "other"),
        lambda: pack(src, tmp_path / "other", like=features),
        lambda: precompute(Net(), features, tmp_path / "other"),
        lambda: shrinkpack.scan(features),
        lambda: shrinkpack.export(features, tmp_path / "other"),
        lambda: shrinkpack.preview(features, tmp_path / "sheet.png"),
        lambda: shrinkpack.preprocess(features),
        lambda: shrinkpack.verify(features, source=src),
        lambda: shrinkpack.Loader(features, normalize=True),
        lambda: shrinkpack.Loader(features, augment=MIRROR),
        lambda: shrinkpack.Loader(features, views=[MIRROR]),
        lambda: shrinkpack.Loader(features, buckets=[(8, 8)]),
        lambda: shrinkpack.Loader(features, dtype=torch.float16),
    ):
        with pytest.raises(UsageError, match=r"holds (precomputed )?features"):
            attempt()


def test_the_command_takes_a_model_and_the_pack_does_not_name_it(src, data, features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_nets.py").write_text("import torch\ndef flatten():\n    return torch.nn.Flatten()\n")
    words = ["precompute", data, features, "--device", "cpu", "--normalize", "0.5:0.5", "--variants", "none"]
    words += ["--variants", MIRROR, "--model", "own_nets:flatten"]
    assert "Computed 36 outputs" in call(*words).stdout
    assert "is up to date" in call(*words).stdout
    id = "train/cat/cat0.png"
    torch.testing.assert_close(stored(features)[id][1], (pixels(src / id).flip(-1) * 2 - 1).flatten())
    assert not any(b"own_nets" in path.read_bytes() for path in features.rglob("*") if path.is_file())
    assert manifest_of(features)["precomputed"]["arguments"]["variants"] == ["none", MIRROR.replace("=1", "=1.0")]
    for model in ("own_nets:missing", "no_such_module:flatten", "own_nets"):
        done = call(*words[:-1], model)
        assert done.returncode == 2 and "MODULE:NAME" in done.stderr and "<frozen" not in done.stderr

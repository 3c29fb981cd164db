import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from shrinkpack import PackDataset
from tests.boxes.painted import coco, paint, save
from tests.loading.handmade import write_pack
from tests.loading.scripts import forking_torchrun, launch, launch_afresh, torchrun
from tests.support import pack, photos

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def learnable(tmp_path):
    """Each class is bright in a channel of its own."""
    labels = np.arange(601) % 3
    images = np.random.default_rng(0).integers(0, 100, (601, 3, 16, 16), dtype=np.uint8)
    images[np.arange(601), labels] += 150
    return write_pack(tmp_path / "pack", {"image": images, "label": labels}, splits=("train", "val"))


def check(arguments, folder, launch=launch):
    accuracy, samples = re.findall(r"accuracy (\d+)% on (\d+) samples", launch(arguments, folder))[-1]
    assert (int(accuracy) > 90, int(samples)) == (True, 601)


def test_plain_loop(learnable, tmp_path):
    check([EXAMPLES / "plain_loop.py", learnable], tmp_path)


def test_metric_learning(learnable, tmp_path):
    check([EXAMPLES / "metric_learning.py", learnable], tmp_path)


def test_linear_probe(learnable, tmp_path):
    options = ["--model", "test_resnet", "--size", "16", "--from-scratch"]
    check([EXAMPLES / "linear_probe.py", learnable, tmp_path / "features", *options], tmp_path)


def test_captions_with_buckets(src, out, tmp_path, inline):
    for path in list(photos(src).rglob("*.jpg")):
        path.with_suffix(".txt").write_text(f"a {path.parent.name}")
    pack(src, out, column="txt", encode="jpeg")
    assert "[(56, 72), (64, 64), (72, 56)]" in launch([EXAMPLES / "captions_with_buckets.py", out, "txt"], tmp_path)


def test_detection(src, out, tmp_path, inline):
    pack(src, out, boxes=save(tmp_path / "a.json", coco(paint(src, [f"{n}.jpg" for n in range(8)]))), encode="jpeg")
    printed = launch([EXAMPLES / "detection.py", out, "2"], tmp_path)
    assert re.search(r"step 1: loss \d", printed) and re.search(r"\.jpg: (red|green|blue) at \[", printed)


def test_fine_tuning(learnable, tmp_path, inline):
    images, labels = PackDataset(learnable).tensors()
    samples = list(zip(images, labels, strict=True))
    pack({"train": samples, "val": samples}, tmp_path / "encoded", encode="jpeg", allow="train_copies")
    check(
        [EXAMPLES / "fine_tune.py", tmp_path / "encoded", "--size", "16", "--epochs", "2", "--from-scratch"], tmp_path
    )


def test_torchrun(learnable, tmp_path):
    check([*torchrun(tmp_path, 2), EXAMPLES / "torchrun_ddp.py", learnable], tmp_path, launch_afresh)


@pytest.mark.parametrize("example", ["accelerate_loop.py", "fabric_loop.py --devices 2"])
def test_two_processes(learnable, tmp_path, example):
    script, *arguments = example.split()
    check([*forking_torchrun(tmp_path, 2), EXAMPLES / script, learnable, *arguments], tmp_path)


def test_lightning(learnable, tmp_path):
    if not find_spec("lightning"):
        pytest.skip("needs lightning")
    check([EXAMPLES / "lightning_datamodule.py", learnable], tmp_path)

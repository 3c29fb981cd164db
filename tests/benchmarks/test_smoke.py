"""One tiny pass of our own side of each benchmark. No figure is judged: at this size they mean nothing."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import (
    accuracy,
    chart,
    checksums,
    copies,
    detection,
    gpu,
    gpu_photos,
    host,
    large,
    loading,
    packing,
    pasted,
    photos,
    policies,
    precompute,
    recipes,
    sampling,
    scale,
    slow_steps,
    sources,
    story,
    streaming,
    traffic,
)
from benchmarks.harness.report import Report, Row, Table
from benchmarks.trees import TINY
from tests.support import classed

BRIEFLY = "--repeats", "1", "--seconds", "0"


def rows(work: Path, key: str) -> dict[str, dict]:
    return {row["name"]: row for row in json.loads((work / "results" / f"{key}.json").read_text())["rows"]}


def test_packing_shows_our_time_and_an_absent_peer(tmp_path, capsys):
    packing.main(["--work", str(tmp_path), "--cases", "gray", "--images", "4", "--repeats", "1", "--peers", "ffcv"])
    table = rows(tmp_path, "packing-gray")
    assert table["shrinkpack"]["value"] > 0
    assert int(table["shrinkpack"]["note"].split()[-1]) >= 42  # the worst PSNR, so the right images were compared
    assert table["FFCV"]["value"] is None
    assert "absent" in capsys.readouterr().out


def test_loading(tmp_path):
    loading.main(["--work", str(tmp_path), "--images", "300", "--channels", "1", *BRIEFLY, "--peers"])
    assert rows(tmp_path, "loading-augmented-1-cpu")["shrinkpack"]["value"] > 0


def test_recipes(tmp_path):
    recipes.main(["--work", str(tmp_path), "--images", "60", *BRIEFLY])
    assert all(
        row["ratio"] > 0 for key in ("3-224", "busy-1", "training") for row in rows(tmp_path, f"recipes-{key}").values()
    )


def test_sampling(tmp_path):
    sampling.main(["--work", str(tmp_path), "--images", "300", "--photos", "4", *BRIEFLY])
    assert rows(tmp_path, "sampling")["per_class=4"]["ratio"] > 0 and rows(tmp_path, "timm")["timm"]["ratio"] > 0


def test_precompute(tmp_path, inline):
    for split in ("train", "val"):
        classed(tmp_path / "raw" / split, 10, seed=split)
    sizes = ["--images", "10", "--side", "28", "--most-images", "20"]
    precompute.main([str(tmp_path / "raw"), "--work", str(tmp_path), "--model", "tiny", *sizes])
    assert rows(tmp_path, "precompute")["After 1% more images"]["note"].endswith("it computed 1")


def test_checksums(tmp_path):
    checksums.main(["--work", str(tmp_path), "--megabytes", "1", "--repeats", "1"])
    assert all(row["ratio"] > 0 for row in rows(tmp_path, "checksums").values())


def test_copies(tmp_path):
    copies.main(["--work", str(tmp_path), "--cases", "tiny", "--images", "40", "--repeats", "1"])
    first, idle = rows(tmp_path, "copies").values()
    assert first["value"] > idle["value"] == 0


def test_pasted(tmp_path, inline):
    pasted.main(["--work", str(tmp_path), "--images", "3", *BRIEFLY])
    assert all(rows(tmp_path, f"pasted-{key}")["Albumentations"]["ratio"] > 0 for key in ("photos", "xrays"))


def test_detection(tmp_path):
    detection.main(["--work", str(tmp_path), "--images", "3", "--annotated", "20", *BRIEFLY])
    assert rows(tmp_path, "detection-plain")["torchvision"]["ratio"] > 0
    assert "absent" in rows(tmp_path, "detection-ram")["Ultralytics"]["note"]
    assert rows(tmp_path, "detection-large")["Time"]["value"] > 0


def test_gpu(tmp_path, cuda_on_cpu):
    small = ["--images", "12", "--batch-size", "2", *BRIEFLY]
    gpu.main(["--work", str(tmp_path), "--device", "cpu", *small])
    table = rows(tmp_path, "gpu-224-simclr")
    assert "cuda back end" in table["shrinkpack"]["note"] and table["kornia"]["ratio"] > 0
    assert all(rows(tmp_path, key)["shrinkpack"]["value"] > 0 for key in ("gpu-training", "gpu-first-batch"))


def test_gpu_photos(tmp_path, cuda_on_cpu):
    small = ["--images", "4", "--batch-size", "2", *BRIEFLY]
    gpu_photos.main(["--work", str(tmp_path), "--device", "cpu", *small])
    assert [row["value"] is None for row in rows(tmp_path, "gpu-photos").values()] == [False] * 4 + [True]
    assert 1.08 < rows(tmp_path, "gpu-photos-opening")["Their memory"]["ratio"] < 1.1


def test_traffic(tmp_path):
    traffic.main(["--work", str(tmp_path), "--batch-size", "1"])
    # Contrast reads the window twice, so that is 6 bytes for a value where the floor has 5, and a little for sectors.
    assert 1.2 < rows(tmp_path, "traffic-224")["Crop, flip and jitter"]["ratio"] < 1.3


def test_host(tmp_path):
    host.main(["--work", str(tmp_path), "--images", "12", "--batch-size", "1", "--repeats", "1"])
    assert all(row["value"] > 0 for key in ("224", "32") for row in rows(tmp_path, f"host-{key}").values())


def test_photos(tmp_path):
    pytest.importorskip("simplejpeg")
    photos.main(["--work", str(tmp_path), "--images", "10", *BRIEFLY, "--peers", "floor"])
    assert rows(tmp_path, "photos-loading")[photos.FLOOR.title]["ratio"] > 0
    assert rows(tmp_path, "photos-memory")["Training"]["value"] > 10


@pytest.mark.parametrize("case", ["albumentations", "photos"])
def test_slow_steps(tmp_path, case):
    slow_steps.main(["--work", str(tmp_path), "--images", "4", "--cases", case, *BRIEFLY])
    assert rows(tmp_path, f"slow-steps-{case}")[slow_steps.PEER]["ratio"] > 0


def test_policies(tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "TRANSFORMS", policies.TRANSFORMS[:1])
    policies.main(["--work", str(tmp_path), "--images", "16", *BRIEFLY])
    assert rows(tmp_path, "policies-224")["RandAugment"]["ratio"] > 0


def test_sources(tmp_path):
    sources.main(["--work", str(tmp_path), "--images", "10", "--cases", "photo", "--repeats", "1"])
    assert all(row["value"] > 0 for key in ("photo", "memory") for row in rows(tmp_path, f"sources-{key}").values())


def test_streaming(tmp_path):
    streaming.main(["--work", str(tmp_path), "--images", "20", "--cases", "dense", "--repeats", "1", "--peers"])
    assert rows(tmp_path, "streaming-dense")["shrinkpack: bytes fetched"]["value"] > 0


def test_story(tmp_path):
    story.main(["--work", str(tmp_path), "--images", "10", "--repeats", "1"])
    assert rows(tmp_path, "story-commands")["The first pack on disk"]["ratio"] > 10
    assert rows(tmp_path, "story-training")[story.PACK_EPOCH]["value"] > 0


def test_large(tmp_path):
    large.main(["--work", str(tmp_path), "--images", "2", "--gigabytes", "0.001", "--tiles", "1", *BRIEFLY])
    assert rows(tmp_path, "large-array")["Peak anonymous memory"]["value"] > 10
    assert rows(tmp_path, "large-huge")["shrinkpack without kernels"]["ratio"] > 0


def test_scale(tmp_path):
    scale.main(["--work", str(tmp_path), "--images", "40", "--repeats", "1", "--peers"])
    assert 0 < rows(tmp_path, "scale-packing")["Manifest at 40"]["value"] < 10
    assert rows(tmp_path, "scale-listing")["A table, time: shrinkpack"]["value"] > 0


def test_accuracy(tmp_path):
    dataset = tmp_path / "dataset"
    dataset.mkdir()
    TINY.tree(tmp_path, 60).rename(dataset / "train")
    for path in list(dataset.glob("train/*/00000[45]*")):
        (folder := dataset / "test" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    accuracy.main([str(dataset), "--work", str(tmp_path), "--epochs", "1", "--seeds", "1"])
    assert len(rows(tmp_path, "accuracy")) == 5


def test_the_chart_draws_only_what_was_measured(tmp_path):
    measured = [Row(packing.IMAGEFOLDER.title, 9, "s", ratio=3.25), Row(packing.FASTEST)]
    Report(tmp_path).publish(Table("packing-gray", "Packing", measured))
    chart.main(["--work", str(tmp_path), "--out", str(tmp_path / "chart.svg")])
    svg = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert "3.25x" in svg.itertext()
    assert len(svg.findall("{*}circle")) == 1

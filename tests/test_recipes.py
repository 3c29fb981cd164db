"""Everything in configs/, and the examples that go with it."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack
from tests.support import ROOT, classed, draw, manifest_of, read, run

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def recipe(tmp_path):
    return lambda name: shutil.copy(ROOT / f"configs/{name}.toml", tmp_path)


def example(name, *arguments):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](*map(str, arguments))


def test_every_recipe_is_tested_here():
    assert all(f'recipe("{path.stem}")' in Path(__file__).read_text() for path in ROOT.glob("configs/*.toml"))


def test_classify(src, out, tmp_path, recipe):
    classed(src, 30, size=(40, 40))
    config = recipe("classify")
    assert shrinkpack.scan(config=config).samples == shrinkpack.shrink(config=config).samples == 60
    assert list(shrinkpack.pack(config=config).splits) == ["train", "val", "test"]
    assert (tmp_path / "audit.html").exists() and (tmp_path / "small/cat").is_dir() and len(read(out)) == 60


def test_patients(src, out, tmp_path, recipe):
    draw(src, *(f"{i}.png" for i in range(40)))
    (tmp_path / "labels.csv").write_text(
        "id,patient,finding\n" + "".join(f"{i},p{i // 2},f{i % 2}\n" for i in range(40))
    )
    assert shrinkpack.pack(config=recipe("patients"), quiet=True).classes == ["f0", "f1"]
    assert len({(sample["group"], sample["split"]) for sample in read(out).values()}) == 20


def test_nightly(src, out, recipe):
    classed(src, 30)  # enough for val to get both classes, or the first run would say that it is lopsided
    done = [run("pack", "--config", recipe("nightly"), env={}, cwd="/") for _ in range(2)]
    assert [(d.returncode, d.stdout, d.stderr) for d in done] == [(0, "", "")] * 2
    assert manifest_of(out)["generation"] == 2


def test_segmentation(src, out, recipe, capsys):
    for i, split in enumerate(["train"] * 8 + ["val"]):
        ids = np.kron(np.random.default_rng(i).integers(0, 3, (6, 8), np.uint8), np.ones((30, 30), np.uint8))
        for folder, pixels in ((split, ids * 100), (f"{split}annot", ids)):
            (src / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(src / folder / f"{i}.png")
    shrinkpack.pack(config=recipe("segmentation"))
    torch.manual_seed(0)
    example("segmentation", out)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("baked", [False, True])
def test_crops(tmp_path, recipe, capsys, baked):
    config = Path(recipe("crops"))
    if baked:
        config.write_text(config.read_text().replace("# augment", "augment").replace("# copies", "copies"))
    for name, count in (("real", 16), ("fake", 8)):
        draw(tmp_path / name, *(f"{i}.bmp" for i in range(count)), size=(260, 300))
        shrinkpack.pack(tmp_path / name, tmp_path / "packs" / name, config=config)
    example("gan_crops", tmp_path / "packs/real", tmp_path / "packs/fake")
    assert capsys.readouterr().out.count("real (8, 3, 256, 256), fake (8, 3, 256, 256)") == 2
    assert shrinkpack.PackDataset(tmp_path / "packs/real").copies == (8 if baked else 1)


def test_arrays(out, tmp_path, recipe, capsys):
    np.ones((5, 1, 160, 392), np.float32).tofile(tmp_path / "x.dat")
    np.save(tmp_path / "y.npy", [0, 1, 0, 1, 2])
    shrinkpack.pack(config=recipe("arrays"))
    example("blurred_arrays", out)
    assert capsys.readouterr().out == "torch.float32 (5, 1, 160, 392), labels [0, 1, 2]\n"


def test_aligned(out, tmp_path, recipe):
    a, b = torch.rand(2, 70, 3, 8, 8)
    np.save(tmp_path / "a.npy", a.numpy())
    np.save(tmp_path / "b.npy", b.numpy())
    shrinkpack.pack(config=recipe("aligned"))
    example("aligned_tensors", out, tmp_path / "result.pt")
    torch.testing.assert_close(torch.load(tmp_path / "result.pt"), (a - b).flatten(1).norm(dim=1))


@pytest.mark.skipif(os.name == "nt", reason="needs sh")
def test_the_crontab_line_in_crons_bare_environment(tmp_path):
    project = tmp_path / "project"
    shrinkpack.pack(classed(project / "raw", 3, ("猫", "dog")), project / "data", augment="ColorJitter(0.3)")
    (project / ".venv").symlink_to(sys.prefix)
    line = (ROOT / "examples/crontab").read_text().splitlines()[-1]
    assert line in (ROOT / "docs/updating.md").read_text()
    bare = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LC_ALL": "C"}
    done = subprocess.run(["/bin/sh", "-c", line.split(maxsplit=5)[5]], env=bare, cwd="/", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert (manifest_of(project / "data")["generation"], manifest_of(project / "data")["classes"]) == (2, ["dog", "猫"])


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_makefile_trains_only_when_the_pack_has_changed(src, tmp_path):
    shutil.copy(ROOT / "examples/Makefile", tmp_path)
    (tmp_path / "train.py").write_text("import sys; open(sys.argv[2], 'a').write('trained ')")
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def trainings():
        subprocess.run(["make"], cwd=tmp_path, env=environment, check=True, capture_output=True)
        return (tmp_path / "model.pt").read_text().count("trained")

    classed(src)
    assert [trainings(), trainings()] == [1, 1]
    draw(src, "cat/new.png")
    assert trainings() == 2


def test_the_demo(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py", tmp_path, "--images", "15"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "from the raw files" in done.stdout and "from the pack" in done.stdout

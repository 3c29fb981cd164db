"""Each limit gives a quick, clear refusal in a process whose memory is capped at 3 GB."""

import gzip
import io
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

import shrinkpack
from shrinkpack.packing import sharding
from shrinkpack.scanning.duplicates import Similarity
from shrinkpack.scanning.measure import measure
from tests.imaging.image_files import chunk, photo
from tests.support import classed, draw, manifest_of, pack, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")


def cap():
    import resource

    # Not the address space, of which torch's libraries alone may take more.
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)


def refusal(*arguments):
    done = run(*arguments, preexec_fn=cap)
    assert done.returncode in (1, 2) and len(done.stderr.splitlines()) <= 3, done.stderr
    return done.stderr


def in_python(code, *arguments, **environment):
    command = [sys.executable, "-c", f"import sys, shrinkpack\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, env=os.environ | environment)
    return (done.stdout + done.stderr).splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        ("pack", "--augment", "Pad(60000)"),
        ("pack", "--size", 8, "--augment", "RandomApply([Pad(60000), CenterCrop(8)])"),
        ("pack", "--size", 60000),
        ("shrink", "--size", 60000),
    ],
)
def test_a_huge_sample(src, out, arguments):
    assert "1 GiB" in refusal(arguments[0], classed(src), out, *arguments[1:])


def test_a_huge_epoch_or_batch(src, out):
    pack(classed(src), out)
    code = (
        "for arguments in {'weights': 'balanced', 'num_samples': 10**12}, {'augment': 'Resize(60000)'}:\n"
        "    try: shrinkpack.Loader(sys.argv[1], **arguments)\n"
        "    except shrinkpack.UsageError: print('refused', end=';')"
    )
    assert in_python(code, out) == "refused;refused;"


def test_blocks_allow_for_the_sizes_in_between(out):
    pack(np.zeros((3000, 3, 32, 32), np.uint8), out)
    code = (
        "from shrinkpack.loading.backends import torch as backend\n"
        "backend._CPU_BLOCK = backend._ACCELERATOR_BLOCK\n"
        "augment = 'ColorJitter(0.1), Resize(256), RandomCrop(32)'\n"
        "print(next(iter(shrinkpack.Loader(sys.argv[1], batch_size=64, augment=augment, device='cpu')))[0].shape)"
    )
    shown = in_python(code, out, SHRINKPACK_KERNELS="0")
    assert shown == "torch.Size([64, 3, 32, 32])"


def test_shards_are_cut_by_their_size_after_baking(src, out, monkeypatch, inline):
    monkeypatch.setattr(sharding, "MAX_SHARD_BYTES", 50_000)
    monkeypatch.setattr(sharding, "SHARD_BYTES", 45_000)
    pack(classed(src), out, size=8, augment="Resize(100)")
    assert [shard["count"] for shard in manifest_of(out)["splits"]["train"]["shards"]] == [4, 4, 4]


def test_a_mapping_that_lacks_memory_is_no_damage(out):
    pack(np.zeros((64, 1, 1024, 1024), np.uint8), out)
    code = (
        "import psutil, resource, shrinkpack.loading.dataset\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (32 << 20),) * 2)\n"
        "shrinkpack.PackDataset(sys.argv[1])"
    )
    assert "not enough memory" in (shown := in_python(code, out)) and "--repair" not in shown


@pytest.mark.parametrize(("side", "words"), [(22000, "--max-pixels"), (15000, "too few rows")])
def test_a_tiny_png_that_declares_a_huge_size(src, out, side, words):
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", side, side, 16, 6))
    src.mkdir()
    (src / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND")
    )
    assert words in refusal("pack", src, out, "--size", 8)


def test_a_workbook_of_too_many_rows(src, out, tmp_path):
    pytest.importorskip("openpyxl").Workbook().save(file := io.BytesIO())
    with zipfile.ZipFile(file) as empty, zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as full:
        rows = b"<sheetData>" + b"<row><c><v>1</v></c></row>" * 2_000_000
        for name in empty.namelist():
            full.writestr(name, empty.read(name).replace(b"<sheetData>", rows))
    assert "1,048,576 rows" in refusal("pack", classed(src), out, "--labels", tmp_path / "t.xlsx")


def test_a_tar_with_an_endless_name(tmp_path, out):
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2 << 30
    (tmp_path / "raw.tgz").write_bytes(
        gzip.compress(header.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(1 << 20)) * 2048
    )
    assert "1 MiB" in refusal("pack", tmp_path / "raw.tgz", out)


@pytest.mark.parametrize("line", ["a" + ".a" * 20_000 + " = 1", "x = {" + '"a b" . ' * 20_000 + "c = 1}"])
def test_a_key_of_very_many_parts(tmp_path, line):
    (tmp_path / "c.toml").write_text(line)
    assert "100 parts" in refusal("pack", "--config", tmp_path / "c.toml")


def test_a_pipe_as_a_config_file(src, out, tmp_path):
    os.mkfifo(tmp_path / "c.toml")
    assert "nothing writes" in refusal("pack", classed(src), out, "--config", tmp_path / "c.toml")
    assert run("pack", src, out, "--config", "/dev/stdin", input="size = 5").returncode == 0
    assert manifest_of(out)["recipe"]["size"] == [5, 5]


def test_folders_that_are_very_deep(tmp_path_factory, monkeypatch):
    folder = root = tmp_path_factory.mktemp("deep")
    for _ in range(800):
        (folder := folder / "d").mkdir()
    draw(folder, "a.png")
    calls, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path, **more: calls.append(path) or realpath(path, **more))
    assert shrinkpack.scan(root, layout="flat", quiet=True).samples == 1 and len(calls) < 50
    subprocess.run(["rm", "-r", root], check=True)


def test_lookalikes_are_compared_a_bounded_number_of_times():
    rng, picture = np.random.default_rng(0), np.asarray(photo(32, 32)).transpose(2, 0, 1)
    images = [(picture + rng.integers(-2, 3, picture.shape)).clip(0, 255).astype(np.uint8) for _ in range(3000)]
    measures = measure(images, [rng.bytes(16) for _ in images])
    pairs = Similarity(measures, np.full(len(images), 32)).pairs(np.arange(len(images)))
    assert len(np.unique(pairs)) == len(images) and len(pairs) < 15 * len(images)

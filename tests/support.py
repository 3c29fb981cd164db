"""Drawing small trees, running the command, and reading packs with nothing but json and torch."""

import io
import json
import os
import subprocess
import sys
import time
import warnings
import zlib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import shrinkpack

ROOT = Path(__file__).resolve().parents[1]

# Older versions draw other numbers from a seed, round and scale a few transforms otherwise, and cannot fake a GPU.
needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.14", reason="the reference is torch 2.14 or later")


def picture(seed, size=(12, 16), mode="L"):
    rng = np.random.default_rng(zlib.crc32(os.fsencode(str(seed))))
    return Image.fromarray(rng.integers(0, 256, size if mode == "L" else (*size, len(mode)), dtype=np.uint8))


def encoded(seed, format="PNG", **shape):
    buffer = io.BytesIO()
    picture(seed, **shape).save(buffer, format)
    return buffer.getvalue()


def draw(root, *names, seed="", **shape):
    """A different image under each name."""
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(name + str(seed), **shape).save(path)
    return Path(root)


def classed(root, count=6, classes=("cat", "dog"), **shape):
    return draw(root, *(f"{name}/{name}{i}.png" for name in classes for i in range(count)), **shape)


PHOTO_SIZES = ((48, 64), (70, 45), (40, 40), (20, 90), (33, 57), (19, 22))


def photos(root, count=6, suffix="jpg", masks=None):
    """Smooth colour pictures of many shapes in two class folders, with a mask for each under `masks`."""
    for name in (f"{name}/{i}" for name in ("cat", "dog") for i in range(count)):
        size = PHOTO_SIZES[int(name[4:]) % len(PHOTO_SIZES)][::-1]
        coarse = picture(name, (5, 6), "RGB")
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        coarse.resize(size, Image.BICUBIC).save(Path(root, f"{name}.{suffix}"), quality=95)
        if masks:
            Path(masks, name).parent.mkdir(parents=True, exist_ok=True)
            coarse.getchannel(0).point(lambda v: v // 64).resize(size, Image.NEAREST).save(Path(masks, f"{name}.png"))
    return Path(root)


def expected(path, size=None, mode="L"):
    """Pillow's own result, as C x H x W."""
    image = Image.open(path).convert(mode)
    pixels = np.asarray(image.resize((size, size), Image.BILINEAR) if size else image)
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def pack(src, out, **options):
    return shrinkpack.pack(src, out, **{"quiet": True, "workers": 1, **options})


def doubts(src, out, command=pack, **options):
    """The message of each kind of doubt at which a run stops."""
    with pytest.raises(shrinkpack.DataError) as stopped:
        command(src, out, **{"quiet": True, **options})
    assert stopped.value.doubts, stopped.value
    return {kind: message for kind, _, message in stopped.value.doubts}


def manifest_of(out):
    return json.loads(Path(out, "manifest.json").read_text())


def shards_of(out):
    """The checksum of every tensor file, by split."""
    return {
        name: [file["sha256"] for s in split["shards"] for file in (s, *s.get("copies", ()), s.get("clean", s))]
        for name, split in manifest_of(out)["splits"].items()
    }


def read(out, which=lambda shard: shard):
    """Each sample by its id: its arrays, its split, its group and, as "class", its label's name."""
    manifest, samples = manifest_of(out), {}
    for split, entry in manifest["splits"].items():
        for shard in entry["shards"]:
            tensors = torch.load(Path(out, which(shard)["path"]), weights_only=True)
            rows = json.loads(Path(out, shard["rows"]["path"]).read_text())
            for row, id in enumerate(rows["ids"]):
                sample = samples[id] = {name: _row(tensors, name, row) for name in tensors if "_offsets" not in name}
                sample.update(split=split, group=rows["groups"] and rows["groups"][row])
                if "label" in sample and sample["label"].dtype == np.int64:
                    sample["class"] = manifest["classes"][sample["label"]]
    return samples


def _row(tensors, name, row):
    """An array, or the bytes of a file."""
    if (offsets := tensors.get(f"{name}_offsets")) is None:
        return tensors[name][row].numpy()
    values = tensors[name][offsets[row] : offsets[row + 1]].numpy()
    return values.tobytes() if values.dtype == np.uint8 else values


def column(out, key):
    return {id: sample.get(key) for id, sample in read(out).items()}


def snapshot(folder):
    """Enough of every file and folder to see any write."""
    entries = [Path(folder), *Path(folder).rglob("*")]
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns, path.lstat().st_size) for path in entries}


def kinds(problems):
    return {problem.kind for problem in problems}


def command(*arguments):
    return [sys.executable, "-m", "shrinkpack", *map(str, arguments)]


def run(*arguments, **keywords):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=240, **keywords)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def call(*arguments):
    """As `run`, but in this process, for tests that need no environment, signal or pipe of their own."""
    from shrinkpack.cli.app import _run

    words = list(map(str, arguments))
    stdout = io.StringIO()
    stderr = io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), warnings.catch_warnings():
        code = _run(words)
    return subprocess.CompletedProcess(words, code, stdout.getvalue(), stderr.getvalue())


def flip_a_bit(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def leftovers(out):
    """The files in a pack that no generation refers to."""
    records = [Path(out, "manifest.json"), *Path(out).glob("generations/*.json")]
    referred = " ".join(record.read_text() for record in records)
    files = {path for path in Path(out).rglob("*") if path.is_file() and path.name not in referred}
    return sorted(path.name for path in files - set(records) if path.suffix not in (".lock", ".settled"))

"""What the extension refuses, and that it is used."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack.kernels.codes import Code
from shrinkpack.kernels.program import Conversion, Instruction
from tests.support import classed, pack, run, shards_of

ROWS = np.zeros((4, 1, 2, 2), np.uint8)
PLAIN = Conversion(0, (1, 2, 2), 2, (1, 2, 2))


def test_a_short_fuzz(native):
    from tests.kernels.fuzz import fuzz

    outcomes = fuzz(range(1500))
    assert len(outcomes) == 8 and min(outcomes.values()) > 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"row_bytes": 3}, "not of whole rows"),
        ({"row_bytes": 8}, "does not fit the rows"),
        ({"shards": (ROWS[:, :, :, ::-1],)}, "contiguous"),
        ({"rows": np.array([0, 4])}, "does not fit its samples"),
        ({"rows": np.array([0, -1])}, "does not fit its samples"),
        ({"rows": np.array([0])}, "no such samples"),
        ({"first": -1}, "no such samples"),
        ({"out": np.empty(7, np.float32)}, "not of whole samples"),
        ({"out": np.empty(33, np.uint8)[1:]}, "not of whole items"),
        ({"conversion": PLAIN._replace(out_shape=(1, 4, 1))}, "does not fit its samples"),
        ({"conversion": PLAIN._replace(shape=(2**21, 2**21, 2**21))}, "too large"),
        ({"steps": (Instruction(99),)}, "no such instruction"),
        ({"steps": (Instruction(Code.CROP),)}, "number of arguments"),
        ({"steps": (Instruction(Code.FLIP_DOWN, when=np.ones(1, bool)),)}, "no such samples"),
        ({"steps": (Instruction(Code.RESIZE, np.float32([1, 0, 2, 2]), (1, 2, 2)),)}, "does not fit its samples"),
    ],
)
def test_what_does_not_fit_is_refused(native, changes, message):
    def call(shards=(ROWS,), row_bytes=4, rows=None, steps=(), conversion=PLAIN, first=0, out=None):
        out, pool = np.ones(8, np.float32) if out is None else out, native.pool(0)
        native.submit(pool, native.program(shards, row_bytes, rows, steps, conversion), first, out)
        native.finish(pool)
        return out

    assert not call().any()
    with pytest.raises(ValueError, match=message):
        call(**changes)


def test_the_gil_is_released_and_a_pool_takes_one_caller(native):
    """Another thread can see the pool in use only while `finish` runs without the GIL."""
    rows, pool, refusals = np.zeros((1, 1, 999, 999), np.uint8), native.pool(0), []
    turn = (Instruction(Code.WARP, np.float32([1, 0, 0, 0, 1, 0])),) * 20
    program = native.program((rows,), rows.size, None, turn, Conversion(0, (1, 999, 999), 0, (1, 999, 999)))

    def interfere():
        while not refusals:
            try:
                native.submit(pool, None, 0, bytearray())
            except ValueError as error:
                refusals.extend([error] if "another thread" in str(error) else [])

    (thread := threading.Thread(target=interfere)).start()
    for _ in range(200):
        if not refusals:
            native.submit(pool, program, 0, np.empty_like(rows))
            native.finish(pool)
    refusals.append(None)
    thread.join()
    assert refusals[0]


def test_pack_and_the_loader_run_on_the_kernels(native, src, out, inline, monkeypatch):
    calls = []
    for name in ("read_png", "finish"):
        real = getattr(native, name)
        monkeypatch.setattr(native, name, lambda *a, name=name, real=real: calls.append(name) or real(*a))
    pack(classed(src, 2, size=(64, 64)), out, size=4)
    assert calls == ["read_png"] * 4
    monkeypatch.setattr(torch, "addcmul", None)
    assert len(list(shrinkpack.Loader(out, batch_size=4, normalize=True, device="cpu"))) == 1
    assert "finish" in calls


def test_real_x_rays_pack_to_the_same_bytes_without_the_kernels(native, samples, tmp_path):
    for switch in "01":
        done = run("pack", samples / "xray/images", tmp_path / switch, "--size", 32, env=switched(switch))
        assert done.returncode == 0
    assert shards_of(tmp_path / "0") == shards_of(tmp_path / "1")


def switched(value):
    return os.environ | {"SHRINKPACK_KERNELS": value}


def test_the_version_says_what_is_in_use(native):
    assert run("--version", env=switched("1")).stdout.endswith(("(kernels: avx2)\n", "sse2)\n", "neon)\n"))
    assert run("--version", env=switched("0")).stdout.endswith("(kernels: off, by SHRINKPACK_KERNELS)\n")
    code = "import sys; sys.modules['shrinkpack.kernels._native'] = None; import shrinkpack.cli as c; c.main()"
    assert "not built" in subprocess.check_output([sys.executable, "-c", code, "--version"], text=True)

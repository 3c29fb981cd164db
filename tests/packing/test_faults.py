"""Faults with real processes. After each, the last generation verifies and the next run finishes the job."""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

import shrinkpack
from tests.saboteur import die_before
from tests.support import call, classed, command, draw, leftovers, manifest_of, pack, read, run, shards_of, wait_until

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")]


@pytest.fixture
def stale(src, out):
    """A good pack, whose source has since gained 40 files."""
    pack(classed(src, 30), out, size=8, keep=1)
    draw(src, *(f"dog/new{i:02}.png" for i in range(40)))


def assert_recovers(src, out, **options):
    assert shrinkpack.verify(out, quiet=True).ok
    result = pack(src, out, force=True)
    fresh = out.with_name("fresh")
    shutil.rmtree(fresh, ignore_errors=True)
    pack(src, fresh, size=8, **options)
    assert shards_of(out) == shards_of(fresh) and shrinkpack.verify(out, quiet=True).ok and not leftovers(out)
    return result


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def stuck(fault, *arguments):
    """A run whose only worker hangs near its last file. Afterwards no worker may be left."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command(*arguments, "--workers", 1, "--json"), env=fault("hang:new38.png"), **pipes
    ) as process:
        try:
            wait_until(fault.flag.exists)
            workers = psutil.Process(process.pid).children()
            yield process
        finally:
            process.kill()
    assert workers and wait_until(lambda: all(map(is_gone, workers)))


def is_killed_at(step, src, out):
    """Whether a run has that many steps. It is a fork, since a new process would take ten times as long."""

    def doomed():
        die_before(step)
        pack(src, out)

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def test_a_kill_before_any_decoding(src, out, stale, fault):
    assert run("pack", src, out, "--workers", 1, env=fault("step:1")).returncode == -signal.SIGKILL
    assert (manifest_of(out)["generation"], len(read(out))) == (1, 60)
    assert assert_recovers(src, out).decoded == 40


def test_a_kill_at_every_step_of_writing_and_publishing(src, out, stale, tmp_path):
    pristine = shutil.copytree(out, tmp_path / "pristine")
    seen = set()
    for step in itertools.count(1):
        shutil.rmtree(out)
        shutil.copytree(pristine, out)
        if not is_killed_at(step, src, out):
            break
        seen.add((manifest_of(out)["generation"], len(read(out))))
        assert assert_recovers(src, out).decoded == 0
    assert step > 12 and seen == {(1, 60), (2, 100)}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_everything_and_the_work_is_kept(src, out, stale, fault, number):
    with stuck(fault, "pack", src, out) as process:
        process.send_signal(number)
        stdout, stderr = process.communicate(timeout=60)
    if number != signal.SIGKILL:
        assert process.returncode == json.loads(stdout)["exit_code"] == 128 + number and "Traceback" not in stderr
    assert manifest_of(out)["generation"] == 1 and assert_recovers(src, out).decoded <= 3


def test_a_killed_shrink_is_unfinished_and_resumes(src, out, stale, fault, tmp_path):
    with stuck(fault, "shrink", src, tmp_path / "small", "--size", 8):
        pass
    refused = call("pack", tmp_path / "small", tmp_path / "pack")
    assert refused.returncode == 1 and "unfinished" in refused.stderr
    shrinkpack.shrink(src, tmp_path / "small", size=8, quiet=True)
    assert pack(tmp_path / "small", tmp_path / "pack").samples == 100
    assert sorted(os.listdir(tmp_path / "small")) == [".shrinkpack.json", ".shrinkpack.lock", "cat", "dog"]


def test_a_second_writer_exits_75_or_waits(src, out, stale, fault):
    with stuck(fault, "pack", src, out) as first:
        second = call("pack", src, out)
        assert second.returncode == 75 and "--wait" in second.stderr
        assert len(shrinkpack.PackDataset(out)) == 60
        patient = subprocess.Popen(command("pack", src, out, "--wait", "--quiet"))
        with pytest.raises(subprocess.TimeoutExpired):
            patient.wait(1.5)
        first.kill()
    assert patient.wait(120) == 0 and len(read(out)) == 100


@pytest.mark.parametrize(
    ("action", "cause"),
    [("die", "died twice"), ("hang", "no progress for 2 s"), ("change", "changed while"), ("vanish", "vanished")],
)
def test_a_file_that_fails_mid_run_is_named(src, out, stale, fault, action, cause):
    done = run("pack", src, out, "--timeout", 2, "--json", env=fault(f"{action}:new20.png"))
    (skip,) = json.loads(done.stdout)["skipped"]
    assert done.returncode == 1 and skip["path"] == "dog/new20.png" and cause in skip["reason"]
    assert manifest_of(out)["generation"] == 1 and assert_recovers(src, out).decoded <= 1


def test_a_file_that_was_skipped_for_a_passing_cause_is_tried_again(src, out, stale, fault):
    assert run("pack", src, out, "--on-error", "skip", env=fault("die:new20.png")).returncode == 0
    assert len(read(out)) == 99 and assert_recovers(src, out).samples == 100


def test_a_worker_that_is_killed_once_costs_nothing(src, out, stale, fault):
    assert run("pack", src, out, env=fault("die-once:new20.png")).returncode == 0 and fault.flag.exists()
    assert not assert_recovers(src, out).changed


@pytest.mark.parametrize("limit", [200, 5000])  # reached in the spool, and in a shard
def test_a_disk_that_takes_no_more(src, out, stale, limit):
    import resource

    done = run("pack", src, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert done.returncode == 74 and "cannot write" in done.stderr and str(out) in done.stderr
    assert manifest_of(out)["generation"] == 1
    assert_recovers(src, out)


def test_a_read_only_pack_can_be_read_but_not_updated(src, out, stale):
    for path in (out, *out.rglob("*")):
        path.chmod(0o555)
    # Root writes anywhere unless it gives up the capability to.
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv when run as root")
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run([*prefix, *command("pack", src, out)], capture_output=True, text=True)
    assert done.returncode == 74 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    reading = f"import shrinkpack; assert len(list(shrinkpack.Loader({str(out)!r}, batch_size=10))) == 6"
    assert subprocess.run([*prefix, sys.executable, "-c", reading]).returncode == 0
    for path in (out, *out.rglob("*")):
        path.chmod(0o755)
    assert_recovers(src, out)


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_packs_and_crashes_equal_a_fresh_pack(src, out, seed, small_shards):
    rng = random.Random(seed)
    options = {"split": "val=0.3", "channels": 3, "classes": ["cat", "dog"]}
    pack(classed(src, 10), out, size=8, keep=2, **options)
    for turn in range(8):
        for edit in range(rng.randint(1, 4)):
            path = rng.choice(sorted(src.glob("*/*")))
            name = f"{rng.choice(['cat', 'dog'])}/{turn}-{edit}{rng.choice(['.png', '.bmp'])}"
            match rng.choice(["add", "add", "rewrite", "touch", "move", "delete"]):
                case "add":
                    draw(src, name, mode=rng.choice(["L", "RGB"]))
                case "rewrite":
                    draw(path.parent, path.name, seed=name)
                case "touch":
                    path.touch()
                case "move":
                    path.rename((src / name).with_name(path.name))
                case "delete":
                    path.unlink()
        if rng.random() < 0.6:
            is_killed_at(rng.randint(1, 25), src, out)
            assert shrinkpack.verify(out, quiet=True).ok
        if turn % 2:
            draw(src, f"cat/turn{turn}.png")
            assert_recovers(src, out, **options)

"""Run a command as a whole process, and measure its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import psutil

from benchmarks.harness.options import REPOSITORY

# The peers and their libraries must not look for updates or report usage.
_OFFLINE = {"LITDATA_DISABLE_VERSION_CHECK": "1", "DO_NOT_TRACK": "1", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
_SAMPLE_SECONDS = 0.05


class ProcessFailedError(Exception):
    """Its text is the end of what the process wrote to stderr."""


@dataclass(frozen=True)
class Run:
    seconds: float
    stdout: str
    peak_bytes: int  # anonymous memory; 0 unless it was watched
    cpu_seconds: float  # in user mode, with its workers
    disk_bytes: int  # read from the machine's disks meanwhile


def anonymous_bytes(process: psutil.Process) -> int:
    """Resident memory that no file backs. Only Linux tells the two apart; elsewhere this is all resident memory."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _peak(child: "subprocess.Popen[bytes]", *, tree: bool) -> int:
    root, peak = psutil.Process(child.pid), 0
    while child.poll() is None:
        with suppress(psutil.NoSuchProcess):
            members = [root, *root.children(recursive=True)] if tree else [root]
            peak = max(peak, sum(map(anonymous_bytes, members)))
        time.sleep(_SAMPLE_SECONDS)
    return peak


def _disk_bytes() -> int:
    counters = psutil.disk_io_counters()
    return counters.read_bytes if counters else 0


Watched = Literal["process", "tree"] | None


def run(*command: object, watch: Watched = None, environment: dict[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
        cpu, disk, start = os.times().children_user, _disk_bytes(), time.perf_counter()
        arguments = [str(part) for part in command]
        with subprocess.Popen(
            arguments, stdout=stdout, stderr=stderr, cwd=REPOSITORY, env=os.environ | _OFFLINE | (environment or {})
        ) as child:
            peak = _peak(child, tree=watch == "tree") if watch else 0
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            raise ProcessFailedError(f"{' '.join(arguments)} exited with {child.returncode}:\n{stderr.read()[-3000:]}")
        return Run(seconds, stdout.read(), peak, os.times().children_user - cpu, _disk_bytes() - disk)


def run_shrinkpack(*arguments: object, watch: Watched = None, environment: dict[str, str] | None = None) -> Run:
    return run(sys.executable, "-m", "shrinkpack", *arguments, watch=watch, environment=environment)


def median_run(repeats: int, once: Callable[[], Run]) -> Run:
    return sorted((once() for _ in range(repeats)), key=lambda result: result.seconds)[repeats // 2]

"""This finds the cores and memory that a container or a job leaves to this process, and its cache."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def memory_limit() -> float:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=math.inf)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shrinkpack")
    return Path(os.environ.get("SHRINKPACK_CACHE") or default).expanduser()


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, in this process's cgroup and each above it. Version 2 has no controller."""
    groups = {Path("/")}
    with suppress(OSError, ValueError):
        for _, names, group in (line.split(":", 2) for line in _read("/proc/self/cgroup").splitlines()):
            if controller in names.split(","):
                groups |= {Path(group), *Path(group).parents}
    for folder in groups:
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield [int(word) for file in files for word in _read(f"/sys/fs/cgroup/{controller}{folder}/{file}").split()]


def _read(path: str) -> str:
    with open(os.path.normpath(path)) as file:
        return file.read()

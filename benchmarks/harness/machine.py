"""The hardware and versions that a figure was measured with."""

import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.harness.cores import CORES

_PACKAGES = (
    *("shrinkpack", "torch", "torchvision", "pillow", "kornia-rs", "kornia", "opencv-python-headless", "isal"),
    "simplejpeg",
    *("pyvips-binary", "ffcv", "litdata", "tensordict", "ultralytics", "nvidia-dali-cuda130"),
)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    return f"{processor}, {CORES} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"


def versions(work: Path) -> dict[str, str]:
    path = [*sys.path, *map(str, work.glob("peers/*/lib/*/site-packages"))]
    found = {"Python": platform.python_version()}
    for name in _PACKAGES:
        if distribution := next(iter(metadata.distributions(name=name, path=path)), None):
            found[name] = distribution.version
    return found

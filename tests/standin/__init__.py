"""Two stand-in GPUs, on which the CUDA path runs without hardware.

    python -m pytest -p tests.standin.plugin -m gpu    # which `make standin` does
    python -m tests.standin script.py                  # or: -m module

A library of ours takes the place of CUDA's runtime and driver. Above it run the real torch, with its allocators,
streams, events and graph captures, the real cuda-bindings, and all of shrinkpack's own launching.

    cuda/                 that library. It does all work at once in host memory, and finds what streams leave unordered
    torch_operations.py   torch's CPU operations in the place of its CUDA kernels
    nvrtc.py              a C++ compiler in the place of NVRTC. Only this knows anything about shrinkpack
    controls.py           what tests set and read, through the fixture `standin`
    plugin.py             fails a test in which there was a race or a mixed device

It says nothing about speed, or about the machine code that NVRTC makes. A subprocess has no GPU.
"""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

FOLDER = Path(__file__).parent
BUILD = FOLDER.parents[1] / "build" / "standin"
TORCH = "2.14"  # the replacement of its operations uses private names

# The packages that torch brings, and where each has some of CUDA's headers.
HEADERS = {"nvidia-cuda-runtime": "nvidia/cu13/include", "triton": "triton/backends/nvidia/include"}


class UnfitError(Exception):
    """The stand-in cannot run on this machine. The text is the reason."""


@cache
def start():
    """Give this process the two GPUs, and return their `Controls`. This must come before torch is imported."""
    if "torch" in sys.modules:
        raise RuntimeError("torch was imported before the stand-in started, and so is bound to the real CUDA.")
    library = ctypes.CDLL(_built(_header_folders()), ctypes.RTLD_GLOBAL)

    from tests.standin import controls, nvrtc, torch_operations

    torch_operations.replace(library)
    nvrtc.replace()
    return controls.Controls(library)


def _header_folders():
    if platform.system() != "Linux" or not shutil.which("g++"):
        raise UnfitError("the stand-in GPU needs Linux and g++")
    needs = f"the stand-in GPU needs torch {TORCH} for CUDA 13"
    try:
        if not version("torch").startswith(f"{TORCH}.") or not version("cuda-bindings").startswith("13."):
            raise UnfitError(f"{needs}, and this is {version('torch')} with cuda-bindings {version('cuda-bindings')}")
        return [distribution(name).locate_file(folder) for name, folder in HEADERS.items()]
    except PackageNotFoundError as error:
        raise UnfitError(f"{needs}, which brings the package {error.name}") from None


def _built(header_folders):
    """Return the path of the library, which is built again whenever its source has changed."""
    files = sorted((FOLDER / "cuda").iterdir())
    path = BUILD / f"libcuda-{sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:16]}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        options = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        options += [f"-isystem{folder}" for folder in header_folders]
        sources = [file for file in files if file.suffix == ".cpp"]
        done = subprocess.run(["g++", *options, *sources, "-o", unfinished, "-ldl"], capture_output=True, text=True)
        if done.returncode:
            raise UnfitError(f"g++ cannot build the stand-in GPU: {done.stderr[:2000]}")
        unfinished.replace(path)
    return path

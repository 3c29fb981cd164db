"""A CUDA source is compiled by NVRTC for a GPU, or by a C++ compiler for the CPU. The results are kept on disk."""

import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from shrinkpack.kernels.cuda import program
from shrinkpack.resources import cache_folder

FOLDER = Path(__file__).parent
_HEADERS = (FOLDER.parent / "c" / "codes.h", *sorted(FOLDER.glob("*.cuh")))
_SHARED_NUMBERS = """
    THREADS PIXEL_ROWS PROGRAM_BYTES INSTRUCTION_BYTES PLAN_BYTES PASS_BYTES STEP_BYTES SHARED_BYTES
    PHOTO_BYTES MOST_PIXELS BYTES_FOR_A_MARK MARKED_AT_ONCE MARKING_SHARED_BYTES DECODING_SHARED_BYTES
"""
_DEFINES = [f"-D{name}={getattr(program, name)}" for name in _SHARED_NUMBERS.split()]

# Neither compiler may fuse a product with a sum by itself, or the two would round differently.
NVRTC_OPTIONS = ["--std=c++17", "--fmad=false", *_DEFINES]
CPU_OPTIONS = ["-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-pthread", *_DEFINES]
CPU_OPTIONS += [f"-I{folder}" for folder in (FOLDER, FOLDER.parent / "c")]


class KernelError(RuntimeError):
    """A CUDA kernel cannot be compiled, loaded or launched. The text is the cause."""


def checked(result: tuple[Any, ...]) -> Any:
    """Return the value of a call to cuda-bindings, or raise if the status before it is an error."""
    status, *values = result
    if status:
        raise KernelError(f"CUDA reports {status.name}")
    return values[0] if len(values) == 1 else values


def cubin(source: str, capability: tuple[int, int]) -> bytes:
    """Compile to machine code, which unlike PTX also loads under a driver older than NVRTC. This needs no GPU."""
    try:
        from cuda.bindings import nvrtc

        version = checked(nvrtc.nvrtcVersion())
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise KernelError(f"NVRTC cannot be loaded ({cause}). {_how_to_get_nvrtc()}") from error
    options = [f"--gpu-architecture=sm_{capability[0]}{capability[1]}", *NVRTC_OPTIONS]
    return _cached(source, [version, *options], lambda: run_nvrtc(source, options)[0])


def _how_to_get_nvrtc() -> str:
    """Return the remedy. torch brings cuda-bindings only on Linux, and only in some versions."""
    import torch

    cuda = torch.version.cuda or "0"
    major = int(cuda.split(".")[0])
    if major < 12:
        return "Install a torch for CUDA 12 or later"
    bindings = "cuda-bindings>=12.9,<13" if major == 12 else f"cuda-bindings=={major}.*"
    return f'For this torch, which has CUDA {cuda}, run: pip install "{bindings}"'


def run_nvrtc(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """Return the machine code, and what the compiler had to say."""
    from cuda.bindings import nvrtc

    texts, names = [path.read_bytes() for path in _HEADERS], [path.name.encode() for path in _HEADERS]
    unit = checked(nvrtc.nvrtcCreateProgram((FOLDER / source).read_bytes(), source.encode(), len(texts), texts, names))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(options), [option.encode() for option in options])
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(unit)))
        checked(nvrtc.nvrtcGetProgramLog(unit, log))
        said = log.decode(errors="replace").strip("\0 \n")
        if status.value:
            raise KernelError(f"NVRTC cannot compile {source}: {said[:2000] or status.name}")
        code = bytearray(checked(nvrtc.nvrtcGetCUBINSize(unit)))
        checked(nvrtc.nvrtcGetCUBIN(unit, code))
        return bytes(code), said
    finally:
        nvrtc.nvrtcDestroyProgram(unit)


def cpu_library(source: str) -> bytes:
    """Compile to a shared library whose `launch` runs the kernels, as on_cpu.cuh describes."""
    options = [*CPU_OPTIONS, "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            run_cxx([*options, "-x", "c++", FOLDER / source, "-o", Path(folder, "library")])
            return Path(folder, "library").read_bytes()

    return _cached(source, [platform.platform(), *options], build)


def run_cxx(arguments: Sequence[str | Path]) -> None:
    compiler = os.environ.get("CXX", "c++")
    try:
        done = subprocess.run([compiler, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise KernelError(f"{compiler} cannot be run ({error.strerror}). Install g++, or set CXX") from error
    if done.returncode:
        raise KernelError(f"{compiler} cannot compile it: {done.stderr[:2000]}")


def _cached(source: str, settings: Sequence[object], build: Callable[[], bytes]) -> bytes:
    """Return a build from the cache, or make it and store it there if that can be written.

    A file ends with its own digest, so that a damaged one is built again.
    """
    texts = [path.read_bytes() for path in (FOLDER / source, *_HEADERS)]
    key = sha256(repr((texts, settings)).encode()).hexdigest()[:32]
    path = cache_folder() / "kernels" / f"{Path(source).stem}-{key}"
    with suppress(OSError):
        stored = path.read_bytes()
        if sha256(stored[:-32]).digest() == stored[-32:]:
            return stored[:-32]
    code = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(code + sha256(code).digest())
    return code

"""Puts g++ in the place of NVRTC, so that whatever CUDA source is compiled becomes a module for the stand-in's driver.

This is all that the stand-in knows about shrinkpack: that its CUDA source builds for the CPU with `CPU_OPTIONS`, and
that `EXPORT` names each kernel. tests/kernels/test_cuda.py tries the real NVRTC.
"""

import re
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from cuda.bindings import nvrtc

from shrinkpack.kernels.cuda.compiling import CPU_OPTIONS

OPTIONS = [*CPU_OPTIONS, "-O1", "-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden"]
# Each load and store calls a function of the driver's. No sanitizer's library is involved.
OPTIONS += ["-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0"]

# Tells the driver which kernels a module has, and which of their arguments are pointers.
PRELUDE = """
#include <type_traits>
template <class... Arguments> constexpr unsigned long standin_pointers(void (*)(Arguments...)) {
    unsigned long bits = 0, place = 0;
    ((bits |= (unsigned long)std::is_pointer_v<Arguments> << place++), ...);
    return bits;
}
#define STANDIN_EXPORT(kernel) EXPORT(kernel) extern "C" __attribute__((visibility("default"))) \\
    const unsigned long standin_pointers_of_##kernel = standin_pointers(kernel);
"""

SUCCESS = nvrtc.nvrtcResult.NVRTC_SUCCESS


@dataclass
class Program:
    files: dict[str, bytes]  # the source, and then its headers
    log: bytes = b""
    code: bytes = b""


def create(source, name, header_count, headers, header_names):
    return SUCCESS, Program({"source": source} | dict(zip(map(bytes.decode, header_names), headers, strict=True)))


def compile_program(program, option_count, options):
    defines = [option.decode() for option in options if option.startswith(b"-D")]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in program.files.items():
            Path(folder, name).write_bytes(re.sub(rb"(?<!#define )\bEXPORT\(", b"STANDIN_EXPORT(", text))
        Path(folder, "prelude").write_text(PRELUDE)
        command = ["g++", *OPTIONS, *defines, "-include", "prelude", "-x", "c++", "source", "-o", "module"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
        program.log = done.stderr
        if done.returncode:
            return (nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION,)
        program.code = Path(folder, "module").read_bytes()
    return (SUCCESS,)


def copied(content, buffer):
    buffer[:] = content
    return (SUCCESS,)


def replace():
    # Compiled code is cached by NVRTC's version. This one keeps it apart from a real GPU's, and follows this file.
    own_version = zlib.crc32(Path(__file__).read_bytes())
    nvrtc.nvrtcVersion = lambda: (SUCCESS, 13, own_version)
    nvrtc.nvrtcCreateProgram = create
    nvrtc.nvrtcCompileProgram = compile_program
    nvrtc.nvrtcGetProgramLogSize = lambda program: (SUCCESS, len(program.log))
    nvrtc.nvrtcGetProgramLog = lambda program, buffer: copied(program.log, buffer)
    nvrtc.nvrtcGetCUBINSize = lambda program: (SUCCESS, len(program.code))
    nvrtc.nvrtcGetCUBIN = lambda program, buffer: copied(program.code, buffer)
    nvrtc.nvrtcDestroyProgram = lambda program: (SUCCESS,)

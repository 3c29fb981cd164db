"""A CUDA source in a process of its own, compiled for the CPU under sanitizers, with real threads in each block."""

import struct
import subprocess
from pathlib import Path

import torch

from shrinkpack.kernels.cuda.compiling import CPU_OPTIONS, run_cxx

# A misaligned access, which UBSan finds, is fatal on a GPU. The first build is slow to compile, and the second to run.
SANITIZERS = {
    "memory": ("-Og", "-fsanitize=address,undefined,float-cast-overflow"),
    "races": ("-O1", "-fsanitize=thread"),
}


class SanitizedModule:
    def __init__(self, source, sanitizer, folder):
        self.threads, self.blocks_at_once = 5, 3
        flags = *SANITIZERS[sanitizer], "-g1", "-fno-sanitize-recover=all", f'-DSOURCE="{source}"'
        run_cxx([*CPU_OPTIONS, *flags, Path(__file__).with_name("cuda_server.cpp"), "-o", folder / "server"])
        self._report = folder / "report"
        with self._report.open("wb") as report:
            self._process = subprocess.Popen(
                ["setarch", "-R", folder / "server"],  # ThreadSanitizer cannot take the widest random addresses
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=report,
                env={"PATH": "/usr/bin:/bin", "TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"},
            )

    def launch(self, kernel, blocks, shared_bytes, *arguments):
        send, tensors = self._process.stdin, []
        send.write(struct.pack("q", len(kernel)) + kernel.encode())
        send.write(struct.pack("5q", blocks, self.threads, self.blocks_at_once, shared_bytes, len(arguments)))
        for argument in arguments:
            if isinstance(argument, torch.Tensor):
                assert argument.is_contiguous()
                tensors.append(memory := argument.view(-1).view(torch.uint8).numpy())
                send.write(struct.pack("2q", argument.data_ptr(), len(memory)) + memory.tobytes())
            else:
                send.write(struct.pack("2q", argument or 0, -1))
        send.flush()
        for memory in tensors:
            answer = self._process.stdout.read(len(memory))
            assert len(answer) == len(memory), (self._process.wait(), self._report.read_text())
            if answer != memory.tobytes():  # a mapped shard must not be written to
                memory.data[:] = answer

    def close(self):
        self._process.communicate()

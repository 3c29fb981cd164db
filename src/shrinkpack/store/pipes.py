"""A small file may arrive through a pipe, such as /dev/stdin or <(...), and can then be read only once."""

import os
import re
import select
import stat
import sys
from contextlib import suppress

from shrinkpack.errors import UsageError

STDIN = "/dev/stdin"
_WRITER_SECONDS = 3  # how long a named pipe may have no writer


def is_pipe(path: str) -> bool:
    """Say whether a path is a pipe. Standard input always counts, since the next run will have another."""
    with suppress(OSError, ValueError):
        mode = stat.S_IFIFO if path == STDIN else os.stat(path).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or bool(re.fullmatch(r"/(dev|proc/\w+)/fd/\d+", path))
    return False


def read_pipe(path: str, most: int) -> bytes:
    """Read up to `most` bytes. A writer may take its time, but there must be one."""
    if path == STDIN:  # which a socket, or Windows, would not open by that name
        return sys.stdin.buffer.read(most)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        is_ready = select.select([pipe], [], [], _WRITER_SECONDS)[0]
        data = bytearray()
        while len(data) < most and (piece := pipe.read(1 << 16)) != b"":
            is_ready = select.select([pipe], [], [])[0] if piece is None else [pipe]
            data += piece or b""
    if not is_ready:
        raise UsageError(f"{path}: this is a pipe, and nothing writes to it. Start its writer first, or name a file.")
    return bytes(data[:most])

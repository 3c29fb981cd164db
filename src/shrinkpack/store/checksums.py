"""Each file of a pack is checked once on a machine, and again whenever its stamp changes.

A file that passes gets a note with its stamp. The notes are in the user's cache, since a reader never writes into a
pack. Where they cannot be kept, files are simply checked again.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from shrinkpack.resources import cache_folder
from shrinkpack.store.local import stamp_of
from shrinkpack.store.manifest import Blob

_PIECE = 8 << 20  # large, since a thread may wait milliseconds for the GIL after each
_READ = b"read"
_WRITTEN = b"written"


def is_noted(blob: Blob, path: Path, stamp: bytes) -> bool:
    """Say whether this machine has read the file, and found it sound, since it got this stamp."""
    return _note_of(path) == _READ + blob.sha256.encode() + stamp


def note_read(blob: Blob, path: Path, stamp: bytes | None = None) -> None:
    """Note a file whose checksum the caller has just checked. Only one that is not local needs its stamp given."""
    with suppress(OSError):
        _note(path, _READ + blob.sha256.encode() + (stamp or stamp_of(path.stat())))


def note_written(blob: Blob, path: Path) -> None:
    """Note a file that was just written. That spares the next `pack` from reading it, but not its first reader."""
    with suppress(OSError):
        _note(path, _WRITTEN + blob.sha256.encode() + stamp_of(path.stat()))


def is_sound(
    blob: Blob, path: Path, *, trusts_writer: bool = False, should_continue: Callable[[], bool] = lambda: True
) -> bool:
    """Say whether a file passes its checksum. It is read only if it has no note."""
    stamp = stamp_of(path.stat())
    if is_noted(blob, path, stamp) or (trusts_writer and _note_of(path) == _WRITTEN + blob.sha256.encode() + stamp):
        return True
    return check(blob, path, should_continue)


def check(blob: Blob, path: Path, should_continue: Callable[[], bool] = lambda: True) -> bool:
    """Read a file, and say and note whether it passes its checksum. It fails if `should_continue` says no."""
    digest = sha256()
    with path.open("rb", buffering=0) as file:
        stamp = stamp_of(os.fstat(file.fileno()))
        buffer = memoryview(bytearray(min(_PIECE, blob.bytes)))
        while size := file.readinto(buffer):
            if not should_continue():
                return False
            digest.update(buffer[:size])
    passes = digest.hexdigest() == blob.sha256
    _note(path, _READ + blob.sha256.encode() + stamp if passes else b"")
    return passes


def drop_stale_notes(folder: Path) -> None:
    """Remove the notes of the files that a folder no longer has."""
    with suppress(OSError, RuntimeError):
        notes = _notes_for(folder)
        for name in set(os.listdir(notes)) - set(os.listdir(folder)):
            (notes / name).unlink(missing_ok=True)


def _notes_for(folder: Path) -> Path:
    """Return the folder of the notes about a folder. This raises RuntimeError for a user who has no home."""
    return cache_folder() / "checked" / sha256(os.fsencode(folder)).hexdigest()[:32]


def _note_of(path: Path) -> bytes:
    with suppress(OSError, RuntimeError):
        return (_notes_for(path.parent) / path.name).read_bytes()
    return b""


def _note(path: Path, text: bytes) -> None:
    """Write a note. One that is written only in part matches nothing, so this needs no lock."""
    with suppress(OSError, RuntimeError):
        notes = _notes_for(path.parent)
        notes.mkdir(parents=True, exist_ok=True)
        (notes / path.name).write_bytes(text)

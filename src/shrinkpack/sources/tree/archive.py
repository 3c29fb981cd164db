"""A .zip or .tar[.gz] as a tree, read in place."""

import bz2
import gzip
import lzma
import posixpath
import stat
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, BinaryIO

from shrinkpack.errors import DataError, Failure, Skip, StorageError
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import CHANGED, MAX_FILE_BYTES, File, Reader, read_failure
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import NOT_REGULAR, Listing, Tree, is_litter
from shrinkpack.store.storage import Storage

MAX_EXPANSION = 200  # times the compressed size; photographs reach about 3
_ALWAYS_ALLOWED = 256 << 20  # blank bitmaps expand further than that, harmlessly
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, UnicodeDecodeError)
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}

_held = threading.local()  # each thread's open archives: reopening a compressed one starts it from the beginning


class Archive(Tree):
    is_archive = True

    def __init__(self, storage: Storage, name: str, label: str) -> None:
        self.label = label
        self._storage, self._name = storage, name
        found = storage.stat(name)
        assert found
        self._size, self._stamp = found.size, found.stamp
        with storage.open(name) as file:
            self._is_zip = file.read(2) == b"PK"

    def state(self) -> str:
        return self._stamp.hex()

    def reader(self) -> Reader:
        return (ZipReader if self._is_zip else TarReader)(self._storage, self._name, self._stamp)

    def _list(self) -> Listing:
        members = _Members()
        try:
            with self._storage.open(self._name) as file:
                (self._list_zip if self._is_zip else self._list_tar)(file, members)
        except StorageError:
            raise
        except (*_DAMAGE, NotImplementedError) as error:
            raise DataError(f"{self.label}: the archive is damaged or cut short ({error}). Fetch it again.") from None
        return members.listing()

    def _list_zip(self, file: BinaryIO, members: "_Members") -> None:
        with zipfile.ZipFile(file) as archive:
            for position, member in enumerate(archive.infolist()):
                name = member.filename.replace("\\", "/")
                if not member.flag_bits & 0x800:  # many tools write UTF-8 without saying so
                    with suppress(UnicodeError):
                        name = name.encode("cp437").decode()
                if name.endswith("/"):
                    members.add_folder(name)
                elif member.flag_bits & 1:
                    members.refuse(name, "it is encrypted")
                elif member.file_size > min(max(_ALWAYS_ALLOWED, MAX_EXPANSION * member.compress_size), MAX_FILE_BYTES):
                    members.refuse(name, f"it expands to {member.file_size:,} bytes, beyond the limit for archives")
                elif stat.S_ISLNK(member.external_attr >> 16) and member.file_size < 4096:
                    members.add_link(name, posixpath.join(posixpath.dirname(name), archive.read(member).decode()))
                else:
                    members.add(name, member.file_size, f"{member.file_size}:{member.CRC}:{name}".encode(), position)

    def _list_tar(self, file: BinaryIO, members: "_Members") -> None:
        stream = _expand(file)
        limit = max(_ALWAYS_ALLOWED, MAX_EXPANSION * self._size)
        with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # else it keeps every header
                if member.offset_data + member.size > limit and stream is not file:
                    raise DataError(
                        f"{self.label}: the archive expands to over {MAX_EXPANSION} times its size, which is the "
                        "limit. If you trust it, unpack it and name the folder."
                    )
                if member.isdir():
                    members.add_folder(member.name)
                elif member.issym() or member.islnk():
                    start = posixpath.dirname(member.name) if member.issym() else ""
                    members.add_link(member.name, posixpath.join(start, member.linkname))
                elif not member.isreg():
                    members.irregular += 1
                elif member.issparse() or member.size > MAX_FILE_BYTES:
                    members.refuse(member.name, "it is sparse or larger than 4 GiB")
                else:
                    # A member's own time is often set to zero, so its content has to speak for it.
                    stream.seek(member.offset_data)
                    digest = sha256()
                    for start_at in range(0, member.size, 1 << 20):
                        digest.update(stream.read(min(1 << 20, member.size - start_at)))
                    members.add(member.name, member.size, digest.digest(), member.offset_data)
            stream.seek(archive.offset)
            if stream.read(512) != bytes(512):  # tarfile stops quietly at a damaged or missing header
                raise EOFError("it has no end marker")
            while stream is not file and stream.read(1 << 20) and stream.tell() < limit:
                pass  # on to the compressor's checksum


class _Members:
    """Collects an archive's members under names that stay inside it."""

    def __init__(self) -> None:
        self.irregular = 0
        self._files: dict[str, File] = {}
        self._folders: set[str] = set()
        self._links: dict[str, str] = {}
        self._refused: list[Skip] = []

    def add(self, name: str, size: int, stamp: bytes, locator: int) -> None:
        if path := self._inside(name):
            self._files[path] = File(path, size, stamp, locator)

    def add_folder(self, name: str) -> None:
        if path := self._inside(name):
            self._folders.add(path)

    def add_link(self, name: str, target: str) -> None:
        if path := self._inside(name):
            self._links[path] = posixpath.normpath(target)

    def refuse(self, name: str, cause: str) -> None:
        if is_image_name(name):
            self._refused.append(Skip(name, cause))

    def listing(self) -> Listing:
        for path, target in self._links.items():
            for _ in range(8):
                target = self._links.get(target, target)
            below = [name for name in self._files if name.startswith(f"{target}/")] if target in self._folders else []
            for name in [target] if target in self._files else below:
                self._files[path + name[len(target) :]] = self._files[name]._replace(path=path + name[len(target) :])
            if target not in self._files and target not in self._folders:
                self.refuse(path, "it is a dangling link")
        wrapper = self._wrapper()
        listing = Listing(unreadable=[Skip(path.removeprefix(wrapper), cause) for path, cause in self._refused])
        listing.ignored[NOT_REGULAR] += self.irregular
        listing.add_all(
            (file._replace(path=path.removeprefix(wrapper)) for path, file in self._files.items()),
            (folder[len(wrapper) :] for folder in self._folders if folder.startswith(wrapper)),
        )
        return listing

    def _inside(self, name: str) -> str | None:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in name.replace("\\", "/").split("/") or (parts and parts[0][1:2] == ":"):
            self.refuse(name, "its name leads outside the archive")
            return None
        return "/".join(parts)

    def _wrapper(self) -> str:
        """The folders round everything, such as "cifar10/". A lone split or class folder is no wrapping."""
        paths = [path for path in self._files if is_image_name(path) and not any(map(is_litter, path.split("/")))]
        shared = posixpath.commonpath([posixpath.dirname(path) for path in paths]) if paths else ""
        wrapper = ""
        for depth, folder in enumerate(shared.split("/") if shared else []):
            inner = f"{wrapper}{folder}/"
            is_class = depth and any("/" not in path[len(inner) :] for path in paths)
            beside_table = any(f"{wrapper}metadata.{extension}" in self._files for extension in ("csv", "jsonl"))
            if folder.lower() in SPLIT_NAMES or is_class or beside_table:
                break
            wrapper = inner
        return wrapper


class _ArchiveReader(Reader):
    def __init__(self, storage: Storage, name: str, stamp: bytes) -> None:
        self._storage, self._name, self._stamp = storage, name, stamp

    def is_visible(self) -> bool:
        return self._storage.stat(self._name) is not None

    def _opened(self, wrap: Callable[[BinaryIO], Any]) -> Any:
        held: dict[Any, tuple[Any, BinaryIO]] = _held.__dict__.setdefault("archives", {})
        key = (self._storage.label, self._name, self._stamp)
        if key not in held:
            if len(held) >= 4:
                held.pop(next(iter(held)))[1].close()
            file = self._storage.open(self._name)
            held[key] = wrap(file), file
        return held[key][0]


class ZipReader(_ArchiveReader):
    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for file in files:
            try:
                archive = self._opened(zipfile.ZipFile)
                member = archive.infolist()[file.locator]
                is_same = file.stamp.startswith(f"{member.file_size}:{member.CRC}:".encode())
                with archive.open(member) as opened:
                    yield opened.read(file.size + 1) if is_same else CHANGED
            except StorageError:
                raise
            except (*_DAMAGE, NotImplementedError, IndexError) as error:
                yield read_failure(f"it cannot be taken from the archive ({error})")


class TarReader(_ArchiveReader):
    """Each worker keeps its own stream and only moves it forward, as long as tasks come in the archive's order."""

    streams = True

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        contents = {file.locator: self._read(file) for file in sorted(files, key=lambda file: file.locator)}
        yield from (contents[file.locator] for file in files)

    def _read(self, file: File) -> bytes | Failure:
        try:
            stream = self._opened(_expand)
            stream.seek(file.locator)
            data = stream.read(file.size)
        except StorageError:
            raise
        except _DAMAGE as error:
            return read_failure(f"it cannot be taken from the archive ({error})")
        return data if sha256(data).digest() == file.stamp else CHANGED


def is_archive(start: bytes) -> bool:
    """Judged from a file's first 512 bytes."""
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06", *_COMPRESSIONS)) or start[257:262] == b"ustar"


def _expand(file: BinaryIO) -> BinaryIO:
    opener = _COMPRESSIONS.get(file.read(3))
    file.seek(0)
    return opener(file) if opener else file

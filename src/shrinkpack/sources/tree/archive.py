"""This module reads a zip or a tar, which may be compressed, in place as a tree."""

import bz2
import gzip
import io
import lzma
import re
import stat
import struct
import tarfile
import threading
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import pairwise
from typing import Any, BinaryIO

from shrinkpack.errors import DataError, Failure, StorageError
from shrinkpack.inventory import CHANGED, MAX_FILE_BYTES, Fetcher, File, as_bytes, read_failure
from shrinkpack.sources.listing import TAR, Listing, Tree, no_stamps
from shrinkpack.sources.tree.members import MAX_EXPANSION, Member, Members
from shrinkpack.store.storage import Storage
from shrinkpack.text import detect_encoding

_ALWAYS_ALLOWED = 256 << 20  # Blank bitmaps expand very far, and harmlessly.
_MAX_HEADER_BYTES = 1 << 20  # This limits a long name, or a member's attributes.
_RUN_BYTES, _GAP_BYTES = 8 << 20, 16 << 10  # Members are fetched together, with small gaps between them.
_DAMAGE = (
    OSError, EOFError, ValueError, RuntimeError, struct.error, zlib.error, lzma.LZMAError, tarfile.TarError,
    zipfile.BadZipFile,
)  # fmt: skip
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_PLAIN_HEADER = re.compile(
    rb"(?s)(?=([ -~]{0,98}[ -.0-~])\0).{124}([0-7]{11})\0.{12}([0-7]{6})\0 0.{100}ustar.{83}\0{167}"
)
# A tar's records have these sizes: the default, those of old tapes, and what people give --blocking-factor.
_RECORDS = (10240, 20480, 51200, 64512, 102400, *(1 << bits for bits in range(14, 25)))
_PAGE = 4096  # Disks and downloads lose this much at a time.
_JOINED = "other data follows its end"

_Walked = tuple[tarfile.TarInfo | None, Member, bytes | None]

_held = threading.local()  # Each thread keeps its archives open, since a compressed one would start from the beginning.


def open_archive(storage: Storage, name: str, size: int, label: str, encoding: str | None) -> "Archive | None":
    """Open an archive whose names have this encoding. Return None if the file is no archive."""
    start = storage.read_range(name, 0, min(size, 512))
    is_empty_tar = start == bytes(512) and TAR.search(name)
    if _is_tar(start) or is_empty_tar:  # A tar starts with a name, which may be like any signature.
        return Tar(storage, name, label, encoding, None)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _Zip(storage, name, label, encoding, None)
    if expand := _COMPRESSIONS.get(start[:3]):
        with suppress(*_DAMAGE):  # Listing it will say what the damage is.
            inner = expand(io.BytesIO(storage.read_range(name, 0, min(size, 1 << 20)))).read(512)
            if not _is_tar(inner) and inner.strip(b"\0"):
                return None
        return Tar(storage, name, label, encoding, expand)
    return None


def _is_tar(start: bytes) -> bool:
    with suppress(tarfile.TarError):
        return start[257:262] == b"ustar" or bool(tarfile.TarInfo.frombuf(start, "latin-1", "strict"))
    return False


def _is_padding(zeros: int, length: int, records: Sequence[int], *, is_last: bool) -> bool:
    """Say whether a tar of this length can end in so many zeros: two blocks, and then enough to fill a record."""
    filling = zeros - 1024
    fills_record = any(0 <= filling < record and length % record == 0 for record in records)
    return filling == 0 or fills_record or (is_last and filling <= _RECORDS[0])


class Archive(Tree):
    is_archive = True

    def __init__(self, storage: Storage, name: str, label: str, encoding: str | None, expand: Any) -> None:
        self.label = label
        self._storage, self._name, self._encoding, self._expand = storage, name, encoding, expand
        found = storage.stat(name)
        assert found
        self._size, self._stamp, self.is_stamped = found.size, found.stamp, found.is_stamped

    def state(self) -> str:
        return self._stamp.hex()

    @abstractmethod
    def _collect(self, file: BinaryIO, members: Members) -> None: ...

    def _list(self) -> Listing:
        members = Members(self.label)
        with self._opened() as file:
            self._collect(file, members)
        if not self.is_stamped:
            members.listing.warnings.append(no_stamps([self.label], "every run reads it again"))
        return members.finish()

    @contextmanager
    def _opened(self, read_ahead: int = 4 << 20) -> Iterator[BinaryIO]:
        try:
            with self._storage.open(self._name, read_ahead=read_ahead) as file:
                yield file
        except StorageError:
            raise
        except _DAMAGE as error:
            raise DataError(f"{self.label}: the archive is damaged or cut short ({error}). Fetch it again.") from None


class _Zip(Archive):
    def fetcher(self) -> Fetcher:
        return _ZipFetcher(self._storage, self._name)

    def _collect(self, file: BinaryIO, members: Members) -> None:
        with zipfile.ZipFile(file) as archive:
            listed = archive.infolist()
            starts = sorted({archive.start_dir, *(member.header_offset for member in listed)})
            ends = dict(pairwise([*starts, self._size]))
            if starts[0]:
                message = f"its first {starts[0]:,} bytes are no part of its index, as when zips are joined with cat."
                members.warn("joined_archive", f"{message} Only the last is read. Unpack them into one folder.")
            for member, name in zip(listed, self._names(listed, members), strict=True):
                start, size = member.header_offset, member.file_size
                if name.endswith("/"):
                    members.add_folder(name)
                elif member.flag_bits & 1:
                    members.add(name, Failure("it is encrypted"))
                elif size > min(max(_ALWAYS_ALLOWED, MAX_EXPANSION * member.compress_size), MAX_FILE_BYTES):
                    members.add(name, Failure(f"it expands to {size:,} bytes, beyond the limit for archives"))
                elif stat.S_ISLNK(member.external_attr >> 16) and size < 4096:
                    members.add(name, archive.read(member).decode())
                else:
                    end = min(ends[start], start + member.compress_size + (1 << 18))  # This leaves room for its header.
                    locator = start, end, member.compress_type, member.compress_size, member.CRC
                    members.add(name, File(name, size, as_bytes(f"{size}:{member.CRC}:{name}"), locator))

    def _names(self, listed: Sequence[zipfile.ZipInfo], members: Members) -> list[str]:
        """Return the names, with slashes.

        Many tools write UTF-8 without saying so, and older ones their own encoding.
        """
        names = [member.orig_filename.partition("\0")[0] for member in listed]
        foreign = {}
        for at, member in enumerate(listed):
            if not member.flag_bits & 0x800:
                raw = names[at].encode("cp437")
                try:
                    names[at] = raw.decode()
                except UnicodeDecodeError:
                    foreign[at] = raw
        names = [name.replace("\\", "/") for name in names]
        if not foreign:
            return names
        encoding = self._encoding or detect_encoding(b"\n".join(foreign.values()))
        has_slashes = any("/" in member.orig_filename for member in listed)
        for at, raw in foreign.items():
            text = raw.decode(encoding, "surrogateescape")
            # In the encodings of East Asia, the byte of a backslash may be the second half of a character.
            parts = [text] if has_slashes and not self._encoding else text.split("\\")
            shown = parts if self._encoding else [p.encode(encoding, "surrogateescape").decode("cp437") for p in parts]
            names[at] = "/".join(shown)
        if not self._encoding:
            guess = "cp850" if encoding in ("cp1252", "mac-roman") else encoding
            members.warn(
                "name_encoding",
                f"names that are not UTF-8 ({len(foreign):,}) were read as cp437, such as {names[min(foreign)]}. "
                f"If that looks wrong, pass --name-encoding, perhaps as --name-encoding {guess}.",
            )
        return names


class _TarHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Refuse a huge name, which tarfile would read whole. This is its hook for subclasses."""
        if self.type in b"LKxXg" and self.size > _MAX_HEADER_BYTES:
            raise OSError(f"a member's name or attributes take {self.size:,} bytes, and the limit is 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _plain_header(tar: Any, stream: BinaryIO) -> tarfile.TarInfo | None:
    """Return the next header if it is a regular file's with a short ASCII name. tarfile takes five times as long."""
    if tar.firstmember or tar.pax_headers:
        return None
    stream.seek(start := tar.offset)
    match = _PLAIN_HEADER.fullmatch(block := stream.read(512))
    # The low half of an Adler-32 is one more than the sum of the bytes, and the checksum counts itself as spaces.
    if not match or int(match[3], 8) != (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 256:
        return None
    header = tarfile.TarInfo(match[1].decode())
    header.size, header.offset_data = int(match[2], 8), start + 512
    tar.offset = header.offset_data + -(-header.size // 512) * 512
    return header


class Tar(Archive):
    doubt: str | None = None  # Once it has been walked, this names damage that cannot be told for sure.

    def fetcher(self) -> Fetcher:
        if self._expand:
            return _CompressedTarFetcher(self._storage, self._name, self._stamp, self._expand)
        return _TarFetcher(self._storage, self._name)

    def members(
        self, is_wanted: Callable[[str, int], bool], read_ahead: int = 4 << 20
    ) -> Iterator[tuple[str, Member, bytes | None]]:
        """Yield all but the folders, in order, with the content of those whose name and size are wanted."""
        with self._opened(read_ahead) as file:
            for header, member, content in self._walk(file, is_wanted):
                if header is None:
                    raise OSError(_JOINED)
                if not header.isdir():
                    yield header.name, member, content

    def _collect(self, file: BinaryIO, members: Members) -> None:
        for header, member, _ in self._walk(file, lambda name, size: False):
            if header is None:
                members.warn("joined_archive", f"{_JOINED}, and is not read. Check how it was made.")
            elif header.isdir():
                members.add_folder(header.name)
            elif header.islnk():
                members.add_hard_link(header.name, header.linkname)
            else:
                members.add(header.name, member)
        if self.doubt:
            members.warn("maybe_damaged", self.doubt)

    def _walk(self, file: BinaryIO, is_wanted: Callable[[str, int], bool]) -> Iterator[_Walked]:
        """Yield every member. Tars that were joined with cat are read one after another, as `tar --ignore-zeros` does.

        If anything else follows, the last entry has no header.
        """
        stream = self._expand(file) if self._expand else file
        start: int | None = 0
        while start is not None:
            stream.seek(start)
            with tarfile.open(fileobj=stream, mode="r:", encoding=self._encoding or "utf-8", tarinfo=_TarHeader) as tar:
                while header := (not self._expand and _plain_header(tar, stream)) or tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                    yield header, *self._read(header, stream, is_wanted(header.name, header.size))
            stream.seek(tar.offset)
            if stream.read(512) != bytes(512):  # tarfile stops quietly at a damaged or missing header.
                raise EOFError("it has no end marker")
            # This also reaches the compressor's checksum.
            while (block := stream.read(512)) and not block.strip(b"\0"):
                self._check_expansion(stream.tell())
            end = stream.tell() - len(block)
            if not self._expand:  # In a compressed tar the zeros were meant, as its checksum shows.
                self._check_zeros(stream, start, range(tar.offset, end), is_last=not block)
            start = end if _is_tar(block) else None
        if block and not self._expand and any(map(_is_tar, iter(lambda: stream.read(512), b""))):
            raise EOFError(f"it has zeros at byte {tar.offset:,}, and members after them")
        if block:
            yield None, None, None

    def _check_zeros(self, stream: BinaryIO, start: int, zeros: range, *, is_last: bool) -> None:
        """Check that the zeros after the members from `start` on are a tar's padding, and no gap in a download."""
        ends_page = not is_last and zeros.stop % _PAGE == 0
        reaches_into_member = False
        if ends_page and len(zeros) < _PAGE:
            position = stream.tell()
            stream.seek(zeros.stop - _PAGE)
            reaches_into_member = stream.read(_PAGE)[: -len(zeros)].strip(b"\0") == b"" and len(zeros) < _PAGE - 512
            stream.seek(position)
        is_page = ends_page and _PAGE - 512 <= len(zeros) <= _PAGE
        records = _RECORDS[:1] if is_page else _RECORDS
        if reaches_into_member or not _is_padding(len(zeros), zeros.stop - start, records, is_last=is_last):
            raise EOFError(f"it has {len(zeros):,} bytes of zeros from byte {zeros.start:,} on")
        if not is_last:
            cause = f"it has zeros at byte {zeros.start:,}, and members after them. Unless two tars were joined there"
            self.doubt = (
                f"{cause}, it is damaged and lacks some members. Fetch it again." if is_page and not start else None
            )

    def _read(self, header: tarfile.TarInfo, stream: BinaryIO, is_wanted: bool) -> tuple[Member, bytes | None]:
        start, end = header.offset_data, header.offset_data + header.size
        self._check_expansion(end)
        if not header.isreg():
            return header.linkname if header.issym() else None, None
        if header.issparse() or header.size > MAX_FILE_BYTES:
            return Failure("it is sparse or larger than 4 GiB"), None
        # A member's own time is often set to zero, so its content has to speak for it.
        stream.seek(start)
        digest = sha256(content := stream.read(header.size) if is_wanted else b"")
        for position in range(start + len(content), end, 1 << 20):
            digest.update(stream.read(min(1 << 20, end - position)))
        return File(header.name, header.size, digest.digest(), (start, end)), content if is_wanted else None

    def _check_expansion(self, position: int) -> None:
        if self._expand and position > max(_ALWAYS_ALLOWED, MAX_EXPANSION * self._size):
            raise DataError(
                f"{self.label}: the archive expands to over {MAX_EXPANSION} times its size, which is the limit. "
                "If you trust it, unpack it and name the folder."
            )


class _ArchiveFetcher(Fetcher):
    """A file's locator begins with where its member starts and ends."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name
        self.streams = not storage.is_local  # Neighbours then come in one request.

    def is_visible(self) -> bool:
        return self._storage.stat(self._name) is not None

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        run, start = memoryview(b""), 0
        for at, file in enumerate(files):
            try:
                if not start <= file.locator[0] <= file.locator[1] <= start + len(run):
                    run, start = memoryview(self._fetch(file.locator[0], _end_of_run(files, at))), file.locator[0]
                yield self._unpack(file, run[file.locator[0] - start : file.locator[1] - start])
            except StorageError:
                raise
            except _DAMAGE as error:
                yield read_failure(f"it cannot be taken from the archive ({error})")

    def _fetch(self, start: int, end: int) -> bytes:
        return self._storage.read_range(self._name, start, end)

    @abstractmethod
    def _unpack(self, file: File, stored: memoryview) -> bytes | Failure: ...


def _end_of_run(files: Sequence[File], first: int) -> int:
    start, end = files[first].locator[:2]
    for at in range(first + 1, len(files)):
        following = files[at].locator
        if not end <= following[0] <= end + _GAP_BYTES or following[1] - start > _RUN_BYTES:
            break
        end = following[1]
    return end


class _ZipFetcher(_ArchiveFetcher):
    def _unpack(self, file: File, stored: memoryview) -> bytes | Failure:
        if bytes(stored[:4]) != b"PK\x03\x04":
            raise zipfile.BadZipFile("its header is not where the index says")
        member = zipfile.ZipInfo(file.path)
        member.file_size, (member.compress_type, member.compress_size, member.CRC) = file.size, file.locator[2:]
        content = io.BytesIO(stored[30 + sum(struct.unpack_from("<2H", stored, 26)) :])
        with zipfile.ZipExtFile(content, "r", member) as opened:
            return opened.read(file.size + 1)


class _TarFetcher(_ArchiveFetcher):
    def _unpack(self, file: File, stored: memoryview) -> bytes | Failure:
        return bytes(stored) if sha256(stored).digest() == file.stamp else CHANGED


class _CompressedTarFetcher(_TarFetcher):
    """Each worker keeps its own stream and only moves it forward, as long as tasks come in the archive's order."""

    def __init__(self, storage: Storage, name: str, stamp: bytes, expand: Callable[..., Any]) -> None:
        super().__init__(storage, name)
        self._stamp, self._expand, self.streams = stamp, expand, True

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        ordered = sorted(files, key=lambda file: file.locator)
        contents = dict(zip((file.locator for file in ordered), super().read(ordered), strict=True))
        yield from (contents[file.locator] for file in files)

    def _fetch(self, start: int, end: int) -> bytes:
        held: dict[Any, tuple[BinaryIO, BinaryIO]] = _held.__dict__.setdefault("archives", {})
        key = (self._storage.label, self._name, self._stamp)
        if key not in held:
            if len(held) >= 4:
                held.pop(next(iter(held)))[1].close()
            file = self._storage.open(self._name)
            held[key] = self._expand(file), file
        held[key][0].seek(start)
        return held[key][0].read(end - start)

"""This storage is a prefix in object storage, or anything else that fsspec opens."""

import errno
import io
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any, BinaryIO, TypeGuard, TypeVar

from shrinkpack.errors import StorageError, UsageError, import_extra
from shrinkpack.store.locations import redact
from shrinkpack.store.storage import Stat, Storage, overtaken

T = TypeVar("T")

_PAUSES = (0.2, 0.8, 3.0)  # seconds before each further attempt
_REFUSALS = {
    "InvalidObjectState": "it is archived in a storage class such as Glacier. Restore it first",
    "AccessDenied": "access to it is denied. Check the credentials and rights",
}
_REFUSALS["403"] = _REFUSALS["AccessDenied"]  # an answer with no body, as that to HEAD always is
_S3_CONFIG = {"connect_timeout": 5, "read_timeout": 60, "retries": {"total_max_attempts": 1}}


class ObjectRefusedError(StorageError):
    """The server will not give one object, though it may give the others."""

    cause = ""


class RemoteStorage(Storage):
    is_local = False

    def __init__(self, url: str, storage_options: dict[str, Any]) -> None:
        self._url = url.rstrip("/")
        self._options = storage_options
        self._is_s3 = url.startswith(("s3://", "s3a://"))
        self._connections: dict[int, tuple[Any, str]] = {}
        self.label = redact(self._url)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStorage, (self._url, self._options)

    @property
    def _connection(self) -> tuple[Any, str]:
        """Return this process's file system and root, since fsspec's do not survive a fork."""
        if (process := os.getpid()) not in self._connections:
            self._connections[process] = self._connect()
        return self._connections[process]

    def _connect(self) -> tuple[Any, str]:
        # Listings must be fresh: they are how changes are noticed.
        options = {"use_listings_cache": False, **self._options}
        if self._is_s3:
            import_extra("s3fs", "s3", f"{self.label}: an s3:// URL")
            if self.label != self._url:
                raise UsageError(f"{self.label}: S3 takes no credentials in the URL. Use the AWS_* variables.")
            options["config_kwargs"] = {**_S3_CONFIG, **options.get("config_kwargs", {})}
        fsspec = import_extra("fsspec", "s3", f"{self.label}: a URL")
        try:
            filesystem, root = fsspec.url_to_fs(self._url, **options)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"{self.label}: cannot open this kind of URL: {self._hide(error)}.") from None
        if self._is_s3:
            filesystem.retries = 1  # `_call` retries; more layers of it would multiply the wait
        return filesystem, root.rstrip("/")

    @property
    def _fs(self) -> Any:
        return self._connection[0]

    def _path(self, name: str) -> str:
        return f"{self._connection[1]}/{name}".rstrip("/")

    def read(self, name: str) -> bytes:
        return self._call(name, self._fs.cat_file)

    def read_with_stat(self, name: str) -> tuple[bytes, Stat | None]:
        """Return a file's content, and its status once that was read. On S3 this takes one request."""
        if not self._is_s3:
            return self.read(name), self.stat(name)
        return self._call(name, self._get_object)

    def _get_object(self, path: str) -> tuple[bytes, Stat]:
        from fsspec.asyn import sync

        bucket, key, _ = self._fs.split_path(path)
        answer = self._fs.call_s3("get_object", Bucket=bucket, Key=key, **self._fs.req_kw)

        async def content() -> bytes:
            try:
                return await answer["Body"].read()
            finally:
                answer["Body"].close()

        data = sync(self._fs.loop, content)
        return data, _stat({**answer, "size": len(data)})

    def read_range(self, name: str, start: int, end: int) -> bytes:
        data = self._call(name, self._fs.cat_file, start=start, end=end) if end > start else b""
        return data[start:end] if len(data) > end - start else data  # a plain web server may ignore the range

    def open(self, name: str, *, size: int | None = None, read_ahead: int = 4 << 20) -> BinaryIO:
        if size is None:
            size = self._call(name, self._fs.size)
        return io.BufferedReader(_Ranges(self, name, size), read_ahead)

    def view(self, name: str) -> bytes:
        return self.read(name)

    def stat(self, name: str) -> Stat | None:
        try:
            info = self._call(name, self._fs.info)
        except FileNotFoundError:
            return None
        return _stat(info) if info["type"] == "file" else None

    def list(self, folder: str) -> dict[str, Stat]:
        try:
            return self._by_name(
                self._s3_objects(folder, "/") if self._is_s3 else self._call(folder, self._fs.ls, detail=True)
            )
        except FileNotFoundError:
            return {}

    def find(self, most: int | None = None) -> dict[str, Stat]:
        """Return every file below this prefix, or only the first `most`."""
        try:
            found = self._s3_objects("", "") if self._is_s3 else self._call("", self._fs.find, detail=True).values()
            return self._by_name(islice(found, most))
        except FileNotFoundError:
            return {}

    def write(self, name: str, parts: Sequence[Any], *, durable: bool = True) -> None:
        self._put(name, b"".join(parts))

    @contextmanager
    def stream(self, name: str) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as file:
            yield file  # type: ignore[misc]
            file.seek(0)
            self._put(name, file.read())

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._call(name, self._fs.rm_file)

    def read_versioned(self, name: str) -> tuple[bytes, str]:
        # The version comes first: if the file changes in between, the swap fails rather than overwrites.
        version = _version(self._call(name, self._fs.info))
        return self.read(name), version

    def swap(self, name: str, data: bytes, version: str | None) -> None:
        try:
            if version is None:
                self._put(name, data, mode="create")
            elif self._is_s3:
                self._need_if_match()
                self._put(name, data, IfMatch=version)
            elif self.read_versioned(name)[1] == version:  # no conditional put here: a narrow race remains
                self._put(name, data)
            else:
                raise FileExistsError(name)
        except FileExistsError:
            if self.read(name) != data:  # else it was our own put, whose answer was lost
                raise overtaken(self.label) from None

    def _need_if_match(self) -> None:
        """Refuse a botocore that does not know the condition, which s3fs would drop in silence."""
        if "IfMatch" not in self._fs.s3.meta.service_model.operation_model("PutObject").input_shape.members:
            raise UsageError(
                f"{self.label}: this botocore cannot keep two runs from overwriting each other. "
                "Upgrade it: pip install --upgrade 'shrinkpack[s3]'"
            )

    def lock(self, wait: bool = False) -> AbstractContextManager[None]:
        return nullcontext()

    def _put(self, name: str, data: bytes, **conditions: str) -> None:
        try:
            if getattr(self._fs, "auto_mkdir", None) is False:  # a file system with real folders
                self._fs.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
            self._call(name, self._fs.pipe_file, data, **conditions)
        except FileNotFoundError:
            raise StorageError(f"{self.label}: there is no such bucket. Create it, or check the URL.") from None

    def _s3_objects(self, folder: str, delimiter: str) -> Iterator[dict[str, Any]]:
        """List objects page by page, so that a page that fails is asked for again, and not the whole listing."""

        def read_page(path: str, **token: str) -> dict[str, Any]:
            bucket, prefix, _ = self._fs.split_path(path)
            where = {"Bucket": bucket, "Prefix": f"{prefix}/".lstrip("/"), "Delimiter": delimiter}
            return self._fs.call_s3("list_objects_v2", **where, **token, **self._fs.req_kw)

        bucket = self._fs.split_path(self._path(""))[0]
        page = self._call(folder, read_page)
        while True:
            for entry in page.get("Contents", ()):
                yield {**entry, "name": f"{bucket}/{entry['Key']}", "size": entry["Size"], "type": "file"}
            if not page.get("IsTruncated"):
                return
            page = self._call(folder, read_page, ContinuationToken=page["NextContinuationToken"])

    def _by_name(self, infos: Iterable[dict[str, Any]]) -> dict[str, Stat]:
        start = len(self._path("")) + 1
        return {
            info["name"][start:]: _stat(info) for info in infos if info.get("type") == "file" and info["name"][start:]
        }

    def _call(self, name: str, operation: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Run an operation on a file, a bounded number of times while it fails in a way that may pass."""
        path = self._path(name)
        where = f"{self.label}/{name}".rstrip("/")
        pauses = iter(_PAUSES)
        while True:
            try:
                return operation(path, *arguments, **keywords)
            except Exception as error:  # each backend has its own family of errors
                if isinstance(error, FileNotFoundError) and _is_outage(error.__cause__):
                    error = error.__cause__
                elif isinstance(error, FileNotFoundError | FileExistsError):
                    raise
                code = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
                if code == "PreconditionFailed":
                    raise FileExistsError(name) from None
                if code in _REFUSALS and name and operation in (self._fs.cat_file, self._get_object):
                    refusal = ObjectRefusedError(f"{where}: {_REFUSALS[code]}.")
                    refusal.cause = _REFUSALS[code]
                    raise refusal from None
                if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                    raise StorageError(f"{where}: {self._hide(error)}. Check the credentials and rights.") from None
                if (pause := next(pauses, None)) is None:
                    raise StorageError(
                        f"{where}: {self._hide(error)} ({len(_PAUSES) + 1} attempts). "
                        "Check the address and the network, then run the command again."
                    ) from None
                time.sleep(pause)

    def _hide(self, error: Exception) -> str:
        """Return an error's text without the secrets that a library may have quoted."""
        text = re.sub(r"\w+://[^\s\"']+", lambda url: redact(url[0]), str(error) or type(error).__name__)
        for key, value in self._options.items():
            if isinstance(value, str) and value and re.search("key|secret|token|pass", key):
                text = text.replace(value, "***")
        return text.rstrip(".")


class _Ranges(io.RawIOBase):
    """This reads a remote file in ranges, and retries each of them."""

    def __init__(self, storage: RemoteStorage, name: str, size: int) -> None:
        self._storage = storage
        self._name = name
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._storage.read_range(self._name, self._position, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _is_outage(error: BaseException | None) -> TypeGuard[Exception]:
    """Say whether the cause of a FileNotFoundError is an outage. Over HTTP, fsspec calls a file missing for any."""
    status = getattr(error, "status", None)
    if isinstance(status, int):
        return status >= 500 or status in (408, 429)
    return isinstance(error, TimeoutError) or type(error).__module__.startswith("aiohttp")


def _modified(info: dict[str, Any]) -> float:
    if header := info.get("Last-Modified"):
        with suppress(ValueError):
            return parsedate_to_datetime(header).timestamp()
    moment = next((info[key] for key in ("LastModified", "last_modified", "mtime", "created") if info.get(key)), 0)
    return float(moment) if isinstance(moment, int | float) else moment.timestamp()


def _version(info: dict[str, Any]) -> str:
    """Return an object's version. Packs hold S3's ETags with quotes and others without, whatever a call gives."""
    if tag := info.get("ETag"):
        return '"' + tag.strip('"') + '"'
    # The last two are the Hugging Face hub's.
    tags = *map(info.get, ("etag", "Content-MD5", "Digest")), (info.get("lfs") or {}).get("sha256"), info.get("blob_id")
    return str(next(filter(None, tags), _modified(info))).strip('"')


def _stat(info: dict[str, Any]) -> Stat:
    version = _version(info)
    return Stat(info["size"], _modified(info), f"{info['size']}:{version}".encode(), is_stamped=version != "0.0")

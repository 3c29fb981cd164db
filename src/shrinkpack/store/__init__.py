"""This part has the format of a pack, and the storage that holds it, which is a local folder or an fsspec URL."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shrinkpack.store.locations import Location, is_url

if TYPE_CHECKING:
    from shrinkpack.store.storage import Storage


def open_storage(location: Location, storage_options: Mapping[str, Any] | None = None) -> "Storage":
    if is_url(location):
        from shrinkpack.store.remote import RemoteStorage

        return RemoteStorage(str(location), dict(storage_options or {}))

    from shrinkpack.store.local import LocalStorage

    return LocalStorage(location)


def open_parent(location: Location, storage_options: Mapping[str, Any] | None = None) -> tuple["Storage", str]:
    """Return the storage that holds a file, and the file's name there."""
    text = os.fspath(location)
    folder, name = text.rsplit("/", 1) if is_url(text) else os.path.split(text)
    return open_storage(folder or ".", storage_options), name

"""From a path or a URL to the right kind of source."""

import os
from typing import Any

from shrinkpack.errors import DataError, UsageError
from shrinkpack.options import Options, flag
from shrinkpack.sources.folder import Folder
from shrinkpack.sources.model import Source
from shrinkpack.sources.tree import Tree
from shrinkpack.store.manifest import MANIFEST
from shrinkpack.store.place import is_url, open_parent, open_place, redact

ARRAY_EXTENSIONS = (".npy", ".npz", ".pt", ".pth")


def open_source(options: Options) -> Source:
    first = options.src[0]
    if not isinstance(first, str) and not hasattr(first, "shape"):
        from shrinkpack.sources.dataset_source import DatasetSource

        return DatasetSource(first, options)
    if options.raw or is_array(first):
        from shrinkpack.sources.array_source import ArraySource

        return ArraySource(options)
    if len(options.src) > 1:
        raise UsageError(
            f"Only arrays can be stacked, and {redact(first)} is none. Give one SRC, quoted if it has spaces."
        )
    if _is_pack(first, options):
        from shrinkpack.sources.pack_source import PackSource

        return PackSource(first, options)
    from shrinkpack.sources.tree_source import TreeSource

    return TreeSource(open_tree(first, options), options)


def keep_apart(options: Options) -> None:
    """Sources are never written to, so this comes before anything is made in OUT."""
    out = _resolved(options.out)
    for source in options.src:
        if isinstance(source, str) and (
            _resolved(source) == out or (options.command == "shrink" and _resolved(source).startswith(out))
        ):
            raise UsageError(f"{redact(source)}: SRC is the same as OUT, or inside it. Name another OUT.")


def refuse_options(options: Options, source: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None and getattr(options, name) is not False:
            raise UsageError(f"{flag(name)} does not apply to {source} as the source. Leave it out.")


def is_array(source: Any) -> bool:
    """An array in memory, a Dataset, or an array's file, perhaps with a key as in data.npz:x."""
    if not isinstance(source, str):
        return True
    return not os.path.isdir(source) and split_key(source)[0].lower().endswith(ARRAY_EXTENSIONS)


def split_key(location: str) -> tuple[str, str | None]:
    path, _, key = location.rpartition(":")
    return (path, key) if path.lower().endswith(ARRAY_EXTENSIONS) else (location, None)


def open_tree(location: str, options: Options) -> Tree:
    if os.path.isdir(location):
        return Folder(location, out=options.out, checksum=options.checksum)
    label = redact(location)
    if not _is_root_url(location):
        place, name = open_parent(location.rstrip("/"), options.storage_options)
        if place.stat(name):
            from shrinkpack.sources.archive import Archive, is_archive

            with place.open(name) as file:
                if is_archive(file.read(512)):
                    return Archive(place, name, label)
            raise DataError(
                f"{label}: this is not a folder, a .zip or .tar archive, or an array. "
                "Name the folder that holds the images, or pass --raw DTYPE:SHAPE for a raw memory map."
            )
    if not is_url(location):
        raise DataError(f"{label}: there is no such folder or file. Check the path, and that its disk is mounted.")
    from shrinkpack.sources.bucket import Bucket
    from shrinkpack.store.remote import RemotePlace

    return Bucket(RemotePlace(location, options.storage_options or {}), out=redact(options.out))


def _is_pack(location: str, options: Options) -> bool:
    """Datasets often have a manifest.json of their own, so a pack is told by its shards too."""
    place = open_place(location, options.storage_options)
    try:
        return bool(place.stat(MANIFEST)) and any(name.endswith(".pt") for name in place.list("shards"))
    except PermissionError:
        return False


def _is_root_url(location: str) -> bool:
    return is_url(location) and "/" not in location.partition("://")[2].rstrip("/")


def _resolved(location: str) -> str:
    return (location if is_url(location) else os.path.realpath(location).replace(os.sep, "/")).rstrip("/") + "/"

"""This package opens a path or a URL as a tree of image files, which is a folder, an archive or a bucket."""

import os

from shrinkpack.errors import DataError
from shrinkpack.options import Options
from shrinkpack.options.paths import SPLIT_MARK
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.tree.folder import Folder
from shrinkpack.sources.tree.no_images import way_to_pack
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact


def open_tree(location: str, options: Options) -> Tree:
    if os.path.isdir(location):
        return Folder(location, out=options.out, checksum=options.checksum, by_inode=options.scheduler is None)
    label = redact(location)
    if not _is_root_url(location):
        storage, name = open_parent(location.rstrip("/"), options.storage_options)
        if found := storage.stat(name):
            from shrinkpack.sources.tree.archive import open_archive

            if archive := open_archive(storage, name, found.size, label, options.name_encoding):
                return archive
            usual = "Name the folder that holds the images, or pass --raw DTYPE:SHAPE for a raw memory map."
            way = way_to_pack(storage.label, [name]) or usual
            raise DataError(f"{label}: this is not a folder, a .zip or .tar archive, a Parquet file or an array. {way}")
    if not is_url(location):
        raise DataError(f"{label}: there is no such folder or file. Check the path, and that its disk is mounted.")
    from shrinkpack.sources.tree.bucket import Bucket
    from shrinkpack.store.remote import RemoteStorage

    return Bucket(RemoteStorage(location, options.storage_options or {}), out=redact(options.out))


def open_folder(location: str, side: SideFiles, options: Options) -> tuple[Tree, str]:
    """Return the tree that holds a folder of masks, pairs or boxes, and its path there, which may have {split}."""
    tree = side.tree
    if tree and tree.is_archive and os.path.realpath(location) == os.path.realpath(options.src[0]):
        return tree, ""
    if tree and (path := side.inside(location)) is not None:
        top, _, rest = path.partition("/")
        is_wrapping = top in tree.listing.wrapper.split("/") and top not in tree.listing.folders
        return tree, rest if is_wrapping else path
    if SPLIT_MARK not in location:
        return open_tree(location, options), ""
    cut = location.replace(os.sep, "/").rfind("/", 0, location.index(SPLIT_MARK))
    return open_tree(location[:cut] or "/", options), location[cut + 1 :]


def _is_root_url(location: str) -> bool:
    return is_url(location) and "/" not in location.partition("://")[2].rstrip("/")

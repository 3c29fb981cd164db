"""Sources are never written to, so a run refuses an OUT that is, holds or seems to be one of its sources."""

import os

from shrinkpack.errors import PackError, UsageError
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.options.recipe import absolute_path
from shrinkpack.store import open_storage
from shrinkpack.store.last_run import read_last_run
from shrinkpack.store.locations import MANIFEST, is_url, redact
from shrinkpack.store.manifest import read_manifest


def refuse_overlap(options: Options) -> None:
    """Raise UsageError if OUT may be a source. Call this before anything is made in OUT."""
    out = _resolved(options.out)
    has_several = len(options.src) > 1 and not is_array(options.src[0])
    if has_several and options.command == "pack" and _holds_loose_images(options.out):
        raise UsageError(f"{options.out} holds images, so it seems to be one more SRC. Name OUT last, after them all.")
    for source in (source for source in options.src if isinstance(source, str)):
        is_inside = _resolved(source).startswith(out)
        if _resolved(source) == out or (is_inside and options.command != "pack"):
            raise UsageError(f"{redact(source)}: SRC is the same as OUT, or inside it. Name another OUT.")
        if options.command == "export":  # An export may well return to where the pack came from.
            continue
        if out in _sources_of_pack(source) and _holds_loose_images(options.out):
            raise UsageError(f"{source} is a pack that was made from {options.out}. Name SRC first, and then OUT.")


def _sources_of_pack(folder: str) -> list[str]:
    """Return the sources that a local pack was made from, or none if the folder is no such pack."""
    if not os.path.isfile(os.path.join(folder, MANIFEST)):
        return []
    storage = open_storage(folder)
    try:
        manifest = read_manifest(storage)
    except PackError:  # Data sets often have a manifest.json of their own.
        return []
    return [_resolved(absolute_path(name, folder)) for name in read_last_run(storage, manifest).source]


def _holds_loose_images(folder: str) -> bool:
    """Say whether this is a local folder with images and no pack."""
    if not os.path.isdir(folder) or os.path.exists(os.path.join(folder, MANIFEST)):
        return False
    return any(is_image_name(name) for _, _, names in os.walk(folder) for name in names)


def _resolved(location: str) -> str:
    path = location if is_url(location) else os.path.realpath(location).replace(os.sep, "/")
    return path.rstrip("/") + "/"

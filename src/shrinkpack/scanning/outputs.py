"""The files that `scan` and `preview` write must not take the place of any input."""

import os
from pathlib import Path

from shrinkpack.errors import StorageError, UsageError
from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS
from shrinkpack.labels.columns import OUR_COLUMNS
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import LIST_MARK, table_paths
from shrinkpack.store.locations import is_url, redact


def check_outputs(options: Options) -> None:
    """Refuse a bad place now, and not after an hour of decoding."""
    lists = [entry.removeprefix(LIST_MARK) for entry in options.exclude if entry.startswith(LIST_MARK)]
    inputs = (
        *options.src,
        *table_paths(options.labels),
        options.labels,
        options.classes,
        options.mask_colours,
        options.config,
        options.relabel,
        options.files_from,
        options.boxes,
        *lists,
    )
    taken = {os.path.realpath(path) for path in inputs if isinstance(path, str)}
    for name, example in {"html": "audit.html", "findings": "bad.txt", "table": "table.csv"}.items():
        if (path := getattr(options, name)) is None:
            continue
        given = f"{flag(name)} {redact(path)}"
        if is_url(path) or os.path.isdir(path) or Path(path).suffix.lower() in IMAGE_EXTENSIONS:
            raise UsageError(f"{given}: name a local file, such as {example}.")
        if name == "table" and os.path.isfile(path) and not _is_our_table(path):
            raise UsageError(f"{given}: that file is no table of scan's, and would be overwritten. Name another.")
        if os.path.realpath(path) in taken:
            raise UsageError(f"{given}: this scan already uses that file, and would overwrite it. Name another.")
        taken.add(os.path.realpath(path))
        folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
        if not (os.path.exists(path) or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise StorageError(f"{given}: {folder} is not a folder that can be written to. Choose another place.")


def _is_our_table(path: str) -> bool:
    """Say whether a file is empty or was written by --table, which is easily given in place of --labels."""
    with open(path, "rb") as file:
        start = file.read(200)
    return not start or OUR_COLUMNS[-1].encode() in start


def write_output(path: Path, data: bytes) -> None:
    """Write a file, and any folders above it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error

"""Writing the single files that a scan or a preview leaves behind."""

import os
from pathlib import Path

from shrinkpack.errors import StorageError, UsageError
from shrinkpack.imaging.extensions import IMAGE_EXTENSIONS
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.store.place import is_url, redact


def check_outputs(options: Options) -> None:
    """Refuse a bad place now, and not after an hour of decoding."""
    lists = [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
    inputs = (*options.src, options.labels, options.classes, options.mask_colours, options.config, *lists)
    taken = {os.path.realpath(path) for path in inputs if isinstance(path, str)}
    for name, path in (("html", options.html), ("findings", options.findings)):
        if path is None:
            continue
        given = f"{flag(name)} {redact(path)}"
        if is_url(path) or os.path.isdir(path) or Path(path).suffix.lower() in IMAGE_EXTENSIONS:
            raise UsageError(f"{given}: name a local file, such as {'audit.html' if name == 'html' else 'bad.txt'}.")
        if os.path.realpath(path) in taken:
            raise UsageError(f"{given}: this scan already uses that file, and would overwrite it. Name another.")
        taken.add(os.path.realpath(path))
        folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
        if not (os.path.exists(path) or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise StorageError(f"{given}: {folder} is not a folder that can be written to. Choose another place.")


def write_output(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error

"""The files that `scan` and `preview` leave behind: where they may go, and the list for `pack --exclude`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shrinkpack.audit.result import KINDS
from shrinkpack.errors import Problem, StorageError, UsageError
from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import LIST_MARK
from shrinkpack.store.locations import is_url, redact

_HEAD = """\
# Samples to leave out, found by shrinkpack scan. Pass this file to pack --exclude.
# Lines that start with # are comments. Delete a line to keep its sample."""

_USELESS = ("unreadable", "blank")
_DOUBTFUL = ("dark", "bright", "odd_size", "odd_aspect", "too_small")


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


def findings_list(by_kind: Mapping[str, Sequence[Problem]], surplus: Mapping[str, str]) -> bytes:
    """`surplus` gives, for each copy that can go, the id of the one that stays."""
    return "".join(f"{line}\n" for line in _lines(by_kind, surplus)).encode("utf-8", "surrogateescape")


def _lines(by_kind: Mapping[str, Sequence[Problem]], surplus: Mapping[str, str]) -> Iterator[str]:
    yield _HEAD
    listed = set(surplus)
    for kind in (kind for kind in _USELESS if kind in by_kind):
        yield f"\n# {KINDS[kind]}"
        for problem in by_kind[kind]:
            if kind == "unreadable":
                yield _comment(problem.message)
            yield from map(_entry, problem.paths)
            listed.update(problem.paths)

    conflicts = {path: problem.message for problem in by_kind.get("label_conflict", ()) for path in problem.paths}
    previous = None
    for copy, kept in surplus.items():
        if kept != previous:
            yield "\n" + _comment(f"Copies of {kept}")
            if kept in conflicts:
                yield _comment(conflicts[kept])
        previous = kept
        yield _entry(copy)

    for kind in _DOUBTFUL:
        if paths := [path for problem in by_kind.get(kind, ()) for path in problem.paths if path not in listed]:
            yield f'\n# {KINDS[kind]}. These stay in, unless you remove the "# " before them.'
            yield from (_comment(_entry(path)) for path in paths)


def _entry(id: str) -> str:
    if "\n" in id or "\r" in id:
        return _comment(f"A line cannot hold this name, so rename the file or exclude it by a glob: {id}")
    return f"./{id}" if id.startswith("#") else id


def _comment(text: str) -> str:
    return "# " + text.replace("\n", "\\n").replace("\r", "\\r")

"""The files that `scan` and `preview` leave behind: where they may go, and the list for `pack --exclude`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shrinkpack.errors import Problem, StorageError, UsageError, some
from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS
from shrinkpack.labels.columns import OUR_COLUMNS
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import LIST_MARK, table_paths
from shrinkpack.scanning.result import KINDS
from shrinkpack.sources.file_lists import as_line
from shrinkpack.store.locations import is_url, redact
from shrinkpack.text import printable

_HEAD = """\
# Samples to leave out, found by shrinkpack scan. Pass this file to pack --exclude.
# Lines that start with # are comments. Delete a line to keep its sample."""

_USELESS = ("unreadable", "blank")
_DOUBTFUL = ("dark", "bright", "odd_size", "odd_aspect", "too_small")


def check_outputs(options: Options) -> None:
    """Refuse a bad place now, and not after an hour of decoding."""
    lists = [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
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
    """It is easy to give --table in place of --labels."""
    with open(path, "rb") as file:
        start = file.read(200)
    return not start or OUR_COLUMNS[-1].encode() in start


def write_output(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error


def write_findings(
    path: Path, by_kind: Mapping[str, Sequence[Problem]], surplus: Mapping[str, str], held_out: Mapping[str, str]
) -> list[Problem]:
    """`surplus` gives, for each copy that can go, the id of the one that stays. `held_out` gives splits, by id.

    Returns a warning if the list drops held-out samples, since scores can then not be compared with earlier ones.
    """
    spared = {copy for copy, kept in surplus.items() if copy in held_out and held_out[copy] == held_out.get(kept)}
    write_output(path, "".join(f"{line}\n" for line in _lines(by_kind, surplus, spared)).encode())
    useless = {id for kind in _USELESS for problem in by_kind.get(kind, ()) for id in problem.paths}
    if not (dropped := sorted(held_out.keys() & (useless | (surplus.keys() - spared)))):
        return []
    counts = some(f"{count:,} of {split}" for split, count in Counter(map(held_out.get, dropped)).items())
    message = f"{path} leaves out held-out samples ({counts}): {some(dropped, 3)}. Delete their lines to keep them."
    return [Problem("held_out_dropped", tuple(dropped), message)]


def _lines(by_kind: Mapping[str, Sequence[Problem]], surplus: Mapping[str, str], spared: set[str]) -> Iterator[str]:
    yield _HEAD
    listed = set(surplus)
    for kind in (kind for kind in _USELESS if kind in by_kind):
        yield f"\n# {KINDS[kind]}"
        for problem in by_kind[kind]:
            if kind == "unreadable":
                yield _comment(problem.message)
            yield from map(as_line, problem.paths)
            listed.update(problem.paths)

    conflicts = {path: problem.message for problem in by_kind.get("label_conflict", ()) for path in problem.paths}
    previous = None
    for copy, kept in surplus.items():
        if kept != previous:
            yield "\n" + _comment(f"Copies of {kept}")
            if kept in conflicts:
                yield _comment(conflicts[kept])
        previous = kept
        if copy in spared:
            yield '# This one is held out too, so it stays in, unless you remove the "# " before it.'
        yield _comment(as_line(copy)) if copy in spared else as_line(copy)

    for kind in _DOUBTFUL:
        if paths := [path for problem in by_kind.get(kind, ()) for path in problem.paths if path not in listed]:
            yield f'\n# {KINDS[kind]}. These stay in, unless you remove the "# " before them.'
            yield from (_comment(as_line(path)) for path in paths)


def _comment(text: str) -> str:
    return f"# {printable(text)}"

"""`scan --findings` writes the samples to leave out as a list, which `pack --exclude` reads."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shrinkpack.errors import Problem, some
from shrinkpack.scanning.outputs import write_output
from shrinkpack.scanning.result import KINDS
from shrinkpack.sources.file_lists import as_line
from shrinkpack.text import printable

_HEAD = """\
# Samples to leave out, found by shrinkpack scan. Pass this file to pack --exclude.
# Lines that start with # are comments. Delete a line to keep its sample."""

_USELESS = ("unreadable", "blank")
_DOUBTFUL = ("dark", "bright", "odd_size", "odd_aspect", "too_small")


def write_exclude_list(
    path: Path, by_kind: Mapping[str, Sequence[Problem]], surplus: Mapping[str, str], held_out: Mapping[str, str]
) -> list[Problem]:
    """Write the list. Return a warning if it drops held-out samples, since scores can then not be compared.

    `surplus` gives for each duplicate that can go the id of the one that stays, and `held_out` gives splits by id.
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

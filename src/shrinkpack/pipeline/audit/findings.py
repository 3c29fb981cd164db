"""The findings as a list that `pack --exclude` takes."""

from collections.abc import Iterator, Mapping, Sequence

from shrinkpack.errors import Problem
from shrinkpack.pipeline.audit.result import KINDS

_HEAD = """\
# Samples to leave out, found by shrinkpack scan. Pass this file to pack --exclude.
# Lines that start with # are comments. Delete a line to keep its sample."""

_USELESS = ("unreadable", "blank")
_DOUBTFUL = ("dark", "bright", "odd_size", "odd_aspect", "too_small")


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

"""This module merges the facts of all readers into one table, with a row for each sample."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from shrinkpack.errors import DataError, Skip, counted, some
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.labels.cells import ListCell
from shrinkpack.labels.facts import (
    BOXES,
    CORRECTED,
    KEPT,
    LABEL,
    OWN_BOXES,
    OWN_TABLE,
    SPLIT,
    SUSPECT,
    Facts,
    Fault,
    Rank,
    layout_error,
)
from shrinkpack.labels.kept_columns import is_amount
from shrinkpack.labels.matcher import FolderMatch, Matcher
from shrinkpack.labels.split_names import TRAIN_OR_VAL
from shrinkpack.options import Options

_OF_ONE_FILE = 1 << 30  # This is deeper than any folder.


class Claim(NamedTuple):
    """Within a rank, what is said of a file outranks what is said of its folder, and that the folder above."""

    facts: Facts
    strength: tuple[Rank, int]


class Column:
    """A column has for each sample the value that stands, and the claim and the row that it came from."""

    def __init__(self, values: Sequence[Any], first: Claim | None = None) -> None:
        self.values = values
        self._first = first  # It has given all the values, until another is merged.

    @cached_property
    def claims(self) -> list[Claim | None]:
        return [self._first] * len(self.values)

    @cached_property
    def rows(self) -> "array[int]":
        return array("I", bytes(4 * len(self.values)))

    def editable(self) -> list[Any]:
        """Return the values as a list that may be changed in place."""
        if not isinstance(self.values, list):
            self.values = list(self.values)
        return self.values

    def origin(self, at: int) -> str:
        claim = self.claims[at]
        return claim.facts.where(self.rows[at]) if claim and self.values[at] is not None else ""


class SampleTable:
    """The table has a row for each sample, in the place that it had in the inventory before any was left out."""

    def __init__(self, inventory: Inventory, options: Options, root: str = "") -> None:
        """`root` is the name of SRC."""
        self.samples = inventory.samples  # The inventory replaces this list, and never changes it.
        self.columns: dict[str, Column] = {}
        self.facts: list[Facts] = []
        self.left_out: dict[int, str] = {}  # This says for each such place what the sample lacks.
        self.inventory, self.options, self._root = inventory, options, root
        self._other_ids = [*inventory.left_out, *(skip.path for skip in inventory.skipped)]
        self.is_named = bytearray(len(self.samples))  # Complete facts name these samples.
        self.split_lists: list[str] = []  # These origins give single files their splits.

    @cached_property
    def matcher(self) -> Matcher:
        """Return a matcher over the ids of the samples, and then those of the files that are filtered out or bad."""
        # A table from outside a shrunk tree knows its files by the names that they had before.
        by_origin = self.options.labels is not None
        ids = [sample.origin if by_origin and sample.origin else sample.id for sample in self.samples]
        return Matcher(ids + self._other_ids, self._root)

    def giving(self, column: str) -> list[Facts]:
        return [facts for facts in self.facts if column in facts.values]

    def add(self, facts: Facts) -> None:
        """Merge some facts. Labels come from one rank alone, so those of higher ranks must be added first."""
        if LABEL in facts.values and (earlier := self.giving(LABEL)):
            _align_labels(facts, earlier[0])
        self.facts.append(facts)
        batches = list(self._match(facts))
        for name, values in facts.values.items():
            if name not in self.columns and facts.names is None:
                self.columns[name] = Column(values, batches[0][0])
                continue
            column = self.columns.get(name) or self.columns.setdefault(name, Column([None] * len(self.samples)))
            for claim, rows, places in batches:
                self._merge(name, column, values, claim, zip(rows, places, strict=True))

    def _match(self, facts: Facts) -> Iterator[tuple[Claim, Sequence[int], Sequence[int]]]:
        """Yield rows of the facts with the places of their samples, in batches of one strength."""
        count, of_file = len(self.samples), Claim(facts, (facts.rank, _OF_ONE_FILE))
        if facts.names is None:
            yield of_file, range(count), range(count)
            return
        rows, places = array("I"), array("I")
        missing: dict[str, int] = {}
        matches = self.matcher.match(facts.names, facts.folder, facts.values.get(SPLIT))
        for row, match in enumerate(matches):
            if isinstance(match, list):
                match = self._only_sample(match, facts, row)
            if isinstance(match, int):
                if match < count:
                    rows.append(row)
                    places.append(match)
            elif isinstance(match, FolderMatch):
                if match.rivals:
                    raise _ambiguous(facts, row, [match.path, *match.rivals])
                inside = [at for at in match.places if at < count]
                self._note_named(facts, inside)
                yield Claim(facts, (facts.rank, match.path.count("/"))), [row] * len(inside), inside
            else:
                missing.setdefault(facts.names[row] or facts.where(row), row)
        if missing and count and facts.rank < Rank.CORRECTION and matches.count(None) == len(matches):
            raise self._nothing_matches(facts)
        self.inventory.add_missing([Skip(name, _missing(facts, row)) for name, row in missing.items()])
        self._note_named(facts, places)
        if places and SPLIT in facts.values:
            self.split_lists.append(facts.origin)
        yield of_file, rows, places

    def _note_named(self, facts: Facts, places: Sequence[int]) -> None:
        for at in places if facts.is_complete else ():
            self.is_named[at] = True

    def _only_sample(self, places: list[int], facts: Facts, row: int) -> int:
        if len(samples := [at for at in places if at < len(self.samples)]) < 2:
            return (samples or places)[0]
        raise _ambiguous(facts, row, [self.matcher.paths[at] for at in samples])

    def _nothing_matches(self, facts: Facts) -> DataError:
        assert facts.names
        advice = "Check that they belong together"
        if facts.lines:
            advice += ", or name the right column with --file-column"
        return layout_error(
            f"{facts.origin} names no image of the source. It has '{facts.names[0]}', and the source has "
            f"'{self.samples[0].id}'. {advice}.",
            OWN_BOXES if BOXES in facts.values else OWN_TABLE,
        )

    def _merge(
        self, name: str, column: Column, values: Sequence[Any], claim: Claim, pairs: Iterable[tuple[int, int]]
    ) -> None:
        merged, claims, rows = column.editable(), column.claims, column.rows
        for row, at in pairs:
            if (value := values[row]) is None:
                continue
            old, standing = merged[at], claims[at]
            if old is None or standing is None or standing.strength < claim.strength:
                merged[at], claims[at], rows[at] = value, claim, row
            elif standing.strength == claim.strength and not isinstance(old, Fault):
                joined = value if isinstance(value, Fault) else self._join(name, old, value)
                if joined is None:
                    what = {BOXES: "boxes", CORRECTED: "labels"}.get(name, f"{name.removeprefix(KEPT)}s")
                    joined = Fault(f"{column.origin(at)} and {claim.facts.where(row)} give it different {what}")
                merged[at] = joined

    def _join(self, name: str, first: Any, second: Any) -> Any:
        """Return the value for two of one strength, or None if they disagree."""
        if name == BOXES:
            return None
        if first == second or name.startswith(SUSPECT):
            return first
        if name == SPLIT and TRAIN_OR_VAL in (first, second):
            return next((split for split in (first, second) if split in ("train", "val")), None)
        # A table may have a row for each of a file's labels, or for each of its captions.
        if name in (LABEL, CORRECTED) and self.options.target == "multilabel" and len(first) == len(second) == 1:
            return (_join_cells(first[0], second[0]),)
        return _join_cells(first, second) if name.startswith(KEPT) and not is_amount(second) else None

    def pairs(self, name: str) -> Iterator[tuple[Sample, Any]]:
        """Yield each sample that is not left out, with its value in a column. There are none if nothing gives it."""
        pairs = zip(self.samples, self.columns[name].values, strict=True) if name in self.columns else iter(())
        return (pair for at, pair in enumerate(pairs) if at not in self.left_out) if self.left_out else pairs

    def leave_out(self, places: Sequence[int], kind: str, lack: str) -> None:
        """Count these samples as ignored, under `kind`. Each of them has the `lack`, as in "no row in t.csv"."""
        if places:
            self.left_out |= dict.fromkeys(places, lack)
            ids = [self.samples[at].id for at in places]
            self.inventory.ignored[kind] += len(ids)
            have = "has" if len(ids) == 1 else "have"
            self.inventory.warn("no_row", ids, f"{counted(len(ids), 'image')} {have} {lack}. Left out: {some(ids)}.")


def _ambiguous(facts: Facts, row: int, paths: Sequence[str]) -> DataError:
    assert facts.names
    advice = "Give its whole path there, or leave out the others with --exclude."
    return DataError(f"{facts.where(row)}: '{facts.names[row]}' could mean {some(paths)}. {advice}")


def _missing(facts: Facts, row: int) -> str:
    if facts.lines:
        return f"{facts.where(row)} names no file that is in the source"
    return f"{facts.origin} lists it, but it is not in the source"


def _join_cells(first: str, second: str) -> str:
    if isinstance(first, ListCell) and isinstance(second, ListCell):
        return ListCell(first.items + second.items)
    return first if second in first.split("\n") else f"{first}\n{second}"


def _align_labels(facts: Facts, first: Facts) -> None:
    """Drop labels that a higher rank replaces. Tables with a column for each class must have the same, in any order."""
    names, own = first.label_names, facts.label_names
    if facts.rank < first.rank:
        del facts.values[LABEL]
    elif own != names and max(len(own), len(names)) > 1:
        if odd := sorted(set(names) ^ set(own)):
            raise DataError(f"{first.origin} and {facts.origin} differ in the columns {some(odd)}. Give both the same.")
        places = [own.index(name) for name in names]
        facts.values[LABEL] = [cells and tuple(cells[at] for at in places) for cells in facts.values[LABEL]]

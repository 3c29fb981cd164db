"""The resolver: it merges the facts of all readers into one table, with a row for each sample."""

import re
import shlex
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from shrinkpack.errors import DataError, Skip, counted, some
from shrinkpack.inventory import Inventory, Sample, with_parents
from shrinkpack.labels.cells import ListCell, column_key
from shrinkpack.labels.columns import FLAG_COLUMNS, PATIENT_COLUMNS
from shrinkpack.labels.facts import (
    BOXES,
    CORRECTED,
    GROUP,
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
from shrinkpack.labels.matcher import Folder, Matcher
from shrinkpack.labels.split_names import TRAIN_OR_VAL
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES

_OF_ONE_FILE = 1 << 30  # deeper than any folder


class Claim(NamedTuple):
    """Within a rank, what is said of a file outranks what is said of its folder, and that the folder above."""

    facts: Facts
    strength: tuple[Rank, int]


class Column:
    """For each sample, the value that stands, and the claim and the row that it came from."""

    def __init__(self, values: list[Any], first: Claim | None = None) -> None:
        self.values = values
        self._first = first  # has given all the values, until another is merged

    @cached_property
    def claims(self) -> list[Claim | None]:
        return [self._first] * len(self.values)

    @cached_property
    def rows(self) -> "array[int]":
        return array("I", bytes(4 * len(self.values)))

    def origin(self, at: int) -> str:
        claim = self.claims[at]
        return claim.facts.where(self.rows[at]) if claim and self.values[at] is not None else ""


class SampleTable:
    """A sample's place in it is the one that it had in the inventory before any was left out."""

    def __init__(self, inventory: Inventory, options: Options, root: str = "") -> None:
        """`root` is the name of SRC."""
        self.samples = inventory.samples  # which the inventory replaces, and never changes
        self.columns: dict[str, Column] = {}
        self.facts: list[Facts] = []
        self.left_out: dict[int, str] = {}  # by place: why
        self._inventory, self._options, self._root = inventory, options, root
        self._other_ids = [*inventory.left_out, *(skip.path for skip in inventory.skipped)]
        self._is_named = bytearray(len(self.samples))  # by complete facts
        self._split_lists: list[str] = []  # the origins that give single files their splits

    @cached_property
    def matcher(self) -> Matcher:
        """Its paths are the ids of the samples, and then those of the files that a filter or a fault has taken."""
        # A table from outside a shrunk tree knows its files by the names that they had before.
        by_origin = self._options.labels is not None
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
                self.columns[name] = Column(values if isinstance(values, list) else list(values), batches[0][0])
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
            elif isinstance(match, Folder):
                if match.rivals:
                    raise _ambiguous(facts, row, [match.path, *match.rivals])
                inside = [at for at in match.places if at < count]
                self._note_named(facts, inside)
                yield Claim(facts, (facts.rank, match.path.count("/"))), [row] * len(inside), inside
            else:
                missing.setdefault(facts.names[row] or facts.where(row), row)
        if missing and count and facts.rank < Rank.CORRECTION and matches.count(None) == len(matches):
            raise self._nothing_matches(facts)
        self._inventory.add_missing([Skip(name, _missing(facts, row)) for name, row in missing.items()])
        self._note_named(facts, places)
        if places and SPLIT in facts.values:
            self._split_lists.append(facts.origin)
        yield of_file, rows, places

    def _note_named(self, facts: Facts, places: Sequence[int]) -> None:
        for at in places if facts.is_complete else ():
            self._is_named[at] = True

    def _only_sample(self, places: list[int], facts: Facts, row: int) -> int:
        if len(samples := [at for at in places if at < len(self.samples)]) < 2:
            return (samples or places)[0]
        raise _ambiguous(facts, row, [self.matcher.paths[at] for at in samples])

    def _nothing_matches(self, facts: Facts) -> DataError:
        assert facts.names
        advice = "Check that they belong together" + (
            ", or name the right column with --file-column" * bool(facts.lines)
        )
        return layout_error(
            f"{facts.origin} names no image of the source. It has '{facts.names[0]}', and the source has "
            f"'{self.samples[0].id}'. {advice}.",
            OWN_BOXES if BOXES in facts.values else OWN_TABLE,
        )

    def _merge(
        self, name: str, column: Column, values: Sequence[Any], claim: Claim, pairs: Iterable[tuple[int, int]]
    ) -> None:
        merged, claims, rows = column.values, column.claims, column.rows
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
        if name in (LABEL, CORRECTED) and self._options.target == "multilabel" and len(first) == len(second) == 1:
            return (_join_cells(first[0], second[0]),)
        return _join_cells(first, second) if name.startswith(KEPT) and not is_amount(second) else None

    def settle(self) -> None:
        """Give the samples their splits, groups and kept columns, and take out those that nothing lists."""
        inventory = self._inventory
        if complete := [facts.origin for facts in self.facts if facts.is_complete]:
            unlisted = [at for at, is_named in enumerate(self._is_named) if not is_named]
            self.leave_out(unlisted, "no row in the table", f"no row in {some(complete)}")
        if SPLIT in self.columns:
            self._settle_splits(self.columns[SPLIT])
        faults: dict[str, str] = {}
        for name, column in self.columns.items():
            if Fault in set(map(type, column.values)):
                faults = {s.id: value.reason for s, value in self.pairs(name) if isinstance(value, Fault)} | faults
        for sample, group in self.pairs(GROUP):
            sample.group = sample.group if group is None else group or None
        for name in (name for name in self.columns if name.startswith(KEPT)):
            kept = name.removeprefix(KEPT)
            for sample, cell in self.pairs(name):
                sample.columns = {**sample.columns, kept: "" if cell is None else cell}
        self._settle_suspects()
        if self.left_out:
            inventory.samples = [sample for at, sample in enumerate(self.samples) if at not in self.left_out]
        inventory.skip(faults)

    def _settle_suspects(self) -> None:
        """A column such as patient_id must not be divided. Where no split is to be drawn, it gives the groups."""
        inventory, is_drawn = self._inventory, 0 < sum((self._options.split or {}).values()) < 1
        for name in (name for name in self.columns if name.startswith(SUSPECT)):
            column = name.removeprefix(SUSPECT)
            pairs = [(s, cell) for s, cell in self.pairs(name) if cell and s.group is None]
            if column_key(column) in FLAG_COLUMNS:
                self._review_flags(name)
                continue
            if not 1 < len({cell for _, cell in pairs}) < len(pairs):
                continue
            if is_drawn:
                message = f"--split would put samples with the same {column} on both sides."
                advice = f"To keep them together, pass --group-by {shlex.quote(column)}."
                inventory.warn("ungrouped", (), f"{message} {advice}", group_by=column)
            elif column_key(column) in PATIENT_COLUMNS:
                for sample, cell in pairs:
                    sample.group = cell
                inventory.beyond_folders.add(GROUP)
                message = f"Samples with the same {column} form a group, which folds and later splits keep together."
                inventory.warn("found_groups", (), message)

    def _review_flags(self, name: str) -> None:
        """Doubt a column such as is_valid, unless something else has given splits."""
        cells = {cell for _, cell in self.pairs(name) if cell}
        if 1 < len(cells) < 4 and {sample.split for sample, _ in self.pairs(name)} == {"train"}:
            message = f"The column {name.removeprefix(SUSPECT)} has {some(sorted(cells))}, which may mark held-out rows"
            advice = "Give the table a column called split, with train, val or test in each row."
            self._inventory.warn("hidden_split", (), f"{message}, but all would go to train. {advice} {OWN_TABLE}")

    def pairs(self, name: str) -> Iterator[tuple[Sample, Any]]:
        """Yield each sample that is not left out, with its value in a column. There are none if nothing gives it."""
        pairs = zip(self.samples, self.columns[name].values, strict=True) if name in self.columns else iter(())
        return (pair for at, pair in enumerate(pairs) if at not in self.left_out) if self.left_out else pairs

    def leave_out(self, places: Sequence[int], kind: str, lack: str) -> None:
        """Count these samples as ignored, under `kind`. Each of them has the `lack`, as in "no row in t.csv"."""
        if places:
            self.left_out |= dict.fromkeys(places, lack)
            ids = [self.samples[at].id for at in places]
            self._inventory.ignored[kind] += len(ids)
            have = "has" if len(ids) == 1 else "have"
            self._inventory.warn("no_row", ids, f"{counted(len(ids), 'image')} {have} {lack}. Left out: {some(ids)}.")

    def _settle_splits(self, column: Column) -> None:
        """Train is never the remainder: once anything gives a split, a sample is in train only if something says so."""
        splits = column.values
        stating = [facts for facts in self.giving(SPLIT) if facts.rank > Rank.LAYOUT]
        stated = {"train" if split == TRAIN_OR_VAL else split for f in stating for split in set(f.values[SPLIT])}
        for at, claim in enumerate(column.claims) if stating else ():
            if splits[at] == TRAIN_OR_VAL:
                splits[at] = "train"
            elif claim and claim.facts.rank == Rank.LAYOUT and splits[at] in stated:
                splits[at] = None  # the list of that split does not have it
        if None in splits:
            self._place_the_rest(column)
        for sample, split in zip(self.samples, splits, strict=True):
            if split is not None:
                sample.split = split
        if stating:
            _review_names(
                self._inventory, Counter(s for _, s in self.pairs(SPLIT) if not isinstance(s, Fault)), stating
            )

    def _place_the_rest(self, column: Column) -> None:
        """What no list names is left out. Where only folders are named, each other one is a split of its own."""
        splits, own_folder = column.values, Claim(Facts("a folder that nothing names", Rank.LAYOUT), (Rank.LAYOUT, 0))
        rest = [at for at, split in enumerate(splits) if split is None and at not in self.left_out]
        if self._split_lists:
            self.leave_out(rest, "in no split", f"no split in {some(dict.fromkeys(self._split_lists))}")
            return
        named = set(splits) - {None}
        placed = with_parents(s.id.rpartition("/")[0] for s, split in zip(self.samples, splits, strict=True) if split)
        homes = defaultdict(list)
        for at in rest:
            parts = self.samples[at].id.split("/")
            folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
            homes[next((folder for folder in folders if folder not in placed), "")].append(at)
        if homes and "train" not in named:
            raise layout_error(
                f"Some images are in {some(sorted(named))}, but nothing says that "
                f"{some(self.samples[places[0]].id for places in homes.values())} and the like are for training. "
                "Put them in a folder called train, or pass --layout flat if the folders mean nothing."
            )
        self.leave_out(homes.pop("", []), "in no split", "no split, beside folders that are splits")
        for folder, places in homes.items():
            name = re.sub(r"[^\w.-]+", "_", folder.rpartition("/")[2].lower())
            name += "_other" * (name in named or name in SPLIT_NAMES)
            for at in places:
                splits[at], column.claims[at] = name, own_folder
        if homes:
            own = sorted({splits[places[0]] for places in homes.values()})
            message = f"Nothing names a split for the images in {some(homes, 3)}, so they form their own: {some(own)}."
            self._inventory.warn("own_split", list(homes), f"{message} {OWN_TABLE}")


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


def _review_names(inventory: Inventory, counts: Counter[str], stating: Sequence[Facts]) -> None:
    own = [split for split in counts if split not in SPLIT_NAMES]
    known = {*SPLIT_NAMES, *(split for split in own if counts[split] > 10 * min(counts.values()))}
    suspects = [split for split in own[:100] if not split[-1].isdigit() and not split.endswith("_other")]
    slips = [split for split in suspects if get_close_matches(split, known - {split}, 1, 0.74)]
    if slips or (own and "train" not in counts):
        cause = f"{some(map(repr, slips))} may be misspelt" if slips else "none is called train"
        message = f"{stating[0].origin} gives the splits {some(map(repr, counts), 8)}, and {cause}."
        inventory.warn("odd_splits" if slips else "no_train", (), f"{message} Correct the table's cells.")

"""This module gives the samples their splits, groups and kept columns, once all facts are merged."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from shrinkpack.errors import some
from shrinkpack.inventory import Inventory, with_parents
from shrinkpack.labels.cells import column_key
from shrinkpack.labels.columns import FLAG_COLUMNS, PATIENT_COLUMNS
from shrinkpack.labels.facts import GROUP, KEPT, OWN_TABLE, SPLIT, SUSPECT, Facts, Fault, Rank, layout_error
from shrinkpack.labels.resolve import Claim, Column, SampleTable
from shrinkpack.labels.split_names import TRAIN_OR_VAL
from shrinkpack.options.values import SPLIT_NAMES


def settle(table: SampleTable) -> None:
    """Give the samples their splits, groups and kept columns, and take out those that nothing lists."""
    inventory = table.inventory
    if complete := [facts.origin for facts in table.facts if facts.is_complete]:
        unlisted = [at for at, is_named in enumerate(table.is_named) if not is_named]
        table.leave_out(unlisted, "no row in the table", f"no row in {some(complete)}")
    if SPLIT in table.columns:
        _settle_splits(table, table.columns[SPLIT])
    faults: dict[str, str] = {}
    for name, column in table.columns.items():
        if Fault in set(map(type, column.values)):
            faults = {s.id: value.reason for s, value in table.pairs(name) if isinstance(value, Fault)} | faults
    for sample, group in table.pairs(GROUP):
        sample.group = sample.group if group is None else group or None
    for name in (name for name in table.columns if name.startswith(KEPT)):
        kept = name.removeprefix(KEPT)
        for sample, cell in table.pairs(name):
            sample.columns = {**sample.columns, kept: "" if cell is None else cell}
    _settle_suspects(table)
    if table.left_out:
        inventory.samples = [sample for at, sample in enumerate(table.samples) if at not in table.left_out]
    inventory.skip(faults)


def _settle_suspects(table: SampleTable) -> None:
    """Keep a column such as patient_id from being divided. Where no split is to be drawn, it gives the groups."""
    inventory, is_drawn = table.inventory, 0 < sum((table.options.split or {}).values()) < 1
    for name in (name for name in table.columns if name.startswith(SUSPECT)):
        column = name.removeprefix(SUSPECT)
        pairs = [(s, cell) for s, cell in table.pairs(name) if cell and s.group is None]
        if column_key(column) in FLAG_COLUMNS:
            _review_flags(table, name)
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


def _review_flags(table: SampleTable, name: str) -> None:
    """Doubt a column such as is_valid, unless something else has given splits."""
    cells = {cell for _, cell in table.pairs(name) if cell}
    if 1 < len(cells) < 4 and {sample.split for sample, _ in table.pairs(name)} == {"train"}:
        message = f"The column {name.removeprefix(SUSPECT)} has {some(sorted(cells))}, which may mark held-out rows"
        advice = "Give the table a column called split, with train, val or test in each row."
        table.inventory.warn("hidden_split", (), f"{message}, but all would go to train. {advice} {OWN_TABLE}")


def _settle_splits(table: SampleTable, column: Column) -> None:
    """Give each sample its split. Once anything gives one, a sample is in train only if something says so."""
    stating = [facts for facts in table.giving(SPLIT) if facts.rank > Rank.LAYOUT]
    splits = column.editable() if stating else []
    stated = {"train" if split == TRAIN_OR_VAL else split for f in stating for split in set(f.values[SPLIT])}
    for at, claim in enumerate(column.claims) if stating else ():
        if splits[at] == TRAIN_OR_VAL:
            splits[at] = "train"
        elif claim and claim.facts.rank == Rank.LAYOUT and splits[at] in stated:
            splits[at] = None  # The list of that split does not have it.
    if None in column.values:
        _place_the_rest(table, column)
    for sample, split in zip(table.samples, column.values, strict=True):
        if split is not None:
            sample.split = split
    if stating:
        _review_names(table.inventory, Counter(s for _, s in table.pairs(SPLIT) if not isinstance(s, Fault)), stating)


def _place_the_rest(table: SampleTable, column: Column) -> None:
    """Leave out what no list names. Where only folders are named, each other folder is a split of its own."""
    splits, own_folder = column.editable(), Claim(Facts("a folder that nothing names", Rank.LAYOUT), (Rank.LAYOUT, 0))
    rest = [at for at, split in enumerate(splits) if split is None and at not in table.left_out]
    if table.split_lists:
        table.leave_out(rest, "in no split", f"no split in {some(dict.fromkeys(table.split_lists))}")
        return
    named = set(splits) - {None}
    placed = with_parents(s.id.rpartition("/")[0] for s, split in zip(table.samples, splits, strict=True) if split)
    homes = defaultdict(list)
    for at in rest:
        parts = table.samples[at].id.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        homes[next((folder for folder in folders if folder not in placed), "")].append(at)
    if homes and "train" not in named:
        raise layout_error(
            f"Some images are in {some(sorted(named))}, but nothing says that "
            f"{some(table.samples[places[0]].id for places in homes.values())} and the like are for training. "
            "Put them in a folder called train, or pass --layout flat if the folders mean nothing."
        )
    table.leave_out(homes.pop("", []), "in no split", "no split, beside folders that are splits")
    for folder, places in homes.items():
        name = re.sub(r"[^\w.-]+", "_", folder.rpartition("/")[2].lower())
        if name in named or name in SPLIT_NAMES:
            name += "_other"
        for at in places:
            splits[at], column.claims[at] = name, own_folder
    if homes:
        own = sorted({splits[places[0]] for places in homes.values()})
        message = f"Nothing names a split for the images in {some(homes, 3)}, so they form their own: {some(own)}."
        table.inventory.warn("own_split", list(homes), f"{message} {OWN_TABLE}")


def _review_names(inventory: Inventory, counts: Counter[str], stating: Sequence[Facts]) -> None:
    own = [split for split in counts if split not in SPLIT_NAMES]
    known = {*SPLIT_NAMES, *(split for split in own if counts[split] > 10 * min(counts.values()))}
    suspects = [split for split in own[:100] if not split[-1].isdigit() and not split.endswith("_other")]
    slips = [split for split in suspects if get_close_matches(split, known - {split}, 1, 0.74)]
    if slips or (own and "train" not in counts):
        cause = f"{some(map(repr, slips))} may be misspelt" if slips else "none is called train"
        message = f"{stating[0].origin} gives the splits {some(map(repr, counts), 8)}, and {cause}."
        inventory.warn("odd_splits" if slips else "no_train", (), f"{message} Correct the table's cells.")

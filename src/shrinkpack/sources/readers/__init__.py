"""The readers, each of which turns one thing into facts, and the run that gathers and resolves them."""

from collections.abc import Callable, Iterable

from shrinkpack.errors import DataError, UsageError, suggest
from shrinkpack.labels.corrections import relabel
from shrinkpack.labels.facts import BOXES, GROUP, LABEL, OWN_TABLE, SPLIT, Facts, Rank
from shrinkpack.labels.labelling import find_targets
from shrinkpack.labels.targets import assign_labels
from shrinkpack.sources.readers.corrections import read_corrections
from shrinkpack.sources.readers.expressions import read_expressions
from shrinkpack.sources.readers.folders import read_folders
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.records import read_records
from shrinkpack.sources.readers.sidecars import read_files_beside
from shrinkpack.sources.readers.tables import read_metadata, read_tables


def read_boxes(reading: Reading) -> Iterable[Facts]:
    if reading.options.boxes is None or reading.asked.boxes:
        return ()
    from shrinkpack.sources.readers import boxes  # which brings numpy

    return boxes.read_boxes(reading)


def _check_columns(reading: Reading) -> Iterable[Facts]:
    """Stop if an option names a column that nothing has."""
    asked = reading.asked
    flags = asked.flags | ({asked.file: "--file-column"} if asked.file and not reading.records else {})
    own = reading.inventory.columns.keys() - {asked.group, asked.split, *asked.labels}  # which a pack's samples have
    inside_objects = asked.labels if asked.boxes else ()  # with a column of objects, it may name one of their keys
    for name in (name for name in flags if name not in (*reading.answered, *own, *inside_objects)):
        if flags[name] == "--boxes" and not reading.heads:
            raise DataError(
                f"--boxes {name}: there is no such folder, and no table with such a column. Check the path."
            )
        if not reading.heads:
            beside = ", and no file of that ending beside the images" if reading.listing else ""
            raise UsageError(f"{flags[name]} names a column, but there is no table{beside}. Give one with --labels.")
        head = reading.heads[0]
        hint = suggest(name, head.header)
        raise UsageError(f"{head.name} has no column '{name}' for {flags[name]}. {head.listing()}{hint}")
    return ()


def _check_labels(reading: Reading) -> Iterable[Facts]:
    """Stop if a table was given, and its labels were not found."""
    giving = reading.table.giving(LABEL)
    if reading.label_request and not giving and len(reading.inventory.kinds) == 1:
        raise UsageError(f"{reading.label_request}, or pass --target none. {OWN_TABLE}")
    if reading.label_request and reading.listing and not any(facts.rank > Rank.LAYOUT for facts in giving):
        message = f"{reading.label_request}. Until then, any labels come from the folders."
        reading.inventory.warn("folder_labels", (), message)
    return ()


def _own_facts(reading: Reading) -> Iterable[Facts]:
    return reading.own


# From the highest rank to the lowest, each check after the readers that it is about. A reader need not look for labels
# once another has given them.
READERS: tuple[Callable[[Reading], Iterable[Facts]], ...] = (
    read_expressions,
    read_tables,
    read_boxes,
    read_metadata,
    read_files_beside,
    _own_facts,
    read_records,
    _check_columns,
    read_folders,
    _check_labels,
)


def resolve(reading: Reading) -> None:
    """Give each sample of the inventory its split, label, group, columns and boxes.

    Every reader has its turn before the first doubt is raised, so that `scan --table` can show what was understood.
    """
    inventory, options, table = reading.inventory, reading.options, reading.table
    doubts: list[Exception] = []
    for reader in READERS:
        try:
            for facts in reader(reading):
                table.add(facts)
        except (DataError, UsageError) as doubt:
            doubts.append(doubt)
    if doubts:
        unused = [f"{each.message}\n" for each in inventory.warnings if each.kind == "unused_table"]
        doubts[0].args = ("".join(unused[:1]) + str(doubts[0]),)  # which may be the cause
        raise doubts[0]
    table.settle()
    assign_labels(inventory, reading.side.with_classes(find_targets(inventory, table, options), options.classes))
    if table.giving(BOXES):
        from shrinkpack.labels.boxes.assigning import assign_boxes

        assign_boxes(inventory, table, options)
    if options.relabel:
        relabel(inventory, table, read_corrections(reading), options)
    stated = {column for facts in table.facts if facts.rank > Rank.LAYOUT for column in facts.values}
    inventory.beyond_folders |= stated & {SPLIT, LABEL, GROUP}
    if not reading.listing:
        inventory.beyond_folders |= {SPLIT, LABEL} if inventory.target != "none" else {SPLIT}

"""This package runs the readers, each of which turns one thing into facts, and resolves what they say."""

from collections.abc import Callable, Iterable, Iterator

from shrinkpack.errors import DataError, UsageError, suggest
from shrinkpack.labels.corrections import relabel
from shrinkpack.labels.facts import BOXES, GROUP, LABEL, OWN_TABLE, SPLIT, Facts, Rank
from shrinkpack.labels.labelling import find_targets
from shrinkpack.labels.settling import settle
from shrinkpack.labels.targets import assign_labels
from shrinkpack.sources.listing import is_metadata
from shrinkpack.sources.readers.corrections import read_corrections
from shrinkpack.sources.readers.folders import read_folders
from shrinkpack.sources.readers.metadata import read_metadata
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.records import read_records
from shrinkpack.sources.readers.sidecars import read_sidecars
from shrinkpack.sources.readers.tables import read_tables


def _readers(reading: Reading) -> Iterator[Callable[[Reading], Iterable[Facts]]]:
    """Yield the readers that have something to read, and the checks on them, from the highest rank to the lowest."""
    options, listing = reading.options, reading.listing
    if options.label_from is not None or options.group_from is not None:
        from shrinkpack.sources.readers.expressions import read_expressions  # It imports regex.

        yield read_expressions
    if options.labels is not None:
        yield read_tables
    if options.boxes is not None and not reading.asked.boxes:
        from shrinkpack.sources.readers.boxes import read_boxes  # It imports numpy.

        yield read_boxes
    if listing and any(map(is_metadata, listing.others)):
        yield read_metadata
    if listing and reading.asked.flags:
        yield read_sidecars
    yield lambda reading: reading.own
    if reading.records:
        yield read_records
    yield _check_columns
    if listing:
        yield read_folders
    if reading.label_request:
        yield _check_labels


def resolve(reading: Reading) -> None:
    """Give each sample of the inventory its split, label, group, columns and boxes.

    Every reader has its turn before the first error is raised, so that `scan --table` can show what was understood.
    """
    inventory, options, table = reading.inventory, reading.options, reading.table
    errors: list[Exception] = []
    for reader in _readers(reading):
        try:
            for facts in reader(reading):
                table.add(facts)
        except (DataError, UsageError) as error:
            errors.append(error)
    if errors:
        # A table that went unread may be the cause.
        unused = [f"{each.message}\n" for each in inventory.warnings if each.kind == "unused_table"]
        errors[0].args = ("".join(unused[:1]) + str(errors[0]),)
        raise errors[0]
    settle(table)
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


def _check_columns(reading: Reading) -> Iterable[Facts]:
    """Stop if an option names a column that nothing has."""
    asked = reading.asked
    flags = asked.flags | ({asked.file: "--file-column"} if asked.file and not reading.records else {})
    of_pack = reading.inventory.columns.keys() - {asked.group, asked.split, *asked.labels}
    inside_objects = asked.labels if asked.boxes else ()
    for name, flag in flags.items():
        if name in (*reading.answered, *of_pack, *inside_objects):
            continue
        if reading.heads:
            head = reading.heads[0]
            hint = suggest(name, head.header)
            raise UsageError(f"{head.name} has no column '{name}' for {flag}. {head.listing()}{hint}")
        if flag == "--boxes":
            raise DataError(f"{flag} {name}: there is no such folder, and no table with such a column. Check the path.")
        beside = ", and no file of that ending beside the images" if reading.listing else ""
        raise UsageError(f"{flag} names a column, but there is no table{beside}. Give one with --labels.")
    return ()


def _check_labels(reading: Reading) -> Iterable[Facts]:
    """Stop if a table seems to hold labels that were not found."""
    giving = reading.table.giving(LABEL)
    if not giving and len(reading.inventory.kinds) == 1:
        raise UsageError(f"{reading.label_request}, or pass --target none. {OWN_TABLE}")
    if reading.listing and not any(facts.rank > Rank.LAYOUT for facts in giving):
        message = f"{reading.label_request}. Until then, any labels come from the folders."
        reading.inventory.warn("folder_labels", (), message)
    return ()

"""This module reads the sidecar files of a tree, but only for a named column that no table has."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from shrinkpack.errors import Failure
from shrinkpack.inventory import File
from shrinkpack.labels.facts import Facts, Fault
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.readers.reading import Reading, Records
from shrinkpack.sources.readers.records import record_facts
from shrinkpack.sources.sidecars import MOST_BYTES, Owners, add_columns, has_json_name, key_of, may_give, read_value


def sidecars_with(tree: Tree, names: Collection[str]) -> list[File]:
    """Return the sidecars that may hold one of these columns."""
    files = [
        file
        for path, file in tree.listing.others.items()
        if has_json_name(path) or may_give(key_of(path)[1], names.__contains__)
    ]
    if not files:
        return []
    owners = Owners(file.path for file in tree.listing.images)
    return [file for file in files if file.size <= MOST_BYTES and owners.of(file.path)]


def read_sidecars(reading: Reading) -> Iterator[Facts]:
    tree, asked, samples = reading.side.tree, reading.still_asked(), reading.table.samples
    names = {name for name in asked.flags if name not in reading.answered and not name.isdecimal()}
    if not tree or not names or not (files := sidecars_with(tree, names)):
        return
    owners = Owners(file.path for file in tree.listing.images)
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    columns: dict[str, None] = {}
    faults = {}
    for file, content in zip(files, tree.fetcher().read(files), strict=True):
        value = None if isinstance(content, Failure) else read_value(file.path, content, reading.options.encoding)
        for image, column in owners.of(file.path):
            add_columns(values[image], columns, column, value, names.__contains__)
            if isinstance(content, Failure):
                faults[image] = Fault(f"{file.path} cannot be used: {content.cause}")
    cells = {name: [values[sample.id].get(name) for sample in samples] for name in columns if name in names}
    asked = replace(asked, wants_labels=asked.wants_labels and bool(asked.labels))
    facts = record_facts(reading, [Records(tree.label, len(samples), cells, list(columns))], asked)
    for name, given in facts.values.items() if faults else ():
        facts.values[name] = [faults.get(sample.id, value) for sample, value in zip(samples, given, strict=True)]
    yield replace(facts, origin="files beside the images")

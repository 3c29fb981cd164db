"""The columns that the options name and that lie beside a tree's images, in a file for each."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from shrinkpack.errors import Failure
from shrinkpack.inventory import File, Inventory
from shrinkpack.labels.records import Records
from shrinkpack.sources.beside import MOST_BYTES, Owners, columns_of, is_json, may_give, read_value
from shrinkpack.sources.listing import Tree


def side_files(tree: Tree, names: Collection[str]) -> list[File]:
    """Those that may hold one of these columns."""
    if not names:
        return []
    files = [file for path, file in tree.listing.others.items() if is_json(path) or may_give(path, names.__contains__)]
    if not files:
        return []
    owners = Owners(file.path for file in tree.listing.images)
    return [file for file in files if file.size <= MOST_BYTES and any(owners.of(file.path))]


def side_records(inventory: Inventory, tree: Tree, files: Sequence[File], names: Collection[str]) -> Records:
    """A sample whose file cannot be read is skipped."""
    owners = Owners(file.path for file in tree.listing.images)
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    columns: dict[str, None] = {}
    faults = {}
    for file, content in zip(files, tree.reader().read(files), strict=True):
        value = None if isinstance(content, Failure) else read_value(file.path, content)
        for image, column in owners.of(file.path):
            found = columns_of(column, value)
            columns |= dict.fromkeys(found)
            values[image] |= {name: cell for name, cell in found.items() if name in names}
            if isinstance(content, Failure):
                faults[image] = f"{file.path} cannot be used: {content.cause}"
    inventory.skip({sample.id: faults[sample.id] for sample in inventory.samples if sample.id in faults})
    samples = list(inventory.samples)
    cells = {name: [values[sample.id].get(name) for sample in samples] for name in names if name in columns}
    return Records(tree.label, samples, cells, list(columns))

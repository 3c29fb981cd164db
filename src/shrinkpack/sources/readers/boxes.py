"""This module reads --boxes where it names a COCO file or a table.

`box_folders.py` reads the formats with a file for each image.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import Skip, UsageError, some
from shrinkpack.labels.boxes.coco import read_coco
from shrinkpack.labels.boxes.objects import has_classes, has_objects
from shrinkpack.labels.cells import is_number
from shrinkpack.labels.columns import find_box_columns
from shrinkpack.labels.facts import BOXES, OWN_BOXES, SPLIT, Facts, Rank
from shrinkpack.options.values import Rows
from shrinkpack.sources.box_files import names_table
from shrinkpack.sources.readers.box_folders import read_box_folder
from shrinkpack.sources.readers.reading import Reading
from shrinkpack.sources.readers.rows import table_facts
from shrinkpack.sources.readers.tables import columns_of
from shrinkpack.sources.side_files import SideFile
from shrinkpack.store.blobs import IMAGE_ID

_EMPTY = ("", "{}", "[]")
_LIST_OF_ROWS = re.compile(rb"\W{0,8}?\[\W*\{")


def read_boxes(reading: Reading) -> Iterator[Facts]:
    boxes, side = reading.options.boxes, reading.side
    if not names_table(boxes):
        yield from read_box_folder(reading)
        return
    files = side.files(boxes)
    is_json = isinstance(boxes, str) and boxes.lower().endswith(".json")
    is_coco = is_json and not _LIST_OF_ROWS.match(side.read(files[0].location)[:200].replace(b"\0", b""))
    reading.inventory.layout = f"{'COCO boxes' if is_coco else 'boxes'} from {some((f.origin for f in files), 3)}"
    yield from (_read_coco(reading, file) for file in files) if is_coco else _read_tables(reading, boxes)


def _read_coco(reading: Reading, file: SideFile) -> Facts:
    options = reading.options
    coco = read_coco(reading.side.read(file.location), file.origin, options.encoding, options.box_format)
    strays = [Skip(f"image {id}", f"{file.origin} has annotations for it, but no such image") for id in coco.strays]
    reading.inventory.add_missing(strays)
    values: dict[str, Sequence[Any]] = {
        BOXES: [image.annotation for image in coco.images],
        IMAGE_ID: [image.id for image in coco.images],
    }
    if file.split:
        values[SPLIT] = [file.split] * len(coco.images)
    return Facts(file.origin, Rank.OPTION, values, [image.path for image in coco.images], boxes=coco.spec)


def _read_tables(reading: Reading, boxes: str | Rows) -> Iterator[Facts]:
    asked = replace(reading.asked, wants_labels=False)
    for each in reading.side.tables(boxes, asked):
        table = each.table
        if not table.header and not table.is_empty:
            raise UsageError(f"{table.name} has no header. For YOLO, name the folder of such files. {OWN_BOXES}")
        columns = columns_of(reading, table, asked)
        found = find_box_columns(
            tuple(name for at, name in enumerate(table.header) if at != columns.file), *asked.labels[:1]
        )
        holding = [at for at, cells in enumerate(table.first_cells) if any(map(has_objects, cells))]
        places = [table.header.index(name) for name in found.numbers] or holding
        if not places:
            raise UsageError(f"{table.name} has no columns that are known to hold boxes. {table.listing()} {OWN_BOXES}")
        has_own_classes = places[0] in holding and has_classes(table.first_cells[places[0]])
        reading.answered.update(asked.labels if places[0] in holding else ())  # It may be a key of the objects.
        places += [table.header.index(name) for name in (found.label, found.ignored) if name]
        spare = [] if found.label or has_own_classes else table.others([*columns.places, *places])
        texts = [
            table.header[at]
            for at in spare
            if not all(is_number(cell) or cell in _EMPTY for cell in table.first_cells[at])
        ]
        if texts and reading.options.classes is None and not asked.labels:
            raise UsageError(
                f"{table.name} has no usual column of classes. If it is {some(map(repr, texts))}, name it with "
                "--label-column. If all the boxes are of one class, give its name in a file for --classes."
            )
        yield table_facts(reading, each, columns, Rank.OPTION, places)

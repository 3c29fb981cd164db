"""These functions find the rows of a split that hold the same image. They compare stored rows, in any format."""

from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from shrinkpack.loading.rows.mapped import MappedSplit, parts_of


class Copies(NamedTuple):
    """These rows hold one image."""

    rows: list[int]
    is_blank: bool  # it has a single value


def image_digests(mapped: MappedSplit, field: str | None = None) -> list[bytes]:
    """Return a digest of each row's image or other `field`: of its values, or of its file if it is encoded."""
    digests = []
    for shard in mapped.shards():
        images = shard[field or mapped.split.main]
        rows = images.reshape(len(images), -1) if isinstance(images, np.ndarray) else None
        for row in range(len(images)):
            digests.append(sha256(images.file(row) if rows is None else rows[row]).digest()[:16])  # type: ignore[union-attr]
    return digests


def find_copies(mapped: MappedSplit, digests: list[bytes]) -> list[Copies]:
    rows_of = defaultdict(list)
    for row, digest in enumerate(digests):
        rows_of[digest].append(row)
    return [Copies(rows, _is_blank(mapped, rows[0])) for rows in rows_of.values() if len(rows) > 1]


def _is_blank(mapped: MappedSplit, row: int) -> bool:
    shard = int(parts_of(row, mapped.offsets))
    values = np.asarray(mapped.shards()[shard][mapped.split.main][row - mapped.offsets[shard]])
    return bool((values == values.flat[0]).all())

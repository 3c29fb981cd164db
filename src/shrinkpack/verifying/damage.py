"""The files of a pack are checked against its manifest. Shards are opened with torch, as their users open them."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from shrinkpack.boxes import Boxes
from shrinkpack.errors import Problem, is_out_of_memory, some
from shrinkpack.fields import Field, RaggedRows, as_array
from shrinkpack.store.blobs import parse_row_list, read_row_list, read_sound
from shrinkpack.store.local import LocalStorage
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.manifest import Blob, Manifest, Shard, damage
from shrinkpack.store.storage import Storage


class _Damage(Exception):
    def __init__(self, kind: str, cause: str) -> None:
        self.kind = kind
        self.cause = cause


def check_files(storage: Storage, manifest: Manifest) -> Iterator[Problem | None]:
    """Yield a problem or None for each file, and any problem that concerns a whole split."""
    classes = len(manifest.classes)

    def check(blob: Blob, inspect: Callable[[Blob, Any], object] | None = None) -> Problem | None:
        try:
            content = _sound(storage, blob)
            if inspect:
                inspect(blob, content)
        except _Damage as found:
            return Problem(found.kind, (blob.path,), damage(storage.label, blob, found.cause))
        return None

    def inspect_shard(shard: Shard, fields: dict[str, Field], labels: Counter[int], blob: Blob, content: Any) -> None:
        rows = _check_tensors(_load(storage, blob, content), fields, shard.count)
        labels.update(_check_labels(rows, fields, classes))
        if "boxes" in fields and fields["boxes"].is_of_boxes:
            _check_boxes(rows, storage, shard)

    def inspect_rows(shard: Shard, blob: Blob, content: Any) -> None:
        if (ids := len(parse_row_list(bytes(content), blob, storage.label).ids)) != shard.count:
            raise _Damage("count", f"it lists {ids:,} samples, and the manifest says {shard.count:,}")

    for name, split in manifest.splits.items():
        labels: Counter[int] = Counter()
        for shard in split.shards:
            for copy, blob in enumerate(shard.variants):
                yield check(blob, partial(inspect_shard, shard, split.fields_of(shard), Counter() if copy else labels))
            if shard.clean and split.clean_fields and not split.has_features:  # Features have it as a variant.
                yield check(shard.clean, partial(inspect_shard, shard, split.clean_fields, Counter()))
            yield check(shard.rows, partial(inspect_rows, shard))
        expected = sum(split.class_counts) if manifest.boxes else split.count
        has_all = expected > 0 and labels.total() == expected  # Otherwise a damaged shard is missing from the counts.
        if has_all and tuple(labels[index] for index in range(classes)) != split.class_counts:
            message = f"{storage.label}/{MANIFEST}: the classes do not fit the labels of '{name}'. Pack with --fresh."
            yield Problem("manifest", (MANIFEST,), message)
    if manifest.skipped:
        yield check(manifest.skipped)


def _sound(storage: Storage, blob: Blob) -> Any:
    try:
        content = storage.view(blob.path)
    except (FileNotFoundError, IsADirectoryError):
        raise _Damage("missing", "the file is missing") from None
    if len(content) != blob.bytes:
        raise _Damage("size", f"it has {len(content):,} bytes, and should have {blob.bytes:,}")
    if hashlib.sha256(content).hexdigest() != blob.sha256:
        raise _Damage("checksum", "its checksum does not match the manifest")
    return content


def _load(storage: Storage, blob: Blob, content: Any) -> Any:
    import torch

    try:
        if isinstance(storage, LocalStorage):
            return torch.load(storage.root / blob.path, mmap=True, weights_only=True)
        return torch.load(io.BytesIO(content), weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged file.
        if is_out_of_memory(error):
            raise MemoryError from error
        raise _Damage("unreadable", f"torch cannot load it ({type(error).__name__})") from None


def _check_tensors(tensors: Any, fields: dict[str, Field], count: int) -> dict[str, Any]:
    """Check that the tensors are those of the fields, and return the rows of each field."""
    try:
        left = {name: as_array(tensor) for name, tensor in tensors.items()}
        lengths = {name: array.shape[:1] for name, array in left.items()}
        rows: dict[str, Any] = {name: field.take(name, left, count) for name, field in fields.items()}
        if left:
            raise KeyError
    except (AttributeError, KeyError, TypeError):
        raise _Damage("shape", f"it should hold the tensors of {', '.join(fields)}, and nothing else") from None
    except ValueError as error:
        is_count = any(
            lengths.get(name) != (count,)
            for name, field in fields.items()
            if not field.encoding and not field.is_of_boxes
        )
        raise _Damage("count" if is_count else "shape", str(error)) from None
    for name, field in fields.items():
        if field.encoding and (foreign := rows[name].foreign_rows()):
            raise _Damage("unreadable", f"the rows {some(foreign)} of '{name}' are not {field.encoding} files")
    return rows


def _check_labels(rows: dict[str, Any], fields: dict[str, Field], classes: int) -> list[int]:
    """Check and return the class indices of the samples, or of their boxes."""
    labels: list[int] = next((rows[name].tolist() for name, field in fields.items() if field.is_class_index), [])
    if isinstance(rows.get("box_labels"), RaggedRows):
        labels = rows["box_labels"].values.tolist()
    if labels and not 0 <= min(labels) <= max(labels) < classes:
        raise _Damage(
            "label_range", f"its labels run from {min(labels)} to {max(labels)}, but there are {classes} classes"
        )
    return labels


def _check_boxes(rows: dict[str, Any], storage: Storage, shard: Shard) -> None:
    if any(not np.array_equal(x.offsets, rows["boxes"].offsets) for x in rows.values() if isinstance(x, RaggedRows)):
        raise _Damage("boxes", "its boxes, their labels and their keypoints differ in number")
    if read_sound(storage, shard.rows) is None:
        return  # That is reported as damage of its own.
    facts = read_row_list(storage, shard.rows)
    boxes = Boxes.stored(rows, None)
    sizes = np.array([form[0][1][-2:] for form in facts.forms])[facts.form_of_row]
    limits = np.tile(sizes[boxes.owners, ::-1], 2)
    is_sound = (boxes.sides > 0).all(1) & ((boxes.corners >= 0) & (boxes.corners <= limits)).all(1)
    is_sound &= ((boxes.keypoints[..., :2] >= 0) & (boxes.keypoints[..., :2] <= limits[:, None, :2])).all((1, 2))
    if wrong := sorted({*boxes.owners[~is_sound], *np.flatnonzero(~np.isfinite(boxes.to_source).all((1, 2)))}):
        raise _Damage("boxes", f"{some(facts.ids[row] for row in wrong)} has a box or a keypoint outside its image")

"""The verify command. Shards are opened with torch, as their users open them."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shrinkpack.errors import PackError, Problem
from shrinkpack.fields import Field
from shrinkpack.options import Options
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.results import VerifyResult
from shrinkpack.store.blobs import damage
from shrinkpack.store.generation import open_pack_place
from shrinkpack.store.history import read_manifest, records
from shrinkpack.store.local import LocalPlace
from shrinkpack.store.manifest import MANIFEST, Blob, Manifest
from shrinkpack.store.place import Place
from shrinkpack.store.rows import read_rows


class _Damage(Exception):
    def __init__(self, kind: str, cause: str) -> None:
        self.kind, self.cause = kind, cause


def run_verify(pack: str, options: Options, progress: Progress) -> VerifyResult:
    place = open_pack_place(pack, options.storage_options)
    while True:
        try:
            manifest = read_manifest(place, options.generation)
        except PackError as error:
            problems = [Problem("manifest", (MANIFEST,), str(error))]
            return VerifyResult(ok=False, pack=place.label, generation=0, samples=0, files=0, problems=problems)
        with progress.stage("Verifying", len(list(manifest.blobs()))) as advance:
            problems = []
            for problem in _problems(place, manifest):
                problems += [problem] if problem else []
                advance(1)
        # A writer may have pruned this generation meanwhile, which is no damage.
        if not problems or manifest.generation in (read_manifest(place).generation, *records(place)):
            break
    result = VerifyResult(
        pack=place.label,
        generation=manifest.generation,
        samples=manifest.count,
        files=len(set(manifest.blobs())),
        problems=problems,
    )
    if options.source:
        from shrinkpack.pipeline.staleness import compare_with_source

        found, result.compared = compare_with_source(place, pack, manifest, options)
        result.stale = any(problem.kind == "stale" for problem in found)
        result.problems += found
    result.ok = not result.problems
    return result


def _problems(place: Place, manifest: Manifest) -> Iterator[Problem | None]:
    """One entry for each file, and then any that concerns a whole split."""

    def check(blob: Blob, fields: dict[str, Field] | None, count: int | None, labels: Counter[int]) -> Problem | None:
        try:
            content = _sound(place, blob)
            if fields and count:
                labels.update(_check_tensors(_load(place, blob, content), fields, count, len(manifest.classes)))
            elif count and (ids := len(read_rows(place, blob).ids)) != count:
                raise _Damage("count", f"it lists {ids:,} samples, and the manifest says {count:,}")
        except _Damage as found:
            return Problem(found.kind, (blob.path,), damage(place.label, blob, found.cause))
        return None

    for name, split in manifest.splits.items():
        labels: Counter[int] = Counter()
        for shard in split.shards:
            for copy, blob in enumerate(shard.variants):
                yield check(blob, split.fields, shard.count, Counter() if copy else labels)
            if shard.clean:
                yield check(shard.clean, split.clean_fields, shard.count, Counter())
            yield check(shard.rows, None, shard.count, Counter())
        if (
            labels.total() == split.count
            and tuple(labels[i] for i in range(len(manifest.classes))) != split.class_counts
        ):
            message = f"{place.label}/{MANIFEST}: the classes do not fit the labels of '{name}'. Pack with --fresh."
            yield Problem("manifest", (MANIFEST,), message)
    if manifest.skipped:
        yield check(manifest.skipped, None, None, Counter())


def _sound(place: Place, blob: Blob) -> Any:
    try:
        content = place.view(blob.path)
    except (FileNotFoundError, IsADirectoryError):
        raise _Damage("missing", "the file is missing") from None
    if len(content) != blob.bytes:
        raise _Damage("size", f"it has {len(content):,} bytes, and should have {blob.bytes:,}")
    if hashlib.sha256(content).hexdigest() != blob.sha256:
        raise _Damage("checksum", "its checksum does not match the manifest")
    return content


def _load(place: Place, blob: Blob, content: Any) -> Any:
    import torch

    try:
        if isinstance(place, LocalPlace):
            return torch.load(place.root / blob.path, mmap=True, weights_only=True)
        return torch.load(io.BytesIO(content), weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged file
        raise _Damage("unreadable", f"torch cannot load it ({type(error).__name__})") from None


def _check_tensors(tensors: Any, fields: dict[str, Field], count: int, classes: int) -> list[int]:
    """Returns the class indices, if the labels are such."""
    if not isinstance(tensors, dict) or set(tensors) != set(fields):
        raise _Damage("shape", f"it should hold the tensors {', '.join(fields)}, and nothing else")
    for name, field in fields.items():
        found = (
            str(getattr(tensors[name], "dtype", "")).removeprefix("torch."),
            tuple(getattr(tensors[name], "shape", ())),
        )
        if found != (field.dtype, (count, *field.shape)):
            kind = "count" if found[1][1:] == field.shape and found[0] == field.dtype else "shape"
            raise _Damage(
                kind, f"'{name}' is {found[0]} {found[1]}, and should be {field.dtype} {(count, *field.shape)}"
            )
    labels = tensors["label"].tolist() if "label" in fields and fields["label"].dtype == "int64" else []
    if labels and not 0 <= min(labels) <= max(labels) < classes:
        raise _Damage(
            "label_range", f"its labels run from {min(labels)} to {max(labels)}, but there are {classes} classes"
        )
    return labels

"""The tree that `shrink` writes: the names of its files, its labels, and the index of which files are its own."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, Failure, Problem, some
from shrinkpack.exporting.file_names import shrunk_names
from shrinkpack.exporting.label_table import label_table, reading_options
from shrinkpack.exporting.lost_files import review_lost_files
from shrinkpack.imaging.encode import encode
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings, Oddities
from shrinkpack.options import Options
from shrinkpack.packing.keys import pixels_record, set_keys
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.results import Progress, ShrinkResult
from shrinkpack.safeguards.doubts import open_doubts, stop_on_doubts
from shrinkpack.safeguards.trial import TRIED, try_samples
from shrinkpack.sources.listing import SHRINK_INDEX
from shrinkpack.sources.tree.exported import TABLE
from shrinkpack.sources.tree.output_index import LABELLING, ShrinkIndex, ShrunkFile, parse_index
from shrinkpack.store.locations import is_url
from shrinkpack.store.publish import clear_work
from shrinkpack.store.storage import Stat, Storage
from shrinkpack.workers import open_executor
from shrinkpack.workers.executor import Heartbeat
from shrinkpack.workers.jobs import SampleJob, failure_of

_CHECKPOINT_SECONDS = 3
_QUALITY = 95
Task = tuple[Sample, str]  # with the name of its output
Written = tuple[Stat | None, str, Oddities | None]


def _given_labelling(options: Options) -> dict[str, Any]:
    """A file outside the source is left out: given again, it is read again, as it may have been corrected."""
    values = {name: getattr(options, name) for name in LABELLING if getattr(options, name)}
    for name in ("labels", "classes"):
        if not isinstance(path := values.get(name), str) or os.path.isabs(path) or is_url(path):
            values.pop(name, None)
    return values


def _reading_defaults(inventory: Inventory, options: Options) -> dict[str, Any]:
    """The options with which `pack` reads the same labels and splits from the shrunk tree."""
    defaults: dict[str, Any] = {"layout": options.layout, "target": inventory.target}
    if inventory.classes and (
        inventory.classes_are_fixed or "label" in inventory.beyond_folders or _empty_class_folders(inventory)
    ):
        defaults["classes"] = inventory.classes
    return defaults | (reading_options(inventory) if inventory.beyond_folders else {})


def _empty_class_folders(inventory: Inventory) -> list[str]:
    """Folders for the classes with no image, so that other tools number the classes as in the source."""
    if inventory.target != "class" or "label" in inventory.beyond_folders or inventory.classes_are_fixed:
        return []
    first = inventory.samples[0]
    parent = first.id[: first.below - 1].rpartition("/")[0]
    used = {sample.label for sample in inventory.samples}
    return [f"{parent}/{name}".lstrip("/") for name in inventory.classes if name not in used]


class ShrinkJob(SampleJob):
    """For each item: the file as written, its digest and its oddities. Or a Failure."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, storage: Storage) -> None:
        super().__init__(inventory, options)
        self._spec = spec
        self.output: Storage = storage
        self._format = options.format
        self._quality = options.quality or _QUALITY

    def run(self, items: Sequence[Task], heartbeat: Heartbeat) -> list[Written | Failure]:
        results: list[Written | Failure] = []
        storage = self.output
        samples = self.decoded_samples([sample.files for sample, _ in items], self._spec, heartbeat)
        for (_, name), (_, decoded) in zip(items, samples, strict=True):
            if isinstance(decoded, Failure):
                results.append(decoded)
                continue
            try:
                data = encode(decoded.arrays["image"], self._format, self._quality)  # type: ignore[arg-type]
            except Exception as error:
                results.append(failure_of(error))
                continue
            storage.write(name, [data], durable=False)  # a file that a power cut empties is noticed, and made again
            results.append((storage.stat(name), digest(data), decoded.oddities(self._spec)))
        return results


class ShrunkTree:
    def __init__(self, storage: Storage, options: Options, inventory: Inventory, progress: Progress) -> None:
        self._storage = storage
        self._options = options
        self._inventory = inventory
        self._progress = progress
        self._old = (
            parse_index(storage.read(SHRINK_INDEX), storage.label) if storage.stat(SHRINK_INDEX) else ShrinkIndex()
        )
        self._spec = pixel_spec(options, inventory)
        self._names = shrunk_names(inventory.samples, options.format)
        folders = {name.rpartition("/")[0] for name in (*self._names.values(), *self._old.outputs, TABLE)}
        self._present = {name: stat for folder in folders for name, stat in storage.list(folder).items()}
        self._index = replace(self._old, finished=False, outputs=dict(self._old.outputs))

    def losses(self, *, undecided: int = 0) -> Iterator[Problem]:
        """Yield the doubts about removing the images whose sources are gone. One that was moved is not."""
        inventory, names = self._inventory, [self._names[sample.id] for sample in self._inventory.samples]
        old = {name: output for name, output in self._old.outputs.items() if output.key}
        origins = {sample.origin or sample.id for sample in inventory.samples}
        arrived = Counter(self._index.outputs[name].digest for name in names if name not in old)
        gone = []
        for name in sorted(old.keys() - set(names)):
            arrived[old[name].digest] -= 1
            gone += [name] * (old[name].origin not in origins and arrived[old[name].digest] < 0)
        is_meant = {old[name].origin for name in gone} <= set(inventory.left_out)
        by_folders = inventory.target == "class" and "label" not in inventory.beyond_folders
        return review_lost_files(
            old, gone, names, self._options, undecided=undecided, is_meant=is_meant, has_classes=by_folders
        )

    def stop_early(self, to_do: Sequence[Task]) -> None:
        """Stop before anything is written if a doubt is known. A trial of a few images adds those that pixels show."""
        inventory, options = self._inventory, self._options
        early = Progress(quiet=True)
        early.warn(
            *self._progress.doubts, *self.losses(undecided=sum(name not in self._old.outputs for _, name in to_do))
        )
        if open_doubts(early, options):
            with open_executor(options) as executor:
                few = inventory.spread([sample for sample, _ in to_do], TRIED)
                early.warn(*try_samples(inventory, few, options, self._spec, executor).problems())
        stop_on_doubts(inventory, options, early, is_decoded=False)

    def finish(self, decoded: int, *, has_claimed: bool) -> ShrinkResult:
        """Remove the files whose sources are gone, write the labels, and mark the tree as whole."""
        options = self._options
        inventory = self._inventory
        old = self._old
        names = {sample.id: self._names[sample.id] for sample in inventory.samples}
        stale = self._index.outputs.keys() - set(names.values())
        removable = [name for name in stale if self._is_as_written(name)]
        table = label_table(inventory, dict(sorted(names.items()))) if inventory.beyond_folders else None
        table_holds = table == (self._storage.read(TABLE) if old.table and TABLE in self._present else None)
        finished = ShrinkIndex(
            finished=True,
            outputs={name: self._index.outputs[name] for name in sorted(names.values())},
            folders=_empty_class_folders(inventory),
            table=table is not None,
            pixels=[step._asdict() for step in (*inventory.history, self._spec)],
            given=_given_labelling(options),
            defaults=_reading_defaults(inventory, options),
        )
        changed = bool(decoded or removable) or not table_holds or finished.to_bytes() != old.to_bytes()
        if changed or has_claimed:
            self._write_index(finished, removable, None if table_holds else table)
        return ShrinkResult(
            out=self._storage.label,
            samples=len(names),
            decoded=decoded,
            reused=len(names) - decoded,
            removed=len(removable),
            skipped=sorted(inventory.skipped),
            changed=changed,
            bytes=sum(self._present[name].size for name in names.values()),
            ignored=dict(inventory.ignored),
            warnings=self._progress.warnings,
        )

    def refuse_foreign(self) -> None:
        ours = self._old.outputs.keys() | ({TABLE} if self._old.table else set())
        needed = {*self._names.values(), *([TABLE] if self._inventory.beyond_folders else [])} - ours
        # The second look is for file systems that take A.png and a.png for one file.
        theirs = {name.casefold() for name in self._present.keys() - ours}
        if taken := sorted(name for name in needed if name.casefold() in theirs and self._storage.stat(name)):
            raise DataError(
                f"{self._storage.label} holds files that shrinkpack did not write, under names that it needs: "
                f"{some(taken)}. Move them away, or name another OUT."
            )

    def claim(self) -> list[Task]:
        """Enter every output in the index, so that a later run knows it for its own. Returns those to make."""
        options = self._options
        outputs = self._index.outputs
        quality = options.quality or _QUALITY if options.format == "jpeg" else None
        set_keys(self._inventory.samples, (pixels_record(self._spec), options.format, quality))
        self._index.table = self._old.table or bool(self._inventory.beyond_folders)
        to_do = []
        for sample in self._inventory.samples:
            name = self._names[sample.id]
            origin = sample.origin or sample.id
            if name in outputs and outputs[name].key == sample.key.hex() and self._is_as_written(name):
                outputs[name] = outputs[name]._replace(origin=origin, stamp=self._present[name].stamp.hex())
            else:
                outputs[name] = ShrunkFile(origin)
                to_do.append((sample, name))
        return to_do

    def _is_as_written(self, name: str) -> bool:
        """A file that a killed run claimed and never recorded counts as its own too."""
        output = self._index.outputs[name]
        found = self._present.get(name)
        if not found:
            return False
        return not output.key or output.stamp == found.stamp.hex() or output.digest == digest(self._storage.read(name))

    def make(self, items: list[Task]) -> int:
        """Returns how many were made. The others are moved to the inventory's skipped samples."""
        inventory = self._inventory
        outputs = self._index.outputs
        warnings = DecodeWarnings(inventory)
        self._save(self._index)
        due = time.monotonic() + _CHECKPOINT_SECONDS
        reasons = {}
        with open_executor(self._options) as executor:
            job = ShrinkJob(inventory, self._options, self._spec, self._storage)
            results = executor.map_items(job, items, lambda item: item[0].files[0].size)
            for (sample, name), result in self._progress.track("Shrinking", len(items), results):
                if isinstance(result, Failure):
                    reasons[sample.id] = result.cause
                    del outputs[name]  # nothing was written, so the claim goes back to what it was
                    if name in self._old.outputs:
                        outputs[name] = self._old.outputs[name]
                else:
                    self._present[name], content, oddities = result
                    stamp = self._present[name].stamp.hex()
                    outputs[name] = ShrunkFile(outputs[name].origin, sample.key.hex(), stamp, content)
                    warnings.add(sample.id, oddities)
                if (now := time.monotonic()) > due:
                    self._save(self._index)
                    due = now + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - now))
        self._progress.warn(*warnings.problems())
        for id in {id for doubt in open_doubts(self._progress, self._options) for id in doubt.paths} & {
            s.id for s, _ in items
        }:
            if id not in reasons:  # the next run must make it again, or it would not see the doubt
                outputs[self._names[id]] = ShrunkFile(outputs[self._names[id]].origin)
        self._save(self._index)
        clear_work(self._storage)
        inventory.skip(reasons)
        return len(items) - len(reasons)

    def _write_index(self, finished: ShrinkIndex, stale: list[str], table: bytes | None) -> None:
        storage = self._storage
        self._save(self._index)
        storage.delete([*stale, *([TABLE] if self._index.table and not finished.table else [])])
        storage.remove_empty({name.rpartition("/")[0] for name in stale} | set(self._old.folders))
        storage.make_folders(finished.folders)
        if table is not None:
            storage.write(TABLE, [table])
        self._save(finished)
        clear_work(storage)

    def _save(self, index: ShrinkIndex) -> None:
        self._storage.write(SHRINK_INDEX, [index.to_bytes()])

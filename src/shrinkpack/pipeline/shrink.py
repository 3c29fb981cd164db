"""The shrink command: the same tree, with small images."""

import time
from collections.abc import Sequence
from dataclasses import replace

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, UsageError, some
from shrinkpack.imaging.encode import encode
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.decoding import SampleJob
from shrinkpack.pipeline.executors import Lost, Watch, chunked, open_executor
from shrinkpack.pipeline.failures import Failure, check_loss, enforce_budget
from shrinkpack.pipeline.keys import pixels_record, set_keys
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.remarks import Remark, Remarks, remark_on
from shrinkpack.pipeline.results import ShrinkResult
from shrinkpack.pipeline.shrunk_files import (
    TABLE,
    empty_class_folders,
    given_labelling,
    label_table,
    output_names,
    reading_defaults,
)
from shrinkpack.pipeline.survey import pixel_spec, survey
from shrinkpack.sources.model import Inventory, Sample
from shrinkpack.sources.opening import keep_apart
from shrinkpack.sources.shrunk import Output, ShrinkIndex, parse_index
from shrinkpack.sources.tree import SHRINK_INDEX
from shrinkpack.store.place import Place, Stat, open_place
from shrinkpack.store.work import Beacon, clear_work

_CHECKPOINT_SECONDS = 3

Item = tuple[Sample, str]  # with the name of its output
Written = tuple[Stat | None, str, Remark | None]


class ShrinkJob(SampleJob):
    """For each item: the file as written, its digest and any remark. Or a Failure."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, beacon: Beacon) -> None:
        super().__init__(inventory, options)
        self._spec, self._beacon = spec, beacon
        self._format, self._quality = options.format, options.quality

    def unreachable(self) -> str | None:
        return super().unreachable() or self._beacon.unreachable()

    def run(self, items: Sequence[Item], watch: Watch) -> list[Written | Failure]:
        results: list[Written | Failure] = []
        place = self._beacon.place
        for index, contents in enumerate(self.contents([sample.files for sample, _ in items], watch)):
            sample, name = items[index]
            picture = self.picture(sample.files, contents, self._spec, watch)
            if isinstance(picture, Failure):
                results.append(picture)
                continue
            data = encode(picture.arrays["image"], self._format, self._quality)  # type: ignore[arg-type]
            place.write(name, [data], durable=False)  # a file that a power cut empties is noticed, and made again
            results.append((place.stat(name), digest(data), remark_on(picture.header, picture.notes, self._spec)))
        return results


def run_shrink(options: Options, progress: Progress) -> ShrinkResult:
    _check_options(options)
    keep_apart(options)
    place = open_place(options.out, options.storage_options)
    with place.lock(options.wait):
        inventory = survey(options)
        if inventory.readers["image"].gives_arrays:
            raise UsageError("shrink takes a tree or an archive of image files. For arrays and packs, use pack --size.")
        for problem in inventory.warnings:
            progress.warn(problem)
        return _Shrink(place, options, inventory, progress).run()


def _check_options(options: Options) -> None:
    if not options.size:
        raise UsageError("shrink needs --size, such as --size 32.")
    if options.dtype == "float32" or options.channels == "keep":
        raise UsageError("PNG and JPEG hold neither float32 nor further bands. Use pack for those.")
    if options.dtype == "uint16" and options.format == "jpeg":
        raise UsageError("JPEG holds 8 bits. Pass --format png with --dtype uint16.")


class _Shrink:
    def __init__(self, place: Place, options: Options, inventory: Inventory, progress: Progress) -> None:
        self._place, self._options, self._inventory, self._progress = place, options, inventory, progress
        self._old = parse_index(place.read(SHRINK_INDEX), place.label) if place.stat(SHRINK_INDEX) else ShrinkIndex()
        self._spec = pixel_spec(options, inventory)
        self._names = output_names(inventory.samples, options.format)
        folders = {name.rpartition("/")[0] for name in (*self._names.values(), *self._old.outputs, TABLE)}
        self._present = {name: stat for folder in folders for name, stat in place.list(folder).items()}
        self._index = replace(self._old, finished=False, outputs=dict(self._old.outputs))

    def run(self) -> ShrinkResult:
        options, inventory, old = self._options, self._inventory, self._old
        held = sum(bool(output.key) for output in old.outputs.values())
        check_loss(len(inventory.samples), held, options)
        self._refuse_foreign()
        to_do = self._claim()
        decoded = self._make(to_do) if to_do else 0
        enforce_budget(inventory.skipped, len(inventory.samples), options)
        check_loss(len(inventory.samples), held, options)

        names = {sample.id: self._names[sample.id] for sample in inventory.samples}
        stale = self._index.outputs.keys() - set(names.values())
        removable = [name for name in stale if self._is_as_written(name)]
        table = label_table(inventory, names) if inventory.beyond_folders else None
        table_holds = table == (self._place.read(TABLE) if old.table and TABLE in self._present else None)
        finished = ShrinkIndex(
            finished=True,
            outputs={name: self._index.outputs[name] for name in sorted(names.values())},
            folders=empty_class_folders(inventory),
            table=table is not None,
            pixels=[step._asdict() for step in (*inventory.history, self._spec)],
            given=given_labelling(options),
            defaults=reading_defaults(inventory, options),
        )
        changed = bool(decoded or removable) or not table_holds or finished.to_bytes() != old.to_bytes()
        if changed or to_do:
            self._finish(finished, removable, None if table_holds else table)
        return ShrinkResult(
            out=self._place.label,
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

    def _refuse_foreign(self) -> None:
        ours = self._old.outputs.keys() | ({TABLE} if self._old.table else set())
        needed = {*self._names.values(), *([TABLE] if self._inventory.beyond_folders else [])} - ours
        # The second look is for file systems that take A.png and a.png for one file.
        theirs = {name.casefold() for name in self._present.keys() - ours}
        if taken := sorted(name for name in needed if name.casefold() in theirs and self._place.stat(name)):
            raise DataError(
                f"{self._place.label} holds files that shrinkpack did not write, under names that it needs: "
                f"{some(taken)}. Move them away, or name another OUT."
            )

    def _claim(self) -> list[Item]:
        """Enter every output in the index, so that a later run knows it for its own. Returns those to make."""
        options, outputs = self._options, self._index.outputs
        quality = options.quality if options.format == "jpeg" else None
        set_keys(self._inventory.samples, (pixels_record(self._spec), options.format, quality))
        self._index.table = self._old.table or bool(self._inventory.beyond_folders)
        to_do = []
        for sample in self._inventory.samples:
            name, origin = self._names[sample.id], sample.origin or sample.id
            if name in outputs and outputs[name].key == sample.key.hex() and self._is_as_written(name):
                outputs[name] = outputs[name]._replace(origin=origin, stamp=self._present[name].stamp.hex())
            else:
                outputs[name] = Output(origin)
                to_do.append((sample, name))
        return to_do

    def _is_as_written(self, name: str) -> bool:
        """A file that a killed run claimed and never recorded counts as its own too."""
        output, found = self._index.outputs[name], self._present.get(name)
        if not found:
            return False
        return not output.key or output.stamp == found.stamp.hex() or output.digest == digest(self._place.read(name))

    def _make(self, items: list[Item]) -> int:
        inventory, outputs, beacon, remarks = self._inventory, self._index.outputs, Beacon(self._place), Remarks()
        self._save(self._index)
        due = time.monotonic() + _CHECKPOINT_SECONDS
        reasons = {}
        with open_executor(self._options) as executor, self._progress.stage("Shrinking", len(items)) as advance:
            if not executor.is_local:
                beacon.light()
            chunks = chunked(items, len(items), executor.workers, lambda item: item[0].files[0].size)
            for (sample, name), result in executor.map(ShrinkJob(inventory, self._options, self._spec, beacon), chunks):
                if isinstance(result, Failure | Lost):
                    reasons[sample.id] = result.cause
                    del outputs[name]  # nothing was written, so the claim goes back to what it was
                    outputs.update({name: self._old.outputs[name]} if name in self._old.outputs else {})
                else:
                    self._present[name], content, remark = result
                    stamp = self._present[name].stamp.hex()
                    outputs[name] = Output(outputs[name].origin, sample.key.hex(), stamp, content)
                    remarks.add(sample.id, remark)
                advance(1)
                if (now := time.monotonic()) > due:
                    self._save(self._index)
                    due = now + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - now))
        self._save(self._index)
        clear_work(self._place, [beacon.name])
        for problem in remarks.problems():
            self._progress.warn(problem)
        inventory.skip(reasons)
        return len(items) - len(reasons)

    def _finish(self, finished: ShrinkIndex, stale: list[str], table: bytes | None) -> None:
        place = self._place
        self._save(self._index)
        place.delete([*stale, *([TABLE] if self._index.table and not finished.table else [])])
        place.remove_empty({name.rpartition("/")[0] for name in stale} | set(self._old.folders))
        place.make_folders(finished.folders)
        if table is not None:
            place.write(TABLE, [table])
        self._save(finished)
        clear_work(place)

    def _save(self, index: ShrinkIndex) -> None:
        self._place.write(SHRINK_INDEX, [index.to_bytes()])

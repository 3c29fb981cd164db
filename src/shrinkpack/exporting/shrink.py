"""The `shrink` command writes the same tree with small images, and a table of what their folders do not say."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from shrinkpack.digests import digest
from shrinkpack.errors import Failure, Problem, UsageError
from shrinkpack.exporting.file_names import shrunk_names
from shrinkpack.exporting.label_table import label_table, reading_options
from shrinkpack.exporting.lost_files import review_lost_files
from shrinkpack.exporting.output_folder import OutputFolder
from shrinkpack.imaging.encode import encode
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.oddities.images import DecodeWarnings, Oddities
from shrinkpack.options import Options
from shrinkpack.packing.keys import pixels_record, set_keys
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.results import Progress, ShrinkResult
from shrinkpack.safeguards.doubts import open_doubts, stop_on_doubts
from shrinkpack.safeguards.new_warnings import show_new_warnings
from shrinkpack.safeguards.overlap import refuse_overlap
from shrinkpack.safeguards.trial import TRIED, try_samples
from shrinkpack.sources import build_inventory
from shrinkpack.sources.listing import SHRINK_INDEX
from shrinkpack.sources.tree.output_index import LABELLING, TABLE, OutputFile, OutputIndex
from shrinkpack.store import open_storage
from shrinkpack.store.locations import is_url
from shrinkpack.store.publish import clear_work
from shrinkpack.store.storage import Stat, Storage
from shrinkpack.workers import open_executor
from shrinkpack.workers.executor import Heartbeat
from shrinkpack.workers.jobs import SampleJob, failure_of

_CHECKPOINT_SECONDS = 3
_QUALITY = 95

Task = tuple[Sample, str]  # a sample, and the name of its output
Written = tuple[Stat | None, str, Oddities | None]  # the file as written, its digest, and what was odd about it


def shrink(options: Options, progress: Progress) -> ShrinkResult:
    """Write the small images into OUT, or bring them up to date."""
    _check_options(options)
    refuse_overlap(options)
    storage = open_storage(options.out, options.storage_options)
    with storage.lock(options.wait):
        inventory = build_inventory(options)
        if inventory.fetchers["image"].gives_arrays:
            raise UsageError("shrink takes a tree or an archive of image files. For arrays and packs, use pack --size.")
        progress.warn(*inventory.warnings)
        tree = _ShrunkTree(storage, options, inventory, progress)
        tasks = tree.plan()
        tree.stop_early(tasks)
        decoded = tree.make(tasks) if tasks else 0
        progress.warn(*tree.losses())
        stop_on_doubts(inventory, options, progress)
        result = tree.finish(decoded, is_unfinished=bool(tasks))
        show_new_warnings(storage, progress, inventory.skipped)
        return result


def _check_options(options: Options) -> None:
    if not options.size:
        raise UsageError("shrink needs --size, such as --size 32.")
    if options.dtype == "float32" or options.channels == "keep":
        raise UsageError("PNG and JPEG hold neither float32 nor further bands. Use pack for those.")
    if options.dtype == "uint16" and options.format == "jpeg":
        raise UsageError("JPEG holds 8 bits. Pass --format png with --dtype uint16.")


class _ShrunkTree:
    """This is one run's work on the tree in OUT."""

    def __init__(self, storage: Storage, options: Options, inventory: Inventory, progress: Progress) -> None:
        self._storage, self._options, self._inventory, self._progress = storage, options, inventory, progress
        self._spec = pixel_spec(options, inventory)
        self._names = shrunk_names(inventory.samples, options.format)
        self._tables = [TABLE] if inventory.beyond_folders else []
        needed = [*self._names.values(), *self._tables]
        self._out = OutputFolder(storage, SHRINK_INDEX, needed)
        self._out.refuse_foreign(needed)

    def plan(self) -> list[Task]:
        """Return the images that are to be made, and enter them and the table in the index."""
        options, out = self._options, self._out
        quality = (options.quality or _QUALITY) if options.format == "jpeg" else None
        set_keys(self._inventory.samples, (pixels_record(self._spec), options.format, quality))
        tasks = []
        for sample in self._inventory.samples:
            name, origin = self._names[sample.id], sample.origin or sample.id
            if name in out.files and out.files[name].key == sample.key.hex() and out.is_intact(name):
                out.files[name] = out.files[name]._replace(origin=origin, stamp=out.present[name].stamp.hex())
            else:
                out.enter(name, origin)
                tasks.append((sample, name))
        for name in self._tables:
            out.enter(name)
        return tasks

    def losses(self, *, undecided: int = 0) -> Iterator[Problem]:
        """Yield the doubts about removing the images whose sources are gone, and have not merely moved."""
        inventory, files = self._inventory, self._out.files
        names = [self._names[sample.id] for sample in inventory.samples]
        old = {name: file for name, file in self._out.old.outputs.items() if file.key}
        origins = {sample.origin or sample.id for sample in inventory.samples}
        arrived = Counter(files[name].digest for name in names if name not in old)
        gone = []
        for name in sorted(old.keys() - set(names)):
            arrived[old[name].digest] -= 1
            if old[name].origin not in origins and arrived[old[name].digest] < 0:
                gone.append(name)
        is_meant = {old[name].origin for name in gone} <= set(inventory.left_out)
        has_classes = inventory.target == "class" and "label" not in inventory.beyond_folders
        return review_lost_files(
            old, gone, names, self._options, undecided=undecided, is_meant=is_meant, has_classes=has_classes
        )

    def stop_early(self, tasks: Sequence[Task]) -> None:
        """Stop before anything is written if a doubt is known. A trial of a few images adds those that pixels show."""
        inventory, options = self._inventory, self._options
        new = sum(name not in self._out.old.outputs for _, name in tasks)
        early = Progress(quiet=True)
        early.warn(*self._progress.doubts, *self.losses(undecided=new))
        if open_doubts(early, options):
            with open_executor(options) as executor:
                few = inventory.spread([sample for sample, _ in tasks], TRIED)
                early.warn(*try_samples(inventory, few, options, self._spec, executor).problems())
        stop_on_doubts(inventory, options, early, is_decoded=False)

    def make(self, tasks: list[Task]) -> int:
        """Write the images, and return how many were made. The others become skipped samples of the inventory."""
        inventory, out = self._inventory, self._out
        warnings, failed = DecodeWarnings(inventory), {}
        out.save()
        due = time.monotonic() + _CHECKPOINT_SECONDS
        with open_executor(self._options) as executor:
            job = _ShrinkJob(inventory, self._options, self._spec, self._storage)
            results = executor.map_items(job, tasks, lambda task: task[0].files[0].size)
            for (sample, name), result in self._progress.track("Shrinking", len(tasks), results):
                origin = out.files.pop(name).origin
                if not isinstance(result, Failure):
                    out.present[name], content, oddities = result
                    out.files[name] = OutputFile(origin, sample.key.hex(), out.present[name].stamp.hex(), content)
                    warnings.add(sample.id, oddities)
                else:
                    failed[sample.id] = result.cause
                    if name in out.old.outputs:  # Nothing was written, so the old file is still there.
                        out.files[name] = out.old.outputs[name]
                if (now := time.monotonic()) > due:
                    out.save()
                    due = now + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - now))
        self._progress.warn(*warnings.problems())
        doubted = {id for doubt in open_doubts(self._progress, self._options) for id in doubt.paths}
        for sample, name in tasks:
            if sample.id in doubted and sample.id not in failed:  # The next run must make it again to see the doubt.
                out.enter(name, out.files[name].origin)
        out.save()
        clear_work(self._storage)
        inventory.skip(failed)
        return len(tasks) - len(failed)

    def finish(self, decoded: int, *, is_unfinished: bool) -> ShrinkResult:
        """Remove the files whose sources are gone, write the table, and mark the tree as whole."""
        inventory, storage, out = self._inventory, self._storage, self._out
        names = dict(sorted((sample.id, self._names[sample.id]) for sample in inventory.samples))
        index = OutputIndex(
            finished=True,
            outputs={name: out.files[name] for name in (*names.values(), *self._tables)},
            folders=_empty_class_folders(inventory),
            pixels=[step._asdict() for step in (*inventory.history, self._spec)],
            given=_given_labelling(self._options),
            defaults=_reading_defaults(inventory, self._options),
        )
        stale = out.stale(index.outputs)
        table = label_table(inventory, names) if self._tables else None
        if TABLE in out.present and table and table == storage.read(TABLE):
            table = None
        changed = bool(decoded or stale or table) or index.to_bytes() != out.old.to_bytes()
        if changed or is_unfinished:
            out.save()
            if table:
                storage.write(TABLE, [table])
            out.finish(index, stale)
        return ShrinkResult(
            out=storage.label,
            samples=len(names),
            decoded=decoded,
            reused=len(names) - decoded,
            removed=sum(name != TABLE for name in stale),
            skipped=sorted(inventory.skipped),
            changed=changed,
            bytes=sum(out.present[name].size for name in names.values()),
            ignored=dict(inventory.ignored),
            warnings=self._progress.warnings,
        )


def _given_labelling(options: Options) -> dict[str, Any]:
    """Return the options whose work is in the table.

    A file outside the source is left out. If it is given again it is read again, since it may have been corrected.
    """
    values = {name: getattr(options, name) for name in LABELLING if getattr(options, name)}
    for name in ("labels", "classes"):
        if not isinstance(path := values.get(name), str) or os.path.isabs(path) or is_url(path):
            values.pop(name, None)
    return values


def _reading_defaults(inventory: Inventory, options: Options) -> dict[str, Any]:
    """Return the options with which `pack` reads the same labels and splits from the shrunk tree."""
    defaults: dict[str, Any] = {"layout": options.layout, "target": inventory.target}
    are_from_folders = not inventory.classes_are_fixed and "label" not in inventory.beyond_folders
    if inventory.classes and (not are_from_folders or _empty_class_folders(inventory)):
        defaults["classes"] = inventory.classes
    return defaults | (reading_options(inventory) if inventory.beyond_folders else {})


def _empty_class_folders(inventory: Inventory) -> list[str]:
    """Return a folder for each class with no image, so that other tools number the classes as in the source."""
    if inventory.target != "class" or "label" in inventory.beyond_folders or inventory.classes_are_fixed:
        return []
    first = inventory.samples[0]
    parent = first.id[: first.below - 1].rpartition("/")[0]
    used = {sample.label for sample in inventory.samples}
    return [f"{parent}/{name}".lstrip("/") for name in inventory.classes if name not in used]


class _ShrinkJob(SampleJob):
    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, storage: Storage) -> None:
        super().__init__(inventory, options)
        self.output: Storage = storage
        self._spec, self._format, self._quality = spec, options.format, options.quality or _QUALITY

    def run(self, items: Sequence[Task], heartbeat: Heartbeat) -> list[Written | Failure]:
        results: list[Written | Failure] = []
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
            self.output.write(name, [data], durable=False)  # A file that a power cut empties is made again.
            results.append((self.output.stat(name), digest(data), decoded.oddities(self._spec)))
        return results

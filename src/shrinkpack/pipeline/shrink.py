"""The shrink command: the same tree, with small images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shrinkpack.errors import DataError, Skip, UsageError, some
from shrinkpack.imaging.encode import encode
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.decoding import SampleJob
from shrinkpack.pipeline.executors import Lost, Watch, chunked, open_executor
from shrinkpack.pipeline.failures import Failure, check_loss, enforce_budget
from shrinkpack.pipeline.keys import set_keys
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.remarks import Remark, Remarks, remark_on
from shrinkpack.pipeline.results import ShrinkResult
from shrinkpack.pipeline.shrunk_files import TABLE, empty_class_folders, label_table, output_names, reading_defaults
from shrinkpack.pipeline.survey import pixel_spec, survey
from shrinkpack.sources.model import Inventory, Sample
from shrinkpack.sources.shrunk import Output, ShrinkIndex, parse_index
from shrinkpack.sources.tree import SHRINK_INDEX
from shrinkpack.store.place import Place, Stat, open_place
from shrinkpack.store.work import Beacon, clear_work

_CHECKPOINT_SECONDS = 3

Item = tuple[Sample, str]  # with the name of its output


class ShrinkJob(SampleJob):
    """For each item: the file as written and any remark, or a Failure."""

    def __init__(self, inventory: Inventory, options: Options, spec: PixelSpec, beacon: Beacon) -> None:
        super().__init__(inventory, options)
        self._spec, self._beacon = spec, beacon
        self._format, self._quality = options.format, options.quality

    def unreachable(self) -> str | None:
        return super().unreachable() or self._beacon.unreachable()

    def run(self, items: Sequence[Item], watch: Watch) -> list[tuple[Stat | None, Remark | None] | Failure]:
        results: list[tuple[Stat | None, Remark | None] | Failure] = []
        place = self._beacon.place
        for index, contents in enumerate(self.contents([sample.files for sample, _ in items], watch)):
            sample, name = items[index]
            picture = self.picture(sample.files, contents, self._spec, watch)
            if isinstance(picture, Failure):
                results.append(picture)
                continue
            # Not synced: a file that a power cut empties no longer has its stamp, and is made again.
            place.write(name, [encode(picture.arrays["image"], self._format, self._quality)], durable=False)  # type: ignore[arg-type]
            results.append((place.stat(name), remark_on(picture.header, picture.notes, self._spec)))
        return results


def run_shrink(options: Options, progress: Progress) -> ShrinkResult:
    _check_options(options)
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


@dataclass
class _Shrink:
    place: Place
    options: Options
    inventory: Inventory
    progress: Progress

    def run(self) -> ShrinkResult:
        place, options, inventory = self.place, self.options, self.inventory
        old = parse_index(place.read(SHRINK_INDEX), place.label) if place.stat(SHRINK_INDEX) else ShrinkIndex()
        check_loss(len(inventory.samples), len(old.outputs), options)
        spec = pixel_spec(options, inventory)
        set_keys(inventory.samples, (spec, options.format, options.quality if options.format == "jpeg" else None))
        names = output_names(inventory.samples, options.format)
        present = {
            n: s
            for folder in {n.rpartition("/")[0] for n in (*names.values(), "")}
            for n, s in place.list(folder).items()
        }
        self._refuse_foreign([*names.values(), *([] if inventory.from_folders or old.table else [TABLE])], present, old)

        index = ShrinkIndex(
            table=old.table or not inventory.from_folders,
            folders=old.folders,
            pixels=[step._asdict() for step in (*inventory.history, spec)],
            defaults=reading_defaults(inventory, options),
            outputs=dict(old.outputs),
        )
        to_do = []
        for sample in inventory.samples:
            name = names[sample.id]
            before, wanted = old.outputs.get(name), Output(sample.origin or sample.id, sample.below)
            is_done = before and name in present and before[2:] == (sample.key.hex(), present[name].stamp.hex())
            index.outputs[name] = wanted._replace(key=before.key, stamp=before.stamp) if before and is_done else wanted
            to_do += [] if is_done else [(sample, name)]
        decoded = self._make(to_do, index, spec, present) if to_do else 0
        enforce_budget(inventory.skipped, len(inventory.samples), options)

        names = {sample.id: names[sample.id] for sample in inventory.samples}
        stale = index.outputs.keys() - set(names.values())
        table = None if inventory.from_folders else label_table(inventory, names, options)
        table_holds = table == (place.read(TABLE) if index.table and TABLE in present else None)
        removed = len([name for name in stale if place.stat(name)])
        finished = replace(
            index,
            finished=True,
            outputs={name: output for name, output in index.outputs.items() if name not in stale},
            folders=empty_class_folders(inventory),
            table=table is not None,
        )
        changed = bool(decoded or removed) or not table_holds or finished.to_bytes() != old.to_bytes()
        if changed or to_do:
            self._finish(index, finished, stale, None if table_holds else table)
        return ShrinkResult(
            out=place.label,
            samples=len(names),
            decoded=decoded,
            reused=len(names) - decoded,
            removed=removed,
            skipped=sorted(inventory.skipped),
            changed=changed,
            bytes=sum(present[name].size for name in names.values()),
            ignored=dict(inventory.ignored),
            warnings=self.progress.warnings,
        )

    def _refuse_foreign(self, names: Sequence[str], present: dict[str, Stat], old: ShrinkIndex) -> None:
        # The second look is for file systems that take A.png and a.png for one file.
        theirs = {name.casefold() for name in present.keys() - old.outputs.keys()}
        if taken := [n for n in names if n.casefold() in theirs and n not in old.outputs and self.place.stat(n)]:
            raise DataError(
                f"{self.place.label} holds files that shrinkpack did not write, under names that it needs: "
                f"{some(taken)}. Move them away, or name another OUT."
            )

    def _make(self, items: list[Item], index: ShrinkIndex, spec: PixelSpec, present: dict[str, Stat]) -> int:
        """Write the outputs. The index names them first, so that a later run knows them for its own."""
        inventory, beacon, remarks = self.inventory, Beacon(self.place), Remarks()
        self._save(index)
        due = time.monotonic() + _CHECKPOINT_SECONDS
        failed = set()
        with open_executor(self.options) as executor, self.progress.stage("Shrinking", len(items)) as advance:
            if not executor.is_local:
                beacon.light()
            chunks = chunked(items, len(items), executor.workers, lambda item: item[0].files[0].size)
            for (sample, name), result in executor.map(ShrinkJob(inventory, self.options, spec, beacon), chunks):
                if isinstance(result, Failure | Lost):
                    failed.add(sample.id)
                    inventory.skipped.append(Skip(sample.id, result.cause))
                else:
                    present[name], remark = result
                    index.outputs[name] = index.outputs[name]._replace(
                        key=sample.key.hex(), stamp=present[name].stamp.hex()
                    )
                    remarks.add(sample.id, remark)
                advance(1)
                if (now := time.monotonic()) > due:
                    self._save(index)
                    due = now + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - now))
        self._save(index)
        clear_work(self.place, [beacon.name])
        for problem in remarks.problems():
            self.progress.warn(problem)
        inventory.samples = [sample for sample in inventory.samples if sample.id not in failed]
        return len(items) - len(failed)

    def _finish(self, index: ShrinkIndex, finished: ShrinkIndex, stale: set[str], table: bytes | None) -> None:
        self._save(index)
        self.place.delete([*stale, *([TABLE] if index.table and not finished.table else [])])
        self.place.remove_empty({name.rpartition("/")[0] for name in stale} | set(index.folders))
        self.place.make_folders(finished.folders)
        if table is not None:
            self.place.write(TABLE, [table])
        self._save(finished)

    def _save(self, index: ShrinkIndex) -> None:
        self.place.write(SHRINK_INDEX, [index.to_bytes()])

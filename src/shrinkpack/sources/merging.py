"""This module reads several sources as one.

Each is read as if it stood alone, and then the classes are merged by name.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, BinaryIO

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, Skip, UsageError, some
from shrinkpack.inventory import Cells, Fetcher, File, Inventory, as_bytes, base_name, cells_of
from shrinkpack.labels.columns import find_columns
from shrinkpack.labels.facts import SPLIT, Facts, Rank
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.split_names import split_in
from shrinkpack.labels.targets import Targets, review_classes
from shrinkpack.options import Options
from shrinkpack.sources.box_files import names_table
from shrinkpack.sources.context import Context
from shrinkpack.sources.source import Source, own_labels
from shrinkpack.store.locations import is_url

_JUDGED_TOGETHER = ("unused_pattern", "unused_list", "empty_class", "class_order", "label_case")


class MergedSource(Source):
    def __init__(self, options: Options, context: Context, open_one: Callable[[Options, Context], Source]) -> None:
        super().__init__(options, context)
        _refuse_overlap(options.src)
        self._given, asked = options, self.side.asked(options)
        own = replace(options, labels=None, relabel=None, label_from=None, group_from=None)
        no_columns: dict[str, Any] = dict.fromkeys(("file_column", "split_column", "group_by", "column"))
        # The options name the columns of a table for all the sources, or else those of each source.
        if options.labels is not None or (options.boxes and not asked.boxes and names_table(options.boxes)):
            own = replace(own, boxes=None, label_column=(), **no_columns)
        else:
            own = replace(own, boxes=asked.boxes)
            boxes = None if asked.boxes else options.boxes
            self.options = replace(options, boxes=boxes, label_column=(), **no_columns)
        tables = self.side.tables(options.labels, asked)
        if options.label_from or any(find_columns(each.table, asked, has_files=None).labels for each in tables):
            own = replace(own, target="none", classes=None)
        elif not self.options.boxes:  # Each source applies the list of classes, since each may number them.
            self.options = replace(self.options, classes=None)
        names = context.names
        by_keyword = {name: split for name in names if (split := split_in(base_name(name)))}
        self._splits = {name: name for name in names} if context.are_splits else by_keyword
        self._parts = {
            name: open_one(replace(own, src=(source,)), context.of_part(name))
            for name, source in zip(context.names, options.src, strict=True)
        }

    def state(self) -> str | None:
        states = {name: part.state() for name, part in self._parts.items()}
        return None if None in states.values() else digest(states, self.context.are_splits, self.side.digests())

    def tables(self) -> Iterator[tuple[str, SampleTable]]:
        of_parts = ((f"{name}/", table) for name, part in self._parts.items() for _, table in part.tables())
        return super().tables() if self.table else of_parts

    def inventory(self) -> Inventory:
        parts, errors = {}, []
        for name, source in self._parts.items():
            try:
                parts[name] = source.inventory()
            except (DataError, UsageError) as error:
                errors.append(error)
        if errors:
            raise errors[0]
        first = next((part for part in parts.values() if part.samples), next(iter(parts.values())))
        filled = {name: part for name, part in parts.items() if part.samples}
        for name, part in filled.items():
            if part.kinds != first.kinds:
                raise DataError(
                    f"{name} has the parts {some(part.kinds)}, and another SRC {some(first.kinds)}. Make them alike."
                )
        merged = Inventory(
            samples=[],
            fetchers={f: _MergedFetcher([part.fetchers[f] for part in filled.values()]) for f in first.kinds},
            kinds=first.kinds,
            layout=f"{len(parts)} sources: {', '.join(dict.fromkeys(part.layout for part in parts.values()))}",
            seen=sum(part.seen for part in parts.values()),
            keeps_order=all(part.keeps_order for part in parts.values()),
            mask_spec=first.mask_spec,
            history=first.history if all(part.history == first.history for part in filled.values()) else (),
            beyond_folders={"split", *(fact for part in parts.values() for fact in part.beyond_folders & {"group"})},
        )
        stamps: dict[tuple[str, bytes], int] = {}
        if own_splits := {name: split for name in filled if (split := self._own_split(name, parts[name]))}:
            self._splits |= own_splits
            message = f"Another SRC is train, so {some(own_splits, 3)} became the split {some(own_splits.values(), 3)}."
            merged.warn("own_split", list(own_splits), f"{message} To choose, put train, val or test in the name.")
        for name, part in parts.items():
            self._add(merged, name, part, list(filled).index(name) if name in filled else 0, stamps)
        merged.unmatched = set.intersection(*(part.unmatched for part in parts.values()))
        unused = [{w for w in part.warnings if w.kind in ("unused_pattern", "unused_list")} for part in parts.values()]
        merged.warnings += sorted(set.intersection(*unused))
        own = _merged_targets(merged, filled)
        if merged.samples and own.target == "none" and self.options.target != "none" and not self._names_labels:
            advice = "If each SRC is a class, name their parent as SRC. If there are none, pass --target none."
            merged.warn("no_labels", (), f"None of the sources has labels. {advice}")
        splits = Facts("the sources", Rank.LAYOUT, {SPLIT: [sample.split for sample in merged.samples]})
        self.resolve(merged, self.options, [own_labels(merged, own, "the sources"), splits])
        review_classes(merged)
        _merge_boxes(merged, filled)
        return merged

    @property
    def _names_labels(self) -> bool:
        options = self._given
        return options.labels is not None or any((options.label_from, options.mask, options.pair, options.column))

    def _own_split(self, name: str, part: Inventory) -> str | None:
        """Return a split for a source that names none and has none, beside one that is named train.

        It may be held out.
        """
        if (
            name in self._splits
            or "train" not in self._splits.values()
            or any(s.split != "train" for s in part.samples)
        ):
            return None
        return re.sub(r"[^\w.-]+", "_", base_name(name).lower())

    def _add(self, merged: Inventory, name: str, part: Inventory, number: int, stamps: dict[Any, int]) -> None:
        """Add the samples of one source.

        If it is named as a split, it is that split, unless it has splits of its own.
        """
        split = self._splits.get(name)
        is_one = self.context.are_splits or all(sample.split == "train" for sample in part.samples)
        if split not in (None, "train") and is_one and part.classes == ["-1"]:
            part.target, part.classes = "none", []
        for sample in part.samples:
            sample.id, sample.origin = f"{name}/{sample.id}", sample.origin and f"{name}/{sample.origin}"
            sample.below = 0 if part.keeps_order else sample.below + len(name) + 1
            sample.files = tuple([_of_part(file, name, number, stamps) for file in sample.files])
            sample.split = split if split and is_one else sample.split
            sample.label = None if part.target == "none" else sample.label
        merged.samples += part.samples
        merged.skipped += [Skip(f"{name}/{path}", reason) for path, reason in part.skipped]
        merged.left_out += [f"{name}/{path}" for path in part.left_out]
        merged.ignored += part.ignored
        merged.columns |= part.columns
        merged.warnings += [
            warning._replace(
                paths=tuple(f"{name}/{path}" for path in warning.paths), message=f"{name}: {warning.message}"
            )
            for warning in part.warnings
            if warning.kind not in _JUDGED_TOGETHER
        ]


def _merge_boxes(merged: Inventory, parts: dict[str, Inventory]) -> None:
    """Merge the classes and category ids of sources that have boxes."""
    specs = [part.boxes for part in parts.values() if part.boxes]
    if not specs:
        return
    if len(specs) < len(parts) or len({spec.keypoints for spec in specs}) > 1:
        raise DataError(f"The sources {some(parts)} differ in their boxes or keypoints. Pack them alike.")
    merged.classes = list(dict.fromkeys(name for part in parts.values() for name in part.classes))
    merged.boxes = specs[0]._replace(
        category_ids={n: id for spec in specs[::-1] for n, id in spec.category_ids.items()}
    )
    merged.warnings = [warning for warning in merged.warnings if warning.kind != "no_labels"]


def _of_part(file: File, name: str, number: int, stamps: dict[Any, int]) -> File:
    """Return a file as the merged source has it.

    Files on two devices that share a name and a stamp get other stamps.
    """
    is_first = stamps.setdefault((base_name(file.path), file.stamp), number) == number
    stamp = file.stamp if is_first else file.stamp + as_bytes(name)
    return File(file.path, file.size, stamp, (number, file.stamp, file.locator))


def _refuse_overlap(sources: Sequence[Any]) -> None:
    paths = sorted(f"{s.rstrip('/') if is_url(s) else os.path.realpath(s)}/" for s in sources if isinstance(s, str))
    for outer, inner in pairwise(paths):
        if inner.startswith(outer):
            raise UsageError(f"{os.path.basename(inner[:-1])} is given twice as SRC, or lies in another. Give it once.")


def _merged_targets(merged: Inventory, parts: dict[str, Inventory]) -> Targets:
    """Turn each label back into cells, so that a table or a list of classes can still apply."""
    labelled = {name: part for name, part in parts.items() if part.target != "none"}
    if not labelled:
        return Targets()
    if len(targets := {part.target: name for name, part in labelled.items()}) > 1:
        spelled = some(f"{target} in {name}" for target, name in targets.items())
        raise DataError(f"The sources have different kinds of label: {spelled}. Choose one with --target.")
    bare = {sample.split: sample.id for sample in merged.samples if sample.label is None}
    if mixed := bare.keys() & {sample.split for sample in merged.samples if sample.label is not None}:
        raise DataError(
            f"{bare[min(mixed)]} has no label, and other samples of {min(mixed)} have. Sort its source into class "
            "folders, give all the labels with --labels, or pass --target none."
        )
    merged.unlabelled = set(bare)
    # Numbers that one source has for indices say nothing about the names in another.
    are_numbers = {name: all(map(str.isdecimal, part.classes)) for name, part in labelled.items() if part.classes}
    if len(set(are_numbers.values())) > 1:
        advice = "If they are the same classes, list their names in index order for --classes."
        numbered = next(name for name in are_numbers if are_numbers[name])
        merged.warn("odd_labels", (), f"{numbered} has numbers for classes, and others have names. {advice}")
    classes = list(dict.fromkeys(name for part in labelled.values() for name in part.classes))
    are_fixed = any(part.classes_are_fixed or part.is_pack for part in labelled.values())
    labels: dict[Cells, Any] = {}
    for sample in (sample for sample in merged.samples if sample.label is not None):
        sample.cells = cells_of(sample.label)
        labels[sample.cells] = sample.label
    return Targets(next(iter(targets)), classes if are_fixed else sorted(classes), are_fixed, labels)


class _MergedFetcher(Fetcher):
    """A file's locator is the number of its source, and its stamp and locator there."""

    def __init__(self, fetchers: Sequence[Fetcher]) -> None:
        if len({fetcher.gives_arrays for fetcher in fetchers}) > 1:
            raise UsageError(
                "Image files cannot be merged with arrays or packs. Pack the files first, and merge packs."
            )
        self._fetchers = fetchers
        self.in_process = any(fetcher.in_process for fetcher in fetchers)
        self.gives_arrays = any(fetcher.gives_arrays for fetcher in fetchers)
        self.streams = any(fetcher.streams for fetcher in fetchers)

    def read(self, files: Sequence[File]) -> Iterator[Any]:
        for number, run in groupby(files, lambda file: file.locator[0]):
            yield from self._fetchers[number].read([File(*file[:2], *file.locator[1:]) for file in run])

    def open(self, file: File) -> BinaryIO:
        return self._fetchers[file.locator[0]].open(File(*file[:2], *file.locator[1:]))

    def is_visible(self) -> bool:
        return all(fetcher.is_visible() for fetcher in self._fetchers)

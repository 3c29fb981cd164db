"""These checks ask whether the ids of all the masks together can be what the user meant."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

from shrinkpack.errors import Problem, some
from shrinkpack.imaging.spec import MaskIds
from shrinkpack.inventory import Inventory

_TABLE = "--mask-colours FILE, which has a line such as '255 255 255' for each id, from 0 up"
_LEVELS_APART = 16  # ids that are all this far apart were chosen to be seen


class MaskSummary:
    def __init__(self, inventory: Inventory, is_partial: bool) -> None:
        self._is_partial = is_partial
        self._inventory = inventory
        self._ignored = inventory.mask_spec.ignore_index
        self._has_table = bool(inventory.mask_spec.colours)
        self._classes = len(inventory.classes) if inventory.target == "none" and not inventory.boxes else 0
        self._paths: defaultdict[MaskIds, list[str]] = defaultdict(list)

    def add(self, path: str | None, mask: MaskIds) -> None:
        """Add a mask. One without a path is in the pack already: it shows what is usual, and is never blamed."""
        self._paths[mask] += [] if path is None else [path]

    @property
    def ids(self) -> set[int]:
        """Return the ids that any mask holds."""
        return {id for mask in self._paths for id in mask.ids}

    def problems(self) -> Iterator[Problem]:
        """Yield at most one problem, since each fault would set off the checks after it."""
        for kind, is_odd, words in self._checks():
            if paths := sorted(path for mask, paths in self._paths.items() if is_odd(mask) for path in paths):
                at = list(self._inventory.kinds).index("mask")
                odd = set(paths)
                files = sorted(s.files[at].path or s.id for s in self._inventory.samples if s.id in odd)
                yield Problem(kind, tuple(paths), f"{len(paths):,} of the masks ({some(files, 3)}) {words}.")
                return

    def _count(self, is_counted: Callable[[MaskIds], object]) -> int:
        return sum(len(paths) or 1 for mask, paths in self._paths.items() if is_counted(mask))

    def _checks(self) -> Iterator[tuple[str, Callable[[MaskIds], object], str]]:
        ignored = self._ignored
        ids = sorted(self.ids - {ignored})
        if not self._has_table:
            yield from self._checks_of_raw_ids(ids)
        if ids and ids[0] < 0:
            yield "mask_ids", lambda m: ids[0] in m.ids, f"hold the id {ids[0]}. Pass --ignore-index={ids[0]}"
        if self._classes and (beyond := {id for id in ids if id >= self._classes}):
            yield (
                "mask_ids",
                lambda mask: beyond.intersection(mask.ids),
                f"hold ids that --classes does not name ({some(sorted(beyond))}): its {self._classes} names "
                f"count from 0. Add the missing names, or renumber the masks with {_TABLE}",
            )
        if ids == [0] and self._count(lambda _: True) > 1 and ignored not in self.ids and not self._is_partial:
            words = f"hold nothing but {some(ids)}. Check the masks' folder, and that --size is not too small"
            yield "empty_mask", lambda _: True, words

    def _checks_of_raw_ids(self, ids: list[int]) -> Iterator[tuple[str, Callable[[MaskIds], object], str]]:
        ignored = self._ignored
        words = "have smoothed edges, whose levels become ids. Threshold them, and resize only by nearest"
        yield "blended_mask", lambda mask: mask.is_blended, words

        if self._inventory.mask_spec.is_binary:
            words = "hold further ids, while the others hold only 0 and 255, which became 0 and 1. Save them alike"
            yield "mixed_masks", lambda mask: mask.ids[-1] > 1, f"{words}, or pass --ignore-index 255 to keep all ids"

        meanings: defaultdict[int, set[int]] = defaultdict(set)
        for colour, id in (pair for mask in self._paths for pair in mask.colours):
            meanings[colour].add(id)
        for colour in (colour for colour in sorted(meanings, reverse=True) if len(meanings[colour]) > 1):
            rarest, *_, usual = sorted(
                ((colour, id) for id in sorted(meanings[colour], reverse=True)),
                key=lambda pair: self._count(lambda mask: pair in mask.colours),
            )
            name = {0: "black", 0xFFFFFF: "white"}.get(colour, f"#{colour:06x}")
            yield (
                "mixed_masks",
                lambda mask, pair=rarest: pair in mask.colours,  # type: ignore[misc]
                f"give {name} the id {rarest[1]}, and others give it {usual[1]}, since their "
                f"depths or palettes differ. Give each colour one id with {_TABLE}",
            )

        def is_void(mask: MaskIds) -> bool:
            return ignored in mask.ids and set(mask.ids) <= {0, ignored}

        def has_classes(mask: MaskIds) -> bool:
            return not set(mask.ids) <= {0, ignored}

        # Where classes and the ignore index go together, a few masks may well hold only the second.
        is_in_use = self._count(lambda mask: has_classes(mask) and ignored in mask.ids)
        if ignored and (not is_in_use or self._count(is_void) >= self._count(has_classes)):
            words = f"hold only 0 and {ignored}, which is the --ignore-index"
            yield "void_mask", is_void, f"{words}. If that is the foreground, number it with {_TABLE}"
        is_spaced = 1 < len(ids) <= _LEVELS_APART and all(b - a >= _LEVELS_APART for a, b in pairwise(ids))
        if is_spaced and ids[0] == 0 and ids[-1] >= 4 * _LEVELS_APART:
            words = f"hold ids ({some(ids, 8)}) that look like levels of gray. Number them from 0 with {_TABLE}"
            yield "mask_ids", lambda mask: mask.ids[-1] > 0, words

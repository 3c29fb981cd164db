"""The samples against those that the pack holds: which is which, and so which split each belongs in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shrinkpack.errors import Problem, counted, some
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample, base_name, stem
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.duplicates import UNKNOWN, Digests, same_images
from shrinkpack.packing.settings import SPLITTING, PackSettings
from shrinkpack.packing.spec import Recipe, key_samples
from shrinkpack.sources.splits import draw_splits, is_drawn

COPIES = "copies of held-out images"  # the reason under which they are counted as ignored

_MANY = 0.05  # of train
_OF_PIXELS = (*PixelSpec._fields, "encode", "quality", "clean_size", "keep_clean", "augment")


class Row(NamedTuple):
    """A sample as the pack holds it."""

    id: str
    key: bytes
    split: str
    label: int  # the class index, or else a checksum of the label


class Match(NamedTuple):
    """How the pack's rows pair up with the samples."""

    rows: dict[str, Row]  # by the id of the sample that each has become
    gone: list[Row]
    undecided: int  # how many samples may yet prove to be among those, once they are decoded


# The ways to know a sample again by its id and its digest, the surest first. A file is relabelled by moving it, the
# rows of an array shift, and a file is edited or converted in place.
_MARKS: tuple[Callable[[str, bytes | None], Hashable], ...] = (
    lambda id, digest: digest and (id, digest),
    lambda id, digest: digest,
    lambda id, digest: id,
    lambda id, digest: stem(id),
    lambda id, digest: stem(base_name(id)),
)


def match_rows(
    rows: Sequence[Row], samples: Sequence[Sample], digests: Mapping[bytes, bytes], *, by_name: bool
) -> Match:
    """Pair each row with at most one sample. Where the pixels cannot tell, a moved file is known `by_name`."""

    def content(key: bytes) -> bytes | None:
        return key if (digest := digests.get(key)) == UNKNOWN else digest

    by_id = {row.id: row for row in rows}
    found = {s.id: row for s in samples if (row := by_id.get(s.id)) and row.key == s.key}
    rows = [row for row in rows if row.id not in found]
    samples = [sample for sample in samples if sample.id not in found] if rows else []
    # Equal keys come first, since they say the same as equal digests before anything is decoded.
    for step, mark in enumerate((_MARKS[1], *_MARKS[: None if by_name else -1])):
        of: Callable[[bytes], bytes | None] = content if step else bytes
        waiting = defaultdict(list)
        for row in reversed(rows):
            waiting[mark(row.id, of(row.key))].append(row)
        for sample in samples:
            if (sign := mark(sample.id, of(sample.key))) and waiting.get(sign):
                found[sample.id] = waiting[sign].pop()
        rows = [row for alike in waiting.values() for row in alike]
        samples = [sample for sample in samples if sample.id not in found]
    return Match(found, rows, sum(sample.key not in digests for sample in samples))


class Placement:
    """Settles the splits, as far as the digests are known. It is run again whenever more samples are decoded."""

    def __init__(self, inventory: Inventory, recipe: Recipe, cache: RowCache, digests: Digests) -> None:
        self.match = Match({}, [], 0)
        self._inventory, self._recipe, self._cache, self._digests = inventory, recipe, cache, digests
        self._left_out: list[Sample] = []
        self._rows = [
            Row(id, key, split, label)
            for split, facts in cache.packed
            for id, key, label in zip(facts.ids, facts.row_keys(), facts.labels, strict=True)
        ]
        self._kept = _kept_splits(recipe.settings)
        digests.held_out = {digest: name for digest, name in digests.held_out.items() if name in self._kept}
        self._hold_out([(row.key, row.split) for row in self._rows if row.split in self._kept])

    def settle(self) -> None:
        """Keep each sample in its split and each copy beside its original, and leave train's copies out."""
        inventory, options = self._inventory, self._recipe.settings.options
        known = self._digests.by_key
        has_other_pixels = any(map(self._recipe.settings.has_changed, _OF_PIXELS))
        self.match = match_rows(self._rows, inventory.samples + self._left_out, known, by_name=has_other_pixels)
        copies = same_images(inventory.samples, [known.get(sample.key) for sample in inventory.samples])
        if "train_copies" not in options.allow and (surplus := copies_in_train(copies, options.split or {})):
            ids = {sample.id for sample in surplus}
            inventory.samples = [sample for sample in inventory.samples if sample.id not in ids]
            inventory.ignored[COPIES] += len(ids)
            self._left_out += surplus
            copies = [alike for alike in copies if ids.isdisjoint(sample.id for sample in alike)]
        if options.split and (copies or self._rows or self._digests.held_out or inventory.skipped):
            before = [sample.split == "train" for sample in inventory.samples]
            draw_splits(inventory, options, self._pins(), copies)
            self._key_anew([s for s, was in zip(inventory.samples, before, strict=True) if was != (s.split == "train")])
        self._cache.compare(inventory.samples, self._recipe.labels)

    def _pins(self) -> dict[str, str]:
        """Return by id the split that a sample has had."""
        samples, known, held_out = self._inventory.samples, self._digests.by_key, self._digests.held_out
        by_name = {stem(base_name(row.id)): row.split for row in self.match.gone if row.split != "train"}
        pins = {s.id: split for s in samples if (split := by_name.get(stem(base_name(s.id))))} if by_name else {}
        pins |= {id: row.split for id, row in self.match.rows.items()}  # those before were moved and edited at once
        pins |= {s.id: split for s in samples if (split := held_out.get(known.get(s.key, UNKNOWN)))}
        return {id: split for id, split in pins.items() if split in self._kept}

    def _key_anew(self, moved: Sequence[Sample]) -> None:
        """Baking makes the rows of train otherwise than the others."""
        recipes, options = self._recipe.splits, self._recipe.settings.options
        for sample in moved if recipes.train != recipes.others else ():
            digest = self._digests.by_key.get(sample.key)
            key_samples([sample], recipes.of(sample.split), self._inventory, options)
            self._cache.aliases.apply([sample])
            if digest:
                self._digests.by_key.setdefault(sample.key, digest)

    def _hold_out(self, keys_and_splits: Sequence[tuple[bytes, str]]) -> None:
        known, shares = self._digests.by_key, self._recipe.settings.options.split or {}
        self._digests.held_out |= {known.get(key, UNKNOWN): split for key, split in keys_and_splits if split in shares}
        self._digests.held_out.pop(UNKNOWN, None)

    def remember(self) -> None:
        """Store the digests, once the pack is published."""
        samples = self._inventory.samples
        self._hold_out([(sample.key, sample.split) for sample in samples if sample.split != "train"])
        keys = [sample.key for sample in samples + self._left_out] + [row.key for row in self._rows]
        self._digests.save(dict.fromkeys(keys))

    def findings(self) -> Iterator[Problem]:
        """Yield what there is to say of the copies that were left out."""
        shares = self._recipe.settings.options.split or {}
        kept = sum(is_drawn(sample, shares) for sample in self._inventory.samples) if self._left_out else 0
        return review_copies(self._left_out, kept + len(self._left_out))


def _kept_splits(settings: PackSettings) -> set[str]:
    """Return the splits whose samples stay where they are. Only this run's own options can ask for a new draw."""
    shares = settings.options.split or {}
    old = (settings.upkeep.recipe.get("split") if settings.upkeep else None) or {}
    is_redrawn = any(settings.asks(name) for name in SPLITTING if name != "split")
    if is_redrawn or any(shares.get(name, 0) < share for name, share in old.items()):
        return set()
    is_same = not settings.options.fresh and not any(map(settings.has_changed, SPLITTING))
    return {*shares, *["train"] * is_same}


def copies_in_train(copies: Sequence[Sequence[Sample]], shares: Mapping[str, float]) -> list[Sample]:
    """Return those of the source's train that are copies of an image that the source itself holds out."""
    torn = (alike for alike in copies if not all(_may_be_trained(sample, shares) for sample in alike))
    return [sample for alike in torn for sample in alike if is_drawn(sample, shares)]


def _may_be_trained(sample: Sample, shares: Mapping[str, float]) -> bool:
    return is_drawn(sample, shares) or sample.split == "train_unlabelled"


def review_copies(surplus: Sequence[Sample], total: int) -> Iterator[Problem]:
    """Yield the finding about train's copies of held-out images. `total` counts train with them."""
    if ids := tuple(sorted(sample.id for sample in surplus)):
        found = f"Train has copies of held-out images, in {counted(len(ids), 'sample')} of {total:,}: {some(ids, 3)}."
        keeping = "To train on them all the same, pass --allow train_copies."
        if len(ids) > _MANY * total:
            advice = "Check that the splits are different data, or pass --allow many_copies to leave the copies out."
            yield Problem("many_copies", ids, f"{found} {advice} {keeping}")
        else:
            yield Problem("train_copies", ids, f"{found} They are left out. {keeping}")

"""Each sample stays in the split that it has had, and no duplicate of a held-out image reaches train."""

from collections.abc import Iterator, Mapping, Sequence

from shrinkpack.errors import Problem, counted, some
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.inventory import Inventory, Sample, base_name, stem
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.changes import Match, match_rows, rows_of
from shrinkpack.packing.duplicates import UNKNOWN, Digests, same_images
from shrinkpack.packing.settings import SPLITTING, PackSettings
from shrinkpack.packing.spec import PackSpec, key_samples
from shrinkpack.sources.splits import draw_splits, is_drawn

_IGNORED_AS = "copies of held-out images"
_MANY = 0.05  # of train
_PIXEL_OPTIONS = (*PixelSpec._fields, "encode", "quality", "clean_size", "keep_clean", "augment")


class SplitKeeper:
    """This settles the splits as far as the digests are known, and again whenever more samples are decoded."""

    def __init__(self, inventory: Inventory, spec: PackSpec, cache: RowCache, digests: Digests) -> None:
        self.match = Match({}, [], 0)
        self._inventory, self._spec, self._cache, self._digests = inventory, spec, cache, digests
        self._shares = spec.options.split or {}
        self._left_out: list[Sample] = []
        self._rows = rows_of(cache.packed) if cache.packed else []
        self._kept = _kept_splits(spec.settings)
        digests.held_out = {digest: name for digest, name in digests.held_out.items() if name in self._kept}
        self._hold_out([(row.key, row.split) for row in self._rows if row.split in self._kept])

    def settle(self) -> None:
        """Keep each sample in its split and each duplicate beside its original, and leave train's duplicates out."""
        inventory, digests = self._inventory, self._digests
        if self._rows:
            has_other_pixels = any(map(self._spec.settings.has_changed, _PIXEL_OPTIONS))
            samples = inventory.samples + self._left_out
            self.match = match_rows(self._rows, samples, digests.content_of, by_name=has_other_pixels)
        duplicates = same_images(inventory.samples, [digests.by_key.get(sample.key) for sample in inventory.samples])
        if "train_copies" not in self._spec.options.allow:
            duplicates = self._leave_out_leaks(duplicates)
        # Without any of these, the splits that the source drew stand.
        if self._shares and (duplicates or self._rows or digests.held_out or inventory.skipped):
            self._draw_again(duplicates)
        self._cache.compare(inventory.samples, self._spec.labels)

    def _leave_out_leaks(self, duplicates: list[list[Sample]]) -> list[list[Sample]]:
        """Take train's copies of held-out images out of the inventory, and return the other sets of duplicates."""
        if not (leaks := copies_in_train(duplicates, self._shares)):
            return duplicates
        ids = {sample.id for sample in leaks}
        self._inventory.samples = [sample for sample in self._inventory.samples if sample.id not in ids]
        self._inventory.ignored[_IGNORED_AS] += len(ids)
        self._left_out += leaks
        return [alike for alike in duplicates if ids.isdisjoint(sample.id for sample in alike)]

    def _draw_again(self, duplicates: list[list[Sample]]) -> None:
        inventory, specs = self._inventory, self._spec.rows
        was_train = [sample.split == "train" for sample in inventory.samples]
        draw_splits(inventory, self._spec.options, self._earlier_splits(), duplicates)
        if specs.train == specs.others:
            return
        # Baking gives the rows of train other keys, so a sample that has crossed over needs a new one.
        for sample, was in zip(inventory.samples, was_train, strict=True):
            if was != (sample.split == "train"):
                digest = self._digests.by_key.get(sample.key)
                key_samples([sample], specs.of(sample.split), inventory, self._spec.options)
                if self._cache.touched:
                    self._cache.touched.restore_keys([sample])
                if digest:
                    self._digests.by_key.setdefault(sample.key, digest)

    def _earlier_splits(self) -> dict[str, str]:
        """Return by id the split that each sample has had. Each source of that knowledge overrides the one before."""
        samples, known, held_out = self._inventory.samples, self._digests.by_key, self._digests.held_out
        splits = {}
        # A file that was both moved and edited is known only by its name.
        if by_name := {stem(base_name(row.id)): row.split for row in self.match.gone if row.split != "train"}:
            splits = {s.id: split for s in samples if (split := by_name.get(stem(base_name(s.id))))}
        splits |= {id: row.split for id, row in self.match.rows.items()}
        splits |= {s.id: split for s in samples if (split := held_out.get(known.get(s.key, UNKNOWN)))}
        return {id: split for id, split in splits.items() if split in self._kept}

    def _hold_out(self, keys_and_splits: Sequence[tuple[bytes, str]]) -> None:
        known, held_out = self._digests.by_key, self._digests.held_out
        held_out |= {known.get(key, UNKNOWN): split for key, split in keys_and_splits if split in self._shares}
        held_out.pop(UNKNOWN, None)

    def remember(self) -> None:
        """Store the digests, once the pack is published."""
        samples = self._inventory.samples
        self._hold_out([(sample.key, sample.split) for sample in samples if sample.split != "train"])
        keys = [sample.key for sample in samples + self._left_out] + [row.key for row in self._rows]
        self._digests.save(dict.fromkeys(keys))

    def findings(self) -> Iterator[Problem]:
        """Yield what there is to say of the duplicates that were left out."""
        if self._left_out:
            kept = sum(is_drawn(sample, self._shares) for sample in self._inventory.samples)
            yield from review_copies(self._left_out, kept + len(self._left_out))


def _kept_splits(settings: PackSettings) -> set[str]:
    """Return the splits whose samples stay where they are. Only this run's own options can ask for a new draw."""
    shares = settings.options.split or {}
    old_shares = settings.old_recipe.get("split") or {}
    is_redrawn = any(settings.overrides(name) for name in SPLITTING if name != "split")
    if is_redrawn or any(shares.get(name, 0) < share for name, share in old_shares.items()):
        return set()
    if settings.options.fresh or any(map(settings.has_changed, SPLITTING)):
        return set(shares)  # A larger share is taken from train.
    return {*shares, "train"}


def copies_in_train(duplicates: Sequence[Sequence[Sample]], shares: Mapping[str, float]) -> list[Sample]:
    """Return the samples of the source's train that are copies of an image which the source itself holds out."""

    def is_held_out(sample: Sample) -> bool:
        return not is_drawn(sample, shares) and sample.split != "train_unlabelled"

    leaking = (alike for alike in duplicates if any(map(is_held_out, alike)))
    return [sample for alike in leaking for sample in alike if is_drawn(sample, shares)]


def review_copies(copies: Sequence[Sample], total: int) -> Iterator[Problem]:
    """Yield the finding about train's copies of held-out images. `total` counts train with them."""
    if ids := tuple(sorted(sample.id for sample in copies)):
        found = f"Train has copies of held-out images, in {counted(len(ids), 'sample')} of {total:,}: {some(ids, 3)}."
        keeping = "To train on them all the same, pass --allow train_copies."
        if len(ids) > _MANY * total:
            advice = "Check that the splits are different data, or pass --allow many_copies to leave the copies out."
            yield Problem("many_copies", ids, f"{found} {advice} {keeping}")
        else:
            yield Problem("train_copies", ids, f"{found} They are left out. {keeping}")

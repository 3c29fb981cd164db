"""A Loader takes a PackDataset or a Subset of one, as a DataLoader does, with its rows and its transforms."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, Subset, WeightedRandomSampler

from shrinkpack.augment import Compose
from shrinkpack.augment.translate import needs_translation
from shrinkpack.errors import UsageError, counted
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.script_sampler import ScriptSampler
from shrinkpack.loading.dataset import PackDataset, dataset_over
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.sample_transforms import as_dataset_pipeline


class Unwrapped(NamedTuple):
    """This is a dataset with any Subsets round it taken off."""

    base: Any
    rows: Indices | None  # the row of `base` for each sample
    numbers: object  # the innermost Subset's own `indices`, which may be a fold


def unwrap(data: object) -> Unwrapped:
    rows = numbers = None
    while isinstance(data, Subset):
        _refuse_own_items(data, Subset)
        numbers, count = data.indices, len(data.dataset)  # type: ignore[arg-type]
        own = np.asarray(numbers.cpu() if isinstance(numbers, torch.Tensor) else numbers)
        if not own.size:
            raise UsageError("This Subset is empty, so there is nothing to load.")
        if own.ndim != 1 or own.dtype.kind not in "iu" or own.min() < -count or own.max() >= count:
            raise UsageError(f"A Subset's indices must be row numbers below {count:,}, not {numbers!r:.80}.")
        own = own.astype(np.int64) % count
        rows, data = own if rows is None else own[rows], data.dataset
    return Unwrapped(data, rows, numbers)


class GivenDataset:
    """This is the dataset that a Loader was given in place of a pack. `whole` is the PackDataset inside it."""

    def __init__(self, data: Dataset[Any]) -> None:
        self.data = data
        whole, self.rows, self.numbers = unwrap(data)
        if not isinstance(whole, PackDataset):
            remedy = "Give it a list of the packs." if hasattr(whole, "datasets") else "Pack it with shrinkpack.pack."
            raise UsageError(
                f"A Loader takes a pack, a PackDataset or a Subset of one, and this is a {type(whole).__name__}. "
                + remedy
            )
        _refuse_own_items(whole, PackDataset)
        self.whole = whole
        self._transforms: tuple[object, ...] | None = None

    def check_arguments(self, split: object, generation: object, **for_opening: object) -> None:
        """Refuse the Loader's arguments that would open something other than what the dataset has open."""
        if split not in ("train", self.whole.split):
            for_opening["split"] = split
        if generation not in (None, self.whole.generation):
            for_opening["generation"] = generation
        if given := [name for name, value in for_opening.items() if value]:
            raise UsageError(f"The dataset is open already, so give {given[0]} to PackDataset, and not to the Loader.")

    def new_transforms(self) -> dict[str, Any]:
        """Return the Loader's options for the dataset's transforms, or nothing if those are as they last were."""
        data = self.whole
        current = data.transforms, data.transform, data.target_transform
        if self._transforms and all(now is before for now, before in zip(current, self._transforms, strict=True)):
            return {}
        steps = [
            as_dataset_pipeline(each, pil=data.pil) for each in (data.transforms, data.transform) if each is not None
        ]
        has_pairs = any(field.has_values and name != "image" for name, field in data.fields.items())
        if data.transform is not None and not needs_translation(data.transform) and has_pairs and steps[-1].resizes:
            raise UsageError(
                "The dataset's transform resizes the image alone, and a Loader would resize its pairs too. "
                "Pack each at the size that it needs, or use a DataLoader."
            )
        transform = Compose(steps) if len(steps) > 1 else next(iter(steps), None)
        return {"transform": transform, "target_transform": data.target_transform}

    def note_transforms(self) -> None:
        self._transforms = self.whole.transforms, self.whole.transform, self.whole.target_transform

    def moved_to(self, mapped: MappedSplit) -> "GivenDataset":
        """Return the same over another generation. The script's own dataset stays on the one that it opened."""
        moved = copy(self)
        moved.whole = dataset_over(mapped, self.whole)
        moved.data = moved.whole if self.rows is None else Subset(moved.whole, self.rows.tolist())
        return moved


def part_behind(sampler: ScriptSampler, count: int, chosen: Indices | None) -> Unwrapped | None:
    """Return the Subset that a sampler was made for, if it shows one that is smaller than the rows that were `chosen`.

    The split has `count` rows. A sampler that was made for fewer samples, but does not show which, is refused.
    """
    available = count if chosen is None else len(chosen)
    for layer in sampler.layers:
        made_for = getattr(layer, "data_source", getattr(layer, "dataset", None))
        if isinstance(made_for, Subset):
            part, length = unwrap(made_for), len(made_for)
            is_within = chosen is None or (length < available and np.isin(part.rows, chosen).all())  # type: ignore[arg-type]
            if len(part.base) == count and is_within:
                return part
        else:
            length = len(layer.weights) if isinstance(layer, WeightedRandomSampler) else available
        if length < available:
            raise UsageError(
                f"This {type(layer).__name__} was made for {counted(length, 'sample')}, and the Loader has "
                f"{available:,}, so it could draw held-out ones. Give the Loader the Subset that it was made for, or "
                "its rows as indices."
            )
    return None


def _refuse_own_items(data: Any, base: type[Any]) -> None:
    if type(data).__getitem__ is not base.__getitem__:
        raise UsageError(
            f"{type(data).__name__} has a __getitem__ of its own, which a Loader would never call. "
            f"Pass a plain {base.__name__}, with the work as its transform or as augment=, or use a DataLoader."
        )

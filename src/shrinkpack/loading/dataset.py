"""`PackDataset` reads a split of a pack one sample at a time."""

import operator
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import starmap
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from shrinkpack.errors import DataError, UsageError, whole_number
from shrinkpack.fields import Field, Kind, as_tensor
from shrinkpack.loading.coco import ground_truth
from shrinkpack.loading.common.devices import resolve_device
from shrinkpack.loading.rows.annotations import read_boxes, read_columns
from shrinkpack.loading.rows.copies import find_copies, image_digests
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.numbers import Origin, as_folds, for_scoring, note_open, origin_of
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.resident import upload
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.sample_transforms import SampleTransforms, check_for_pillow, check_transform
from shrinkpack.loading.sampling.folds import even_folds, stable_folds, units_of, without_folders
from shrinkpack.store.locations import Location
from shrinkpack.store.manifest import BoxSpec

_CHECK_SECONDS = 5  # between two looks at the shards' stamps


class PackDataset(Dataset[tuple[Any, ...]]):
    """Read a split's samples as they are stored, but decoded. This is an ordinary map-style Dataset.

    A sample is a tuple of the image, any mask and pairs, and then the label or the boxes.

    The shards are mapped, so opening is quick and DataLoader workers share one copy of the data under fork or spawn.
    Everything handed out is a copy that is safe to edit. The dataset stays on the generation that it opened.

    Args:
        pack: The pack's folder or URL, or a list of several to read as one, with their classes merged by name.
        split: The split to read, or a list of several to read as one.
        transform: Applied to the image tensor of each sample. It may not move pixels away from a mask or from boxes.
            A SPEC, a list or a pipeline of Albumentations gets the whole sample, and moves those too.
        target_transform: Applied to the label of each sample.
        pil: Give images as Pillow images, which any existing transform takes. A mask stays a tensor.
        transforms: Applied first, to the image, the boxes, the mask and the pairs together, as torchvision's v2 are.
        generation: A generation that is still kept. The default is the newest.
        verify: Check every file's checksum on opening, even if this machine has checked it before.
        cache_dir: Where the files of a URL are kept.
        cache_size: The limit of that cache, in bytes or as text such as "20GB".
        storage_options: Passed to fsspec for a URL.

    Example:
        >>> data = PackDataset("data", "train")
        >>> image, label = data[0]
        >>> loader = Loader(data, batch_size=256, shuffle=True)
    """

    transforms: Callable[..., Any] | None = None
    pil = False
    _next_check = 0.0  # when to look for shards that have changed, by time.monotonic

    def __init__(
        self,
        pack: Location | Sequence[Location],
        split: str | Sequence[str] = "train",
        transform: Any = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        pil: bool = False,
        transforms: Any = None,
        generation: int | Sequence[int] | None = None,
        verify: bool = False,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._mapped = open_split(
            pack,
            split,
            generation,
            verify=verify,
            cache_dir=cache_dir,
            cache_size=cache_size,
            storage_options=storage_options,
        )
        self._mapped.checker.start()
        self._copy = 0
        if pil:
            check_for_pillow(self._fields)
        self.pil = pil
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = transforms
        note_open(self, self._mapped)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "target_transform", "transforms") and value is not None and "_mapped" in vars(self):
            check_transform(name, value, self._mapped, pil=self.pil)
        if name in ("transform", "transforms", "pil"):
            vars(self).pop("_sample_transforms", None)
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._mapped)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, ...]:
        mapped, fields = self._mapped, self._fields
        if (origin := origin_of(index)) and (mapped := self._rows_for(origin)).is_clean:
            fields = mapped.split.fields
        row, count = operator.index(index), len(self)
        if not -count <= row < count:
            raise IndexError(f"There is no row {row}: split '{self.split}' has {count:,}.")
        row %= count
        if mapped.checker.failure or time.monotonic() > self._next_check:
            mapped.checker.start()
            self._next_check = time.monotonic() + _CHECK_SECONDS
        number = bisect_right(self._starts, row) - 1
        shard = mapped.shards(0 if mapped.is_clean else self._copy)[number]
        sample: dict[str, Any] = {}
        for name, field in fields.items():
            value = self._read(field, shard[name], number, row - self._starts[number])
            sample[name] = value if field.is_class_index else as_tensor(value)
        if self.pil or self.transforms is not None or self.transform is not None:
            sample = self._sample_transforms(sample, fields)
        if self.target_transform is not None and "label" in sample:
            sample["label"] = self.target_transform(sample["label"])
        return tuple(sample.values())

    @cached_property
    def _sample_transforms(self) -> SampleTransforms:
        return SampleTransforms(self.transforms, self.transform, self._mapped, pil=self.pil)

    def _rows_for(self, origin: Origin) -> MappedSplit:
        """Return the rows that an item of a fold means, which is what a Subset passes."""
        if not origin.fits(self._mapped):
            raise origin.refusal(self._mapped, "Open this dataset with generation=data.generation.")
        if origin.is_held_out:
            return for_scoring(self._mapped, may_differ=bool(self.transform or self.transforms))
        return self._mapped

    def _read(self, field: Field, rows: Any, shard: int, row: int) -> Any:
        try:
            return field.sample(rows, row)
        except DataError as error:
            raise self._mapped.damaged_row(self._starts[shard] + row, error) from None

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name, member in vars(PackDataset).items() if isinstance(member, cached_property)}
        return {key: value for key, value in vars(self).items() if key not in (*cached, "_next_check")}

    def __repr__(self) -> str:
        label = self._mapped.label
        return f"PackDataset({label!r}, split={self.split!r}, generation={self.generation}): {len(self):,} samples"

    def tensors(self, device: str | int | torch.device = "cpu") -> tuple[Tensor, ...]:
        """Return the whole split on a device, in one new tensor for each field.

        Boxes are padded, and no transform runs.
        """
        self._mapped.checker.start()
        self._mapped.checker.finish()
        if len(self._mapped.split.shapes) > 1:
            raise UsageError("These features differ in shape, so no tensor holds them. Use a Loader.")
        target, boxes = resolve_device(device), read_boxes(self._mapped)

        def tensor(name: str, field: Field) -> Tensor:
            if boxes is not None and field.is_of_boxes:
                return torch.from_numpy(boxes.padded(name, 0, len(self))).to(target)
            if field.encoding:
                return self._decoded(name).to(target)
            return field.collate(upload(self._mapped, self._copy, name, target))

        return tuple(starmap(tensor, self.fields.items()))

    def _decoded(self, name: str) -> Tensor:
        field, shards = self.fields[name], [shard[name] for shard in self._mapped.shards(self._copy)]
        if not field.numel:
            raise UsageError("These samples have different sizes, so no tensor holds them. Use a Loader with a crop.")
        rows = (self._read(field, rows, number, row) for number, rows in enumerate(shards) for row in range(len(rows)))
        return torch.from_numpy(np.fromiter(rows, ("int64" if field.is_mask else field.dtype, field.shape), len(self)))

    def folds(
        self, k: int, stratify: bool = False, seed: int = 0, *, stable: bool = False
    ) -> list[tuple[Tensor, Tensor]]:
        """Return `k` pairs of (train, held-out) rows for cross-validation, each for a Loader's `indices` or a Subset.

        No group is ever parted, and nor are identical images. The rows belong to this generation, and a Loader that is
        given them opens it.

        Args:
            k: The number of folds.
            stratify: Give each fold about its share of each class.
            seed: Another seed gives other folds.
            stable: Let a sample keep its fold when it is relabelled, and when others come and go.
        """
        k, seed = whole_number("k", k, 2), whole_number("seed", seed)
        if stable and stratify:
            raise UsageError("Folds cannot be both stable and stratified, as exact shares depend on the other samples.")
        if stratify and not ("label" in self.fields and self.classes):
            raise UsageError(f"stratify needs class labels, and split '{self.split}' has none. Leave it out.")
        clean = for_scoring(self._mapped, may_differ=True)
        clean.checker.start()
        digests = image_digests(clean)
        clean.checker.finish()
        units = units_of(self._lasting_names(digests) if stable else self.ids, self.groups, find_copies(clean, digests))
        if stable:
            return as_folds(stable_folds(units, k, seed), k, self._mapped)
        return as_folds(even_folds(units, self.targets if stratify else None, k, seed), k, self._mapped)

    def _lasting_names(self, digests: Sequence[bytes]) -> list[str]:
        if self._mapped.has_numbers_for_ids:
            return [digest.hex() for digest in digests]
        splits = (name for part in self._mapped.packs for name in part.manifest.splits)
        return without_folders(self.ids, [*self.classes, *splits])

    def set_epoch(self, epoch: int) -> None:
        """Read the baked copy that a Loader reads in this epoch. Persistent DataLoader workers do not see this."""
        self._copy = whole_number("epoch", epoch) % self.copies

    @property
    def split(self) -> str:
        """This is the name of the split. Several are joined by a plus sign."""
        return self._mapped.name

    @property
    def generation(self) -> Any:
        """This is the number of the open generation, or a list of them if there are several packs."""
        return copy(self._mapped.generation_number)

    @property
    def copies(self) -> int:
        """The split has this many baked copies, or 1 if it is not baked."""
        return self._mapped.split.copies

    @property
    def fields(self) -> dict[str, Field]:
        """This gives the kind, dtype and shape of each part of a stored sample, in order."""
        return dict(self._fields)

    @cached_property
    def _fields(self) -> dict[str, Field]:
        return {name: field for name, field in self._mapped.split.fields.items() if field.kind != Kind.MATRIX}

    @property
    def category_ids(self) -> list[int]:
        """This gives each class's id in the annotation files, or -1 if they no longer have that class."""
        ids = self._box_spec().category_ids
        specs = filter(None, (part.manifest.boxes for part in self._mapped.packs))
        pairs = {pair for spec in specs for pair in spec.category_ids.items()}
        if len(self._mapped.packs) > 1 and not len(pairs) == len(ids) == len(set(ids.values())):
            raise UsageError(
                f"{self._mapped.label}: these packs number their categories differently, so no one list fits them. "
                "Score each pack with its own category_ids."
            )
        return [ids.get(name, -1) for name in self.classes]

    def coco(self) -> dict[str, Any]:
        """Return the boxes as the content of a COCO file, in the pixels of the originals, to score predictions with.

        Its ids are those of the field `image_id` and of `category_ids`, whatever format the boxes were packed from.
        """
        return ground_truth(self._mapped, self.category_ids)

    @property
    def keypoint_names(self) -> list[str]:
        """These are the names of each box's keypoints, in order."""
        return list(self._box_spec().keypoints)

    def _box_spec(self) -> BoxSpec:
        if self._mapped.manifest.boxes is None:
            raise _NoLabelsError("This pack has no boxes. Pack it with --boxes.")
        return self._mapped.manifest.boxes

    @property
    def classes(self) -> list[str]:
        """These are the names of the classes, in the order of their indices."""
        return list(self._mapped.manifest.classes)

    @property
    def class_to_idx(self) -> dict[str, int]:
        """This gives the index of each class by its name."""
        return {name: index for index, name in enumerate(self.classes)}

    @property
    def mean(self) -> tuple[float, ...]:
        """This is the mean of each channel of the unaugmented train images, with integer pixels scaled to 0..1."""
        return self._mapped.manifest.stats["image"].mean

    @property
    def std(self) -> tuple[float, ...]:
        """This is the standard deviation of each channel, on the scale of `mean`."""
        return self._mapped.manifest.stats["image"].std

    @property
    def ignore_index(self) -> int:
        """In masks, this id stands for no class. Padding has it too."""
        return self._mapped.manifest.ignore_index

    @cached_property
    def sizes(self) -> Tensor:
        """This N x 2 tensor holds the height and the width of each stored image. Reading it decodes nothing."""
        return torch.from_numpy(RowSizes(self._mapped, None).of(np.arange(len(self)))).long()

    @cached_property
    def targets(self) -> Tensor:
        """This tensor holds every label, in row order."""
        if "label" not in self.fields:
            raise _NoLabelsError(f"Split '{self.split}' has no labels. Pack class folders, or pass --labels.")
        note_open(self, self._mapped)
        return torch.from_numpy(self._mapped.column("label"))

    @cached_property
    def ids(self) -> list[str]:
        """This lists each sample's path relative to the source, or its row number there."""
        return self._mapped.ids()

    @cached_property
    def samples(self) -> list[tuple[str, Any]]:
        """This lists each sample's id and label, as ImageFolder's does, in the order of an unshuffled Loader."""
        return list(zip(self.ids, self.targets.tolist(), strict=True))

    @cached_property
    def groups(self) -> list[str | None] | None:
        """This lists each sample's group, such as its patient. It is None if the pack was made without groups."""
        note_open(self, self._mapped)
        row_lists = list(self._mapped.row_lists())
        if all(rows.groups is None for rows in row_lists):
            return None
        return [group for rows in row_lists for group in rows.groups or [None] * len(rows.ids)]

    @cached_property
    def columns(self) -> dict[str, Tensor | list[Any]]:
        """This holds the columns that `pack --column` kept, with numbers as a tensor and text as a list."""
        return read_columns(self._mapped, list(self._mapped.manifest.columns))

    @cached_property
    def _starts(self) -> list[int]:
        return self._mapped.offsets.tolist()


def dataset_over(mapped: MappedSplit, like: PackDataset | None) -> PackDataset:
    """Return a dataset of rows that are mapped already, with the transforms of `like` if that is given."""
    dataset = PackDataset.__new__(PackDataset)
    state = dict.fromkeys(("transform", "target_transform", "transforms")) if like is None else like.__getstate__()
    vars(dataset).update(state, _mapped=mapped, _copy=0)
    return dataset


class _NoLabelsError(UsageError, AttributeError):
    """This is also an AttributeError, so that `hasattr(dataset, "targets")` answers."""

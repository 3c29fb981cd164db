"""Batches from a pack: shuffled, augmented and normalised on the device."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import torch
from numpy.typing import ArrayLike

from shrinkpack.errors import ShrinkpackWarning, UsageError, whole_number
from shrinkpack.loading.batches import BatchMaker, LoaderOptions, arguments
from shrinkpack.loading.mapping import MappedSplit, open_split
from shrinkpack.loading.order import Order, Shuffle
from shrinkpack.loading.placement import Placement, PlacementChoice, may_be_cuda, resolve_device
from shrinkpack.loading.ranks import Ranks
from shrinkpack.loading.state import InEpochs
from shrinkpack.store.locations import Location

if TYPE_CHECKING:
    from shrinkpack.augment import Compose
    from shrinkpack.loading.dataset import PackDataset

_TRAINERS = ("accelerate.accelerator", "fabric.fabric")  # which ask whether a Loader is a DataLoader


class Loader(InEpochs):
    """Iterates over a split in batches that are already on the device. Each pass is a new epoch.

    A batch is a tuple: the image, then the mask and pairs, then the label if there is one. Batches depend on the
    data, the seed and the epoch, but not on the placement, and drawing them never touches the global RNG.

    Args:
        pack: The pack's folder or URL.
        split: The split to read, or a list of several to read as one.
        batch_size: Samples in a batch, on each rank.
        shuffle: True, False, or "shards" to shuffle the shards and the rows within each, for slow disks.
        drop_last: Leave out a short last batch.
        seed: The default is `torch.initial_seed()` of rank 0.
        augment: A SPEC string, objects of `shrinkpack.augment`, torchvision transforms or a callable on a batch.
        views: Draw `augment` this many times, or each of a list. Every image and mask then comes as a tuple of views.
        normalize: Subtract the pack's mean and divide by its standard deviation, or use a given (mean, std).
        dtype: Of images and arrays. A floating-point one scales uint8 and uint16 to 0..1. None means as stored.
        channels_last: Deliver images in that memory format.
        fields: The parts of a batch, in order. They may name columns, and "index", each sample's row in `dataset`.
        as_dict: Yield dicts by field name instead of tuples.
        device: "auto" is CUDA, else MPS, else the CPU. A GPU is chosen at first use.
        placement: Where the data is kept: on the "device", in "host" memory, or mapped from "disk".
        workers: The threads that decode an encoded pack. The default is this rank's share of the cores.
        indices: The rows to use, such as one fold's. Only those are kept in memory.
        weights: Draw with replacement: "balanced" for equally likely classes, or a weight for each row of the split.
        num_samples: The weighted draws of an epoch, over all ranks. The default is the number of rows.
        rank: The default comes from torch.distributed.
        world_size: Likewise. Pass 1 for a loader that only one rank makes or uses.
        pad_ranks: Repeat a few samples so that all ranks get as many. False visits each exactly once.
        generation: A generation that is still kept. The default is the newest.
        follow: Call `refresh` before each epoch.
        verify: Check every file's checksum on opening. Sizes are always checked.
        cache_dir: Where the files of a URL are kept.
        cache_size: The limit of that cache, in bytes or as text such as "20GB".
        storage_options: Passed to fsspec for a URL.
    """

    def __init__(
        self,
        pack: Location,
        split: str | Sequence[str] = "train",
        batch_size: int = 1,
        *,
        shuffle: Shuffle = False,
        drop_last: bool = False,
        seed: int | None = None,
        augment: object = None,
        views: int | Sequence[object] | None = None,
        normalize: bool | tuple[ArrayLike, ArrayLike] = False,
        dtype: torch.dtype | None = torch.float32,
        channels_last: bool = False,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        device: str | int | torch.device = "auto",
        placement: Literal["auto"] | Placement = "auto",
        workers: int | None = None,
        indices: ArrayLike | None = None,
        weights: Literal["balanced"] | ArrayLike | None = None,
        num_samples: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        pad_ranks: bool = True,
        generation: int | None = None,
        follow: bool = False,
        verify: bool = False,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._options = LoaderOptions(
            batch_size=whole_number("batch_size", batch_size, 1),
            shuffle=shuffle,
            drop_last=drop_last,
            augment=None if augment is None else arguments().parse_augment(augment),
            views=None if views is None else arguments().parse_views(views),
            workers=None if workers is None else whole_number("workers", workers, 1),
            normalize=normalize if isinstance(normalize, bool) else arguments().parse_normalize(normalize),
            dtype=dtype,
            channels_last=channels_last,
            fields=None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields),
            as_dict=as_dict,
            device=torch.device("cpu") if (waits := may_be_cuda(device)) else resolve_device(device),
            placement=placement,
            indices=None if indices is None else arguments().as_array(indices),
            weights=weights if weights is None or isinstance(weights, str) else arguments().as_array(weights),
            num_samples=None if num_samples is None else whole_number("num_samples", num_samples, 1),
            pad_ranks=pad_ranks,
        )
        self.follow = follow
        self._asked_device, self._bound_in, self._was_measured = device, 0, False  # the process of the first pass
        self._seed = torch.initial_seed() if seed is None else whole_number("seed", seed)
        self._seed_is_chosen = seed is not None
        self._may_move = generation is None
        self._given_ranks = rank, world_size
        super().__init__()
        self._ranks = Ranks.find(rank, world_size)
        self._dataset: PackDataset | None = None
        streams = shuffle in (False, "shards") and weights is None and placement in ("auto", "disk") and not verify
        remote: Any = {"cache_dir": cache_dir, "cache_size": cache_size, "storage_options": storage_options}
        mapped = open_split(pack, split, generation, verify, streams=streams, **remote)
        self._maker = self._maker_for(self._meet(mapped), self._options)
        self._augments = [self._options.deciding()["augment"]]  # at first, and after the latest assignment
        if not waits:  # a GPU is chosen at first use, when a launcher has given this process its own
            self._maker.reader(0)

    def __len__(self) -> int:
        """The batches of an epoch on this rank."""
        self._was_measured = True
        return self._length()

    def _length(self) -> int:
        samples = len(self._order())
        return samples // self.batch_size if self._options.drop_last else -(-samples // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that a framework that calls iter() only to check that it can does not use up an epoch.
        self._join()
        if self.follow and self._clock.upcoming.batch == 0:
            self.refresh()
        maker, self._bound_in, order = self._bind(), os.getpid(), self._order()
        trainers = sys.modules.get("shrinkpack.loading.trainers")
        watch = trainers and self in trainers.PREPARED and trainers.Pass(self, order, self._options.drop_last)
        length, position = len(self), self._clock.begin()
        batches = maker.batches(watch.order if watch else order, self._seed, position.epoch, position.batch, length)
        with closing(watch.track(batches, length - position.batch) if watch else batches) as batches:
            for batch in batches:
                position.advance(length)
                yield batch

    def __repr__(self) -> str:
        choice, device = getattr(self._maker, "choice", None), self._options.device
        where = f" on {device}; placement '{choice[0]}', because {choice[1]}" if choice else ", placed at first use"
        return f"Loader of {self.dataset!r} in {self._length():,} batches of {self.batch_size}{where}"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if (frame := sys._getframe(1)).f_globals.get("__name__", "").endswith(_TRAINERS):
            import_module("shrinkpack.loading.trainers").notice(self, frame)
        return type(self)

    def refresh(self) -> bool:
        """Move to the pack's newest generation for the passes to come, and say whether that is another.

        A pass under way finishes on its own generation. Under torch.distributed, every rank must call this.
        If the newest cannot serve this loader, as when it lacks the split, this warns and stays.
        """
        self._join()
        try:
            return self._move(_agreement().latest(self._ranks, self._maker.mapped, self.device))
        except UsageError as error:
            message = f"Staying on generation {self.generation}, since the newest cannot be used. {error}"
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
            return False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as plain data. One rank's state serves for all."""
        now, first = self._clock.now, {"first_augment": self._augments[0]} if self._augments[1:] else {}
        return {"epoch": now.epoch, "batch": now.batch, "generation": self.generation, **self._deciding(), **first}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved position. A loader with no seed of its own takes the state's."""
        self._join()
        import_module("shrinkpack.loading.resuming").resume(self, state)

    @property
    def augment(self) -> "Compose | None":
        """Assigning to it takes effect at the next pass, and keeps the epoch and the position."""
        return self._options.augment

    @augment.setter
    def augment(self, augment: object) -> None:
        self._assign(augment=None if augment is None else arguments().parse_augment(augment))

    @property
    def views(self) -> "int | tuple[Compose, ...] | None":
        """It can be assigned to, as `augment` can."""
        return self._options.views

    @views.setter
    def views(self, views: int | Sequence[object] | None) -> None:
        self._assign(views=None if views is None else arguments().parse_views(views))

    def _assign(self, **changes: Any) -> None:
        if any(value != getattr(self, name) for name, value in changes.items()):
            options = replace(self._options, **changes)
            self._maker, self._options = self._maker_for(self._maker.mapped, options), options
            self._augments[1:] = [options.deciding()["augment"]]

    @property
    def dataset(self) -> "PackDataset":
        from shrinkpack.loading.dataset import PackDataset

        if self._dataset is None:
            self._dataset = PackDataset._over(self._maker.mapped, None)
        return self._dataset

    @property
    def classes(self) -> list[str]:
        return list(self._maker.mapped.generation.manifest.classes)

    @property
    def generation(self) -> int:
        return self._maker.mapped.generation.number

    @property
    def device(self) -> torch.device:
        """Where batches are delivered. The first pass in a process settles it."""
        return self._options.device if self._bound_in == os.getpid() else resolve_device(self._asked_device)

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of a batch's parts, in order."""
        return self._maker.names

    @property
    def placement(self) -> Placement:
        """Where the data is kept: never "auto", but what that chose."""
        return self._choice().placement

    @property
    def placement_reason(self) -> str:
        return self._choice().reason

    def _choice(self) -> PlacementChoice:
        if not hasattr(maker := self._bind(), "choice"):
            maker.reader(self._clock.upcoming.epoch)
        return maker.choice

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def rank(self) -> int:
        return self._current_ranks().rank

    @property
    def world_size(self) -> int:
        return self._current_ranks().world_size

    def _current_ranks(self) -> Ranks:
        return self._ranks if self._ranks.connected else Ranks.find(*self._given_ranks)

    def _order(self) -> Order:
        return replace(self._maker.order, rank=self.rank, world_size=self.world_size)

    def _deciding(self) -> dict[str, object]:
        mapped = self._maker.mapped
        data = f"split '{mapped.name}' of {len(mapped):,} samples, digest {mapped.identity}"
        return {"data": data, "seed": self._seed, "world_size": self.world_size, **self._options.deciding()}

    def _join(self) -> None:
        """Catch up with a process group that was started after this loader was made."""
        if (ranks := self._current_ranks()) != self._ranks:
            self._ranks, self._bound_in = ranks, 0
            self._move(self._meet(self._maker.mapped))

    def _meet(self, mapped: MappedSplit) -> MappedSplit:
        return _agreement().meet(self, mapped) if self._ranks.world_size > 1 else mapped

    def _move(self, mapped: MappedSplit) -> bool:
        return mapped is not self._maker.mapped and _agreement().move(self, mapped)

    def _bind(self) -> BatchMaker:
        """Batches are made for the device that `device` names now. Until a first pass, that may change."""
        if self._options.device != (device := self.device):
            self._maker.release()
            options = replace(self._options, device=device)
            self._maker, self._options = self._maker_for(self._maker.mapped, options), options
        return self._maker

    @staticmethod
    def _maker_for(mapped: MappedSplit, options: LoaderOptions) -> BatchMaker:
        is_staged = options.views or mapped.split.fields["image"].encoding
        kind = import_module("shrinkpack.loading.staged").StagedBatchMaker if is_staged else BatchMaker
        if options.device.type == "mps":
            return import_module("shrinkpack.loading.mps").maker_for_mps(kind, mapped, options)
        return kind(mapped, options)


def _agreement() -> Any:
    return import_module("shrinkpack.loading.agreement")

"""Batches from a pack: shuffled, augmented and normalised on the device."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import torch
from numpy.typing import ArrayLike

from shrinkpack.errors import ShrinkpackWarning, UsageError, whole_number
from shrinkpack.loading.batches import BatchMaker, LoaderOptions
from shrinkpack.loading.mapping import MappedSplit, open_split
from shrinkpack.loading.order import Order, Shuffle, as_array
from shrinkpack.loading.placement import Placement, resolve_device
from shrinkpack.loading.ranks import Ranks
from shrinkpack.loading.state import InEpochs, saved_position
from shrinkpack.store.locations import Location

if TYPE_CHECKING:
    from shrinkpack.augment import Compose
    from shrinkpack.loading.dataset import PackDataset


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
        device: "auto" is CUDA, else MPS, else the CPU.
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
            augment=None if augment is None else _arguments().parse_augment(augment),
            views=None if views is None else _arguments().parse_views(views),
            workers=None if workers is None else whole_number("workers", workers, 1),
            normalize=normalize if isinstance(normalize, bool) else _arguments().parse_normalize(normalize),
            dtype=dtype,
            channels_last=channels_last,
            fields=None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields),
            as_dict=as_dict,
            device=resolve_device(device),
            placement=placement,
            indices=None if indices is None else as_array(indices),
            weights=weights if weights is None or isinstance(weights, str) else as_array(weights),
            num_samples=None if num_samples is None else whole_number("num_samples", num_samples, 1),
            pad_ranks=pad_ranks,
        )
        self.follow = follow
        self._seed = torch.initial_seed() if seed is None else whole_number("seed", seed)
        self._seed_is_chosen = seed is not None
        self._may_move = generation is None
        self._given_ranks = rank, world_size
        super().__init__()
        self._ranks = Ranks.find(rank, world_size)
        self._dataset: PackDataset | None = None
        mapped = open_split(
            pack, split, generation, verify, cache_dir=cache_dir, cache_size=cache_size, storage_options=storage_options
        )
        self._maker = _maker_for(self._meet(mapped), self._options)
        self._augments = [self._options.deciding()["augment"]]  # at first, and after the latest assignment
        self._maker.reader(0)

    def __len__(self) -> int:
        """The batches of an epoch on this rank."""
        samples = len(self._order())
        return samples // self.batch_size if self._options.drop_last else -(-samples // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that a framework that calls iter() only to check that it can does not use up an epoch.
        self._join()
        if self.follow and self._clock.upcoming.batch == 0:
            self.refresh()
        length, position = len(self), self._clock.begin()
        with closing(self._maker.batches(self._order(), self._seed, position.epoch, position.batch, length)) as batches:
            for batch in batches:
                position.advance(length)
                yield batch

    def __repr__(self) -> str:
        return (
            f"Loader of {self.dataset!r} in {len(self):,} batches of {self.batch_size} on {self.device}; "
            f"placement '{self.placement}', because {self.placement_reason}"
        )

    def refresh(self) -> bool:
        """Move to the pack's newest generation for the passes to come, and say whether that is another.

        A pass under way finishes on its own generation. Under torch.distributed, every rank must call this.
        If the newest cannot serve this loader, as when it lacks the split, this warns and stays.
        """
        self._join()
        from shrinkpack.loading.agreement import latest

        try:
            return self._move(latest(self._ranks, self._maker.mapped, self.device))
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
        expected = self._deciding()
        if not self._seed_is_chosen and "seed" in state:
            expected["seed"] = whole_number("The state's seed", state["seed"])
        if "augment" in state and {state["augment"], state.get("first_augment", "")} & {*self._augments}:
            expected["augment"] = state["augment"]  # a script that assigns it by epoch has yet to do so
        remedy = "Use the same arguments, or start at an epoch with set_epoch."
        if "data" in state and state["data"] != expected["data"]:
            remedy += f" If the pack has been packed again since, pass generation={state.get('generation')}."
        self._clock.resume(saved_position(state, expected, len(self), remedy))
        self._seed = state["seed"]

    @property
    def augment(self) -> "Compose | None":
        """Assigning to it takes effect at the next pass, and keeps the epoch and the position."""
        return self._options.augment

    @augment.setter
    def augment(self, augment: object) -> None:
        options = replace(self._options, augment=None if augment is None else _arguments().parse_augment(augment))
        if options.augment != self.augment:
            maker = _maker_for(self._maker.mapped, options)
            maker.choice = self._maker.choice  # until its rows are placed, at the next pass
            self._maker, self._options = maker, options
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
        return self._options.device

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
        return self._maker.choice.placement

    @property
    def placement_reason(self) -> str:
        return self._maker.choice.reason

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
            self._ranks = ranks
            self._move(self._meet(self._maker.mapped))

    def _meet(self, mapped: MappedSplit) -> MappedSplit:
        """Agree with the other ranks on the seed and the data."""
        ranks = self._ranks
        if not self._seed_is_chosen and ranks.world_size > 1 and not ranks.connected and self._options.is_random:
            warnings.warn(
                "Without torch.distributed the ranks cannot share a seed, and with different seeds their samples "
                "overlap. Pass the same seed= to each.",
                ShrinkpackWarning,
                stacklevel=3,
            )
        first = ranks.share(self._seed, self.device)[0]
        if not self._seed_is_chosen:
            self._seed = first
        elif first != self._seed and self._options.is_random:
            warnings.warn(
                f"Rank {ranks.rank} has seed={self._seed} and rank 0 has seed={first}, so their samples overlap. "
                "Pass the same seed to each: their augmentations differ anyway.",
                ShrinkpackWarning,
                stacklevel=3,
            )
        if not ranks.connected:
            return mapped
        from shrinkpack.loading.agreement import agree

        return agree(ranks, mapped, self.device, may_move=self._may_move)

    def _move(self, mapped: MappedSplit) -> bool:
        old, classes = self._maker, self.classes
        if mapped is old.mapped:
            return False
        by_row = self._options.indices is not None or not isinstance(self._options.weights, str | None)
        if by_row and mapped.ids() != old.mapped.ids():
            warnings.warn(
                f"Staying on generation {self.generation}: generation {mapped.generation.number} has other rows, so "
                "indices and weights would point at other samples. Make a new Loader to move.",
                ShrinkpackWarning,
                stacklevel=3,
            )
            return False
        if (maker := _maker_for(mapped, self._options)).names != old.names:
            raise UsageError(f"Its batches would hold {maker.names}, not {old.names}. Make a new Loader to move.")
        self._maker = maker
        if self._dataset is not None:
            self._dataset = self._dataset._over(mapped, self._dataset)
        if self._clock.upcoming.batch:  # a place to resume at means nothing in other data
            self._clock.resume(replace(self._clock.upcoming, batch=0))
        old.release()  # first, so that the device need not hold both
        self._maker.reader(self._clock.upcoming.epoch)
        if self.classes != classes:
            warnings.warn(
                f"Generation {self.generation} has other classes than the one before ({len(self.classes)}, and "
                f"{len(classes)} then). Check that the model still fits them.",
                ShrinkpackWarning,
                stacklevel=3,
            )
        return True


def _arguments() -> Any:
    return import_module("shrinkpack.loading.arguments")


def _maker_for(mapped: MappedSplit, options: LoaderOptions) -> BatchMaker:
    is_staged = options.views or mapped.split.fields["image"].encoding
    return (import_module("shrinkpack.loading.staged").StagedBatchMaker if is_staged else BatchMaker)(mapped, options)

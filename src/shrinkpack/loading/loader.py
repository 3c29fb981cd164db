"""Batches from a pack: shuffled, augmented and normalised on the device."""

import os
import sys
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import DataLoader

from shrinkpack.augment import Compose
from shrinkpack.errors import ShrinkpackWarning, UsageError, whole_number
from shrinkpack.loading.adapters.accelerate import AcceleratePass, Prepared, accelerator_that_asks, adopt
from shrinkpack.loading.adapters.dataloader import AsDataLoader
from shrinkpack.loading.backends.backend import BackendName
from shrinkpack.loading.batching.cuda_streams import on_one_stream
from shrinkpack.loading.common.devices import CPU, may_be_cuda, resolve_device
from shrinkpack.loading.common.prefetch import across_forks, closed_at_exit
from shrinkpack.loading.common.ranks import Ranks
from shrinkpack.loading.dataset import PackDataset, dataset_over
from shrinkpack.loading.decode.decoder import Decode
from shrinkpack.loading.options import LoaderOptions, Shuffle, Targets, parsed
from shrinkpack.loading.pipeline import Pipeline
from shrinkpack.loading.rows.compatibility import change_of_meaning
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.numbers import Origin, for_scoring, origin_of_fold, origin_of_plain_numbers, own_generation
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.placement import Placement, PlacementChoice
from shrinkpack.loading.sampling.sampler import Sampler
from shrinkpack.loading.sampling.user_sampler import UserSampler
from shrinkpack.loading.state import agreement
from shrinkpack.loading.state.position import InEpochs, saved_position
from shrinkpack.store.locations import Location
from shrinkpack.store.manifest import Stats

Value = TypeVar("Value")


class _Assignable(Generic[Value]):
    """An argument as an attribute. Assigning takes effect at the next pass, and keeps the epoch and the position."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, loader: "Loader | None", owner: type) -> Value:
        return self if loader is None else loader._option(self._name)  # type: ignore[return-value]

    def __set__(self, loader: "Loader", value: object) -> None:
        loader._assign(self._name, value)


class Loader(InEpochs):
    """Iterates over a split in batches that are already on the device. Each pass is a new epoch.

    A batch is a tuple: the image, then the mask and pairs, then the label or the boxes. Batches depend on the
    data, the seed and the epoch, but not on the placement, and drawing them never touches the global RNG.

    Args:
        pack: The pack's folder or URL, or a list of several to read as one, with their classes merged by name.
        split: The split to read, or a list of several to read as one.
        batch_size: Samples in a batch, on each rank.
        shuffle: True, False, or "shards" to shuffle the shards and the rows within each, for slow disks.
        drop_last: Leave out a short last batch.
        seed: All ranks use rank 0's. The default is `torch.initial_seed()`, or 0 for ranks with no process group.
        augment: A SPEC string, objects of `shrinkpack.augment`, torchvision transforms or a callable on a batch.
        views: Draw `augment` this many times, or go on from one draw of it with each of a list. Every image and mask
            then comes as a tuple of views.
        normalize: Subtract the pack's mean and divide by its standard deviation, or use a given (mean, std).
        dtype: Of images and arrays. A floating-point one scales uint8 and uint16 to 0..1. None means as stored.
        channels_last: Deliver images in that memory format.
        fields: The parts of a batch, in order. They may name columns, and "index", each sample's row in `dataset`.
        as_dict: Yield dicts by field name instead of tuples.
        targets: With "torchvision", a pack with boxes yields (images, targets) as its detection models take them.
        device: "auto" is CUDA, else MPS, else the CPU. A GPU is chosen at first use.
        placement: Where the data is kept: on the "device", in "host" memory, or mapped from "disk".
        decode: Where the JPEG rows of an encoded pack are decoded. "auto" takes the "gpu" if it can, else the "cpu".
        workers: The threads that decode on the CPU. The default is this rank's share of the cores.
        indices: The rows to use, such as one fold's. Only those are kept in memory.
        weights: Draw with replacement: "balanced" for equally likely classes, or a weight for each row of the split.
        sampler: As a DataLoader's: an iterable of rows of the split. The ranks take whole batches in turn.
        batch_sampler: Likewise, an iterable of lists of rows.
        per_class: Give each batch `batch_size / per_class` classes, with this many samples of each.
        buckets: A list of (height, width). Each sample is resized and cropped to the nearest in aspect ratio.
        shares: The part of an epoch that each of several packs gets. Without it, each sample comes once.
        num_samples: The length of an epoch over all ranks, with `weights`, `per_class` or several packs.
        rank: The default comes from torch.distributed.
        world_size: Likewise. Pass 1 for a loader that only one rank makes or uses.
        pad_ranks: Repeat a few samples so that all ranks get as many. By default, held-out samples are not repeated.
        generation: A generation that is still kept, or one for each pack. The default is the newest, but for row
            numbers, which open the generation that they were counted in.
        follow: Call `refresh` before each epoch.
        verify: Check every file's checksum on opening, even if this machine has checked it before.
        cache_dir: Where the files of a URL are kept.
        cache_size: The limit of that cache, in bytes or as text such as "20GB".
        storage_options: Passed to fsspec for a URL.
    """

    augment = _Assignable[Compose | None]()
    views = _Assignable[int | tuple[Compose, ...] | None]()
    indices = _Assignable[NDArray[Any] | None]()
    weights = _Assignable[str | NDArray[Any] | None]()
    num_samples = _Assignable[int | None]()
    normalize = _Assignable[bool | Stats]()
    workers = _Assignable[int | None]()
    shuffle = _Assignable[Shuffle]()
    drop_last = _Assignable[bool]()
    pad_ranks = _Assignable[bool | None]()
    dtype = _Assignable[torch.dtype | None]()
    channels_last = _Assignable[bool]()
    as_dict = _Assignable[bool]()
    decode = _Assignable[Decode]()

    def __init__(
        self,
        pack: Location | Sequence[Location],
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
        targets: Targets = None,
        device: str | int | torch.device = "auto",
        placement: Literal["auto"] | Placement = "auto",
        decode: Decode = "auto",
        workers: int | None = None,
        indices: ArrayLike | None = None,
        weights: Literal["balanced"] | ArrayLike | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        per_class: int | None = None,
        buckets: Sequence[tuple[int, int]] | None = None,
        shares: Sequence[float] | None = None,
        num_samples: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        pad_ranks: bool | None = None,
        generation: int | Sequence[int] | None = None,
        follow: bool = False,
        verify: bool = False,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        waits = may_be_cuda(device)  # a GPU is chosen at first use, when a launcher has given this process its own
        options = LoaderOptions.of(
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            augment=augment,
            views=views,
            decode=decode,
            workers=workers,
            normalize=normalize,
            dtype=dtype,
            channels_last=channels_last,
            fields=fields,
            as_dict=as_dict,
            targets=targets,
            device=CPU if waits else resolve_device(device),
            placement=placement,
            indices=indices,
            weights=weights,
            num_samples=num_samples,
            pad_ranks=pad_ranks,
            sampler=sampler,
            batch_sampler=batch_sampler,
            per_class=per_class,
            buckets=buckets,
            shares=shares,
        )
        self.follow = follow
        self._asked_device = device
        self._settled_device: tuple[int, torch.device] | None = None  # with the process whose first pass settled it
        self._seed = torch.initial_seed() if seed is None else whole_number("seed", seed)
        self._seed_is_chosen = seed is not None
        self._may_move = generation is None and not options.counts_rows
        self._given_ranks = rank, world_size
        self._ranks = Ranks.find(rank, world_size)
        self._ranks_alike = 1  # neighbours that share one model, and so get the same batches
        self._dataset: PackDataset | None = None
        self._was_measured = False
        self._prepared: Prepared | None = None
        self._first = options.deciding()  # before any assignment
        self._awaited: dict[str, object] = {}  # what a loaded state had been assigned, and this loader has not yet
        opening = partial(
            open_split,
            pack,
            split,
            verify=verify,
            streams=options.can_stream and not verify,
            cache_dir=cache_dir,
            cache_size=cache_size,
            storage_options=storage_options,
        )
        mapped = opening(generation)
        numbers = next((each for each in (indices, sampler, batch_sampler) if each is not None), None)
        origin = origin_of_fold(numbers, mapped, is_shuffled=bool(shuffle))
        if generation is None and options.counts_rows and (origin := origin or origin_of_plain_numbers(mapped)):
            mapped = own_generation(origin, mapped, opening)
        elif origin and not origin.fits(mapped):
            raise origin.refusal(mapped, "Leave out generation, and the Loader opens theirs.")
        self._is_held_out_fold = bool(origin and origin.is_held_out)
        self._opened = self._meet(mapped, options)  # as it is stored, which for a held-out fold may not be what is read
        self._pipeline = Pipeline(_to_read(self._opened, options, self._is_held_out_fold), options)
        self._sampler()  # which may refuse these ranks
        self._mapped.checker.start()
        if not waits:
            self._pipeline.source(0)

    def __len__(self) -> int:
        """The batches of an epoch on this rank."""
        self._was_measured = True
        if (length := self._sampler().batch_count()) is None:
            raise _NoLengthError("This Loader has no length, since its sampler has none.")
        return length

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that a framework that calls iter() only to check that it can does not use up an epoch.
        self._join()
        if self.follow and self._clock.upcoming.batch == 0:
            self.refresh()
        self._check_awaited()
        pipeline = self._bind()
        checker = pipeline.mapped.checker
        checker.start()
        self._settled_device = os.getpid(), self.device
        watcher = AcceleratePass(self._prepared, self._sampler()) if self._prepared else None
        sampler = watcher.sampler if watcher else self._sampler()
        self._was_measured = True
        position = self._clock.begin()
        made = across_forks(partial(pipeline.batches, sampler, self._seed, position.epoch), position.batch)
        length = (
            None if isinstance(sampler, UserSampler) else sampler.batch_count()
        )  # a user's may give another than it says
        batches = _until_the_last(made) if length is None else _counted(made, length - position.batch)
        if watcher:
            batches = watcher.track(batches)
        if self.device.type == "cuda":
            batches = on_one_stream(batches, self.device)
        first = position.batch
        with closing(closed_at_exit(batches)):
            for batch, is_last in batches:
                # A pass ends only once its data has proved sound. Some trainers ask for nothing after the last batch.
                if checker.failure or (is_last and position.batch > first):
                    checker.finish()
                position.advance(was_last=is_last)
                yield batch
        checker.finish()

    def __repr__(self) -> str:
        where = ", placed at first use"
        if choice := self._pipeline.placement:
            where = f" on {self._options.device}; placement '{choice.placement}', because {choice.reason}"
        count = "" if (length := self._sampler().batch_count()) is None else f"{length:,} "
        size = f" of {self.batch_size}" if self._options.batch_sampler is None else ""
        return f"Loader of {self.dataset!r} in {count}batches{size}{where}"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": None}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        accelerator = accelerator_that_asks(sys._getframe(1))
        if accelerator is not None and self._prepared is None:
            self.prepare_for(Prepared(accelerator))
            adopt(accelerator, self.as_dataloader())
        return type(self)

    def refresh(self) -> bool:
        """Move to the pack's newest generation for the passes to come, and say whether that is another.

        A pass under way finishes on its own generation. Under torch.distributed, every rank must call this.
        If the newest cannot serve this loader, as when it lacks the split or its labels mean something else, this warns
        and stays.
        """
        self._join()
        try:
            return self._move(agreement.latest(self._ranks, self._opened, self.device))
        except UsageError as error:
            message = f"Staying on generation {self.generation}, since the newest cannot be used. {error}"
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
            return False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as plain data. One rank's state serves for all."""
        now = self._clock.now
        deciding = self._deciding()
        first = {f"first_{name}": value for name, value in self._first.items() if value != deciding.get(name)}
        if deciding["sampling"] is None:
            del deciding["sampling"]
        return {"epoch": now.epoch, "batch": now.batch, "generation": self.generation, **deciding, **first}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved position. A loader with no seed of its own takes the state's."""
        self._join()
        expected = self._deciding()
        if not self._seed_is_chosen and "seed" in state:
            expected["seed"] = whole_number("The state's seed", state["seed"])
        awaited = {}
        for name, first in self._first.items():  # a script that assigns one by epoch has yet to do so
            theirs = [state[key] for key in (name, f"first_{name}") if key in state and name in state]
            if (first in theirs or expected[name] in theirs) and expected[name] != state[name]:
                awaited[name] = expected[name] = state[name]
        remedy = "Use the same arguments, or start at an epoch with set_epoch."
        if "data" in state and state["data"] != expected["data"]:
            remedy += f" If the pack has been packed again since, pass generation={state.get('generation')}."
        self._was_measured = True
        is_open = awaited.keys() - {"augment"} or isinstance(self._sampler(), UserSampler)
        self._clock.resume(saved_position(state, expected, None if is_open else len(self), remedy))
        self._seed = state["seed"]
        self._awaited = awaited

    def as_dataloader(self) -> "DataLoader[Any]":
        """The same batches from a real DataLoader, for Accelerate, Hugging Face's Trainer, Lightning and Fabric."""
        return AsDataLoader.of(self)

    def prepare_for(self, prepared: Prepared) -> None:
        """Go by Accelerate's devices and groups of processes from now on."""
        if self._prepared is None:
            self._prepared = prepared._replace(was_measured=self._was_measured)
            if self._asked_device == "auto":
                self._asked_device = prepared.device
            if self._given_ranks == (None, None):
                self._ranks_alike = prepared.ranks_alike
                self._ranks = self._ranks.grouped(self._ranks_alike)

    @property
    def dataset(self) -> PackDataset:
        if self._dataset is None:
            self._dataset = dataset_over(self._opened, None)
        return self._dataset

    @property
    def classes(self) -> list[str]:
        return list(self._mapped.manifest.classes)

    @property
    def generation(self) -> Any:
        """Its number, or a list with that of each of several packs."""
        return copy(self._mapped.generation_number)

    @property
    def device(self) -> torch.device:
        """Where batches are delivered. The first pass in a process settles it."""
        if self._settled_device and self._settled_device[0] == os.getpid():
            return self._settled_device[1]
        return resolve_device(self._asked_device)

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of a batch's parts, in order."""
        return self._pipeline.names

    @property
    def placement(self) -> Placement:
        """Where the data is kept: never "auto", but what that chose."""
        return self._placement().placement

    @property
    def placement_reason(self) -> str:
        return self._placement().reason

    @property
    def backend(self) -> BackendName:
        """What augments and casts: the "cuda" kernel, the "cpu" kernel, or "torch"."""
        return self._bind().backend.backend.name

    @property
    def backend_reason(self) -> str:
        """For an encoded pack, it also says where the rows are decoded."""
        pipeline = self._bind()
        return pipeline.backend.reason + (f"; {pipeline.decoder.reason}" if pipeline.decoder else "")

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def rank(self) -> int:
        return self._current_ranks().rank

    @property
    def world_size(self) -> int:
        return self._current_ranks().world_size

    @property
    def _options(self) -> LoaderOptions:
        return self._pipeline.options

    @property
    def _mapped(self) -> MappedSplit:
        return self._pipeline.mapped

    def _sampler(self) -> Sampler:
        rank, world_size, _ = self._current_ranks()
        sampler = replace(self._pipeline.sampler, rank=rank, world_size=world_size)
        return replace(sampler, pad_ranks=False, halves=True) if world_size > 1 and self._scores_once() else sampler

    def _scores_once(self) -> bool:
        """Say whether the samples are held out, so that a repeat would change a score. Accelerate drops its own."""
        is_held_out = self._is_held_out_fold or "train" not in self._mapped.name.lower()
        return is_held_out and self._options.pad_ranks is None and not (self._options.is_drawn or self._prepared)

    def _placement(self) -> PlacementChoice:
        pipeline = self._bind()
        if pipeline.placement is None:
            pipeline.source(self._clock.upcoming.epoch)
        assert pipeline.placement
        return pipeline.placement

    def _deciding(self) -> dict[str, object]:
        data = f"split '{self._mapped.name}' of {len(self._mapped):,} samples, digest {self._mapped.identity}"
        return {"data": data, "seed": self._seed, "world_size": self.world_size, **self._options.deciding()}

    def _option(self, name: str) -> Any:
        return getattr(self._options, name) if "_pipeline" in vars(self) else vars(self)[name]

    def _assign(self, name: str, value: Any) -> None:
        if "_pipeline" not in vars(self):  # a subclass keeps a value of its own before it makes the loader
            vars(self)[name] = value
            return
        is_held_out = self._is_held_out_fold
        if name == "indices":
            origin = origin_of_fold(value, self._opened, is_shuffled=bool(self.shuffle))
            if origin and not origin.fits(self._opened):
                raise origin.refusal(self._opened, "Make a new Loader for them, which opens theirs.")
            is_held_out = bool(origin and origin.is_held_out)
        value = parsed(name, value)
        old = self._option(name)
        if isinstance(value, np.ndarray) or isinstance(old, np.ndarray) or value != old:
            options = replace(self._options, **{name: value})
            mapped = _to_read(self._opened, options, is_held_out)
            is_same = mapped is self._mapped
            self._pipeline = self._pipeline.with_options(options) if is_same else Pipeline(mapped, options)
        self._is_held_out_fold = is_held_out
        self._awaited.pop(name if name != "views" else "augment", None)

    def _check_awaited(self) -> None:
        for name, saved in self._awaited.items():
            if (now := self._options.deciding()[name]) != saved:
                raise UsageError(
                    f"The state was saved with {name}={saved}, and this pass starts with {now}. Assign it again first."
                )
        self._awaited = {}

    def _bind(self) -> Pipeline:
        """Batches are made for the device that `device` names now. Until a first pass, that may change."""
        if self._options.device != (device := self.device):
            self._pipeline.release()
            self._pipeline = Pipeline(self._mapped, replace(self._options, device=device))
        return self._pipeline

    def _current_ranks(self) -> Ranks:
        return self._ranks if self._ranks.connected else Ranks.find(*self._given_ranks).grouped(self._ranks_alike)

    def _join(self) -> None:
        """Catch up with a process group that was started after this loader was made."""
        if (ranks := self._current_ranks()) != self._ranks:
            self._ranks = ranks
            self._settled_device = None
            self._move(self._meet(self._opened, self._options))

    def _meet(self, mapped: MappedSplit, options: LoaderOptions) -> MappedSplit:
        """Agree with the other ranks on the seed and the data."""
        ranks = self._ranks
        if ranks.world_size == 1 and not ranks.connected:
            return mapped
        device = self.device if ranks.connected else CPU
        seed = agreement.agree_on_seed(ranks, self._seed, device, is_chosen=self._seed_is_chosen)
        self._seed, self._seed_is_chosen = seed, self._seed_is_chosen and seed == self._seed
        agreement.agree_on_rows(ranks, options, device)
        return agreement.agree_on_data(ranks, mapped, device, may_move=self._may_move)

    def _move(self, mapped: MappedSplit) -> bool:
        """Go on to another generation, unless the rows would then mean other samples, or the labels other things."""
        old, classes, options = self._pipeline, self.classes, self._options
        if mapped is self._opened:
            return False
        if change := change_of_meaning(old.mapped.manifest, mapped.manifest, mapped.split):
            raise UsageError(f"Its targets would not mean what they did: {change}. Make a new Loader to move.")
        if options.counts_rows and not Origin.of(self._opened).fits(mapped):
            _warn(
                f"Staying on generation {self.generation}: generation {mapped.generation_number} has other rows, so "
                "indices, weights or a sampler would point at other samples. Make a new Loader to move."
            )
            return False
        pipeline = Pipeline(_to_read(mapped, options, self._is_held_out_fold), options)
        if pipeline.names != old.names:
            raise UsageError(f"Its batches would hold {pipeline.names}, not {old.names}. Make a new Loader to move.")
        self._opened, self._pipeline = mapped, pipeline
        if self._dataset is not None:
            self._dataset = dataset_over(mapped, self._dataset)
        if self._clock.upcoming.batch:  # a place to resume at means nothing in other data
            self._clock.resume(replace(self._clock.upcoming, batch=0))
        old.release()  # so that the device need not hold both
        if self.classes != classes:
            _warn(
                f"Generation {self.generation} has other classes than the one before ({len(self.classes)}, and "
                f"{len(classes)} then). Each has kept its index. Check that the model has an output for all."
            )
        return True


def _to_read(mapped: MappedSplit, options: LoaderOptions, is_held_out_fold: bool) -> MappedSplit:
    return for_scoring(mapped, may_differ=bool(options.composes or options.buckets)) if is_held_out_fold else mapped


def _counted(batches: Generator[Value, None, None], count: int) -> Generator[tuple[Value, bool], None, None]:
    """Each with whether it is the last."""
    with closing(batches):
        for number, batch in enumerate(batches, 1):
            yield batch, number == count


def _until_the_last(batches: Generator[Value, None, None]) -> Generator[tuple[Value, bool], None, None]:
    """Likewise, by making each a batch ahead."""
    with closing(batches):
        waiting = list(islice(batches, 1))
        while waiting:
            waiting += islice(batches, 1)
            yield waiting.pop(0), not waiting


class _NoLengthError(UsageError, TypeError):
    """Also a TypeError, which is what `list` and the trainers expect of an iterable that has none."""


def _warn(message: str) -> None:
    warnings.warn(message, ShrinkpackWarning, stacklevel=4)

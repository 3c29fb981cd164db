"""A Loader gives a pack's batches, shuffled, augmented and normalised on the device."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import DataLoader, Dataset

from shrinkpack.augment import Compose
from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.adapters.accelerate import check_bare_loader
from shrinkpack.loading.adapters.dataloader import AsDataLoader
from shrinkpack.loading.adapters.datasets import GivenDataset, part_behind
from shrinkpack.loading.adapters.keywords import workers_and_seed
from shrinkpack.loading.backends.backend import BackendName
from shrinkpack.loading.batching.cuda_streams import on_one_stream
from shrinkpack.loading.common.devices import CPU, may_be_cuda, resolve_device
from shrinkpack.loading.common.prefetch import across_forks, closed_at_exit
from shrinkpack.loading.dataset import PackDataset, dataset_over
from shrinkpack.loading.options import Decode, LoaderOptions, Shuffle, Targets, parsed
from shrinkpack.loading.pipeline import Pipeline
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.placement import Placement, PlacementChoice
from shrinkpack.loading.sampling.sampler import Run, Sampler
from shrinkpack.loading.state import agreement
from shrinkpack.loading.state.generations import OpenSplit
from shrinkpack.loading.state.group import Group
from shrinkpack.loading.state.position import InEpochs, Position
from shrinkpack.loading.state.saved import SavedStates
from shrinkpack.store.locations import Location
from shrinkpack.store.manifest import Stats

Value = TypeVar("Value")

_OPEN_THEIRS = "Open the dataset with generation=data.generation."
_MAKE_A_LOADER = "Make a new Loader for them, which opens theirs."


class _Assignable(Generic[Value]):
    """This argument can be assigned. That takes effect at the next pass, and keeps the epoch and the position."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, loader: "Loader | None", owner: type) -> Value:
        return self if loader is None else getattr(loader._options, self._name)  # type: ignore[return-value]

    def __set__(self, loader: "Loader", value: object) -> None:
        loader._assign(self._name, value)


class Loader(InEpochs):
    """Iterate over a split in batches that are already on the device. Each pass is a new epoch.

    A batch is a tuple: the image, then the mask and pairs, then the label or the boxes. Batches depend on the
    data, the seed and the epoch, but not on the placement, and drawing them never touches the global RNG.

    Args:
        pack: The pack's folder or URL, or a list of several to read as one, with their classes merged by name.
            Or a `PackDataset`, or a `Subset` of one, whose transforms then come before `augment`.
        split: The split to read, or a list of several to read as one. After a dataset, a number is the batch size.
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
        fields: The parts of a batch, in order. They may name columns, and "index", each sample's row in the split.
        as_dict: Yield dicts by field name instead of tuples.
        targets: Yield batches as the models of "torchvision", "transformers" or "ultralytics" take them.
        device: "auto" is CUDA, else MPS, else the CPU. A GPU is chosen at first use.
        placement: Where the data is kept: on the "device", in "host" memory, or mapped from "disk".
        decode: Where the JPEG rows of an encoded pack are decoded. "auto" takes the "gpu" if it can, else the "cpu".
        workers: The threads that decode on the CPU. The default is this rank's share of the cores.
        indices: The rows to use, such as one fold's. Only those are kept in memory.
        weights: Draw with replacement: "balanced" for equally likely classes, or a weight for each row of `dataset`.
        sampler: As a DataLoader's: an iterable of row numbers, which count within `indices` or the Subset if there is
            one. The ranks take whole batches in turn, unless it already gives each its own samples.
        batch_sampler: An iterable of lists of such numbers.
        per_class: Give each batch `batch_size / per_class` classes, with this many samples of each.
        buckets: A list of (height, width). Each sample is resized and cropped to the nearest in aspect ratio.
        shares: The part of an epoch that each of several packs gets. Without it, each sample comes once.
        num_samples: The length of an epoch over all ranks, with `weights`, `per_class` or several packs.
        rank: This process's number. The default comes from torch.distributed.
        world_size: The number of processes, by default torch.distributed's. Pass 1 if only one uses this loader.
        pad_ranks: Repeat a few samples so that all ranks get as many. By default, held-out samples are not repeated.
        generation: A generation that is still kept, or one for each pack. The default is the newest, but for row
            numbers, which open the generation that they were counted in.
        follow: Call `refresh` before each epoch.
        verify: Check every file's checksum on opening, even if this machine has checked it before.
        cache_dir: Where the files of a URL are kept.
        cache_size: The limit of that cache, in bytes or as text such as "20GB".
        storage_options: Passed to fsspec for a URL.
        **dataloader_keywords: A DataLoader's `num_workers` sets `workers`, and its `generator` sets `seed`. Its other
            keywords for worker processes and pinned memory are accepted, and have no effect.

    Example:
        >>> loader = Loader("data", "train", 256, shuffle=True, normalize=True, augment="RandomHorizontalFlip()")
        >>> for images, labels in loader:
        ...     loss = criterion(model(images), labels)
    """

    batch_size = _Assignable[int]()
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
        pack: Location | Sequence[Location] | Dataset[Any],
        split: str | Sequence[str] | int = "train",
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
        targets: Targets | None = None,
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
        **dataloader_keywords: Any,
    ) -> None:
        super().__init__()
        if dataloader_keywords:
            workers, seed = workers_and_seed(dataloader_keywords, workers, seed, inspect.signature(Loader).parameters)
        if isinstance(split, int) and isinstance(pack, Dataset):  # a DataLoader's second argument
            batch_size = split
            split = "train"
        waits = may_be_cuda(device)  # a GPU is chosen at first use, when a launcher has given this process its own
        options = LoaderOptions.of(
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            augment=augment,
            views=None if isinstance(pack, Dataset) else views,  # They may be views of the dataset's transform.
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
        self._group = Group(rank, world_size, seed)
        self._given = GivenDataset(pack) if isinstance(pack, Dataset) else None
        self._dataset: PackDataset | None = None

        numbers: object = next((each for each in (indices, sampler, batch_sampler) if each is not None), None)
        for_opening: dict[str, Any] = {"verify": verify, "cache_dir": cache_dir, "cache_size": cache_size}
        for_opening["storage_options"] = storage_options
        if self._given:
            self._given.check_arguments(split, generation, **for_opening)
            transforms = self._given.new_transforms()
            options = replace(options, subset=self._given.rows, views=parsed("views", views), **transforms)
            self._given.note_transforms()
            numbers = numbers if self._given.rows is None else self._given.numbers
            opened = OpenSplit(self._given.whole._mapped, False, False)
            opened = opened.for_rows(numbers, _OPEN_THEIRS, is_shuffled=bool(shuffle))
        else:
            opening = partial(open_split, pack, split, streams=options.can_stream and not verify, **for_opening)  # type: ignore[arg-type]
            opened = OpenSplit.open(opening, generation, numbers, options)
        own, count = options.own_sampler, len(opened.stored)
        if own and indices is None and (part := part_behind(own, count, options.subset)):
            options = replace(options, subset=part.rows)
            opened = opened.for_rows(part.numbers, _OPEN_THEIRS, is_shuffled=False)

        self._opened = opened._replace(stored=self._agree(opened, options))
        self._pipeline = Pipeline(self._opened.to_read(options), options, self._opened.is_held_out(options))
        self._first_options = options
        self._mapped.checker.start()
        if not waits:
            self._pipeline.source(0)

    def __len__(self) -> int:
        """Return the number of batches in an epoch on this rank."""
        return _known(self._sampler().batch_count())

    def __iter__(self) -> Iterator[Any]:
        # This is a generator, so a framework that calls iter() only to check that it can does not use up an epoch.
        if "accelerate" in sys.modules and not self._group.is_given:
            check_bare_loader(self.world_size)
        with closing(self._pass()) as batches:
            for batch, _ in batches:
                yield batch

    def __repr__(self) -> str:
        where = ", placed at first use"
        if choice := self._pipeline.placement:
            where = f" on {self._options.device}; placement '{choice.placement}', because {choice.reason}"
        count = "" if (length := self._sampler().batch_count()) is None else f"{length:,} "
        size = f" of {self.batch_size}" if self._options.batch_sampler is None else ""
        data = repr(self._given.whole if self._given else self.dataset)
        if self._options.subset is not None:
            data = f"{len(self._options.subset):,} rows of {data}"
        return f"Loader of {data} in {count}batches{size}{where}"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, passes count up from 0."""
        super().set_epoch(epoch)
        if given := self._options.own_sampler:
            given.note_counters()
            given.script_sets_epoch = False

    def refresh(self) -> bool:
        """Move to the pack's newest generation for the passes to come, and say whether that is another.

        A pass under way finishes on its own generation. Under torch.distributed, every rank must call this.
        If the newest cannot serve this loader, as when it lacks the split or its labels mean something else, this warns
        and stays.
        """
        self._join()
        try:
            return self._move(agreement.latest(self._group.joined, self._opened.stored, self.device))
        except UsageError as error:
            message = f"Staying on generation {self.generation}, since the newest cannot be used. {error}"
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
            return False

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain data. One rank's serves for all."""
        return self._states.save(self._clock.now, self._mapped, self._group, self._options)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved position. A loader with no seed of its own takes the state's."""
        self._join()
        self._clock.restore(self._states.load(state, self._mapped, self._group, self._options, self._exact_length))

    def as_dataloader(self) -> "DataLoader[Any]":
        """Return a real DataLoader of the same batches, for Accelerate, Hugging Face's Trainer, Lightning or Fabric."""
        return AsDataLoader.of(self)

    @property
    def dataset(self) -> Any:
        """This is the dataset or the Subset that the Loader was given, or else a `PackDataset` of its split."""
        if self._given:
            return self._given.data
        if self._dataset is None:
            self._dataset = dataset_over(self._opened.stored, None)
        return self._dataset

    @property
    def sampler(self) -> "RankSampler":
        """This stands in for a DataLoader's sampler. It has `set_epoch`, and its length is this rank's samples."""
        return RankSampler(self)

    @property
    def classes(self) -> list[str]:
        """These are the names of the classes, in the order of their indices."""
        return list(self._mapped.manifest.classes)

    @property
    def generation(self) -> Any:
        """This is the number of the open generation, or a list of them if there are several packs."""
        return copy(self._mapped.generation_number)

    @property
    def device(self) -> torch.device:
        """Batches are delivered to this device. The first pass in a process settles it."""
        if self._settled_device and self._settled_device[0] == os.getpid():
            return self._settled_device[1]
        return resolve_device(self._asked_device)

    @property
    def fields(self) -> tuple[str, ...]:
        """These are the names of a batch's parts, in order."""
        return self._pipeline.names

    @property
    def placement(self) -> Placement:
        """The data is kept on the "device", in "host" memory or on "disk". This is never "auto"."""
        return self._placement().placement

    @property
    def placement_reason(self) -> str:
        """This says why the placement was chosen."""
        return self._placement().reason

    @property
    def backend(self) -> BackendName:
        """Batches are augmented and cast by the "cuda" kernel, by the "cpu" kernel or by "torch"."""
        return self._bind().backend.backend.name

    @property
    def backend_reason(self) -> str:
        """This says why the back end was chosen and, for an encoded pack, where the rows are decoded."""
        pipeline = self._bind()
        return "; ".join(stage.reason for stage in (pipeline.backend, pipeline.decoder, pipeline.slow) if stage)

    @property
    def seed(self) -> int:
        """All ranks draw their epochs from this seed."""
        return self._group.seed

    @property
    def rank(self) -> int:
        """This is the number of this process among those that share each epoch."""
        return self._group.ranks.rank

    @property
    def world_size(self) -> int:
        """This many processes share each epoch."""
        return self._group.ranks.world_size

    @cached_property
    def _states(self) -> SavedStates:
        return SavedStates(self._first_options)

    @property
    def _options(self) -> LoaderOptions:
        return self._pipeline.options

    @property
    def _mapped(self) -> MappedSplit:
        return self._pipeline.mapped

    def _pass(
        self, through: Callable[[Iterable[Run]], Iterable[Run]] = iter
    ) -> Generator[tuple[Any, bool], None, None]:
        """Yield each batch of a pass, and whether it is the last. `through` may watch or replace the sampler's runs."""
        self._catch_up()
        pipeline, sampler, length = self._bind(), self._sampler(), self._exact_length()
        checker = pipeline.mapped.checker
        checker.start()
        self._settled_device = os.getpid(), self.device
        position = self._clock.begin()
        first = position.batch
        made = across_forks(partial(pipeline.batches, sampler, self.seed, position.epoch, through=through), first)
        batches = _until_the_last(made) if length is None else _counted(made, length - first)
        if self.device.type == "cuda":
            batches = on_one_stream(batches, self.device)
        with closing(closed_at_exit(batches)):
            for batch, is_last in batches:
                # A pass ends only once its data has proved sound. Some trainers ask for nothing after the last batch.
                if checker.failure or (is_last and position.batch > first):
                    checker.finish()
                position.advance(was_last=is_last)
                yield batch, is_last
        checker.finish()

    def _catch_up(self) -> None:
        """Take in what has changed since the last pass: the ranks, the sampler's epoch, the pack and the transforms."""
        if (given := self._options.own_sampler) and (epoch := given.epoch_set_by_script()) is not None:
            self._clock.set_epoch(epoch)
        self._join()
        if self.follow and self._clock.upcoming.batch == 0:
            self.refresh()
        if self._given and (transforms := self._given.new_transforms()):
            self._change(self._opened, **transforms)
            self._given.note_transforms()
        if self._clock.was_restored:
            self._states.check_assignments(self._options)

    def _sampler(self) -> Sampler:
        is_held_out = self._opened.is_held_out(self._options)
        sampler = self._group.own_part(self._pipeline.sampler, self._options, is_held_out=is_held_out)
        if self._clock.was_restored and self._clock.upcoming.epoch == self._states.ungathered_epoch:
            return replace(sampler, is_gathered=False)
        return sampler

    def _exact_length(self) -> int | None:
        sampler = self._sampler()
        return sampler.batch_count() if sampler.has_exact_length else None

    def _placement(self) -> PlacementChoice:
        pipeline = self._bind()
        if pipeline.placement is None:
            pipeline.source(self._clock.upcoming.epoch)
        assert pipeline.placement
        return pipeline.placement

    def _assign(self, name: str, value: Any) -> None:
        opened = self._opened
        if name == "indices" and self._options.subset is None:
            opened = opened.for_rows(value, _MAKE_A_LOADER, is_shuffled=bool(self.shuffle))
        value, old = parsed(name, value), getattr(self._options, name)
        if isinstance(value, np.ndarray) or isinstance(old, np.ndarray) or value != old:
            self._change(opened, **{name: value})
        if name == "batch_size" and (place := self._clock.upcoming).batch:  # a loaded position counts other batches
            self._clock.resume(Position(place.epoch, place.batch * self._states.awaited.get(name, old) // value))
        self._states.note_assignment(name)

    def _change(self, opened: OpenSplit, **changes: Any) -> None:
        options = replace(self._options, **changes)
        mapped = opened.to_read(options)
        pipeline = Pipeline(mapped, options, opened.is_held_out(options))
        self._pipeline = pipeline.after(self._pipeline) if mapped is self._mapped else pipeline
        self._opened = opened

    def _bind(self) -> Pipeline:
        """Return the pipeline for the device that `device` names now. Until a first pass, that may change."""
        if self._options.device != (device := self.device):
            self._pipeline.release()
            options = replace(self._options, device=device)
            self._pipeline = Pipeline(self._mapped, options, self._opened.is_held_out(options))
        return self._pipeline

    def _use_accelerate(self, device: torch.device, ranks_per_model: int) -> None:
        if self._asked_device == "auto":
            self._asked_device = device
        self._group.use_accelerate(ranks_per_model)

    def _agree(self, opened: OpenSplit, options: LoaderOptions) -> MappedSplit:
        device = self.device if self._group.ranks.connected else CPU  # asking for the device may start CUDA
        return self._group.join(opened.stored, options, device, may_move=opened.may_move)

    def _join(self) -> None:
        """Catch up with a process group that was started after this loader was made."""
        if self._group.ranks != self._group.joined:
            self._settled_device = None
            self._move(self._agree(self._opened, self._options))

    def _move(self, mapped: MappedSplit) -> bool:
        """Go on to another generation, and say whether it is another. One that cannot serve raises UsageError."""
        if mapped is self._opened.stored:
            return False
        old, classes, options = self._pipeline, self.classes, self._options
        opened = self._opened.moved_to(mapped, options)
        pipeline = Pipeline(opened.to_read(options), options, opened.is_held_out(options))
        if pipeline.names != old.names:
            raise UsageError(f"Its batches would hold {pipeline.names}, not {old.names}. Make a new Loader to move.")
        self._opened, self._pipeline = opened, pipeline
        if self._given:
            self._given = self._given.moved_to(mapped)
        elif self._dataset is not None:
            self._dataset = dataset_over(mapped, self._dataset)
        if self._clock.upcoming.batch:  # a place to resume at means nothing in other data
            self._clock.resume(replace(self._clock.upcoming, batch=0))
        old.release()  # so that the device need not hold both
        if self.classes != classes:
            message = (
                f"Generation {self.generation} has other classes than the one before ({len(self.classes)}, and "
                f"{len(classes)} then). Each has kept its index. Check that the model has an output for all."
            )
            warnings.warn(message, ShrinkpackWarning, stacklevel=3)
        return True


class RankSampler:
    """Loops that were written for a DataLoader name the epoch here, and ask how many samples this rank gets."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        loader = self._loader
        return _known(
            loader._sampler().sample_count(loader._pipeline.order_seed(loader.seed, loader.epoch), loader.epoch)
        )

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)


def _counted(batches: Generator[Value, None, None], count: int) -> Generator[tuple[Value, bool], None, None]:
    """Yield each of `count` batches, and whether it is the last."""
    with closing(batches):
        for number, batch in enumerate(batches, 1):
            yield batch, number == count


def _until_the_last(batches: Generator[Value, None, None]) -> Generator[tuple[Value, bool], None, None]:
    """Yield each batch and whether it is the last, which takes making them one ahead."""
    with closing(batches):
        waiting = list(islice(batches, 1))
        while waiting:
            waiting += islice(batches, 1)
            yield waiting.pop(0), not waiting


class _NoLengthError(UsageError, TypeError):
    """This is also a TypeError, which is what `list` and the trainers expect of an iterable without a length."""


def _known(length: int | None) -> int:
    if length is None:
        raise _NoLengthError("This Loader has no length, since its sampler has none.")
    return length

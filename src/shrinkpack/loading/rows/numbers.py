"""Row numbers belong to the generation that they were counted in. In another, they mean other samples.

A fold knows where it comes from. Plain numbers are taken to come from the datasets that this process has open.
"""

import gc
import weakref
from collections.abc import Callable, Iterator
from hashlib import blake2b
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from shrinkpack.errors import GenerationGoneError, UsageError
from shrinkpack.loading.rows.mapped import MappedSplit

_ORIGIN = "shrinkpack_origin"  # a tensor's attribute, which holds a plain tuple so that `weights_only` loads it

_open_datasets: dict[int, MappedSplit] = {}  # by id, since a user's subclass may have no hash
_folds_given: dict[tuple[str, bytes], "Origin"] = {}  # by place and numbers, to know a fold as a list or an array


class Origin(NamedTuple):
    """This names the rows that some numbers count in."""

    place: str
    generation: Any
    lists_digest: str
    ids_digest: str
    is_held_out: bool = False

    @classmethod
    def of(cls, mapped: MappedSplit) -> "Origin":
        return cls(mapped.place, mapped.generation_number, mapped.lists_digest, mapped.ids_digest)

    def fits(self, mapped: MappedSplit) -> bool:
        """Say whether each number means the same sample there, as it also does in another pack of the same source."""
        if self.lists_digest == mapped.lists_digest:
            return True
        return self.ids_digest == mapped.ids_digest and not (self.place == mapped.place and mapped.has_numbers_for_ids)

    def refusal(self, mapped: MappedSplit, remedy: str) -> UsageError:
        if self.place != mapped.place:
            return UsageError(
                f"These row numbers are of {self.place}, and would mean other samples in {mapped.place}. "
                "Give the dataset whose folds they are the same packs and splits."
            )
        return UsageError(
            f"{mapped.label}: these row numbers are of generation {self.generation}, and would mean other samples in "
            f"generation {mapped.generation_number}. {remedy}"
        )


class FoldRows(Tensor):
    """The slices and items of this tensor keep its origin. Any other operation gives a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Tensor:
        return _fold_rows(self.as_subclass(Tensor)[index], getattr(self, _ORIGIN))

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __deepcopy__(self, memo: object) -> Tensor:
        return _fold_rows(self.clone(), getattr(self, _ORIGIN))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle as a plain tensor with the origin, so that a checkpoint loads without shrinkpack."""
        return _marked(self.as_subclass(Tensor), getattr(self, _ORIGIN)).__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))

    def __format__(self, format_spec: str) -> str:
        return format(self.as_subclass(Tensor), format_spec)


def _marked(rows: Tensor, origin: tuple[Any, ...]) -> Tensor:
    setattr(rows, _ORIGIN, tuple(origin))
    return rows


def _fold_rows(rows: ArrayLike | Tensor, origin: tuple[Any, ...]) -> Tensor:
    return _marked(torch.as_tensor(rows, device="cpu").as_subclass(FoldRows), origin)


# A DataLoader's spawned workers get a Subset whose items still know their origin.
ForkingPickler.register(FoldRows, lambda rows: (_fold_rows, (rows.numpy(), getattr(rows, _ORIGIN))))


def as_folds(fold_of: list[int], k: int, mapped: MappedSplit) -> list[tuple[Tensor, Tensor]]:
    """Return the rows to train on and the rows to hold out for each fold, given the fold of each row."""
    chosen, origin = np.array(fold_of), Origin.of(mapped)

    def given(flags: NDArray[np.bool_], origin: Origin) -> Tensor:
        rows = np.flatnonzero(flags)
        _folds_given[_key(rows, mapped)] = origin
        return _fold_rows(torch.from_numpy(rows), origin)

    train = [given(chosen != fold, origin) for fold in range(k)]
    held_out = [given(chosen == fold, origin._replace(is_held_out=True)) for fold in range(k)]
    return list(zip(train, held_out, strict=True))


def _key(rows: NDArray[Any], mapped: MappedSplit) -> tuple[str, bytes]:
    return mapped.place, blake2b(rows.astype(np.int64).tobytes()).digest()


def note_open(dataset: object, mapped: MappedSplit) -> None:
    """Note that, while this dataset lives, its user may count rows in it."""
    if id(dataset) not in _open_datasets:
        weakref.finalize(dataset, _open_datasets.pop, id(dataset), None)
    _open_datasets[id(dataset)] = mapped


def origin_of(rows: object) -> Origin | None:
    """Return the origin of a fold, or of a part of one."""
    return Origin(*origin) if (origin := getattr(rows, _ORIGIN, None)) else None


def origin_of_fold(rows: object, mapped: MappedSplit, *, is_shuffled: bool) -> Origin | None:
    """Return the origin of a fold in any form: as it was given, as a list or an array, or within torch's samplers."""
    for wrapped in ("sampler", "indices"):
        rows = rows if isinstance(rows, Tensor) else getattr(rows, wrapped, rows)
    if (origin := origin_of(rows)) or not _folds_given or not isinstance(rows, Tensor | np.ndarray | list | tuple):
        return origin
    try:
        origin = _folds_given.get(_key(np.asarray(rows.cpu() if isinstance(rows, Tensor) else rows), mapped))
    except (TypeError, ValueError, OverflowError):  # these are no row numbers, as the Loader will say
        return None
    # Of two folds, each is also the other's rows to train on.
    return origin and origin._replace(is_held_out=origin.is_held_out and not is_shuffled)


def origin_of_plain_numbers(newest: MappedSplit) -> Origin | None:
    """Return the origin of this split's open datasets, unless they all have the rows of the newest generation."""
    if all(each.lists_digest == newest.lists_digest for each in _open_at(newest.place)):
        return None
    gc.collect()  # a dataset that nobody can reach has no say
    opened = _open_at(newest.place)
    origin = Origin.of(opened[0]) if opened else None
    if origin and not all(map(origin.fits, opened)):
        numbers = " and ".join(sorted({str(each.generation_number) for each in opened}))
        raise UsageError(
            f"{newest.label}: generations {numbers} are both open, and a row number means another sample in each. "
            "Say which your numbers count in, with generation=data.generation."
        )
    return origin


def _open_at(place: str) -> list[MappedSplit]:
    return [mapped for mapped in _open_datasets.copy().values() if mapped.place == place]


def own_generation(origin: Origin, newest: MappedSplit, opening: Callable[[Any], MappedSplit]) -> MappedSplit:
    """Return rows that the numbers fit. A pruned generation still serves while a dataset has it mapped."""
    if origin.fits(newest):
        return newest
    if origin.place == newest.place:
        try:
            if origin.fits(own := opening(origin.generation)):
                return own
        except GenerationGoneError:
            pass
        if mapped := next(filter(origin.fits, _open_at(origin.place)), None):
            return mapped
    raise origin.refusal(newest, "Theirs is gone, so make the folds again. 'shrinkpack pin' keeps a generation.")


def for_scoring(mapped: MappedSplit, *, may_differ: bool) -> MappedSplit:
    """Return the rows from before baking. With `may_differ`, a transform follows that can give them their size."""
    clean = mapped.unbaked()
    if clean.is_baked:
        remedy = "Pack it with --keep-clean, or without --augment."
        if mapped.split.has_features:
            remedy = "Precompute it with None among the variants."
        raise UsageError(
            f"{mapped.label}: split '{mapped.name}' keeps only augmented rows, and a held-out fold, or a Subset that "
            f"is read in order, must not be scored on those. {remedy}"
        )
    baked, before = (each.split.fields[each.split.main].shape for each in (mapped, clean))
    if baked != before and not may_differ:
        size = baked[-2:]
        raise UsageError(
            f"{mapped.label}: held-out samples are read as they were before baking, which also gave them their size. "
            f"Bring them to that size, as with augment='Resize({size})' or 'CenterCrop({size})'."
        )
    return clean

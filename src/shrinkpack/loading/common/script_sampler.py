"""A script's own `sampler` or `batch_sampler` is wrapped here, to learn its epoch and how it treats the ranks."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from copy import deepcopy
from itertools import tee
from typing import Any

from torch import Generator
from torch.utils.data import Dataset, SequentialSampler

from shrinkpack.augment.arguments import plain
from shrinkpack.augment.slow.seeding import seeded
from shrinkpack.errors import UsageError
from shrinkpack.loading.common.devices import CPU

_EPOCH_NAMES = "epoch", "_epoch", "current_epoch", "_current_epoch"
_RANK_COUNT_NAMES = "num_replicas", "world_size", "num_shards"


class ScriptSampler:
    """This holds what a script passed as `sampler` or `batch_sampler`, and `argument` says which of the two."""

    def __init__(self, argument: str, source: object) -> None:
        if not isinstance(source, Iterable) or isinstance(source, str):
            raise UsageError(f"{argument} must be an iterable of row numbers, or of lists of them, not {source!r:.80}.")
        self.argument = argument
        self.source: Iterable[Any] = source
        self.class_name = type(source).__name__
        self.script_sets_epoch = False
        # An epoch other than 0 can only have been set by the script.
        self._noted = {key: 0 if key[1] in _EPOCH_NAMES else value for key, value in self._counters().items()}

    @property
    def gives_batches(self) -> bool:
        return self.argument == "batch_sampler"

    @property
    def layers(self) -> list[Any]:
        """List the sampler and those that it wraps, as torch's BatchSampler wraps one."""
        layers = [self.source]
        while (inner := getattr(layers[-1], "sampler", None)) is not None and all(inner is not x for x in layers):
            layers.append(inner)
        return layers

    @property
    def is_in_order(self) -> bool:
        """Say whether it is known to go through the samples in order, as a DistributedSampler can."""
        innermost = self.layers[-1]
        return isinstance(innermost, SequentialSampler | range) or getattr(innermost, "shuffle", None) is False

    @property
    def names_several_ranks(self) -> bool:
        counts = (getattr(layer, name, 1) for layer in self.layers for name in _RANK_COUNT_NAMES)
        return any(isinstance(count, int) and count > 1 for count in counts)

    def length(self) -> int | None:
        with suppress(TypeError, NotImplementedError):  # a BatchSampler has no length if its sampler has none
            if isinstance(self.source, Sized):
                return len(self.source)
        return None

    def start(self, epoch: int) -> Iterator[Any]:
        """Begin an epoch, and tell the sampler its number unless the script does so."""
        for layer in self.layers:
            if hasattr(layer, "set_epoch") and not self.script_sets_epoch:
                layer.set_epoch(epoch)
        return iter(plain(self.source))

    def note_counters(self) -> None:
        """Remember the sampler as the Loader leaves it, so that any later change is known to be the script's."""
        self._noted = self._counters()

    def epoch_set_by_script(self) -> int | None:
        """Return the epoch that the script has given the sampler since the last look, if the sampler shows it."""
        changed = {key[1]: value for key, value in self._counters().items() if self._noted.get(key, 0) != value}
        self.script_sets_epoch |= bool(changed)
        self.note_counters()
        return next((changed[name] for name in _EPOCH_NAMES if name in changed), None)

    def preview(self, count: int) -> list[Any]:
        """Return the first `count` or so row numbers, without using up an iterator or a generator's draws."""
        if isinstance(self.source, Iterator):
            self.source, spare = tee(self.source)
        else:
            spare = self._copy()
        rows: list[Any] = []
        with seeded(0, CPU):
            for item in map(plain, plain(spare)):
                rows += map(plain, item) if isinstance(item, Iterable) else [item]
                if len(rows) >= count:
                    break
        self.note_counters()
        return rows

    def _copy(self) -> Any:
        """Copy the sampler without its dataset. One that cannot be copied is returned as it is."""
        members = (value for layer in self.layers for value in getattr(layer, "__dict__", {}).values())
        try:
            return deepcopy(self.source, {id(value): value for value in members if isinstance(value, Dataset)})
        except (TypeError, RuntimeError):
            return self.source

    def _counters(self) -> dict[tuple[int, str], int]:
        """Return where `set_epoch` may keep its number: in an attribute named for it, or else any integer or seed."""
        numbers = {
            (depth, name): value.initial_seed() if isinstance(value, Generator) else value
            for depth, layer in enumerate(self.layers)
            if hasattr(layer, "set_epoch")
            for name, value in getattr(layer, "__dict__", {}).items()
            if isinstance(value, int | Generator)
        }
        return {key: value for key, value in numbers.items() if key[1] in _EPOCH_NAMES} or numbers

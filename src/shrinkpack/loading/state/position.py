"""A loader's position in training is an epoch and a batch, and a saved state says where to go on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from shrinkpack.errors import UsageError, whole_number


@dataclass
class Position:
    """This names the batch that comes next. Past an epoch's last batch, that is the first of the following epoch."""

    epoch: int = 0
    batch: int = 0

    def advance(self, *, was_last: bool) -> None:
        self.batch += 1
        if was_last:
            self.epoch, self.batch = self.epoch + 1, 0


class Clock:
    """A clock counts passes.

    `now` follows the latest pass, and is what a checkpoint saves. A pass that is left early keeps its position
    there, so that it can still be saved, while the next pass starts a new epoch.
    """

    def __init__(self) -> None:
        self.was_restored = False
        self.resume(Position())

    def restore(self, position: Position) -> None:
        """Go on from the position of a saved state."""
        self.was_restored = True
        self.resume(position)

    def resume(self, position: Position) -> None:
        self.now = self.upcoming = position

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch that is about to resume keeps its place, since training loops do that every time."""
        epoch = whole_number("epoch", epoch)
        self.resume(self.upcoming if epoch == self.upcoming.epoch else Position(epoch))

    def begin(self) -> Position:
        """Return the position of a new pass, which that pass advances."""
        self.now, self.upcoming = self.upcoming, Position(self.upcoming.epoch + 1)
        return self.now


class _NoBatchSampler:
    """Only code that builds a new DataLoader from a loader's parts would iterate over this."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "Something has rebuilt a Loader as a DataLoader, as skip_first_batches and prepare_data_loader do. "
            "Give it loader.as_dataloader() instead."
        )

    def __len__(self) -> NoReturn:
        self.__iter__()

    def __bool__(self) -> bool:
        return False


class InEpochs:
    """Each pass over this iterable is a new epoch."""

    prefetch_factor = None  # or a rebuilt DataLoader would fail before the batch sampler can say why

    def __init__(self) -> None:
        self._clock = Clock()

    @property
    def epoch(self) -> int:
        """This is the epoch under way or, between passes, the next one."""
        return self._clock.now.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, passes count up from 0."""
        self._clock.set_epoch(epoch)

    @property
    def sampler(self) -> Any:
        """Lightning, and loops that were written for a DataLoader, name the epoch with `sampler.set_epoch`."""
        return self._clock

    @property
    def batch_sampler(self) -> _NoBatchSampler:
        """This has only `set_epoch`. Lightning expects it of whatever has a `sampler`."""
        return _NoBatchSampler(self.set_epoch)


def saved_position(
    state: Mapping[str, Any], options: Mapping[str, object], length: int | None, remedy: str
) -> Position:
    """Return the position in a state, or refuse the state if it does not come from these settings."""
    needed = "epoch", "batch", *(key for key, value in options.items() if value is not None)
    missing = [key for key in needed if not isinstance(state, Mapping) or key not in state]
    if missing:
        raise UsageError(f"This state has no '{missing[0]}'. Pass what the same kind of loader's state_dict() gave.")
    differences = [
        f"{key} is {state.get(key)!r} in the state and {value!r} here"
        for key, value in options.items()
        if state.get(key) != value
    ]
    if differences:
        raise UsageError(f"This state comes from another loader: {'; '.join(differences)}. {remedy}")
    position = Position(whole_number("The state's epoch", state["epoch"]), whole_number("Its batch", state["batch"]))
    # Ranks without padding differ by a batch, so a state from a longer one can lie just past the end.
    return Position(position.epoch + 1) if length is not None and position.batch >= max(length, 1) else position

"""Where a loader is in training, and where a saved state says to go on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from shrinkpack.errors import UsageError, whole_number


@dataclass
class Position:
    """The batch that comes next. Past an epoch's last batch, that is the first of the following epoch."""

    epoch: int = 0
    batch: int = 0

    def advance(self, *, was_last: bool) -> None:
        self.batch += 1
        if was_last:
            self.epoch, self.batch = self.epoch + 1, 0


class Clock:
    """Counts passes.

    `now` follows the latest pass, and is what a checkpoint saves. A pass that is left early keeps its position
    there, so that it can still be saved, while the next pass starts a new epoch.
    """

    def __init__(self) -> None:
        self.resume(Position())

    def resume(self, position: Position) -> None:
        self.now = self.upcoming = position

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch that is about to resume keeps its place, since training loops do that every time."""
        epoch = whole_number("epoch", epoch)
        self.resume(self.upcoming if epoch == self.upcoming.epoch else Position(epoch))

    def begin(self) -> Position:
        """The position of a new pass, which that pass advances."""
        self.now, self.upcoming = self.upcoming, Position(self.upcoming.epoch + 1)
        return self.now


class _NoBatchSampler:
    """Only code that builds a new DataLoader from a loader's parts would use it."""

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
    """An iterable of which each pass is a new epoch."""

    batch_sampler = _NoBatchSampler()  # Lightning expects this of whatever has a `sampler`
    prefetch_factor = None  # or a rebuilt DataLoader would fail before the batch sampler can say why

    def __init__(self) -> None:
        self._clock = Clock()

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one between passes."""
        return self._clock.now.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, passes count up from 0."""
        self._clock.set_epoch(epoch)

    @property
    def sampler(self) -> Clock:
        """Only for `sampler.set_epoch`, which is how Lightning and loops written for a DataLoader name the epoch."""
        return self._clock


def saved_position(
    state: Mapping[str, Any], options: Mapping[str, object], length: int | None, remedy: str
) -> Position:
    """The position in a state, once the state is known to come from these settings."""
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

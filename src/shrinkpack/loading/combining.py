"""`combine` draws from several loaders at once, and cycles the shorter ones."""

import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import combinations, count, zip_longest
from typing import Any

from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.loading.loader import Loader
from shrinkpack.loading.state.position import InEpochs, Position, saved_position


class Combined(InEpochs):
    """This yields dicts that hold one batch of each loader. An epoch is as long as the longest loader's."""

    def __init__(self, loaders: Mapping[str, Loader]) -> None:
        if not loaders:
            raise UsageError("combine needs loaders by name, as in combine(real=a, fake=b).")
        for name, loader in loaders.items():
            if not isinstance(loader, Loader):
                raise UsageError(f"combine takes shrinkpack Loaders, but {name} is a {type(loader).__name__}.")
        if len(set(loaders.values())) < len(loaders):
            raise UsageError("combine was given one Loader twice. Make a second one, with another seed.")
        _check_classes(loaders)
        self.loaders = dict(loaders)
        super().__init__()

    def __len__(self) -> int:
        return max(map(len, self.loaders.values()))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._clock.upcoming.batch == 0:  # first, because a new generation can change the lengths
            for loader in self.loaders.values():
                if loader.follow:
                    loader.refresh()
        length = max(_length(name, loader) for name, loader in self.loaders.items())
        position = self._clock.begin()
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(closing(_cycle(name, loader, position.epoch, position.batch, length)))
                for name, loader in self.loaders.items()
            }
            for _ in range(position.batch, length):
                batch = {name: next(stream) for name, stream in streams.items()}
                position.advance(was_last=position.batch + 1 == length)
                yield batch

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, and each loader's own state."""
        return {
            "epoch": self._clock.now.epoch,
            "batch": self._clock.now.batch,
            "names": sorted(self.loaders),
            "loaders": {name: loader.state_dict() for name, loader in self.loaders.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved position."""
        position = saved_position(state, {"names": sorted(self.loaders)}, len(self), "Use the same names.")
        for name, loader in self.loaders.items():
            loader.load_state_dict(state["loaders"][name])
        self._clock.restore(position)


def _check_classes(loaders: Mapping[str, Loader]) -> None:
    """Refuse loaders that number shared classes differently. Other differences only get a warning."""
    labelled = [
        (name, loader.classes) for name, loader in loaders.items() if loader.classes and "label" in loader.fields
    ]
    for (name, classes), (other, others) in combinations(labelled, 2):
        if classes != others:
            at = next(at for at, pair in enumerate(zip_longest(classes, others)) if pair[0] != pair[1])
            first, second = (repr(each[at]) if at < len(each) else "no class" for each in (classes, others))
            message = (
                f"The loaders have different classes: label {at} is {first} in '{name}', and {second} in '{other}'. "
                "For one set of labels, use Loader([a, b]), which merges classes by name, or pack with --like."
            )
            shares_some = not set(map(str.casefold, classes)).isdisjoint(map(str.casefold, others))
            if shares_some and at < min(len(classes), len(others)):
                raise UsageError(f"{message} If you use only one loader's labels, give the other fields=['image'].")
            warnings.warn(message, ShrinkpackWarning, stacklevel=4)


def _cycle(name: str, loader: Loader, epoch: int, step: int, length: int) -> Generator[Any, None, None]:
    """Yield a loader's batches from a step of a combined epoch on. Each round is an epoch that is never used again."""
    done, batch = divmod(step, len(loader))
    for own_epoch in count(epoch * -(-length // len(loader)) + done):
        loader._clock.resume(Position(own_epoch, batch))
        yield from loader
        batch = 0
        _length(name, loader)  # it may have followed its pack to a smaller generation


def _length(name: str, loader: Loader) -> int:
    if not len(loader):
        raise UsageError(f"The loader '{name}' has no batch to cycle. Lower its batch_size.")
    return len(loader)


def combine(**loaders: Loader) -> Combined:
    """Return an iterable that gives one batch from each of several Loaders at every step.

    An epoch is as long as the longest loader's. Shorter ones start again, with a new shuffle and new augmentation. The
    result has `len()`, `epoch`, `set_epoch`, `state_dict` and `load_state_dict`, and sets its loaders' epochs.

    Args:
        **loaders: The Loaders, each under the key that its batches are to have.

    Example:
        >>> for batch in combine(real=Loader("photos"), fake=Loader("renders")):
        ...     real_images, real_labels = batch["real"]
    """
    return Combined(loaders)

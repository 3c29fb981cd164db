"""A saved state holds a position and the settings that decide the batches, and only an equal Loader may load it."""

from collections.abc import Callable, Mapping
from typing import Any

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.state.group import Group
from shrinkpack.loading.state.position import Position, saved_position

# Raise this when the same pipeline is described otherwise, as when its translation is corrected.
_DESCRIPTIONS = 1


class SavedStates:
    """A script may assign arguments as training goes on, so a state also records those that the Loader began with.

    A Loader that began with the same may load it, and must then be assigned the saved values before its next pass.
    """

    def __init__(self, options: LoaderOptions) -> None:
        self._first = options.settings()
        self.awaited: dict[str, Any] = {}
        # Buckets are cut into other batches for Accelerate to gather. An epoch that began without that ends without.
        self.ungathered_epoch: int | None = None

    def save(self, position: Position, mapped: MappedSplit, group: Group, options: LoaderOptions) -> dict[str, Any]:
        settings = _settings(mapped, group, options)
        first = {f"first_{name}": value for name, value in self._first.items() if value != settings[name]}
        if settings["sampling"] is None:
            del settings["sampling"]
        if settings["augment"]:
            settings["descriptions"] = _DESCRIPTIONS
        if options.buckets and group.is_gathered and position.epoch != self.ungathered_epoch:
            settings["gathered"] = True
        generation = mapped.generation_number
        generation = list(generation) if isinstance(generation, list) else generation
        return {"epoch": position.epoch, "batch": position.batch, "generation": generation, **settings, **first}

    def load(
        self,
        state: Mapping[str, Any],
        mapped: MappedSplit,
        group: Group,
        options: LoaderOptions,
        exact_length: Callable[[], int | None],
    ) -> Position:
        """Check a state, give the group its seed, and return the position to go on from."""
        expected = _settings(mapped, group, options)
        if not group.has_own_seed and "seed" in state:
            expected["seed"] = whole_number("The state's seed", state["seed"])
        awaited = {}
        for name, first in self._first.items():
            if name in state and state[name] != expected[name]:
                theirs = state[name], state.get(f"first_{name}", state[name])
                if first in theirs or expected[name] in theirs:
                    awaited[name] = expected[name] = state[name]
        # The rows do not depend on the transforms, so a description that cannot be compared need not stop a resume.
        is_older = "augment" in state and state.get("descriptions") != _DESCRIPTIONS
        if is_older and state["augment"] and expected["augment"]:
            expected["augment"] = state["augment"]
        remedy = "Use the same arguments, or start at an epoch with set_epoch."
        if "data" in state and state["data"] != expected["data"]:
            remedy += f" If the pack has been packed again since, pass generation={state.get('generation')}."
        length_will_change = bool(awaited.keys() - {"augment"})
        position = saved_position(state, expected, None if length_will_change else exact_length(), remedy)
        group.seed, self.awaited = state["seed"], awaited
        began_ungathered = options.buckets and position.batch and not state.get("gathered")
        self.ungathered_epoch = position.epoch if began_ungathered else None
        return position

    def note_assignment(self, name: str) -> None:
        self.awaited.pop("augment" if name in ("views", "transform") else name, None)

    def check_assignments(self, options: LoaderOptions) -> None:
        """Refuse a pass that would start without a value that the loaded state had been assigned."""
        for name, saved in self.awaited.items():
            if (now := options.settings()[name]) != saved:
                raise UsageError(
                    f"The state was saved with {name}={saved}, and this pass starts with {now}. Assign it again first."
                )
        self.awaited = {}


def _settings(mapped: MappedSplit, group: Group, options: LoaderOptions) -> dict[str, object]:
    data = f"split '{mapped.name}' of {len(mapped):,} samples, digest {mapped.identity}"
    return {"data": data, "seed": group.seed, "world_size": group.ranks.world_size, **options.settings()}

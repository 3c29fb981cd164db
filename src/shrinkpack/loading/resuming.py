"""Whether a saved state belongs to a loader, and where it says to go on."""

from collections.abc import Mapping
from typing import Any

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.loading.state import Position


def resume(loader: Any, state: Mapping[str, Any]) -> None:
    expected = loader._deciding()
    if not loader._seed_is_chosen and "seed" in state:
        expected["seed"] = whole_number("The state's seed", state["seed"])
    if "augment" in state and {state["augment"], state.get("first_augment", "")} & {*loader._augments}:
        expected["augment"] = state["augment"]  # a script that assigns it by epoch has yet to do so
    remedy = "Use the same arguments, or start at an epoch with set_epoch."
    if "data" in state and state["data"] != expected["data"]:
        remedy += f" If the pack has been packed again since, pass generation={state.get('generation')}."
    loader._clock.resume(saved_position(state, expected, len(loader), remedy))
    loader._seed = state["seed"]


def saved_position(state: Mapping[str, Any], options: Mapping[str, object], length: int, remedy: str) -> Position:
    """The position in a state, once the state is known to come from these settings."""
    missing = [key for key in ("epoch", "batch", *options) if not isinstance(state, Mapping) or key not in state]
    if missing:
        raise UsageError(f"This state has no '{missing[0]}'. Pass what the same kind of loader's state_dict() gave.")
    differences = [
        f"{key} is {state[key]!r} in the state and {value!r} here"
        for key, value in options.items()
        if state[key] != value
    ]
    if differences:
        raise UsageError(f"This state comes from another loader: {'; '.join(differences)}. {remedy}")
    position = Position(whole_number("The state's epoch", state["epoch"]), whole_number("Its batch", state["batch"]))
    # Ranks without padding differ by a batch, so a state from a longer one can lie just past the end.
    return Position(position.epoch + 1) if position.batch and position.batch >= length else position

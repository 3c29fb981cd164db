"""A recipe holds the options that a pack remembers. This module turns them into JSON and back."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from shrinkpack.errors import PackError, UsageError
from shrinkpack.findings import FINDINGS, STOP_ONCE
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options.paths import LIST_MARK, map_paths
from shrinkpack.options.record import OPTIONS, Options
from shrinkpack.options.resolve import flag, flags, parse
from shrinkpack.options.values import Tables
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.pipes import STDIN, is_pipe

IN_MEMORY = "<python object>"  # This stands in for what only the calling program had.
_PIPED = "<pipe>"

# An option that a pack's recipe lacks did not exist when the pack was made, and so was at its default.
DEFAULT_RECIPE: dict[str, Any] = json.loads(
    json.dumps({name: option.default for name, option in OPTIONS.items() if option.remembered})
)


def to_recipe(options: Options) -> dict[str, Any]:
    """Return the options that a pack remembers, as JSON.

    Paths are kept relative to the pack, so that a project can be moved whole and cron needs no cd.
    """

    def remembered(path: str) -> str:
        is_piped = path == STDIN or (os.path.isabs(path) and is_pipe(path))
        return _PIPED if is_piped else _relative(path, options.out)

    recipe = {name: map_paths(name, getattr(options, name), remembered) for name in DEFAULT_RECIPE}
    recipe["allow"] = [kind for kind in options.allowed if FINDINGS[kind].outcome != STOP_ONCE]
    for name in ("labels", "mask", "boxes", "augment"):
        if not isinstance(recipe[name], str | Tables | None):
            recipe[name] = IN_MEMORY
    if not isinstance(recipe["classes"], str | None):
        recipe["classes"] = [str(name) for name in recipe["classes"]]
    if recipe["pair"]:
        recipe["pair"] = {name: path if isinstance(path, str) else IN_MEMORY for name, path in recipe["pair"].items()}
    return json.loads(json.dumps(recipe))


def source_names(options: Options) -> list[str]:
    """Return each SRC as a recipe would spell it."""
    return [
        _relative(source if is_url(source) else os.path.abspath(source), options.out)
        if isinstance(source, str)
        else f"<{type(source).__name__}>"
        for source in options.src
    ]


def _relative(path: str, out: str) -> str:
    if os.path.isabs(path) and not is_url(out):
        with suppress(ValueError):  # It lies on another drive.
            path = os.path.relpath(path, os.path.realpath(out)).replace(os.sep, "/")
            return path if path.startswith("../") else f"./{path}"
    return redact(path)


def absolute_path(path: str, pack: str) -> str:
    """Resolve a path that a pack's recipe holds relative to the pack."""
    return os.path.normpath(os.path.join(os.path.realpath(pack), path)) if path.startswith(("./", "../")) else path


def from_recipe(recipe: Mapping[str, Any], pack: str) -> dict[str, Any]:
    """Parse the values of a recipe, and make their paths usable from anywhere."""
    absolute = partial(absolute_path, pack=pack)
    try:
        return {
            name: map_paths(name, parse(name, value, name), absolute)
            for name, value in recipe.items()
            if name in DEFAULT_RECIPE and value is not None
        }
    except UsageError as error:
        raise PackError(f"{redact(pack)}: the manifest's recipe is damaged: {error} Pack again with --fresh.") from None


def as_flags(recipe: Mapping[str, Any], pack: str) -> str:
    """Spell a recipe as one would type it, leaving out its defaults."""
    return shlex.join(flags(from_recipe(recipe, pack)))


def inherit(options: Options, values: Mapping[str, Any]) -> Options:
    """Fill in each option that was not given from these values."""
    taken = {name: value for name, value in values.items() if name not in options.given}
    for name, value in taken.items():
        entries = value if name == "exclude" else [value]
        if isinstance(value, dict):
            entries = list(value.values())
        if IN_MEMORY in entries or _PIPED in entries or LIST_MARK + _PIPED in entries:
            what = f"{name}= as a Python object" if IN_MEMORY in entries else f"{flag(name)} from a pipe"
            raise UsageError(
                f"{redact(options.out)}: the pack was made with {what}, which cannot be remembered. "
                f"Pass it again, or switch it off with {flag(name)} none."
            )
    return replace(options, **taken)


def pixel_spec_from_json(step: Mapping[str, Any]) -> PixelSpec:
    """Read one of the steps under `pixels` in a manifest."""
    values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in step.items()}
    return PixelSpec(**{name: values[name] for name in PixelSpec._fields if name in values})

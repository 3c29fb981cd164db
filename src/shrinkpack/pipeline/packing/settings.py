"""The options in force: those given, then those of --like, then those that the pack remembers."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from shrinkpack.digests import digest, record
from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import DECODER_VERSION
from shrinkpack.options import Options, flag
from shrinkpack.options.recipe import from_recipe, inherit, pixel_spec_from_json, to_recipe
from shrinkpack.sources.model import Source
from shrinkpack.store.generation import open_pack_place
from shrinkpack.store.history import read_manifest
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.place import WORK, Place

SEED_FILE = f"{WORK}/seed"

_BAKING = ("copies", "seed", "clean_size", "keep_clean")
# Giving one of these replaces the inherited others, which it would contradict.
_RIVALS = {
    "labels": ("label_from",),
    "label_from": ("label_column",),
    "group_by": ("group_from",),
    "group_from": ("group_by",),
}


@dataclass(frozen=True)
class Settings:
    options: Options
    previous: Manifest | None  # the pack as it is, whose rows may be copied
    model: Manifest | None  # whose classes, channel count and statistics carry over
    recipe: dict[str, Any]

    def state(self, source: Source) -> str:
        """While this stays the same there is nothing to do. Empty if that cannot be known."""
        of_source = source.state()
        if of_source is None or not isinstance(self.options.augment, str | None):
            return ""
        like = None
        if self.model and self.options.like:
            stats = {name: record("Stats", mean=each.mean, std=each.std) for name, each in self.model.stats.items()}
            like = self.model.classes, stats
        return digest(DECODER_VERSION, of_source, json.dumps(self.recipe, sort_keys=True), like)


def settle(options: Options, previous: Manifest | None, place: Place) -> Settings:
    model = None if options.fresh else previous
    if model and not options.config:
        remembered = from_recipe(model.recipe, options.out)
        for name in options.given & _RIVALS.keys():
            for rival in _RIVALS[name] if getattr(options, name) is not None else ():
                remembered.pop(rival, None)
        if "labels" in options.given and options.labels is None:
            for name in ("file_column", "label_column", "split_column", "group_by"):
                remembered.pop(name, None)
        options = inherit(options, remembered)
    if options.like:
        model = read_manifest(open_pack_place(options.like, options.storage_options))
        options = inherit(options, _options_like(model))
    options = _settle_baking(options)
    if options.seed == "auto":
        options = replace(options, seed=_unpublished_seed(place) or secrets.randbits(32))
    return Settings(options, previous, model, to_recipe(options))


def _options_like(model: Manifest) -> dict[str, Any]:
    steps = [pixel_spec_from_json(step) for step in model.pixels]
    values = steps[-1]._asdict() if steps else {}
    # A pack of a shrunk tree or of another pack may have had its size and range from an earlier step.
    for name in ("size", "range") if steps else ():
        values[name] = next((getattr(step, name) for step in reversed(steps) if getattr(step, name)), None)
    if first := next((step for step in steps if step.size), None):  # it is the one that met other aspect ratios
        values |= {"fit": first.fit, "background": first.background}
    if values.get("dtype") == "keep":
        values["dtype"] = None
    return {**values, "ignore_index": model.ignore_index}


def _settle_baking(options: Options) -> Options:
    if options.augment is None:
        for name in _BAKING:
            if name in options.given and name != "seed" and getattr(options, name) != getattr(Options, name):
                raise UsageError(f"{flag(name)} needs --augment, such as --augment 'RandomHorizontalFlip()'.")
        return replace(options, **{name: getattr(Options, name) for name in _BAKING})
    if options.clean_size and not options.size:
        raise UsageError("--clean-size needs --size, which is the size of the output.")
    if not isinstance(options.augment, str):
        from shrinkpack.augment.baking import for_baking

        options = replace(options, augment=for_baking(options.augment).spec or options.augment)
    return options


def _unpublished_seed(place: Place) -> int | None:
    """That of a run that failed, whose work is of use only with the same seed."""
    with suppress(FileNotFoundError, ValueError):
        return int(place.read(SEED_FILE)) if place.is_local else None
    return None

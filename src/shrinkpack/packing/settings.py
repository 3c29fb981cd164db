"""The settings say what is asked of `pack`, and whether the pack already is that.

The options in force are those given, then those of --like, then those that the pack remembers. Nothing here imports
numpy, Pillow or torch, so that a run with nothing to do is quick.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from shrinkpack.digests import digest, record
from shrinkpack.errors import UsageError
from shrinkpack.imaging.decoders import REVISIONS
from shrinkpack.imaging.spec import DECODER_VERSION, Encoding, PixelSpec
from shrinkpack.options import OPTIONS, Options, flag
from shrinkpack.options.recipe import (
    DEFAULT_RECIPE,
    IN_MEMORY,
    as_flags,
    from_recipe,
    inherit,
    pixel_spec_from_json,
    to_recipe,
)
from shrinkpack.sources.source import Source
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import damaged_files
from shrinkpack.store.labels import target_of
from shrinkpack.store.last_run import LastRun, read_last_run
from shrinkpack.store.locations import pack_folder, redact
from shrinkpack.store.manifest import Manifest, read_sound_manifest, refuse_features
from shrinkpack.store.storage import WORK, Storage

_SEED_FILE = f"{WORK}/seed"
# Raise this when the same source would give other samples or labels, so that packs are planned anew.
_READING_REVISION = 5

SPLITTING = ("split", "split_seed", "stratify", "group_by", "group_from")
_GUARDS = ("on_error", "max_errors", "max_loss", "max_pixels", "keep", "allow")  # These change no sample.
_BINARY = "binary_masks"  # No option sets this entry of the recipe.
_BAKING = ("copies", "seed", "clean_size", "keep_clean")
# Giving one of these replaces the inherited others, which it would contradict.
_RIVALS = {
    "labels": ("label_from",),
    "label_from": ("label_column",),
    "group_by": ("group_from",),
    "group_from": ("group_by",),
}
# Switching one of these off also forgets the others, which depend on it.
_DEPENDENTS = {
    "labels": ("file_column", "label_column", "split_column", "group_by", "column"),
    "boxes": ("box_format",),
}


@dataclass(frozen=True)
class PackSettings:
    """These are the options in force for one run, beside the pack that it starts from."""

    options: Options
    previous: Manifest | None  # the pack as it is, whose rows may be copied
    reference: Manifest | None  # whose classes, channel count and statistics carry over
    recipe: dict[str, Any]
    last_run: LastRun | None  # that of `previous`

    @property
    def fresh_flags(self) -> str:
        """Return the flags with which to start anew. By itself, --fresh would forget the recipe."""
        return f"--fresh {as_flags(self.recipe, self.options.out)}".rstrip()

    @property
    def old_recipe(self) -> Mapping[str, Any]:
        """Return the options that the pack remembers, or none if there is no pack yet."""
        return self.last_run.recipe if self.last_run else {}

    def has_changed(self, name: str) -> bool:
        """Say whether the pack remembers another value of this option."""
        if self.last_run is None or name not in DEFAULT_RECIPE:
            return False
        default = DEFAULT_RECIPE[name]
        return self.last_run.recipe.get(name, default) != self.recipe.get(name, default)

    def overrides(self, name: str) -> bool:
        """Say whether this very run gives the option, and gives it another value than the pack remembers."""
        return name in self.options.given and self.has_changed(name)

    @property
    def has_binary_masks(self) -> bool:
        """Say whether 255 is the masks' foreground, which is settled when the pack is first made."""
        return _BINARY in self.recipe

    def with_binary_masks(self) -> "PackSettings":
        """Return the settings for masks that hold only 0 and 255."""
        return replace(self, recipe=self.recipe | {_BINARY: True})

    def for_originals(self, history: Sequence[PixelSpec]) -> "PackSettings":
        """Take over the size and range that a pack owes to a shrunk tree, once it is given the originals instead."""
        options, previous = self.options, self.previous
        if not previous or previous is not self.reference or options.config:
            return self
        if history or previous.recipe.get("augment"):
            return self
        like = {name: value for name, value in _options_like(previous).items() if name in PixelSpec._fields}
        unset = [name for name in ("size", "range") if not getattr(options, name) and name not in options.given]
        if not any(map(like.get, unset)):
            return self
        options = inherit(options, like)
        return replace(self, options=options, recipe=self.recipe | to_recipe(options))

    def state(self, source: Source) -> str:
        """Return a digest that stays the same while there is nothing to do, or an empty text if there is none."""
        of_source = source.state()
        if of_source is None or not isinstance(self.options.augment, str | None):
            return ""
        if self.options.boxes:
            from shrinkpack.sources.box_files import boxes_state  # This is slow to import.

            of_source += boxes_state(source.side, self.options)
        like = None
        if self.reference and self.options.like:
            stats = {name: record("Stats", mean=each.mean, std=each.std) for name, each in self.reference.stats.items()}
            like = self.reference.classes, stats
        return digest(
            DECODER_VERSION, REVISIONS, _READING_REVISION, of_source, json.dumps(self.recipe, sort_keys=True), like
        )


def resolve_settings(options: Options, previous: Manifest | None, storage: Storage) -> PackSettings:
    """Complete the given options from --like, from what the pack remembers and from the defaults."""
    reference = None if options.fresh else previous
    last_run = read_last_run(storage, previous) if previous else None
    if previous and last_run and not options.fresh and not options.config:
        options = _with_remembered(options, from_recipe(last_run.recipe, options.out))
        if target_of(previous) == options.target == "class":  # It stays a class, even if a label is now 0.5.
            options = replace(options, given=options.given | {"target"})
    elif last_run and last_run.recipe.get("files_from") and "files_from" not in options.given:
        raise UsageError(
            f"{storage.label} holds only the files of a list, and with --config or --fresh that is not inherited. "
            "Pass --files-from again, or --files-from none to pack all of SRC."
        )
    if options.like:
        reference = read_sound_manifest(open_storage(pack_folder(options.like), options.storage_options))
        refuse_features(reference, redact(options.like), "--like")
        options = inherit(options, _options_like(reference))
    else:
        options = with_encoding_defaults(options, reference.recipe if reference else {})
    options = replace(_resolve_baking(options), append=options.append or None)
    if options.encode != "jpeg" or options.quality == Encoding._field_defaults["quality"]:
        options = replace(options, quality=None)  # A config file may have one for `shrink`.
    if options.seed == "auto":
        options = replace(options, seed=resolve_seed(storage, options))
    settings = PackSettings(options, previous, reference, to_recipe(options), last_run)
    return settings.with_binary_masks() if _inherits_binary_masks(settings) else settings


def _with_remembered(options: Options, remembered: dict[str, Any]) -> Options:
    """Fill in what the pack remembers, but for the options that a given one replaces or switches off."""
    for name in options.given:
        table = _DEPENDENTS if getattr(options, name) is None else _RIVALS
        for other in table.get(name, ()):
            remembered.pop(other, None)
    if options.allow:  # Further kinds join those that were allowed before.
        options = replace(options, allow=tuple(sorted({*options.allow, *remembered.get("allow", ())})))
    return inherit(options, remembered)


def _inherits_binary_masks(settings: PackSettings) -> bool:
    options, reference = settings.options, settings.reference
    if not reference or _BINARY not in reference.recipe or "ignore_index" in options.given or options.mask_colours:
        return False
    return options.mask is not None if options.like else not settings.has_changed("mask")


def with_encoding_defaults(options: Options, old: Mapping[str, Any]) -> Options:
    """Let encoded images keep their shapes and use the sharpest filter. `old` is the pack's recipe so far."""
    if not options.encode or not options.size:
        return options
    if old.get("size"):  # Trained models depend on its pixels.
        return inherit(options, {"fit": old["fit"], "filter": old["filter"]}) if old.get("encode") else options
    fit = "long" if options.boxes else "short"
    if options.size[0] != options.size[1] or options.augment is not None:
        fit = "stretch"
    return inherit(options, {"fit": fit, "filter": "lanczos"})


def settings_of_pack(manifest: Manifest, last_run: LastRun, options: Options) -> PackSettings:
    """Return the settings that the pack at `options.out` was made with, to compare it with `options.src`."""
    remembered = from_recipe(last_run.recipe, options.out)
    if remembered.get("augment") == IN_MEMORY:
        del remembered["augment"]
        options = replace(options, augment=IN_MEMORY)
    return PackSettings(inherit(options, remembered), manifest, manifest, last_run.recipe, last_run)


def _options_like(reference: Manifest) -> dict[str, Any]:
    """Return the options that give the originals the pixels that this pack has."""
    values = {name: reference.recipe.get(name) for name in ("encode", "quality")}
    values["ignore_index"] = reference.ignore_index
    if not (steps := [pixel_spec_from_json(step) for step in reference.pixels]):
        return values
    values |= steps[-1]._asdict()
    # A pack of a shrunk tree or of another pack may have had its size and range from an earlier step.
    for name in ("size", "range"):
        values[name] = next((getattr(step, name) for step in reversed(steps) if getattr(step, name)), None)
    if sized := [step for step in steps if step.size]:
        fitting = next((step for step in sized if not step.keeps_shape), sized[-1])  # It met the originals' shapes.
        values |= {"fit": fitting.fit, "background": fitting.background}
    if values["dtype"] == "keep":
        values["dtype"] = None
    return values


def changed_options(settings: PackSettings) -> list[str]:
    """Say in words which options give this run work to do."""
    if not settings.previous:
        return ["there is no pack yet"]
    names = [flag(name) for name in OPTIONS if settings.has_changed(name) and name not in _GUARDS]
    return [f"other options: {', '.join(names)}"] if names else []


def _resolve_baking(options: Options) -> Options:
    """Check the options of baking, and turn Python objects into a SPEC where they have one."""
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


def resolve_seed(storage: Storage, options: Options) -> int:
    """Return the seed that was given, or else draw one."""
    if isinstance(options.seed, int):
        return options.seed
    return _unpublished_seed(storage) or secrets.randbits(32)


def keep_seed(storage: Storage, options: Options) -> None:
    """Store the seed for a later run with --seed auto, in case this one fails."""
    if storage.is_local:
        storage.write(_SEED_FILE, [str(options.seed).encode()], durable=False)


def _unpublished_seed(storage: Storage) -> int | None:
    """Return the seed of a run that failed, whose work is of use only with that seed."""
    with suppress(FileNotFoundError, ValueError):
        return int(storage.read(_SEED_FILE)) if storage.is_local else None
    return None


def is_up_to_date(storage: Storage, settings: PackSettings, state: str) -> bool:
    """Say whether the pack is whole, and was made from a source and a recipe in this very state."""
    manifest, last_run, options = settings.previous, settings.last_run, settings.options
    if not manifest or not last_run or options.repair or options.fresh:
        return False
    return (
        bool(state) and state == last_run.state and not last_run.skipped.retry and not damaged_files(storage, manifest)
    )

"""What is asked of `pack`, and whether the pack already is that. Nothing here imports numpy, Pillow or torch.

The options in force are those given, then those of --like, then those that the pack remembers.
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
from shrinkpack.store.blobs import Skipped, damaged_files
from shrinkpack.store.labels import target_of
from shrinkpack.store.locations import pack_folder
from shrinkpack.store.manifest import Manifest, read_sound_manifest
from shrinkpack.store.storage import WORK, Storage
from shrinkpack.store.upkeep import Upkeep, read_upkeep

_SEED_FILE = f"{WORK}/seed"
# Raise this when the same source would give other samples or labels, so that packs are planned anew.
_READING_REVISION = 4

SPLITTING = ("split", "split_seed", "stratify", "group_by", "group_from")
_GUARDS = ("on_error", "max_errors", "max_loss", "max_pixels", "keep", "allow")  # by themselves, these change no sample
_BINARY = "binary_masks"  # an entry of the recipe that no option sets
_BAKING = ("copies", "seed", "clean_size", "keep_clean")
# Giving one of these replaces the inherited others, which it would contradict.
_RIVALS = {
    "labels": ("label_from",),
    "label_from": ("label_column",),
    "group_by": ("group_from",),
    "group_from": ("group_by",),
}


@dataclass(frozen=True)
class PackSettings:
    options: Options
    previous: Manifest | None  # the pack as it is, whose rows may be copied
    model: Manifest | None  # whose classes, channel count and statistics carry over
    recipe: dict[str, Any]
    upkeep: Upkeep | None  # that of `previous`

    @property
    def afresh(self) -> str:
        """The flags with which to start anew. By itself, --fresh would forget the recipe."""
        return f"--fresh {as_flags(self.recipe, self.options.out)}".rstrip()

    def has_changed(self, name: str) -> bool:
        """Whether the pack remembers another value of this option."""
        if self.upkeep is None or name not in DEFAULT_RECIPE:
            return False
        default = DEFAULT_RECIPE[name]
        return self.upkeep.recipe.get(name, default) != self.recipe.get(name, default)

    def asks(self, name: str) -> bool:
        """Whether this very run gives the option, and gives it another value."""
        return name in self.options.given and self.has_changed(name)

    @property
    def has_binary_masks(self) -> bool:
        """Whether the masks' 255 is the foreground, which is settled when the pack is first made."""
        return _BINARY in self.recipe

    def with_binary_masks(self) -> "PackSettings":
        """Return the settings for masks that hold only 0 and 255."""
        return replace(self, recipe=self.recipe | {_BINARY: True})

    def for_originals(self, history: Sequence[PixelSpec]) -> "PackSettings":
        """A pack of a shrunk tree owes its size to that tree. Given the originals, it does that work itself."""
        options, previous = self.options, self.previous
        if history or not previous or previous is not self.model or options.config or previous.recipe.get("augment"):
            return self
        like = {name: value for name, value in _options_like(previous).items() if name in PixelSpec._fields}
        if not any(like.get(n) and not getattr(options, n) and n not in options.given for n in ("size", "range")):
            return self
        options = inherit(options, like)
        return replace(self, options=options, recipe=self.recipe | to_recipe(options))

    def state(self, source: Source) -> str:
        """While this stays the same there is nothing to do. Empty if that cannot be known."""
        of_source = source.state()
        if of_source is None or not isinstance(self.options.augment, str | None):
            return ""
        if self.options.boxes:
            from shrinkpack.sources.box_files import boxes_state  # which brings the readers of trees

            of_source += boxes_state(source.side, self.options)
        like = None
        if self.model and self.options.like:
            stats = {name: record("Stats", mean=each.mean, std=each.std) for name, each in self.model.stats.items()}
            like = self.model.classes, stats
        return digest(
            DECODER_VERSION, REVISIONS, _READING_REVISION, of_source, json.dumps(self.recipe, sort_keys=True), like
        )


def resolve_settings(options: Options, previous: Manifest | None, storage: Storage) -> PackSettings:
    model = None if options.fresh else previous
    upkeep = read_upkeep(storage, previous) if previous else None
    if upkeep and not options.fresh and not options.config:
        remembered = from_recipe(upkeep.recipe, options.out)
        for name in options.given & _RIVALS.keys():
            for rival in _RIVALS[name] if getattr(options, name) is not None else ():
                remembered.pop(rival, None)
        if "labels" in options.given and options.labels is None:
            for name in ("file_column", "label_column", "split_column", "group_by", "column"):
                remembered.pop(name, None)
        if "boxes" in options.given and options.boxes is None:
            remembered.pop("box_format", None)
        if options.allow:  # further kinds join those that were allowed before
            options = replace(options, allow=tuple(sorted({*options.allow, *remembered.get("allow", ())})))
        options = inherit(options, remembered)
        if previous and target_of(previous) == options.target == "class":  # even if a label is now 0.5
            options = replace(options, given=options.given | {"target"})
    elif upkeep and upkeep.recipe.get("files_from") and "files_from" not in options.given:
        raise UsageError(
            f"{storage.label} holds only the files of a list, and with --config or --fresh that is not inherited. "
            "Pass --files-from again, or --files-from none to pack all of SRC."
        )
    if options.like:
        model = read_sound_manifest(open_storage(pack_folder(options.like), options.storage_options))
        options = inherit(options, _options_like(model))
    if not options.like:
        options = with_encoding_defaults(options, model.recipe if model else {})
    options = replace(_resolve_baking(options), append=options.append or None)
    if options.encode != "jpeg" or options.quality == Encoding._field_defaults["quality"]:
        options = replace(options, quality=None)  # a config file may have one for `shrink`
    if options.seed == "auto":
        options = replace(options, seed=_unpublished_seed(storage) or secrets.randbits(32))
    settings = PackSettings(options, previous, model, to_recipe(options), upkeep)
    is_open = options.mask is not None if options.like else not settings.has_changed("mask")
    is_open &= "ignore_index" not in options.given and not options.mask_colours
    return settings.with_binary_masks() if model and _BINARY in model.recipe and is_open else settings


def with_encoding_defaults(options: Options, old: Mapping[str, Any]) -> Options:
    """Encoded images keep their shapes, and are resized by the sharpest filter. `old` is the pack's recipe so far."""
    if not options.encode or not options.size:
        return options
    if old.get("size"):  # trained models depend on its pixels
        return inherit(options, {"fit": old["fit"], "filter": old["filter"]}) if old.get("encode") else options
    is_free = options.size[0] == options.size[1] and options.augment is None
    return inherit(
        options, {"fit": ("long" if options.boxes else "short") if is_free else "stretch", "filter": "lanczos"}
    )


def settings_of_pack(manifest: Manifest, upkeep: Upkeep, options: Options) -> PackSettings:
    """Those that a pack was made with, for comparing it with `options.src`. `options.out` is the pack."""
    remembered = from_recipe(upkeep.recipe, options.out)
    if remembered.get("augment") == IN_MEMORY:
        del remembered["augment"]
        options = replace(options, augment=IN_MEMORY)
    return PackSettings(inherit(options, remembered), manifest, manifest, upkeep.recipe, upkeep)


def _options_like(model: Manifest) -> dict[str, Any]:
    steps = [pixel_spec_from_json(step) for step in model.pixels]
    values = steps[-1]._asdict() if steps else {}
    # A pack of a shrunk tree or of another pack may have had its size and range from an earlier step.
    for name in ("size", "range") if steps else ():
        values[name] = next((getattr(step, name) for step in reversed(steps) if getattr(step, name)), None)
    sized = [step for step in steps if step.size]
    if sized:
        first = next((step for step in sized if not step.keeps_shape), sized[-1])  # it met other aspect ratios
        values |= {"fit": first.fit, "background": first.background}
    if values.get("dtype") == "keep":
        values["dtype"] = None
    encoding = {name: model.recipe.get(name) for name in ("encode", "quality")}
    return {**values, **encoding, "ignore_index": model.ignore_index}


def changed_options(settings: PackSettings) -> list[str]:
    if not settings.previous:
        return ["there is no pack yet"]
    names = [flag(name) for name in OPTIONS if settings.has_changed(name) and name not in _GUARDS]
    return [f"other options: {', '.join(names)}"] if names else []


def _resolve_baking(options: Options) -> Options:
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


def keep_seed(storage: Storage, options: Options) -> None:
    """For a later run with --seed auto, should this one fail."""
    if storage.is_local:
        storage.write(_SEED_FILE, [str(options.seed).encode()], durable=False)


def _unpublished_seed(storage: Storage) -> int | None:
    """That of a run that failed, whose work is of use only with the same seed."""
    with suppress(FileNotFoundError, ValueError):
        return int(storage.read(_SEED_FILE)) if storage.is_local else None
    return None


def up_to_date(storage: Storage, settings: PackSettings, state: str) -> Skipped | None:
    """If there is nothing to do, the samples that the pack left out. Otherwise None."""
    manifest = settings.previous
    upkeep = settings.upkeep
    options = settings.options
    if not manifest or not upkeep or options.repair or options.fresh:
        return None
    is_current = state and state == upkeep.state and not upkeep.skipped.retry and not damaged_files(storage, manifest)
    return upkeep.skipped if is_current else None

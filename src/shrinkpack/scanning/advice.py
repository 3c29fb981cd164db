"""A scan ends with the `pack` command that suits the source best, and says how large its pack would be."""

import os
from collections.abc import Collection
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from shrinkpack.errors import WithRemedy
from shrinkpack.imaging.spec import Encoding, PixelSpec
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options, command_line
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.scanning.census import Census
from shrinkpack.scanning.forecast import encoded_bytes, forecast
from shrinkpack.workers.executor import Executor

_PHOTO_SIDE = 256
_FOR_DETECTION = {"size": (640, 640), "fit": "long", "encode": "jpeg", "filter": "lanczos"}

Changes = dict[str, Any]  # the values of options, by name


class Advice(NamedTuple):
    """This is the advised command, with the options and the pixels that it stands for."""

    options: Options
    spec: PixelSpec
    command: str
    packed_bytes: int = 0
    packed_shape: tuple[int, int, int] | None = None
    encoded_command: str | None = None  # for a smaller pack, where that of `command` would be larger than the source
    encoded_bytes: int | None = None


def advise(
    changes: Changes,
    problems: Collection[str],
    census: Census,
    inventory: Inventory,
    options: Options,
    executor: Executor,
) -> Advice:
    """Return the advice, given the `changes` that settle the doubts and the kinds of `problems` that were found."""
    changes = changes | _for_problems(problems, inventory, options, changes.get("exclude", options.exclude))
    options = replace(options, **{name: changes[name] for name in ("src", "dtype", "background") if name in changes})
    if not options.given & {"size", "encode", "fit"}:
        best: Changes = _FOR_DETECTION if inventory.boxes else _for_photos(census, inventory, options)
        changes, options = changes | best, replace(options, **best)
    spec = pixel_spec(options, inventory)
    spec = spec._replace(channels=changes.get("channels", spec.channels))
    if not census.entries:
        return Advice(options, spec, _pack_command(options, changes))

    packed = forecast(census.shapes, inventory, options, spec)
    if packed.size:
        spec, changes["size"] = spec._replace(size=packed.size), packed.size
    advice = Advice(options, spec, _pack_command(options, changes), packed.nbytes, packed.shape)
    if encoding := Encoding.of(options.encode, options.quality):
        each = encoded_bytes(census, inventory, options, spec, encoding, executor)
        return advice._replace(packed_bytes=packed.nbytes + int(packed.encoded * each))

    source_bytes = sum(file.size for sample in inventory.samples for file in sample.files)
    if packed.nbytes > source_bytes and (encoded := _for_encoding(census, inventory, options, spec)):
        smaller = spec._replace(**{name: value for name, value in encoded.items() if name != "encode"})
        each = encoded_bytes(census, inventory, options, smaller, Encoding(encoded["encode"]), executor)
        if 0 < (total := int(len(census.entries) * each)) < packed.nbytes:
            return advice._replace(encoded_command=_pack_command(options, changes | encoded), encoded_bytes=total)
    return advice


def _for_problems(
    problems: Collection[str], inventory: Inventory, options: Options, excluded: tuple[str, ...]
) -> Changes:
    """Return the options with which a pack goes through in spite of these kinds of problem."""
    changes: Changes = {}
    if options.findings:
        changes["exclude"] = tuple(dict.fromkeys((*excluded, options.findings)))
    # A row with no file is no sample, so it cannot be excluded.
    must_skip = inventory.skipped or ("unreadable" in problems and not options.findings)
    can_be_saved = any(isinstance(skip.reason, WithRemedy) for skip in inventory.skipped)
    if must_skip and not can_be_saved:
        changes["on_error"] = "skip"
    if "gray_in_colour" in problems:
        changes["channels"] = "1"
    return changes


def _for_photos(census: Census, inventory: Inventory, options: Options) -> Changes:
    """Return the options for large photos of several shapes, which one size would stretch, or none for other images."""
    headers = [entry.header for entry in census.entries]
    shapes = {round(header.height / header.width, 1) for header in headers}
    if len(shapes) < 2 or median(min(header.height, header.width) for header in headers) < _PHOTO_SIDE:
        return {}
    changes = _for_encoding(census, inventory, options, options.pixel_spec()._replace(size=(_PHOTO_SIDE, _PHOTO_SIDE)))
    return changes if changes.get("encode") == "jpeg" else {}


def _for_encoding(census: Census, inventory: Inventory, options: Options, spec: PixelSpec) -> Changes:
    """Return the options of an encoded pack that would serve in place of this dense one, if any could."""
    if (
        inventory.fetchers["image"].gives_arrays
        or spec.channels == "keep"
        or spec.dtype == "float32"
        or options.augment
    ):
        return {}
    are_photos = 2 * sum(entry.header.format == "JPEG" for entry in census.entries) > len(census.entries)
    changes: Changes = {"encode": "jpeg" if are_photos and spec.dtype != "uint16" else "png"}
    if spec.size and "fit" not in options.given and spec.size[0] == spec.size[1]:
        changes |= {"fit": "short", "size": options.size or (_PHOTO_SIDE, _PHOTO_SIDE)}
    if changes["encode"] == "jpeg" and spec.size and "filter" not in options.given:
        changes["filter"] = "lanczos"  # It is the sharpest, and so keeps most of what a pretrained model sees.
    return changes


def _pack_command(options: Options, changes: Changes) -> str:
    sources = [source if isinstance(source, str) else "SRC" for source in options.src]
    out = "packed" if any(os.path.normpath(source).split(os.sep)[0] == "data" for source in sources) else "data"
    arguments = [f"./{source}" if source.startswith("-") else source for source in sources]
    given = frozenset(name for name in options.given if _can_be_typed(getattr(options, name)))
    flags = {name: value for name, value in changes.items() if name != "src"}
    return command_line(replace(options, given=given), "pack", [*arguments, out], **flags)


def _can_be_typed(value: Any) -> bool:
    """Say whether a value has a spelling on the command line, which an object of the calling program has not."""
    if isinstance(value, dict):
        value = tuple(value.values())
    parts = value if isinstance(value, tuple) else [value]
    return all(isinstance(part, str | int | float) for part in parts)

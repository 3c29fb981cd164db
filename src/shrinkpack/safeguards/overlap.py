"""When a run must refuse: too many bad files, too little space, or an OUT that is its own SRC."""

import os
from collections import defaultdict
from collections.abc import Sequence

from shrinkpack.errors import Curable, DataError, PackError, Skip, StorageError, UsageError, some
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.options.recipe import absolute_path
from shrinkpack.store import open_storage
from shrinkpack.store.locations import MANIFEST, is_url, redact
from shrinkpack.store.manifest import read_manifest
from shrinkpack.store.storage import Storage
from shrinkpack.store.upkeep import read_upkeep
from shrinkpack.text import printable

_MOST_IN_MESSAGE = 1000
_MAX_SAMPLE_BYTES = 1 << 30


def check_counts(inventory: Inventory, options: Options, *, is_decoded: bool = True) -> None:
    """Before decoding, bad files wait, so that one error lists them all."""
    inventory.check_account()
    if is_decoded or not inventory.samples:
        _check_budget(inventory.skipped, len(inventory.samples), options)


def _check_budget(skipped: Sequence[Skip], good: int, options: Options) -> None:
    """Raise the error that lists every bad sample, unless the options allow for them."""
    total = good + len(skipped)
    budget = options.max_errors
    limit = total if budget is None else float(budget[:-1]) * total / 100 if isinstance(budget, str) else budget
    if not good:
        remedy = "That leaves nothing to write. Put them right" if skipped else "No sample is left. Check the filters"
    elif (
        options.on_error == "fail"
        and len(skipped) > total / 100
        and all(isinstance(s.reason, Curable) for s in skipped)
    ):
        remedy = "Nothing was written"  # to skip so many would lose what an option can save, perhaps a whole class
    elif skipped and options.on_error == "fail":
        remedy = f"Correct or remove {'it' if len(skipped) == 1 else 'them'}, or pass --on-error skip"
    elif len(skipped) > limit:
        remedy = f"That is more than --max-errors {budget}. Put them right, or raise it"
    else:
        return
    skipped = sorted(skipped)
    alike = defaultdict(list)  # those that one option would mend share a line
    for path, reason in skipped:
        alike[reason, "" if isinstance(reason, Curable) else path].append(path)
    lines = [printable(f"  {some(paths)}: {reason}.") for (reason, _), paths in alike.items()]
    if len(lines) > _MOST_IN_MESSAGE:
        lines[_MOST_IN_MESSAGE:] = [f"  ... and {len(lines) - _MOST_IN_MESSAGE:,} more, which --json lists."]
    heading = [f"{len(skipped):,} of {total:,} samples cannot be used:"] if skipped else []
    raise DataError("\n".join([*heading, *lines, f"{remedy}."]), skipped)


def check_sample_bytes(taken: int) -> None:
    if taken > _MAX_SAMPLE_BYTES:
        raise DataError(f"One sample would take {taken:,} bytes, and the limit is 1 GiB. Pass a smaller --size.")


def keep_apart(options: Options) -> None:
    """Sources are never written to, so this comes before anything is made in OUT."""
    out = _resolved(options.out)
    is_last_source = len(options.src) > 1 and not is_array(options.src[0]) and not is_url(options.out)
    if is_last_source and options.command == "pack" and _holds_only_images(options.out):
        raise UsageError(f"{options.out} holds images, so it seems to be one more SRC. Name OUT last, after them all.")
    for source in options.src:
        if isinstance(source, str) and (
            _resolved(source) == out or (options.command != "pack" and _resolved(source).startswith(out))
        ):
            raise UsageError(f"{redact(source)}: SRC is the same as OUT, or inside it. Name another OUT.")
        may_be_swapped = isinstance(source, str) and options.command != "export"  # an export may return where it was
        if may_be_swapped and out in _sources_of_pack(source) and _holds_only_images(options.out):
            raise UsageError(f"{source} is a pack that was made from {options.out}. Name SRC first, and then OUT.")


def _sources_of_pack(folder: str) -> list[str]:
    """There are none unless it is a local pack."""
    if not os.path.isfile(os.path.join(folder, MANIFEST)):
        return []
    storage = open_storage(folder)
    try:
        manifest = read_manifest(storage)
    except PackError:  # a dataset's own manifest.json
        return []
    return [_resolved(absolute_path(name, folder)) for name in read_upkeep(storage, manifest).source]


def _holds_only_images(folder: str) -> bool:
    names = os.listdir(folder) if os.path.isdir(folder) else [MANIFEST]
    files = (name for _, _, names in os.walk(folder) for name in names)
    return MANIFEST not in names and any(map(is_image_name, files))


def _resolved(location: str) -> str:
    return (location if is_url(location) else os.path.realpath(location).replace(os.sep, "/")).rstrip("/") + "/"


def check_space(storage: Storage, needed: int) -> None:
    free = storage.free_bytes()
    if free is not None and needed > free:
        raise StorageError(
            f"{storage.label}: this needs about {needed:,} bytes, and the disk has {free:,} free. Free some space, "
            "pass a smaller --size, or bake crops with --augment 'RandomCrop(256)' --copies K."
        )

"""When a run must refuse: too many bad files, too great a loss, too little space, or an OUT that is its own SRC."""

import os
from collections.abc import Sequence

from shrinkpack.errors import DataError, Skip, StorageError, UsageError
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.storage import Storage

_MOST_IN_MESSAGE = 1000


def check_counts(inventory: Inventory, held: int, options: Options, *, is_decoded: bool = True) -> None:
    """`held` is the number of samples in the output. Before decoding, bad files wait, so that one error lists all."""
    if is_decoded or not inventory.samples:
        _check_budget(inventory.skipped, len(inventory.samples), options)
    check_loss(len(inventory.samples), held, options)


def _check_budget(skipped: Sequence[Skip], good: int, options: Options) -> None:
    """Raise the error that lists every bad sample, unless the options allow for them."""
    total = good + len(skipped)
    budget = options.max_errors
    limit = total if budget is None else float(budget[:-1]) * total / 100 if isinstance(budget, str) else budget
    if not good:
        remedy = "That leaves nothing to write. Put them right" if skipped else "No sample is left. Check the filters"
    elif skipped and options.on_error == "fail":
        remedy = f"Replace or remove {'it' if len(skipped) == 1 else 'them'}, or pass --on-error skip"
    elif len(skipped) > limit:
        remedy = f"That is more than --max-errors {budget}. Put them right, or raise it"
    else:
        return
    skipped = sorted(skipped)
    lines = [f"  {path}: {reason}." for path, reason in skipped[:_MOST_IN_MESSAGE]]
    if len(skipped) > _MOST_IN_MESSAGE:
        lines.append(f"  ... and {len(skipped) - _MOST_IN_MESSAGE:,} more, which --json lists.")
    heading = [f"{len(skipped):,} of {total:,} samples cannot be used:"] if skipped else []
    raise DataError("\n".join([*heading, *lines, f"{remedy}."]), skipped)


def check_loss(count: int, before: int, options: Options) -> None:
    """An unmounted disk must not empty a good pack or tree."""
    if count * 2 < before and not options.force:
        raise DataError(
            f"The source gives {count:,} samples, and the output holds {before:,}, so it was left as it is. "
            "Check that the source's disk is mounted. If the loss is meant, pass --force."
        )


def keep_apart(options: Options) -> None:
    """Sources are never written to, so this comes before anything is made in OUT."""
    out = _resolved(options.out)
    for source in options.src:
        if isinstance(source, str) and (
            _resolved(source) == out or (options.command == "shrink" and _resolved(source).startswith(out))
        ):
            raise UsageError(f"{redact(source)}: SRC is the same as OUT, or inside it. Name another OUT.")


def _resolved(location: str) -> str:
    return (location if is_url(location) else os.path.realpath(location).replace(os.sep, "/")).rstrip("/") + "/"


def check_space(storage: Storage, needed: int) -> None:
    free = storage.free_bytes()
    if free is not None and needed > free:
        raise StorageError(
            f"{storage.label}: this needs about {needed:,} bytes, and the disk has {free:,} free. Free some space, "
            "pass a smaller --size, or bake crops with --augment 'RandomCrop(256)' --copies K."
        )

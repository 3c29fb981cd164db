"""Several splits are read as one for `split=["train", "val"]`, and for several packs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import UsageError, counted, suggest
from shrinkpack.fields import Field
from shrinkpack.store.manifest import Manifest, Split


def named_splits(manifest: Manifest, name: str, label: str) -> dict[str, Split]:
    """Return the split of this name, or each in a name such as "train+val". `label` names the pack in messages."""
    splits = manifest.splits
    names = name.split("+") if name not in splits and "+" in name else [name]
    for part in names:
        if part not in splits:
            remedy = " Name the split that you want." if part == "train" else " Make one with pack --split."
            if str(part).isdecimal():
                remedy = f" For a Loader's batch size, write batch_size={part}."
            hint = suggest(str(part), splits) or remedy
            raise UsageError(f"{label}: there is no split {part!r}; it has {', '.join(splits)}.{hint}")
    return {part: splits[part] for part in names}


def join_splits(splits: Sequence[tuple[str, Split]], what: str = "splits") -> Split:
    """Return a split in which their rows follow one another. One with no baked copies repeats its own rows."""
    name, first = splits[0]
    copies = max(split.copies for _, split in splits)
    fields = dict(first.fields)
    for other, split in splits:
        if _forms(split.fields) != _forms(first.fields):
            raise UsageError(
                f"The {what} {name} and {other} cannot be read as one: {_difference(first.fields, split.fields)}. "
                "Give each a loader of its own."
            )
        for part, field in split.fields.items():
            if field.shape != fields[part].shape:  # then the rows say what size each has
                encoded: Any = field
                fields[part] = encoded.like(field.resized((0, 0)), field.encoding)
    shards = (s for _, split in splits for s in split.shards)
    return Split(fields, tuple(replace(s, variants=(s.variants * copies)[:copies]) for s in shards))


def _forms(fields: Mapping[str, Field]) -> dict[str, object]:
    return {name: (f.kind, f.dtype, f.encoding, f.shape[:-2] if f.encoding else f.shape) for name, f in fields.items()}


def _difference(first: Mapping[str, Field], second: Mapping[str, Field]) -> str:
    name = next(name for name in (*first, *second) if _forms(first).get(name) != _forms(second).get(name))
    return f"'{name}' is {_words(first.get(name))} in the first, and {_words(second.get(name))} in the second"


def _words(field: Field | None) -> str:
    if field is None:
        return "missing"
    if field.encoding:
        return f"{field.encoding} files of {counted(field.planes, 'channel')} of {field.dtype}"
    return f"{field.dtype} of shape {field.shape}"

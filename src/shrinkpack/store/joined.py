"""Several splits as one, for `split=["train", "val"]`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.store.manifest import Split


def join_splits(splits: Mapping[str, Split]) -> Split:
    """Their rows follow one another. A split with no baked copies gives its own rows in every epoch."""
    (name, first), copies = next(iter(splits.items())), max(split.copies for split in splits.values())
    fields = dict(first.fields)
    for other, split in splits.items():
        if _forms(split.fields) != _forms(first.fields):
            raise UsageError(
                f"The splits {name} and {other} cannot be read as one: the first holds {_words(first.fields)}, and the "
                f"second {_words(split.fields)}. Give each a loader of its own."
            )
        for part, field in split.fields.items():
            if field.shape != fields[part].shape:  # then the rows say what size each has
                encoded: Any = field
                fields[part] = encoded.like(field.resized((0, 0)), field.encoding)
    shards = (s for split in splits.values() for s in split.shards)
    return Split(fields, tuple(replace(s, variants=(s.variants * copies)[:copies]) for s in shards))


def _forms(fields: Mapping[str, Field]) -> dict[str, object]:
    return {name: (f.kind, f.dtype, f.encoding, f.shape[:-2] if f.encoding else f.shape) for name, f in fields.items()}


def _words(fields: Mapping[str, Field]) -> str:
    return ", ".join(f"{name} of {f.encoding or f.dtype} {f.shape}" for name, f in fields.items())

"""A split is opened here, whether it is in a folder, at a URL or in several packs."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.loading.rows.joined import JoinedPacks
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.streamed import RemoteSplit
from shrinkpack.store.generation import open_generation
from shrinkpack.store.locations import Location, is_url


def open_split(
    pack: Location | Sequence[Location],
    split: str | Sequence[str],
    generation: int | Sequence[int] | None = None,
    *,
    verify: bool = False,
    streams: bool = False,
    cache_dir: Location | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> MappedSplit:
    """Map a split of a given generation, or of the newest. With `streams`, one at a URL is not fetched yet."""
    name = "+".join(map(str, split)) if isinstance(split, list | tuple) else str(split)
    packs: list[Any] = list(pack) if isinstance(pack, list | tuple) else [pack]
    numbers: list[Any] = list(generation) if isinstance(generation, list | tuple) else [generation]
    if not packs:
        raise UsageError("The list of packs is empty. Name at least one.")
    if generation is not None and len(numbers) != len(packs):
        raise UsageError(f"generation needs one number for each of the {len(packs)} packs, not {generation!r}.")
    parts = []
    for each, number in zip_longest(packs, numbers):
        kind = RemoteSplit if streams and len(packs) == 1 and is_url(each) else MappedSplit
        number = None if generation is None else whole_number("generation", number, 1)
        opened = open_generation(
            each, number, cache_dir=cache_dir, cache_size=cache_size, storage_options=storage_options
        )
        parts.append(kind.newest(opened, name, verify) if number is None else kind(opened, name, verify))
    return parts[0] if len(parts) == 1 else JoinedPacks(parts)

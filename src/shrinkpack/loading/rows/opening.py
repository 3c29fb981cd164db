"""Opening a split of a pack, wherever that is."""

from collections.abc import Mapping, Sequence
from typing import Any

from shrinkpack.errors import whole_number
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.streamed import RemoteSplit
from shrinkpack.store.generation import open_generation
from shrinkpack.store.locations import Location, is_url


def open_split(
    pack: Location,
    split: str | Sequence[str],
    generation: int | None = None,
    *,
    verify: bool = False,
    streams: bool = False,
    cache_dir: Location | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> MappedSplit:
    """Map a split of a given generation, or of the newest. With `streams`, one at a URL is not fetched yet."""
    name = "+".join(map(str, split)) if isinstance(split, list | tuple) else str(split)
    kind = RemoteSplit if streams and is_url(pack) else MappedSplit
    number = None if generation is None else whole_number("generation", generation, 1)
    opened = open_generation(pack, number, cache_dir=cache_dir, cache_size=cache_size, storage_options=storage_options)
    return kind.newest(opened, name, verify) if number is None else kind(opened, name, verify)

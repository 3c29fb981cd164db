"""The generations of a pack: the current one, those kept behind it, and pins."""

import re
from contextlib import suppress

from shrinkpack.errors import GenerationGoneError, PackError
from shrinkpack.store.manifest import MANIFEST, Manifest, parse_manifest
from shrinkpack.store.place import Place, Stat


def record_name(generation: int) -> str:
    """Where a manifest is kept once it has been superseded."""
    return f"generations/{generation:06d}.json"


def pin_name(generation: int) -> str:
    return f"generations/{generation:06d}.pin"


def records(place: Place) -> dict[int, Stat]:
    return _numbered(place, "json")


def pins(place: Place) -> set[int]:
    return set(_numbered(place, "pin"))


def read_manifest(place: Place, generation: int | None = None) -> Manifest:
    """The current manifest, or that of a given generation."""
    try:
        current = parse_manifest(place.read(MANIFEST), f"{place.label}/{MANIFEST}")
    except FileNotFoundError:
        raise PackError(
            f"{place.label}: there is no pack here (no {MANIFEST}). Make one with: shrinkpack pack SRC {place.label}"
        ) from None
    if generation is None or generation == current.generation:
        return current
    try:
        return read_record(place, generation)
    except FileNotFoundError:
        raise gone(place, generation, current.generation) from None


def read_record(place: Place, generation: int) -> Manifest:
    return parse_manifest(place.read(record_name(generation)), f"{place.label}/{record_name(generation)}")


def readable_records(place: Place) -> dict[int, Manifest]:
    """A file that cannot be read as a manifest is not ours to count or to remove."""
    found = {}
    for number in records(place):
        with suppress(PackError, FileNotFoundError):
            found[number] = read_record(place, number)
    return found


def gone(place: Place, generation: int, newest: int) -> GenerationGoneError:
    cause = "is gone: it has been pruned" if 0 < generation < newest else "does not exist"
    return GenerationGoneError(
        f"{place.label}: generation {generation} {cause}. Open the newest ({newest}) instead. "
        "To keep a generation, run 'shrinkpack pin', or pack with a larger --keep."
    )


def _numbered(place: Place, extension: str) -> dict[int, Stat]:
    pattern = re.compile(rf"generations/(\d{{6,}})\.{extension}")
    return {
        int(match[1]): stat for name, stat in place.list("generations").items() if (match := pattern.fullmatch(name))
    }

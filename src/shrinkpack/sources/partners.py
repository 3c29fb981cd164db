"""Pairing each image with its mask, or its partner in another folder, by the whole stem."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shrinkpack.errors import DataError, some
from shrinkpack.sources.model import File, base_name, nfc, stem


def pair_up(images: Mapping[str, str], partners: Mapping[str, File], label: str) -> dict[str, File | str]:
    """For each image's id: its partner, or why it has none.

    `images` maps each id to its path below the folder that is being paired, and `partners` is keyed likewise.
    """
    stems = {id: stem(nfc(path)) for id, path in images.items()}
    partner_stems = {path: stem(nfc(path)) for path in partners}
    names = set(map(base_name, stems.values()))
    partner_names = list(map(base_name, partner_stems.values()))
    suffix = _suffix(names, partner_names, label)
    if suffix is None and (own := _shared_ending(names)):  # city_leftImg8bit beside city_gtFine
        stems = {id: path.removesuffix(own) for id, path in stems.items()}
        suffix = _suffix({name.removesuffix(own) for name in names}, partner_names, label)
    suffix = suffix or ""

    by_path, by_name = defaultdict(list), defaultdict(list)
    for path, key in partner_stems.items():
        if key.endswith(suffix):
            by_path[key.removesuffix(suffix)].append(path)
            by_name[base_name(key).removesuffix(suffix)].append(path)
    # A looser key counts only where it is one image's alone: else two images could get one mask.
    uses = Counter(key for path in set(stems.values()) for key in {path.partition("/")[2], base_name(path)})

    paired: dict[str, File | str] = {}
    for id, path in stems.items():
        inner, name = path.partition("/")[2], base_name(path)
        found = by_path.get(path) or (uses[inner] == 1 and by_path.get(inner))
        if not found and uses[name] == 1:  # the name alone will do only where one side has no folders
            found = [other for other in by_name.get(name, ()) if "/" not in other or "/" not in path]
        if not found:
            paired[id] = f"it has no partner named {name}{suffix} in {label}"
        elif len(found) > 1:
            paired[id] = f"it has several partners in {label}: {some(found)}"
        else:
            paired[id] = partners[found[0]]
    return paired


def suffixed(paths: Sequence[str], label: str) -> set[str]:
    """Where partners lie among the images: the paths that are another's stem plus the constant suffix."""
    names = [base_name(stem(nfc(path))) for path in paths]
    suffix = _suffix(set(names), names, label, may_be_empty=False)
    return {path for path, name in zip(paths, names, strict=True) if suffix and name.endswith(suffix)}


def _suffix(names: set[str], partner_names: Iterable[str], label: str, *, may_be_empty: bool = True) -> str | None:
    """The ending that most partners add to an image's name. Digits never count: img10 is no partner of img1."""
    votes: Counter[str] = Counter()
    for name in partner_names:
        for cut in range(1, len(name) + may_be_empty):
            ending = name[cut:]
            if name[:cut] in names and (not ending or (not ending[0].isdigit() and re.search(r"[^\W\d_]", ending))):
                votes[ending] += 1
    if not votes:
        return None
    most = max(votes.values())
    best = sorted(ending for ending, count in votes.items() if count == most)
    if len(best) > 1 and best[0]:
        raise DataError(
            f"{label}: the partners could be those that end in {some(best)}. "
            f"Leave out all but one kind, as in --exclude '*{best[0]}.*'."
        )
    return best[0]


def _shared_ending(names: set[str]) -> str | None:
    endings = {match[0] if (match := re.search(r"[_.-][^\W\d_][^_.-]*$", name)) else None for name in names}
    return endings.pop() if len(endings) == 1 else None

"""`shrink` and `export` name their image files so that no two are the same on any file system."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from shrinkpack.inventory import Sample, nfc, stem
from shrinkpack.sources.listing import is_litter

_EXTENSIONS = {"png": (".png",), "jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff")}
_UNSAFE = re.compile(r'[\0-\x1f\x7f\\:*?"<>|]')  # Some system forbids each of these.


def shrunk_names(samples: Sequence[Sample], format: str) -> dict[str, str]:
    """Return each id's file. Only an extension that does not fit changes, and a.jpg.png avoids a clash with a.png."""
    fitting = _EXTENSIONS[format]
    names = {s.id: s.id if s.id.lower().endswith(fitting) else stem(s.id) + fitting[0] for s in samples}
    uses = Counter(map(_folded, names.values()))
    for id in sorted(id for id, name in names.items() if name != id and uses[_folded(name)] > 1):
        name = id + fitting[0]
        while uses[_folded(name)]:
            name += fitting[0]
        names[id] = name
        uses[_folded(name)] += 1
    return names


def exported_names(samples: Sequence[Sample], formats: Mapping[str, str]) -> tuple[dict[str, str], list[list[str]]]:
    """Return the folder of each mask or pair, and each sample's files. A name is its id, where every system allows."""
    paths = [_safe_path(sample.id) for sample in samples]
    tops = {_folded(path.partition("/")[0]) for path in paths}
    folders = {}
    for name in list(formats)[1:]:
        folders[name] = "masks" if name == "mask" else name
        while _folded(folders[name]) in tops:
            folders[name] += "_"
        tops.add(_folded(folders[name]))
    fitting = _EXTENSIONS[formats["image"]]
    uses = Counter[str]()
    names = []
    for path in paths:
        bare = stem(path)
        ending = path[len(bare) :]
        while uses[_folded(bare)]:  # Masks and pairs are matched by the name without its extension.
            uses[_folded(bare)] += 1
            bare = f"{bare}-{uses[_folded(bare)]}"
        uses[_folded(bare)] = 1
        image = bare + (ending if ending.lower() in fitting else fitting[0])
        partners = [f"{folder}/{bare}{_EXTENSIONS[formats[name]][0]}" for name, folder in folders.items()]
        names.append([image, *partners])
    return folders, names


def _safe_path(path: str) -> str:
    """Return a path that every system can have, and that leads nowhere but down."""
    return "/".join(map(_safe, path.split("/")))


def _safe(part: str) -> str:
    part = os.fsdecode(os.fsencode(_UNSAFE.sub("_", part).strip())[-200:])
    return f"_{part}" if not part or is_litter(part) else part


def _folded(name: str) -> str:
    """Return a name as the strictest file systems compare it."""
    return nfc(name).casefold()

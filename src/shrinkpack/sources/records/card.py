"""The card of a hub data set: the YAML at the top of its README.md, which names its files, splits and classes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.labels.records import distinct_names
from shrinkpack.text import decode_text

CARD = "README.md"

_FRONT_MATTER = re.compile(r"(?s)\s*---[^\S\n]*\n(.*?)\n---[^\S\n]*(\n|$)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Configuration(NamedTuple):
    name: str
    is_default: bool
    patterns: dict[str, list[str]]  # by split. Empty where the names of the files decide
    folder: str  # that holds its files, with a slash
    class_names: dict[str, list[str]]  # by column

    def splits_of(self, paths: Sequence[str]) -> dict[str, str]:
        """The split of each file that it names, or "" if it names only the folder. The paths start beside the card."""
        if not self.patterns:
            return {path: "" for path in paths if path.startswith(self.folder)}
        splits: dict[str, str] = {}
        # A file that two splits name is held out.
        for split in sorted(self.patterns, key=lambda split: split != "train"):
            pattern = re.compile("|".join(_as_regex(self.folder + glob) for glob in self.patterns[split]))
            splits |= dict.fromkeys(filter(pattern.fullmatch, paths), split)
        return splits


def read_card(data: bytes, label: str) -> list[Configuration]:
    if not (front := _FRONT_MATTER.match(decode_text(data, label))):
        return []
    import yaml

    try:
        card = yaml.safe_load(front[1]) or {}
        infos = {str(info.get("config_name", "default")): info for info in _listed(card.get("dataset_info"))}
        entries = [entry for entry in _listed(card.get("configs")) if isinstance(entry, dict)]
        entries = entries or [{"config_name": name} for name in infos]
        return [_configuration(entry, infos) for entry in entries]
    except (yaml.YAMLError, RecursionError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:160]
        raise DataError(
            f"{label}: the YAML at its top, which names the splits, cannot be read ({cause}). Correct it, or remove it."
        ) from None


def _configuration(entry: Mapping[str, Any], infos: Mapping[str, Any]) -> Configuration:
    name = str(entry.get("config_name", "default"))
    folder = str(entry.get("data_dir") or "").strip("/").removeprefix("./")
    features = _listed(infos.get(name, {}).get("features"))
    return Configuration(
        name=name,
        is_default=name == "default" or bool(entry.get("default")),
        patterns=_patterns(entry.get("data_files")),
        folder="" if folder in ("", ".") else f"{folder}/",
        class_names={feature["name"]: names for feature in features if (names := _class_names(feature))},
    )


def _patterns(files: Any) -> dict[str, list[str]]:
    """A pattern that is given with no split is train's."""
    if isinstance(files, dict):
        files = [{"split": split, "path": path} for split, path in files.items()]
    patterns: dict[str, list[str]] = {}
    for entry in _listed(files):
        split, globs = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        patterns.setdefault(str(split), []).extend(glob.removeprefix("./") for glob in _listed(globs))
    return patterns


def _class_names(feature: Any) -> list[str]:
    """Those of a column of classes, or of lists of classes."""
    if not isinstance(feature, dict):
        return []
    if "class_label" not in feature:
        return _class_names(feature.get("dtype") or feature.get("list") or feature.get("sequence"))
    names = feature["class_label"].get("names") or []
    return distinct_names([names[index] for index in sorted(names, key=int)] if isinstance(names, dict) else names)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_regex(glob: str) -> str:
    def translate(part: re.Match[str]) -> str:
        if choice := part[1]:
            return "[" + re.escape(choice).replace("\\-", "-").replace("!", "^", choice.startswith("!")) + "]"
        return _WILDCARDS.get(part[0]) or re.escape(part[0])

    return re.sub(r"(?s)\*\*/|\*\*|\[([^\]]+)\]|.", translate, glob)

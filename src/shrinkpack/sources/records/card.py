"""The card of a hub data set: the YAML at the top of its README.md, which names its files, splits and classes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.sources.readers.records import distinct_names
from shrinkpack.text import decode_text

CARD, CARD_YAML = "README.md", ".huggingface.yaml"

BOTH = " and "  # between the splits of a file that several name
_FRONT_MATTER = re.compile(r"(?s)\s*---[^\S\n]*\n(.*?)\n---[^\S\n]*(\n|$)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Configuration(NamedTuple):
    name: str
    is_default: bool
    patterns: dict[str, list[str]]  # by split. Empty where the names of the files decide
    folder: str  # that holds its files, with a slash
    class_names: dict[str, list[str]]  # by column
    has_filters: bool = False  # it takes only some rows of its files

    def splits_of(self, paths: Sequence[str]) -> dict[str, str]:
        """The split of each file that it names, or "" if it names only the folder. The paths start beside the card."""
        if not self.patterns:
            return {path: "" for path in paths if path.startswith(self.folder)}
        splits: dict[str, str] = {}
        for split, globs in self.patterns.items():
            pattern = re.compile("|".join(_as_regex(self.folder + glob) for glob in globs))
            for path in filter(pattern.fullmatch, paths):
                splits[path] = f"{splits[path]}{BOTH}{split}" if path in splits else split
        return splits


def read_card(readme: bytes, own_file: bytes, label: str) -> list[Configuration]:
    """As in the `datasets` library, the keys of .huggingface.yaml replace those at the top of the README."""
    front = _FRONT_MATTER.match(decode_text(readme, label)) if readme else None
    if not front and not own_file:
        return []
    import yaml

    try:
        card = (yaml.safe_load(front[1]) if front else None) or {}
        card |= yaml.safe_load(own_file) or {}
        infos = {str(info.get("config_name", "default")): info for info in _listed(card.get("dataset_info"))}
        entries = [entry for entry in _listed(card.get("configs")) if isinstance(entry, dict)]
        entries = entries or [{"config_name": name} for name in infos]
        return [_configuration(entry, infos) for entry in entries]
    except (yaml.YAMLError, RecursionError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:160]
        raise DataError(
            f"{label}: the YAML that names the splits cannot be read ({cause}). Correct it, or remove it."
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
        class_names=_class_names(features),
        has_filters=bool(entry.get("filters")),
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


def _class_names(features: Sequence[Any]) -> dict[str, list[str]]:
    """Return those of each column of classes, or of lists of them. One inside a column has a key such as a.b."""
    found: dict[str, list[str]] = {}
    for feature in features:
        name = feature["name"]
        while isinstance(feature, dict) and "class_label" not in feature:
            feature = next((feature[key] for key in ("dtype", "list", "sequence", "struct") if key in feature), None)
        if isinstance(feature, list):
            found |= {f"{name}.{key}": names for key, names in _class_names(feature).items()}
        elif isinstance(feature, dict) and (names := feature["class_label"].get("names")):
            found[name] = distinct_names(
                [names[at] for at in sorted(names, key=int)] if isinstance(names, dict) else names
            )
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_regex(glob: str) -> str:
    def translate(part: re.Match[str]) -> str:
        if choice := part[1]:
            return "[" + re.escape(choice).replace("\\-", "-").replace("!", "^", choice.startswith("!")) + "]"
        return _WILDCARDS.get(part[0]) or re.escape(part[0])

    return re.sub(r"(?s)\*\*/|\*\*|\[([^\]]+)\]|.", translate, glob)

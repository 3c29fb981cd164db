"""This module reads the files, splits and classes of a hub data set from its card, the YAML at the top of its
README.md.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shrinkpack.errors import DataError, some
from shrinkpack.sources.patterns import compile_glob
from shrinkpack.sources.records.features import distinct_names
from shrinkpack.text import decode_text

CARD, CARD_YAML = "README.md", ".huggingface.yaml"

_FRONT_MATTER = re.compile(r"(?s)\s*---[^\S\n]*\n(.*?)\n---[^\S\n]*(\n|$)")
_THROUGH_DATASETS = "pass shrinkpack.pack the splits that you want of datasets.load_dataset"


class Configuration(NamedTuple):
    """A configuration is one version of a data set, with its own files and classes."""

    name: str
    is_default: bool
    patterns: dict[str, list[str]]  # Each split has its globs. There are none where the names of the files decide.
    folder: str  # The globs start here. It has its slash.
    class_names: dict[str, list[str]]
    has_filters: bool = False  # It takes only some rows of its files.

    def splits_of(self, paths: Sequence[str]) -> dict[str, list[str]]:
        """Return the splits of each file that it takes, which are none if it names only the folder."""
        if not self.patterns:
            return {path: [] for path in paths if path.startswith(self.folder)}
        splits: dict[str, list[str]] = {}
        for split, globs in self.patterns.items():
            for path in {path for glob in globs for path in filter(compile_glob(self.folder + glob).match, paths)}:
                splits.setdefault(path, []).append(split)
        return splits

    def check(self, splits: Mapping[str, Sequence[str]], label: str) -> None:
        """Stop if a pack cannot hold what the `datasets` library would make of it."""
        if self.has_filters:
            raise DataError(
                f"{label}: the configuration {self.name} of its card has filters, which leave rows out. From Python, "
                f"{_THROUGH_DATASETS}. To pack every row, take the filters out of the card."
            )
        if shared := sorted(path for path in splits if len(splits[path]) > 1):
            raise DataError(
                f"{label}: its card puts {some(shared, 3)} in the splits {' and '.join(splits[shared[0]])}, and a "
                f"sample can be in only one. Take it out of all but one, or from Python, {_THROUGH_DATASETS}."
            )


def read_card(readme: bytes, own_file: bytes, label: str) -> list[Configuration]:
    """Return the configurations. As in `datasets`, the keys of .huggingface.yaml replace those of the README."""
    front = _FRONT_MATTER.match(decode_text(readme, label, "utf-8", "replace")) if readme else None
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
    """Return the globs of each split. One that is given with no split is train's."""
    if isinstance(files, dict):
        files = [{"split": split, "path": path} for split, path in files.items()]
    patterns: dict[str, list[str]] = {}
    for entry in _listed(files):
        split, globs = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        patterns.setdefault(str(split), []).extend(glob.removeprefix("./") for glob in _listed(globs))
    return patterns


def _class_names(features: Sequence[Any]) -> dict[str, list[str]]:
    """Return the names of the classes by column. A column inside another has a key such as a.b."""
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

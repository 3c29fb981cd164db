"""This module finds the names of the classes in the features of the `datasets` library."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from shrinkpack.inventory import nfc


def class_names_in(features: dict[str, Any]) -> dict[str, list[str]]:
    """Return the names of each ClassLabel of the `datasets` library. One inside a column has a key such as a.b."""
    found = {}
    for column, feature in features.items():
        while isinstance(feature, list) or (isinstance(feature, dict) and "_type" in feature):
            if isinstance(feature, dict) and feature["_type"] == "ClassLabel":
                found[column] = distinct_names(feature.get("names") or ())
            feature = next(iter(feature), None) if isinstance(feature, list) else feature.get("feature")
        if isinstance(feature, dict):
            found |= {f"{column}.{key}": names for key, names in class_names_in(feature).items()}
    return {column: names for column, names in found.items() if names}


def distinct_names(given: Iterable[object]) -> list[str]:
    """Return the names, with its index after each one that repeats. ImageNet has two cranes."""
    names = [nfc(str(name)) for name in given]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
